// SPDX-License-Identifier: GPL-2.0-only
/* HTTP/3 on a connection's streams, and the two kinds of response. */

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "server.h"

#define BYTES_PATH	"/bytes/"
#define PERIOD		251	/* prime, so that a misplaced block shows */
#define NUMBER_LEN	24

struct request {
	struct request *next;
	const u8 *body;		/* repeated to fill the length */
	size_t body_len;
	uint64_t length, sent;
	bool head;
};

static u8 pattern[PERIOD * 64];
static char *name_line;

void http_init(void)
{
	size_t i;

	for (i = 0; i < sizeof(pattern); i++)
		pattern[i] = i % PERIOD;
	if (asprintf(&name_line, "%s\n", server.options.name) < 0)
		err(1, "name");
}

/* Turns nghttp3's result into that of an ngtcp2 callback. */
int http_check(struct connection *connection, nghttp3_ssize result)
{
	if (result >= 0)
		return 0;
	ngtcp2_ccerr_set_application_error(&connection->error,
					   nghttp3_err_infer_quic_app_error_code(result), NULL, 0);
	return NGTCP2_ERR_CALLBACK_FAILURE;
}

static void give_credit(struct connection *connection, int64_t stream, size_t len)
{
	ngtcp2_conn_extend_max_stream_offset(connection->quic, stream, len);
	ngtcp2_conn_extend_max_offset(connection->quic, len);
}

static int on_begin(nghttp3_conn *http, int64_t stream, void *data, void *unset)
{
	struct request *request = calloc(1, sizeof(*request));
	struct connection *connection = data;

	if (!request)
		return NGHTTP3_ERR_CALLBACK_FAILURE;
	request->body = (u8 *)name_line;
	request->body_len = strlen(name_line);
	request->length = request->body_len;
	request->next = connection->requests;
	connection->requests = request;
	return nghttp3_conn_set_stream_user_data(http, stream, request);
}

static int on_header(nghttp3_conn *http, int64_t stream, int32_t token, nghttp3_rcbuf *name,
		     nghttp3_rcbuf *value, u8 flags, void *connection, void *data)
{
	const char *text = (char *)nghttp3_rcbuf_get_buf(value).base;
	struct request *request = data;

	if (token == NGHTTP3_QPACK_TOKEN__METHOD)
		request->head = !strcmp(text, "HEAD");
	if (token == NGHTTP3_QPACK_TOKEN__PATH && !strncmp(text, BYTES_PATH, strlen(BYTES_PATH))) {
		request->body = pattern;
		request->body_len = sizeof(pattern);
		request->length = strtoull(text + strlen(BYTES_PATH), NULL, 10);
	}
	return 0;
}

static nghttp3_ssize read_body(nghttp3_conn *http, int64_t stream, nghttp3_vec *vec, size_t count,
			       uint32_t *flags, void *connection, void *data)
{
	struct request *request = data;

	vec->base = (u8 *)request->body;
	vec->len = MIN(request->length - request->sent, request->body_len);
	request->sent += vec->len;
	if (request->sent == request->length)
		*flags |= NGHTTP3_DATA_FLAG_EOF;
	return vec->len > 0;
}

static nghttp3_nv header(const char *name, const char *value)
{
	return (nghttp3_nv){ (u8 *)name, (u8 *)value, strlen(name), strlen(value), 0 };
}

static int on_request(nghttp3_conn *http, int64_t stream, void *connection_data, void *data)
{
	static const nghttp3_data_reader reader = { read_body };
	nghttp3_nv headers[6];
	char length[NUMBER_LEN], worker[NUMBER_LEN], client[ADDRESS_TEXT_LEN];
	struct connection *connection = connection_data;
	bool early = !ngtcp2_conn_get_handshake_completed(connection->quic);
	struct request *request = data;

	server.stats.requests++;
	server.stats.early_requests += early;
	snprintf(length, sizeof(length), "%" PRIu64, request->length);
	snprintf(worker, sizeof(worker), "%u", connection->worker->index);
	udp_format_address(&connection->arrival->remote, client);

	headers[0] = header(":status", "200");
	headers[1] = header("content-length", length);
	headers[2] = header("x-backend", server.options.name);
	headers[3] = header("x-worker", worker);
	headers[4] = header("x-client", client);
	headers[5] = header("x-early-data", early ? "1" : "0");
	return nghttp3_conn_submit_response(http, stream, headers, ARRAY_SIZE(headers),
					    request->head ? NULL : &reader);
}

static int on_request_closed(nghttp3_conn *http, int64_t stream, uint64_t code, void *data,
			     void *request)
{
	struct request **link = &((struct connection *)data)->requests;

	if (!request)
		return 0;
	while (*link != request)
		link = &(*link)->next;
	*link = (*link)->next;
	free(request);
	return 0;
}

