// SPDX-License-Identifier: GPL-2.0-only
/* Passes when a server of DNS over QUIC (RFC 9250) answers a query for an SOA record. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include <ares.h>

#include "quic.h"

#define DOQ_NO_ERROR 0
/* On its stream, a message follows its length. */
#define PREFIX_LEN 2
#define QUERY_MAX 512
#define RESPONSE_MAX 4096

struct dns_probe {
	struct quic_probe quic;
	int64_t stream;
	uint8_t query[PREFIX_LEN + QUERY_MAX], response[PREFIX_LEN + RESPONSE_MAX];
	size_t query_len, sent, received;
};

static void begin(struct quic_probe *quic)
{
	struct dns_probe *dns = (struct dns_probe *)quic;

	if (ngtcp2_conn_open_bidi_stream(quic->conn, &dns->stream, NULL))
		probe_end(&quic->probe, PROBE_FAILED, "the server allows no stream");
}

/* A server need not know the name that is asked by default, and may then refuse it. */
static bool is_good(const struct check_settings *settings, ares_dns_rcode_t rcode)
{
	return rcode == ARES_RCODE_NOERROR ||
	       (!settings->query[0] &&
		(rcode == ARES_RCODE_REFUSED || rcode == ARES_RCODE_NXDOMAIN));
}

static void judge(struct probe *probe, const uint8_t *message, size_t len)
{
	ares_dns_record_t *response = NULL;

	if (ares_dns_parse(message, len, 0, &response) || ares_dns_record_get_id(response) ||
	    !(ares_dns_record_get_flags(response) & ARES_FLAG_QR))
		probe_end(probe, PROBE_FAILED, "the answer is not a DNS response");
	else if (is_good(probe->settings, ares_dns_record_get_rcode(response)))
		probe_pass(probe);
	else
		probe_end(probe, PROBE_FAILED, "DNS status %s",
			  ares_dns_rcode_tostr(ares_dns_record_get_rcode(response)));
	ares_dns_record_destroy(response);
}

static int receive(ngtcp2_conn *conn, uint32_t flags, int64_t stream, uint64_t offset,
		   const uint8_t *data, size_t len, void *arg, void *stream_arg)
{
	struct dns_probe *dns = arg;
	struct probe *probe = &dns->quic.probe;
	size_t announced;

	if (!probe_running(probe) || stream != dns->stream)
		return 0;
	len = MIN(len, sizeof(dns->response) - dns->received);
	if (len)
		memcpy(dns->response + dns->received, data, len);
	dns->received += len;

	announced = dns->response[0] << 8 | dns->response[1];
	if (announced > RESPONSE_MAX)
		probe_end(probe, PROBE_FAILED, "the response has over %d bytes", RESPONSE_MAX);
	else if (dns->received >= PREFIX_LEN + announced)
		judge(probe, dns->response + PREFIX_LEN, announced);
	else if (flags & NGTCP2_STREAM_DATA_FLAG_FIN)
		probe_end(probe, PROBE_FAILED, "the response is cut short");
	return 0;
}

static int closed(ngtcp2_conn *conn, uint32_t flags, int64_t stream, uint64_t code, void *arg,
		  void *stream_arg)
{
	struct dns_probe *dns = arg;

	if (stream == dns->stream)
		probe_end(&dns->quic.probe, PROBE_FAILED,
			  "the server reset the query with error %#" PRIx64, code);
	return 0;
}

static size_t pending(struct quic_probe *quic, int64_t *stream, bool *fin, ngtcp2_vec *data,
		      size_t room)
{
	struct dns_probe *dns = (struct dns_probe *)quic;

	if (dns->sent == dns->query_len)
		return 0;
	*stream = dns->stream;
	*fin = true;
	*data = (ngtcp2_vec){ dns->query + dns->sent, dns->query_len - dns->sent };
	return 1;
}

static void sent(struct quic_probe *quic, int64_t stream, size_t len)
{
	((struct dns_probe *)quic)->sent += len;
}

static const struct quic_application ask = {
	.no_error = DOQ_NO_ERROR,
	.begin = begin,
	.receive = receive,
	.closed = closed,
	.pending = pending,
	.sent = sent,
};

/* The stream tells queries apart, so the message ID must be zero. */
static bool write_query(struct dns_probe *dns, const char *name)
{
	ares_dns_record_t *query = NULL;
	unsigned char *message = NULL;
	size_t len = 0;

	if (!ares_dns_record_create(&query, 0, ARES_FLAG_RD, ARES_OPCODE_QUERY,
				    ARES_RCODE_NOERROR) &&
	    !ares_dns_record_query_add(query, name, ARES_REC_TYPE_SOA, ARES_CLASS_IN) &&
	    !ares_dns_write(query, &message, &len) && len <= QUERY_MAX) {
		dns->query[0] = len >> 8;
		dns->query[1] = len;
		memcpy(dns->query + PREFIX_LEN, message, len);
		dns->query_len = PREFIX_LEN + len;
	}
	ares_free_string(message);
	ares_dns_record_destroy(query);
	return dns->query_len;
}

static void dns_start(struct probe *probe)
{
	struct dns_probe *dns = (struct dns_probe *)probe;

	if (!write_query(dns, probe->settings->query)) {
		probe_end(probe, PROBE_NOT_MADE, "cannot make a DNS query");
		return;
	}
	dns->quic.application = &ask;
	quic_start(probe);
}

const struct probe_kind dns_probe = {
	.size = sizeof(struct dns_probe),
	.start = dns_start,
	.ready = quic_ready,
	.release = quic_release,
};
