// SPDX-License-Identifier: GPL-2.0-only
/* Passes when an HTTP/3 GET draws the expected response. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <nghttp3/nghttp3.h>

#include "quic.h"
#include "response.h"

#define H3_NO_ERROR 0x100

struct http3_probe {
	struct quic_probe quic;
	nghttp3_conn *conn;
	int64_t request;
	struct response response;
};

static void fail(struct quic_probe *quic, int error)
{
	probe_end(&quic->probe, PROBE_FAILED, "HTTP/3 failed: %s", nghttp3_strerror(error));
}

static int on_header(nghttp3_conn *conn, int64_t stream, int32_t token, nghttp3_rcbuf *name,
		     nghttp3_rcbuf *value, uint8_t flags, void *probe, void *stream_arg)
{
	struct http3_probe *http3 = probe;

	if (token == NGHTTP3_QPACK_TOKEN__STATUS)
		response_take_status(&http3->response, probe,
				     strtol((const char *)nghttp3_rcbuf_get_buf(value).base,
					    NULL, 10));
	return 0;
}

static int on_body(nghttp3_conn *conn, int64_t stream, const uint8_t *data, size_t len, void *probe,
		   void *stream_arg)
{
	response_take_body(&((struct http3_probe *)probe)->response, probe, data, len);
	return 0;
}

static int on_end(nghttp3_conn *conn, int64_t stream, void *probe, void *stream_arg)
{
	response_end(&((struct http3_probe *)probe)->response, probe);
	return 0;
}

static nghttp3_nv field(const char *name, const char *value)
{
	return (nghttp3_nv){
		.name = (uint8_t *)name,
		.value = (uint8_t *)value,
		.namelen = strlen(name),
		.valuelen = strlen(value),
	};
}

static int submit_request(struct http3_probe *http3, const char *authority)
{
	const struct check_settings *settings = http3->quic.probe.settings;
	const nghttp3_nv fields[] = {
		field(":method", "GET"),
		field(":scheme", "https"),
		field(":authority", settings->sni[0] ? settings->sni : authority),
		field(":path", settings->path),
		field("user-agent", "qlbd"),
	};

	return nghttp3_conn_submit_request(http3->conn, http3->request, fields, ARRAY_SIZE(fields),
					   NULL, NULL);
}

static void begin(struct quic_probe *quic)
{
	struct http3_probe *http3 = (struct http3_probe *)quic;
	int64_t control, encoder, decoder;
	int error;

	if (ngtcp2_conn_open_uni_stream(quic->conn, &control, NULL) ||
	    ngtcp2_conn_open_uni_stream(quic->conn, &encoder, NULL) ||
	    ngtcp2_conn_open_uni_stream(quic->conn, &decoder, NULL) ||
	    ngtcp2_conn_open_bidi_stream(quic->conn, &http3->request, NULL)) {
		probe_end(&quic->probe, PROBE_FAILED, "the server allows too few streams");
		return;
	}
	error = nghttp3_conn_bind_control_stream(http3->conn, control) ?:
		nghttp3_conn_bind_qpack_streams(http3->conn, encoder, decoder) ?:
		submit_request(http3, address_text(&quic->probe.path.to).s);
	if (error)
		fail(quic, error);
}

static int receive(ngtcp2_conn *conn, uint32_t flags, int64_t stream, uint64_t offset,
		   const uint8_t *data, size_t len, void *arg, void *stream_arg)
{
	struct http3_probe *http3 = arg;
	nghttp3_ssize ret;

	if (!probe_running(&http3->quic.probe))
		return 0;
	ret = nghttp3_conn_read_stream(http3->conn, stream, data, len,
				       flags & NGTCP2_STREAM_DATA_FLAG_FIN);
	if (ret < 0)
		fail(&http3->quic, ret);
	/* Nothing is kept, so the server may send as much again. */
	if (stream == http3->request) {
		ngtcp2_conn_extend_max_stream_offset(conn, stream, len);
		ngtcp2_conn_extend_max_offset(conn, len);
	}
	return 0;
}

static int closed(ngtcp2_conn *conn, uint32_t flags, int64_t stream, uint64_t code, void *arg,
		  void *stream_arg)
{
	struct http3_probe *http3 = arg;

	if (stream == http3->request)
		probe_end(&http3->quic.probe, PROBE_FAILED,
			  "the server reset the request with error %#" PRIx64, code);
	return 0;
}

static size_t pending(struct quic_probe *quic, int64_t *stream, bool *fin, ngtcp2_vec *data,
		      size_t room)
{
	struct http3_probe *http3 = (struct http3_probe *)quic;
	nghttp3_ssize pieces;
	int last = 0;

	pieces = nghttp3_conn_writev_stream(http3->conn, stream, &last, (nghttp3_vec *)data, room);
	*fin = last;
	if (pieces >= 0)
		return pieces;
	fail(quic, pieces);
	*stream = -1;
	return 0;
}

static void sent(struct quic_probe *quic, int64_t stream, size_t len)
{
	nghttp3_conn_add_write_offset(((struct http3_probe *)quic)->conn, stream, len);
}

static const struct quic_application get = {
	.no_error = H3_NO_ERROR,
	.begin = begin,
	.receive = receive,
	.closed = closed,
	.pending = pending,
	.sent = sent,
};

static void http3_start(struct probe *probe)
{
	struct http3_probe *http3 = (struct http3_probe *)probe;
	nghttp3_callbacks callbacks = {
		.recv_header = on_header,
		.recv_data = on_body,
		.end_stream = on_end,
	};
	nghttp3_settings settings;

	nghttp3_settings_default(&settings);
	if (nghttp3_conn_client_new(&http3->conn, &callbacks, &settings, NULL, probe)) {
		probe_end_errno(probe, ENOMEM);
		return;
	}
	http3->quic.application = &get;
	quic_start(probe);
}

static void http3_release(struct probe *probe)
{
	quic_release(probe);
	nghttp3_conn_del(((struct http3_probe *)probe)->conn);
}

const struct probe_kind http3_probe = {
	.size = sizeof(struct http3_probe),
	.start = http3_start,
	.ready = quic_ready,
	.release = http3_release,
};
