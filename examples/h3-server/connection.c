// SPDX-License-Identifier: GPL-2.0-only
/* One QUIC connection, from its first packet to its close. */

#include <stdlib.h>
#include <sys/param.h>

#include "server.h"

#define WINDOW		(256 * 1024)
#define CLIENT_CIDS	7	/* one fewer than ngtcp2 can hold */

static void fill_random(u8 *bytes, size_t len, const ngtcp2_rand_ctx *context)
{
	tls_random(bytes, len);
}

static int on_new_cid(ngtcp2_conn *quic, ngtcp2_cid *cid, u8 *token, size_t len, void *connection)
{
	return cid_issue(connection, cid, len, token) ? NGTCP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_retired_cid(ngtcp2_conn *quic, const ngtcp2_cid *cid, void *connection)
{
	cid_remove(connection, cid);
	return 0;
}

/*
 * When a migration closely follows a rebinding, ngtcp2 1.11 retires one of the client's CIDs
 * but goes on counting it. It then takes the replacement for one too many, and closes with
 * CONNECTION_ID_LIMIT_ERROR. So tolerate one more than was announced. There is no setter.
 */
static void tolerate_miscount(ngtcp2_conn *quic)
{
	const ngtcp2_transport_params *params = ngtcp2_conn_get_local_transport_params(quic);

	((ngtcp2_transport_params *)params)->active_connection_id_limit = CLIENT_CIDS + 1;
}

static int on_handshake(ngtcp2_conn *quic, void *connection)
{
	tolerate_miscount(quic);
	server.stats.connections++;
	return 0;
}

static int on_path_validation(ngtcp2_conn *quic, uint32_t flags, const ngtcp2_path *path,
			      const ngtcp2_path *old_path, ngtcp2_path_validation_result result,
			      void *connection)
{
	server.stats.migrations += result == NGTCP2_PATH_VALIDATION_RESULT_SUCCESS;
	return 0;
}

static const ngtcp2_callbacks transport_callbacks = {
	.recv_client_initial = ngtcp2_crypto_recv_client_initial_cb,
	.recv_crypto_data = ngtcp2_crypto_recv_crypto_data_cb,
	.encrypt = ngtcp2_crypto_encrypt_cb,
	.decrypt = ngtcp2_crypto_decrypt_cb,
	.hp_mask = ngtcp2_crypto_hp_mask_cb,
	.update_key = ngtcp2_crypto_update_key_cb,
	.delete_crypto_aead_ctx = ngtcp2_crypto_delete_crypto_aead_ctx_cb,
	.delete_crypto_cipher_ctx = ngtcp2_crypto_delete_crypto_cipher_ctx_cb,
	.get_path_challenge_data = ngtcp2_crypto_get_path_challenge_data_cb,
	.version_negotiation = ngtcp2_crypto_version_negotiation_cb,
	.rand = fill_random,
	.get_new_connection_id = on_new_cid,
	.remove_connection_id = on_retired_cid,
	.handshake_completed = on_handshake,
	.path_validation = on_path_validation,
};

static void fill_settings(ngtcp2_settings *settings, const struct opening *opening,
			  ngtcp2_tstamp now)
{
	static const uint32_t versions[] = { NGTCP2_PROTO_VER_V2, NGTCP2_PROTO_VER_V1 };

	ngtcp2_settings_default(settings);
	settings->initial_ts = now;
	settings->handshake_timeout = server.options.idle_timeout * NGTCP2_SECONDS ?: UINT64_MAX;
	settings->available_versions = versions;
	settings->available_versionslen = ARRAY_SIZE(versions);
	if (server.options.prefer_v2) {
		settings->preferred_versions = versions;
		settings->preferred_versionslen = ARRAY_SIZE(versions);
	}
	if (opening->retried) {
		settings->token = opening->header.token;
		settings->tokenlen = opening->header.tokenlen;
		settings->token_type = NGTCP2_TOKEN_TYPE_RETRY;
	}
}

static void fill_params(ngtcp2_transport_params *params, const struct opening *opening)
{
	ngtcp2_transport_params_default(params);
	params->initial_max_data = WINDOW;
	params->initial_max_stream_data_bidi_remote = WINDOW;
	params->initial_max_stream_data_uni = WINDOW;
	params->initial_max_streams_bidi = STREAMS_MAX;
	params->initial_max_streams_uni = 3;
	params->max_idle_timeout = server.options.idle_timeout * NGTCP2_SECONDS;
	params->active_connection_id_limit = CLIENT_CIDS;
	params->grease_quic_bit = 1;
	params->stateless_reset_token_present = 1;
	params->original_dcid = opening->original_dcid;
	params->original_dcid_present = 1;
	params->retry_scid = opening->header.dcid;
	params->retry_scid_present = opening->retried;
	params->preferred_addr = server.options.preferred;
	params->preferred_addr_present = params->preferred_addr.ipv4_present ||
					 params->preferred_addr.ipv6_present;
}

static int start(struct connection *connection, const ngtcp2_path *path,
		 const struct opening *opening, ngtcp2_tstamp now)
{
	ngtcp2_callbacks callbacks = transport_callbacks;
	const ngtcp2_pkt_hd *header = &opening->header;
	ngtcp2_transport_params params;
	ngtcp2_settings settings;
	ngtcp2_cid cid;

	http_set_callbacks(&callbacks);
	fill_settings(&settings, opening, now);
	fill_params(&params, opening);

	if (cid_add(connection, &header->dcid) ||
	    cid_issue(connection, &cid, cid_length(), params.stateless_reset_token))
		return -1;
	if (params.preferred_addr_present &&
	    cid_issue(connection, &params.preferred_addr.cid, cid.datalen,
		      params.preferred_addr.stateless_reset_token))
		return -1;

	return ngtcp2_conn_server_new(&connection->quic, &header->scid, &cid, path, header->version,
				      &callbacks, &settings, &params, NULL, connection) ?:
	       tls_attach(connection);
}

struct connection *connection_new(struct worker *worker, const ngtcp2_path *path,
				  const struct opening *opening, ngtcp2_tstamp now)
{
	struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return NULL;
	connection->worker = worker;
	ngtcp2_ccerr_default(&connection->error);
	if (start(connection, path, opening, now)) {
		connection_free(connection);
		return NULL;
	}
	connection->next = worker->connections;
	worker->connections = connection;
	return connection;
}

void connection_free(struct connection *connection)
{
	cid_remove(connection, NULL);
	http_free(connection);
	ngtcp2_conn_del(connection->quic);
	gnutls_deinit(connection->tls);
	free(connection);
}

static ngtcp2_tstamp after_round_trips(struct connection *connection, ngtcp2_tstamp now)
{
	return now + 3 * ngtcp2_conn_get_pto(connection->quic);
}

/* @cause is an ngtcp2 error, or zero for a close that was planned. */
static void close_for(struct connection *connection, int cause, ngtcp2_tstamp now)
{
	ngtcp2_ccerr *error = &connection->error;
	ngtcp2_path_storage path;

	/* Nothing came of it, and the client's next try must find no trace. */
	if (cause == NGTCP2_ERR_DROP_CONN || cause == NGTCP2_ERR_RETRY ||
	    cause == NGTCP2_ERR_IDLE_CLOSE) {
		cid_remove(connection, NULL);
		connection->closed_until = now;
		return;
	}
	connection->closed_until = after_round_trips(connection, now);
	if (cause == NGTCP2_ERR_DRAINING)
		return;

	if (!cause)
		ngtcp2_ccerr_set_application_error(error, NGHTTP3_H3_NO_ERROR, NULL, 0);
	else if (cause == NGTCP2_ERR_CRYPTO)
		ngtcp2_ccerr_set_tls_alert(error, ngtcp2_conn_get_tls_alert(connection->quic),
					   NULL, 0);
	else if (!error->error_code)
		ngtcp2_ccerr_set_liberr(error, cause, NULL, 0);

	ngtcp2_path_storage_zero(&path);
	connection->farewell_len =
		ngtcp2_conn_write_connection_close(connection->quic, &path.path, NULL,
						   connection->farewell, FAREWELL_MAX, error, now);
	udp_send(&path.path, connection->farewell, connection->farewell_len);
}

/*
 * A client that missed the close would otherwise learn no more than a stateless reset tells.
 * The path may be unproven, so the answer is at most three times the size of its trigger.
 */
static void repeat_farewell(struct connection *connection, const ngtcp2_path *path, ssize_t len)
{
	if (connection->farewell_len <= 3 * len)
		udp_send(path, connection->farewell, connection->farewell_len);
}

void connection_read(struct connection *connection, const ngtcp2_path *path, const u8 *data,
		     size_t len, ngtcp2_tstamp now)
{
	int result;

	if (connection->closed_until) {
		repeat_farewell(connection, path, len);
		return;
	}
	connection->arrival = path;
	result = ngtcp2_conn_read_pkt(connection->quic, path, NULL, data, len, now);
	if (result)
		close_for(connection, result, now);
	connection->due = 0;
}

/* Fills a packet with what HTTP/3 has ready. Returns its length, zero or an error. */
static ngtcp2_ssize write_packet(struct connection *connection, ngtcp2_path *path, u8 *packet,
				 ngtcp2_tstamp now)
{
	nghttp3_conn *http = connection->http;

	for (;;) {
		ngtcp2_ssize len, taken = -1;
		nghttp3_ssize count = 0;
		int64_t stream = -1;
		nghttp3_vec data[16];
		uint32_t flags;
		int fin = 0;

		if (http && ngtcp2_conn_get_max_data_left(connection->quic))
			count = nghttp3_conn_writev_stream(http, &stream, &fin, data,
							   ARRAY_SIZE(data));
		if (http_check(connection, count))
			return NGTCP2_ERR_CALLBACK_FAILURE;

		flags = NGTCP2_WRITE_STREAM_FLAG_MORE | (fin ? NGTCP2_WRITE_STREAM_FLAG_FIN : 0);
		len = ngtcp2_conn_writev_stream(connection->quic, path, NULL, packet, PACKET_MAX,
						&taken, flags, stream, (ngtcp2_vec *)data, count,
						now);
		if (taken >= 0 &&
		    http_check(connection, nghttp3_conn_add_write_offset(http, stream, taken)))
			return NGTCP2_ERR_CALLBACK_FAILURE;

		if (len == NGTCP2_ERR_STREAM_DATA_BLOCKED)
			nghttp3_conn_block_stream(http, stream);
		else if (len == NGTCP2_ERR_STREAM_SHUT_WR)
			nghttp3_conn_shutdown_stream_write(http, stream);
		else if (len != NGTCP2_ERR_WRITE_MORE)
			return len;
	}
}

static int flush(struct connection *connection, ngtcp2_tstamp now)
{
	size_t sent = 0, quantum = ngtcp2_conn_get_send_quantum(connection->quic);
	ngtcp2_path_storage path;
	u8 packet[PACKET_MAX];
	ngtcp2_ssize len;

	ngtcp2_path_storage_zero(&path);
	do {
		len = write_packet(connection, &path.path, packet, now);
		if (len < 0)
			return len;
		udp_send(&path.path, packet, len);
		sent += len;
	} while (len && sent < quantum);

	ngtcp2_conn_update_pkt_tx_time(connection->quic, now);
	return 0;
}

/* Sends GOAWAY once the server is stopping. Returns the time at which to close. */
static ngtcp2_tstamp wind_down(struct connection *connection, ngtcp2_tstamp now)
{
	ngtcp2_tstamp stop_at = connection->worker->stop_at;

	if (!stop_at)
		return UINT64_MAX;
	if (!connection->http || !ngtcp2_conn_get_handshake_completed(connection->quic))
		return stop_at;

	if (!connection->close_at)
		nghttp3_conn_shutdown(connection->http);
	else if (connection->close_at < stop_at && !connection->requests)
		return connection->close_at;

	/* A client may discard what it has acknowledged but not yet read when it sees a close. */
	connection->close_at = connection->requests ? stop_at :
			       MIN(stop_at, after_round_trips(connection, now) + NGTCP2_SECONDS);
	return connection->close_at;
}

static void advance(struct connection *connection, ngtcp2_tstamp now)
{
	ngtcp2_tstamp close_at = wind_down(connection, now);
	int result = ngtcp2_conn_handle_expiry(connection->quic, now) ?: flush(connection, now);

	if (result || close_at <= now)
		close_for(connection, result, now);
	else
		connection->due = MIN(close_at, ngtcp2_conn_get_expiry(connection->quic));
}

/* Runs timers and sends what is ready. Returns false when the connection can be freed. */
bool connection_run(struct connection *connection, ngtcp2_tstamp now)
{
	if (!connection->closed_until)
		advance(connection, now);
	if (!connection->closed_until)
		return true;

	connection->due = connection->closed_until;
	return now < connection->closed_until && !connection->worker->stop_at;
}
