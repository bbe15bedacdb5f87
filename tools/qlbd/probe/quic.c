// SPDX-License-Identifier: GPL-2.0-only
/* Passes when the server confirms a QUIC handshake, and collects its CIDs. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include <gnutls/crypto.h>
#include <ngtcp2/ngtcp2_crypto_gnutls.h>

#include "quic.h"

#define RECEIVE_WINDOW 16384
#define DATAGRAM_MAX 2048
#define DATAGRAMS_PER_TURN 16

#define TLS_VERSION "%DISABLE_TLS13_COMPAT_MODE:NORMAL:-VERS-ALL:+VERS-TLS1.3"
/* The cheapest is first: only its key share is computed. */
#define TLS_GROUPS ":-GROUP-ALL:+GROUP-X25519:+GROUP-SECP256R1:+GROUP-SECP384R1:+GROUP-SECP521R1"

static gnutls_certificate_credentials_t credentials;
static gnutls_priority_t priorities;

int quic_probes_init(void)
{
	if (gnutls_certificate_allocate_credentials(&credentials))
		return -1;
	return gnutls_priority_init(&priorities, TLS_VERSION TLS_GROUPS, NULL) ? -1 : 0;
}

/* The socket is connected, so ngtcp2 need not know which local port it has. */
static void describe_ends(ngtcp2_path_storage *ends, const struct address *to, uint16_t port)
{
	struct address from = { .family = to->family, .port = port };
	struct sockaddr_storage local, remote;
	socklen_t len = address_to_sockaddr(to, &remote);

	address_to_sockaddr(&from, &local);
	ngtcp2_path_storage_init(ends, (struct sockaddr *)&local, len, (struct sockaddr *)&remote,
				 len, NULL);
}

static void record_cid(struct quic_probe *quic)
{
	const ngtcp2_cid *dcid = ngtcp2_conn_get_dcid(quic->conn);
	struct probe_result *result = &quic->probe.result;
	struct id *cid = &result->cids[result->n_cids++];

	cid->len = dcid->datalen;
	memcpy(cid->bytes, dcid->data, dcid->datalen);
}

/*
 * An alert comes before the transport parameters, but in a packet that has the server's CID.
 * Only a server that refuses without making a connection sends the client's choice back.
 */
static void record_traits(struct quic_probe *quic)
{
	const ngtcp2_transport_params *params = ngtcp2_conn_get_remote_transport_params(quic->conn);
	const ngtcp2_cid *dcid = ngtcp2_conn_get_dcid(quic->conn);

	quic->probe.result.traits = (struct traits){
		.known = !ngtcp2_cid_eq(dcid, ngtcp2_conn_get_client_initial_dcid(quic->conn)),
		.greases = params && params->grease_quic_bit,
		.cid_length = dcid->datalen,
	};
	if (!params)
		return;
	quic->probe.result.cid_limit = MIN(params->active_connection_id_limit, UINT8_MAX);
	quic->probe.result.idle_timeout_ms =
		MIN(params->max_idle_timeout / NGTCP2_MILLISECONDS, QLB_TIMEOUT_MAX);
}

bool quic_forbids_migration(struct quic_probe *quic)
{
	const ngtcp2_transport_params *params = ngtcp2_conn_get_remote_transport_params(quic->conn);

	return params && params->disable_active_migration;
}

bool quic_migrate(struct quic_probe *quic)
{
	ngtcp2_path_storage elsewhere;

	describe_ends(&elsewhere, &quic->probe.path.to, 2);
	if (!ngtcp2_conn_get_dcid(quic->conn)->datalen ||
	    ngtcp2_conn_initiate_immediate_migration(quic->conn, &elsewhere.path, loop_now_ns()))
		return false;
	ngtcp2_path_copy(&quic->ends.path, &elsewhere.path);
	return true;
}

/*
 * A server may mint its first CID well and its spare ones wrongly. ngtcp2 shows
 * a spare only by migrating to it, so the probe pretends to, just before it closes.
 */
static void record_spare_cid(struct quic_probe *quic)
{
	quic->probe.result.migration_forbidden = quic_forbids_migration(quic);
	if (quic_migrate(quic))
		record_cid(quic);
}