static int on_consumed(nghttp3_conn *http, int64_t stream, size_t len, void *connection,
		       void *request)
{
	give_credit(connection, stream, len);
	return 0;
}

static int on_upload(nghttp3_conn *http, int64_t stream, const u8 *data, size_t len,
		     void *connection, void *request)
{
	give_credit(connection, stream, len);
	return 0;
}

/* nghttp3 asks for this when it refuses a request, as after a GOAWAY. */
static int on_refusal(nghttp3_conn *http, int64_t stream, uint64_t code, void *data, void *request)
{
	struct connection *connection = data;

	return ngtcp2_conn_shutdown_stream(connection->quic, 0, stream, code);
}

static const nghttp3_callbacks http_callbacks = {
	.begin_headers = on_begin,
	.recv_header = on_header,
	.recv_data = on_upload,
	.end_stream = on_request,
	.stream_close = on_request_closed,
	.deferred_consume = on_consumed,
	.stop_sending = on_refusal,
	.reset_stream = on_refusal,
};

/* The server can send on streams from here on, which is before any early data is read. */
static int on_send_key(ngtcp2_conn *quic, ngtcp2_encryption_level level, void *data)
{
	struct connection *connection = data;
	int64_t control, encoder, decoder;
	nghttp3_settings settings;

	if (level != NGTCP2_ENCRYPTION_LEVEL_1RTT)
		return 0;

	nghttp3_settings_default(&settings);
	if (nghttp3_conn_server_new(&connection->http, &http_callbacks, &settings, NULL, data) ||
	    ngtcp2_conn_open_uni_stream(quic, &control, NULL) ||
	    ngtcp2_conn_open_uni_stream(quic, &encoder, NULL) ||
	    ngtcp2_conn_open_uni_stream(quic, &decoder, NULL) ||
	    nghttp3_conn_bind_control_stream(connection->http, control) ||
	    nghttp3_conn_bind_qpack_streams(connection->http, encoder, decoder))
		return NGTCP2_ERR_CALLBACK_FAILURE;
	nghttp3_conn_set_max_client_streams_bidi(connection->http, STREAMS_MAX);
	return 0;
}

static nghttp3_conn *http_of(void *connection)
{
	return ((struct connection *)connection)->http;
}

static int on_data(ngtcp2_conn *quic, uint32_t flags, int64_t stream, uint64_t offset,
		   const u8 *data, size_t len, void *connection, void *unused)
{
	nghttp3_ssize used = nghttp3_conn_read_stream(http_of(connection), stream, data, len,
						      flags & NGTCP2_STREAM_DATA_FLAG_FIN);

	if (used > 0)
		give_credit(connection, stream, used);
	return http_check(connection, used);
}

static int on_acked(ngtcp2_conn *quic, int64_t stream, uint64_t offset, uint64_t len,
		    void *connection, void *unused)
{
	return http_check(connection,
			  nghttp3_conn_add_ack_offset(http_of(connection), stream, len));
}

static int on_closed(ngtcp2_conn *quic, uint32_t flags, int64_t stream, uint64_t code,
		     void *connection, void *unused)
{
	int result;

	if (!(flags & NGTCP2_STREAM_CLOSE_FLAG_APP_ERROR_CODE_SET))
		code = NGHTTP3_H3_NO_ERROR;
	if (ngtcp2_is_bidi_stream(stream))
		ngtcp2_conn_extend_max_streams_bidi(quic, 1);
	result = nghttp3_conn_close_stream(http_of(connection), stream, code);
	return result == NGHTTP3_ERR_STREAM_NOT_FOUND ? 0 : http_check(connection, result);
}

static int on_reset(ngtcp2_conn *quic, int64_t stream, uint64_t size, uint64_t code,
		    void *connection, void *unused)
{
	return http_check(connection,
			  nghttp3_conn_shutdown_stream_read(http_of(connection), stream));
}

static int on_more_streams(ngtcp2_conn *quic, uint64_t max, void *connection)
{
	nghttp3_conn_set_max_client_streams_bidi(http_of(connection), max);
	return 0;
}

static int on_more_credit(ngtcp2_conn *quic, int64_t stream, uint64_t max, void *connection,
			  void *unused)
{
	return http_check(connection, nghttp3_conn_unblock_stream(http_of(connection), stream));
}

void http_set_callbacks(ngtcp2_callbacks *callbacks)
{
	callbacks->recv_tx_key = on_send_key;
	callbacks->recv_stream_data = on_data;
	callbacks->acked_stream_data_offset = on_acked;
	callbacks->stream_close = on_closed;
	callbacks->stream_reset = on_reset;
	callbacks->extend_max_remote_streams_bidi = on_more_streams;
	callbacks->extend_max_stream_data = on_more_credit;
}

void http_free(struct connection *connection)
{
	nghttp3_conn_del(connection->http);
	while (connection->requests)
		on_request_closed(NULL, 0, 0, connection, connection->requests);
}