/* A server may insist on a name or a protocol that nobody has told us. It answers, so it works. */
static void end_on_alert(struct quic_probe *quic, uint8_t alert)
{
	const struct check_settings *settings = quic->probe.settings;
	bool guessed = quic->probe.question.any_answer ||
		       (!quic->application && !settings->sni[0] && !settings->alpn_given);

	record_traits(quic);
	probe_end(&quic->probe, guessed ? PROBE_ALERTED : PROBE_FAILED, "TLS alert %u (%s)%s",
		  alert, gnutls_alert_get_name(alert) ?: "unknown",
		  guessed ? "" : "; check sni and alpn in qlbd.yaml");
}

static void fail_closed(struct quic_probe *quic)
{
	const ngtcp2_ccerr *error = ngtcp2_conn_get_ccerr(quic->conn);
	bool transport = error->type == NGTCP2_CCERR_TYPE_TRANSPORT;
	struct probe *probe = &quic->probe;
	uint64_t code = error->error_code;

	if (transport && code >> 8 == NGTCP2_CRYPTO_ERROR >> 8)
		end_on_alert(quic, code & 0xff);
	else if (transport && code == NGTCP2_CONNECTION_REFUSED)
		probe_end(probe, PROBE_FAILED, "the server refuses new connections");
	else
		probe_end(probe, PROBE_FAILED, "the server closed with %s error %#" PRIx64,
			  transport ? "QUIC" : "application", code);
}

static void fail(struct quic_probe *quic, int error)
{
	struct probe *probe = &quic->probe;

	if (error == NGTCP2_ERR_DRAINING)
		fail_closed(quic);
	else if (error == NGTCP2_ERR_RECV_VERSION_NEGOTIATION)
		probe_end(probe, PROBE_FAILED, "the server does not speak QUIC version 1");
	else if (error == NGTCP2_ERR_CRYPTO &&
		 ngtcp2_conn_get_tls_alert(quic->conn) == GNUTLS_A_NO_APPLICATION_PROTOCOL)
		end_on_alert(quic, GNUTLS_A_NO_APPLICATION_PROTOCOL);
	else if (error == NGTCP2_ERR_CRYPTO)
		probe_end(probe, PROBE_FAILED, "TLS failed: %s",
			  gnutls_alert_get_name(ngtcp2_conn_get_tls_alert(quic->conn)) ?:
			  "unknown");
	else if (error == NGTCP2_ERR_NOMEM)
		probe_end_errno(probe, ENOMEM);
	else
		probe_end(probe, PROBE_FAILED, "QUIC failed: %s", ngtcp2_strerror(error));
}

static ngtcp2_ssize write_packet(struct quic_probe *quic, uint8_t *datagram, size_t size,
				 ngtcp2_tstamp now)
{
	ngtcp2_ssize len, taken = -1;
	ngtcp2_vec data[4];
	int64_t stream = -1;
	size_t pieces = 0;
	bool fin = false;

	if (quic->application && quic->confirmed)
		pieces = quic->application->pending(quic, &stream, &fin, data, 4);
	len = ngtcp2_conn_writev_stream(quic->conn, NULL, NULL, datagram, size, &taken,
					fin ? NGTCP2_WRITE_STREAM_FLAG_FIN : 0, stream, data,
					pieces, now);
	if (len == NGTCP2_ERR_STREAM_DATA_BLOCKED || len == NGTCP2_ERR_STREAM_SHUT_WR)
		return ngtcp2_conn_write_pkt(quic->conn, NULL, NULL, datagram, size, now);
	if (taken >= 0)
		quic->application->sent(quic, stream, taken);
	return len;
}

void quic_flush(struct quic_probe *quic)
{
	uint8_t datagram[NGTCP2_MAX_UDP_PAYLOAD_SIZE];
	ngtcp2_tstamp now = loop_now_ns(), expiry;
	struct probe *probe = &quic->probe;

	while (probe_running(probe)) {
		ngtcp2_ssize len = write_packet(quic, datagram, sizeof(datagram), now);

		if (!len)
			break;
		if (len < 0)
			fail(quic, len);
		else if (send(probe->fd, datagram, len, 0) < 0)
			probe_end_errno(probe, errno);
	}
	expiry = ngtcp2_conn_get_expiry(quic->conn);
	if (probe_running(probe) && expiry != UINT64_MAX)
		loop_arm(quic->timer, expiry > now ? (expiry - now) / NGTCP2_MILLISECONDS + 1 : 1);
}

static void expire(int fd, short what, void *arg)
{
	struct quic_probe *quic = arg;
	int error;

	if (!probe_running(&quic->probe))
		return;
	error = ngtcp2_conn_handle_expiry(quic->conn, loop_now_ns());
	if (error)
		fail(quic, error);
	quic_flush(quic);
}

void quic_read(struct quic_probe *quic)
{
	struct probe *probe = &quic->probe;
	uint8_t datagram[DATAGRAM_MAX];

	for (int i = 0; i < DATAGRAMS_PER_TURN && probe_running(probe); i++) {
		ssize_t len = recv(probe->fd, datagram, sizeof(datagram), 0);
		int error;

		if (len < 0 && errno != EAGAIN)
			probe_end_errno(probe, errno);
		if (len <= 0)
			return;
		if (!quic->confirmed)
			probe->awaiting = "complete handshake";
		error = ngtcp2_conn_read_pkt(quic->conn, &quic->ends.path, NULL, datagram, len,
					     loop_now_ns());
		if (error)
			fail(quic, error);
	}
}

void quic_ready(struct probe *probe)
{
	struct quic_probe *quic = (struct quic_probe *)probe;

	quic_read(quic);
	if (quic->confirmed && !quic->application)
		probe_pass(probe);
	if (quic->confirmed && !probe_running(probe))
		record_spare_cid(quic);
	quic_flush(quic);
}

static int on_completed(ngtcp2_conn *conn, void *arg)
{
	struct quic_probe *quic = arg;

	record_cid(quic);
	record_traits(quic);
	if (quic->application)
		quic->application->begin(quic);
	return 0;
}

static int on_confirmed(ngtcp2_conn *conn, void *arg)
{
	struct quic_probe *quic = arg;

	quic->confirmed = true;
	quic->probe.awaiting = "response";
	return 0;
}

static void fill_randomly(uint8_t *bytes, size_t len, const ngtcp2_rand_ctx *context)
{
	gnutls_rnd(GNUTLS_RND_NONCE, bytes, len);
}

static int new_cid(ngtcp2_conn *conn, ngtcp2_cid *cid, uint8_t *token, size_t len, void *arg)
{
	cid->datalen = len;
	fill_randomly(cid->data, len, NULL);
	fill_randomly(token, NGTCP2_STATELESS_RESET_TOKENLEN, NULL);
	return 0;
}

static int open_connection(struct quic_probe *quic)
{
	const struct quic_application *application = quic->application;
	ngtcp2_callbacks callbacks = {
		.client_initial = ngtcp2_crypto_client_initial_cb,
		.recv_crypto_data = ngtcp2_crypto_recv_crypto_data_cb,
		.encrypt = ngtcp2_crypto_encrypt_cb,
		.decrypt = ngtcp2_crypto_decrypt_cb,
		.hp_mask = ngtcp2_crypto_hp_mask_cb,
		.recv_retry = ngtcp2_crypto_recv_retry_cb,
		.update_key = ngtcp2_crypto_update_key_cb,
		.delete_crypto_aead_ctx = ngtcp2_crypto_delete_crypto_aead_ctx_cb,
		.delete_crypto_cipher_ctx = ngtcp2_crypto_delete_crypto_cipher_ctx_cb,
		.get_path_challenge_data = ngtcp2_crypto_get_path_challenge_data_cb,
		.version_negotiation = ngtcp2_crypto_version_negotiation_cb,
		.rand = fill_randomly,
		.get_new_connection_id = new_cid,
		.handshake_completed = on_completed,
		.handshake_confirmed = on_confirmed,
		.recv_stream_data = application ? application->receive : NULL,
		.stream_close = application ? application->closed : NULL,
	};
	ngtcp2_cid dcid = { .datalen = 16 }, scid = { .datalen = quic->bare ? 0 : 8 };
	uint64_t timeout = quic->probe.settings->timeout_ms * NGTCP2_MILLISECONDS;
	ngtcp2_transport_params params;
	ngtcp2_settings settings;

	fill_randomly(dcid.data, dcid.datalen, NULL);
	fill_randomly(scid.data, scid.datalen, NULL);

	ngtcp2_settings_default(&settings);
	settings.initial_ts = loop_now_ns();
	settings.no_pmtud = 1;
	/* The first retransmission comes after three of these, the second after nine. */
	settings.initial_rtt = timeout / 12;

	/* An HTTP/3 server opens three streams of its own, even with nothing to serve. */
	ngtcp2_transport_params_default(&params);
	params.initial_max_streams_uni = 8;
	params.initial_max_stream_data_uni = RECEIVE_WINDOW;
	params.initial_max_stream_data_bidi_local = RECEIVE_WINDOW;
	params.initial_max_data = 2 * RECEIVE_WINDOW;
	params.max_udp_payload_size = DATAGRAM_MAX;
	params.max_idle_timeout = 2 * timeout;

	return ngtcp2_conn_client_new(&quic->conn, &dcid, &scid, &quic->ends.path,
				      NGTCP2_PROTO_VER_V1, &callbacks, &settings, &params, NULL,
				      quic);
}

static ngtcp2_conn *conn_of(ngtcp2_crypto_conn_ref *ref)
{
	return ((struct quic_probe *)ref->user_data)->conn;
}

/* The certificate is not verified: this asks whether the server works, not who it is. */
static int open_tls(struct quic_probe *quic)
{
	const struct check_settings *settings = quic->probe.settings;
	gnutls_datum_t alpn = { (unsigned char *)settings->alpn, strlen(settings->alpn) };

	if (gnutls_init(&quic->tls, GNUTLS_CLIENT | GNUTLS_KEY_SHARE_TOP | GNUTLS_NO_TICKETS))
		return -1;
	quic->conn_ref = (ngtcp2_crypto_conn_ref){ conn_of, quic };
	gnutls_session_set_ptr(quic->tls, &quic->conn_ref);
	ngtcp2_conn_set_tls_native_handle(quic->conn, quic->tls);

	if (settings->sni[0] &&
	    gnutls_server_name_set(quic->tls, GNUTLS_NAME_DNS, settings->sni,
				   strlen(settings->sni)))
		return -1;
	return gnutls_priority_set(quic->tls, priorities) ||
	       ngtcp2_crypto_gnutls_configure_client_session(quic->tls) ||
	       gnutls_credentials_set(quic->tls, GNUTLS_CRD_CERTIFICATE, credentials) ||
	       gnutls_alpn_set_protocols(quic->tls, &alpn, 1, GNUTLS_ALPN_MANDATORY);
}

void quic_handshake(struct quic_probe *quic)
{
	struct probe *probe = &quic->probe;

	describe_ends(&quic->ends, &probe->path.to, 1);
	if (open_connection(quic) || open_tls(quic)) {
		probe_end(probe, PROBE_NOT_MADE, "cannot set up a QUIC connection");
		return;
	}
	quic->timer = loop_timer(LOOP_TRAFFIC, expire, quic);
	quic_flush(quic);
}

void quic_start(struct probe *probe)
{
	if (probe_connect(probe, SOCK_DGRAM))
		quic_handshake((struct quic_probe *)probe);
}

/* So that the server forgets the connection at once and logs no error. */
static void say_goodbye(struct quic_probe *quic)
{
	uint8_t datagram[NGTCP2_MAX_UDP_PAYLOAD_SIZE];
	ngtcp2_ccerr reason;
	ngtcp2_ssize len;

	ngtcp2_ccerr_default(&reason);
	if (quic->application)
		ngtcp2_ccerr_set_application_error(&reason, quic->application->no_error, NULL, 0);
	len = ngtcp2_conn_write_connection_close(quic->conn, NULL, NULL, datagram,
						 sizeof(datagram), &reason, loop_now_ns());
	if (len > 0)
		send(quic->probe.fd, datagram, len, 0);
}

void quic_release(struct probe *probe)
{
	struct quic_probe *quic = (struct quic_probe *)probe;

	if (probe->result.n_cids)
		say_goodbye(quic);
	loop_forget(quic->timer);
	ngtcp2_conn_del(quic->conn);
	if (quic->tls)
		gnutls_deinit(quic->tls);
}

const struct probe_kind quic_probe = {
	.size = sizeof(struct quic_probe),
	.start = quic_start,
	.ready = quic_ready,
	.release = quic_release,
};
