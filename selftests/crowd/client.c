// SPDX-License-Identifier: GPL-2.0-only
/* One HTTP/3 connection of the crowd. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <ngtcp2/ngtcp2_crypto_gnutls.h>

#include "client.h"

#define CID_LEN		8
#define STREAM_WINDOW	(32 * 1024)
#define MAX_DATAGRAM	1500
#define TLS_PRIORITIES	"NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+AES-128-GCM:" \
			"-GROUP-ALL:+GROUP-X25519:%DISABLE_TLS13_COMPAT_MODE"

ngtcp2_tstamp now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NGTCP2_SECONDS + time.tv_nsec;
}

static void fail(struct client *client, int error)
{
	if (client->error)
		return;
	snprintf(client->farewell, sizeof(client->farewell), "closed with error %#" PRIx64,
		 ngtcp2_conn_get_ccerr(client->quic)->error_code);
	client->error = error == NGTCP2_ERR_DRAINING ? client->farewell : ngtcp2_strerror(error);
}

static ngtcp2_addr addr_of(ngtcp2_sockaddr_union *address)
{
	bool ipv4 = address->sa.sa_family == AF_INET;

	return (ngtcp2_addr){ &address->sa, ipv4 ? sizeof(address->in) : sizeof(address->in6) };
}

/* The old socket goes last, so that the new one cannot get its port. */
static void replace_socket(struct client *client)
{
	ngtcp2_addr source = addr_of(&client->setup.sources[client->source]);
	int fd = socket(source.addr->sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);

	if (fd < 0 || bind(fd, source.addr, source.addrlen))
		err(1, "cannot bind a socket");
	if (client->fd >= 0)
		close(client->fd);
	client->fd = fd;
}

static void learn_local_address(struct client *client)
{
	socklen_t len = sizeof(client->local);

	getsockname(client->fd, &client->local.sa, &len);
}

static int on_header(nghttp3_conn *http, int64_t stream, int32_t token, nghttp3_rcbuf *name,
		     nghttp3_rcbuf *value, uint8_t flags, void *user, void *stream_user)
{
	const char *field = (char *)nghttp3_rcbuf_get_buf(name).base;
	const char *text = (char *)nghttp3_rcbuf_get_buf(value).base;
	struct response *response = stream_user;

	if (token == NGHTTP3_QPACK_TOKEN__STATUS)
		response->status = atoi(text);
	else if (!strcmp(field, "x-backend"))
		snprintf(response->backend, sizeof(response->backend), "%s", text);
	else if (!strcmp(field, "x-worker"))
		snprintf(response->worker, sizeof(response->worker), "%s", text);
	return 0;
}

static int on_body(nghttp3_conn *http, int64_t stream, const uint8_t *data, size_t len,
		   void *user, void *stream_user)
{
	struct response *response = stream_user;

	response->size += len;
	return gnutls_hash(response->hash, data, len);
}

static int on_response_end(nghttp3_conn *http, int64_t stream, void *user, void *stream_user)
{
	struct response *response = stream_user;

	gnutls_hash_output(response->hash, response->sha256);
	response->complete = true;
	return 0;
}

static int on_application_key(ngtcp2_conn *quic, ngtcp2_encryption_level level, void *user)
{
	static const nghttp3_callbacks callbacks = {
		.recv_header = on_header,
		.recv_data = on_body,
		.end_stream = on_response_end,
	};
	int64_t control, encoder, decoder;
	struct client *client = user;
	nghttp3_settings settings;

	if (level != NGTCP2_ENCRYPTION_LEVEL_1RTT)
		return 0;
	nghttp3_settings_default(&settings);
	if (nghttp3_conn_client_new(&client->http, &callbacks, &settings, NULL, client) ||
	    ngtcp2_conn_open_uni_stream(quic, &control, NULL) ||
	    ngtcp2_conn_open_uni_stream(quic, &encoder, NULL) ||
	    ngtcp2_conn_open_uni_stream(quic, &decoder, NULL) ||
	    nghttp3_conn_bind_control_stream(client->http, control) ||
	    nghttp3_conn_bind_qpack_streams(client->http, encoder, decoder))
		return NGTCP2_ERR_CALLBACK_FAILURE;
	return 0;
}

static int on_stream_data(ngtcp2_conn *quic, uint32_t flags, int64_t stream, uint64_t offset,
			  const uint8_t *data, size_t len, void *user, void *stream_user)
{
	bool fin = flags & NGTCP2_STREAM_DATA_FLAG_FIN;
	struct client *client = user;

	if (nghttp3_conn_read_stream(client->http, stream, data, len, fin) < 0)
		return NGTCP2_ERR_CALLBACK_FAILURE;
	return 0;
}

static int on_confirmed(ngtcp2_conn *quic, void *user)
{
	struct client *client = user;

	client->confirmed = true;
	return 0;
}

static int on_validation(ngtcp2_conn *quic, uint32_t flags, const ngtcp2_path *path,
			 const ngtcp2_path *old, ngtcp2_path_validation_result result, void *user)
{
	struct client *client = user;

	client->validating = false;
	return 0;
}

static int on_preferred_address(ngtcp2_conn *quic, ngtcp2_path *path,
				const ngtcp2_preferred_addr *offer, void *user)
{
	struct client *client = user;
	bool ipv4 = client->local.sa.sa_family == AF_INET;

	if (!client->setup.take_preferred_address ||
	    !(ipv4 ? offer->ipv4_present : offer->ipv6_present))
		return 0;
	ngtcp2_addr_copy_byte(&path->remote, ipv4 ? (void *)&offer->ipv4 : (void *)&offer->ipv6,
			      addr_of(&client->local).addrlen);
	client->validating = true;
	return 0;
}

static int on_reset(ngtcp2_conn *quic, const ngtcp2_pkt_stateless_reset *reset, void *user)
{
	struct client *client = user;

	client->error = "stateless reset";
	return 0;
}

static void fill_random(uint8_t *data, size_t len, const ngtcp2_rand_ctx *context)
{
	gnutls_rnd(GNUTLS_RND_NONCE, data, len);
}

static int new_cid(ngtcp2_conn *quic, ngtcp2_cid *cid, uint8_t *token, size_t len, void *user)
{
	cid->datalen = len;
	fill_random(cid->data, len, NULL);
	fill_random(token, NGTCP2_STATELESS_RESET_TOKENLEN, NULL);
	return 0;
}

static ngtcp2_conn *quic_of(ngtcp2_crypto_conn_ref *ref)
{
	return ((struct client *)ref->user_data)->quic;
}

static void start_tls(struct client *client)
{
	static const gnutls_datum_t alpn = { (unsigned char *)"h3", 2 };
	static gnutls_certificate_credentials_t credentials;
	static gnutls_priority_t priorities;
	static const char name[] = "qlb.test";

	if ((!credentials && gnutls_certificate_allocate_credentials(&credentials)) ||
	    (!priorities && gnutls_priority_init(&priorities, TLS_PRIORITIES, NULL)) ||
	    gnutls_init(&client->tls, GNUTLS_CLIENT) ||
	    gnutls_priority_set(client->tls, priorities) ||
	    ngtcp2_crypto_gnutls_configure_client_session(client->tls) ||
	    gnutls_credentials_set(client->tls, GNUTLS_CRD_CERTIFICATE, credentials) ||
	    gnutls_alpn_set_protocols(client->tls, &alpn, 1, GNUTLS_ALPN_MANDATORY) ||
	    gnutls_server_name_set(client->tls, GNUTLS_NAME_DNS, name, strlen(name)))
		errx(1, "cannot start a TLS session");
	client->ref = (ngtcp2_crypto_conn_ref){ quic_of, client };
	gnutls_session_set_ptr(client->tls, &client->ref);
	ngtcp2_conn_set_tls_native_handle(client->quic, client->tls);
}

void client_open(struct client *client)
{
	static const ngtcp2_callbacks callbacks = {
		.recv_rx_key = on_application_key,
		.recv_stream_data = on_stream_data,
		.handshake_confirmed = on_confirmed,
		.path_validation = on_validation,
		.select_preferred_addr = on_preferred_address,
		.recv_stateless_reset = on_reset,
		.rand = fill_random,
		.get_new_connection_id = new_cid,
		.client_initial = ngtcp2_crypto_client_initial_cb,
		.decrypt = ngtcp2_crypto_decrypt_cb,
		.delete_crypto_aead_ctx = ngtcp2_crypto_delete_crypto_aead_ctx_cb,
		.delete_crypto_cipher_ctx = ngtcp2_crypto_delete_crypto_cipher_ctx_cb,
		.encrypt = ngtcp2_crypto_encrypt_cb,
		.get_path_challenge_data = ngtcp2_crypto_get_path_challenge_data_cb,
		.hp_mask = ngtcp2_crypto_hp_mask_cb,
		.recv_crypto_data = ngtcp2_crypto_recv_crypto_data_cb,
		.recv_retry = ngtcp2_crypto_recv_retry_cb,
		.update_key = ngtcp2_crypto_update_key_cb,
	};
	ngtcp2_cid scid = { .datalen = client->setup.empty_cid ? 0 : CID_LEN };
	ngtcp2_cid dcid = { .datalen = CID_LEN };
	ngtcp2_transport_params params;
	ngtcp2_settings settings;
	ngtcp2_path path;

	replace_socket(client);
	learn_local_address(client);
	path = (ngtcp2_path){ addr_of(&client->local), addr_of(&client->setup.server), NULL };
	fill_random(dcid.data, CID_LEN, NULL);
	fill_random(scid.data, CID_LEN, NULL);

	ngtcp2_settings_default(&settings);
	settings.initial_ts = now();
	settings.no_pmtud = true;
	ngtcp2_transport_params_default(&params);
	params.initial_max_streams_uni = 3;
	params.initial_max_stream_data_uni = STREAM_WINDOW;
	params.initial_max_stream_data_bidi_local = STREAM_WINDOW;
	params.initial_max_data = UINT32_MAX;
	params.active_connection_id_limit = 4;
	if (ngtcp2_conn_client_new(&client->quic, &dcid, &scid, &path, NGTCP2_PROTO_VER_V1,
				   &callbacks, &settings, &params, NULL, client) ||
	    gnutls_hash_init(&client->response.hash, GNUTLS_DIG_SHA256))
		errx(1, "cannot create a connection");
	ngtcp2_conn_set_keep_alive_timeout(client->quic, 10 * NGTCP2_SECONDS);
	start_tls(client);
}

static void transmit(struct client *client, const ngtcp2_path *path, void *data, size_t len)
{
	/* A datagram that cannot be sent is one more lost packet. */
	sendto(client->fd, data, len, 0, path->remote.addr, path->remote.addrlen);
}

void client_close(struct client *client)
{
	uint8_t datagram[MAX_DATAGRAM];
	ngtcp2_path_storage to;
	ngtcp2_ccerr reason;
	ngtcp2_ssize len;

	ngtcp2_path_storage_zero(&to);
	ngtcp2_ccerr_set_application_error(&reason, NGHTTP3_H3_NO_ERROR, NULL, 0);
	len = ngtcp2_conn_write_connection_close(client->quic, &to.path, NULL, datagram,
						 sizeof(datagram), &reason, now());
	if (len > 0 && !client->error)
		transmit(client, &to.path, datagram, len);
	nghttp3_conn_del(client->http);
	ngtcp2_conn_del(client->quic);
	gnutls_deinit(client->tls);
	gnutls_hash_deinit(client->response.hash, NULL);
	close(client->fd);
}

/* The socket is not connected: it is ngtcp2 that refuses a sender it does not know. */
void client_receive(struct client *client)
{
	uint8_t datagram[MAX_DATAGRAM];
	ngtcp2_sockaddr_union sender;

	while (!client->error) {
		ngtcp2_path path = { addr_of(&client->local), { &sender.sa, sizeof(sender) } };
		ssize_t len = recvfrom(client->fd, datagram, sizeof(datagram), 0, &sender.sa,
				       &path.remote.addrlen);
		int error;

		if (len < 0)
			return;
		error = ngtcp2_conn_read_pkt(client->quic, &path, NULL, datagram, len, now());
		if (error)
			fail(client, error);
	}
}

/* Returns false while the server has yet to supply a spare CID. */
static bool migrate(struct client *client)
{
	ngtcp2_path path = *ngtcp2_conn_get_path(client->quic);
	struct client moved = *client;

	moved.fd = -1;
	moved.source = !client->source;
	replace_socket(&moved);
	learn_local_address(&moved);
	moved.setup.server = *(ngtcp2_sockaddr_union *)path.remote.addr;
	path = (ngtcp2_path){ addr_of(&moved.local), addr_of(&moved.setup.server), NULL };

	switch (ngtcp2_conn_initiate_immediate_migration(client->quic, &path, now())) {
	case 0:
		close(client->fd);
		*client = moved;
		client->validating = true;
		return true;
	case NGTCP2_ERR_CONN_ID_BLOCKED:
		break;
	default:
		client->error = "the server forbids migration";
	}
	close(moved.fd);
	return false;
}

static void move(struct client *client)
{
	if (client->move == MOVE_REBIND)
		replace_socket(client);
	else if (!migrate(client))
		return;
	client->move = MOVE_NONE;
	client->moves++;
}

#define HEADER(name, value) { (uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value) }

static void request(struct client *client)
{
	const nghttp3_nv headers[] = {
		HEADER(":method", "GET"),
		HEADER(":scheme", "https"),
		HEADER(":authority", "qlb.test"),
		HEADER(":path", client->path),
	};
	struct response *response = &client->response;
	int64_t stream;

	if (ngtcp2_conn_open_bidi_stream(client->quic, &stream, NULL))
		return;
	*response = (struct response){ .stream = stream, .hash = response->hash };
	if (nghttp3_conn_submit_request(client->http, stream, headers, 4, NULL, response))
		client->error = "the server is going away";
	client->path = NULL;
}

/* Returns the datagram's length, 0 if there is nothing to send, or an ngtcp2 error. */
static ngtcp2_ssize fill_datagram(struct client *client, ngtcp2_path *path, uint8_t *datagram,
				  ngtcp2_tstamp time)
{
	ngtcp2_ssize len, taken;

	do {
		uint32_t flags = NGTCP2_WRITE_STREAM_FLAG_MORE;
		nghttp3_ssize count = 0;
		nghttp3_vec pieces[4];
		int64_t stream = -1;
		int fin = 0;

		if (client->http)
			count = nghttp3_conn_writev_stream(client->http, &stream, &fin, pieces, 4);
		if (count < 0)
			return NGTCP2_ERR_INTERNAL;
		if (fin)
			flags |= NGTCP2_WRITE_STREAM_FLAG_FIN;
		len = ngtcp2_conn_writev_stream(client->quic, path, NULL, datagram, MAX_DATAGRAM,
						&taken, flags, stream, (ngtcp2_vec *)pieces, count,
						time);
		if (taken >= 0)
			nghttp3_conn_add_write_offset(client->http, stream, taken);
	} while (len == NGTCP2_ERR_WRITE_MORE);
	return len;
}

static void flush(struct client *client)
{
	uint8_t datagram[MAX_DATAGRAM];
	ngtcp2_tstamp time = now();
	ngtcp2_path_storage to;
	ngtcp2_ssize len;

	ngtcp2_path_storage_zero(&to);
	while ((len = fill_datagram(client, &to.path, datagram, time)) > 0)
		transmit(client, &to.path, datagram, len);
	if (len < 0)
		fail(client, len);
	ngtcp2_conn_update_pkt_tx_time(client->quic, time);
}

void client_advance(struct client *client)
{
	struct response *response = &client->response;
	int error;

	if (client->error)
		return;
	error = ngtcp2_conn_handle_expiry(client->quic, now());
	if (error) {
		fail(client, error);
		return;
	}
	if (client->confirmed && client->move)
		move(client);
	if (client->confirmed && !client->move && client->path)
		request(client);
	if (!client->hold && !client->move && response->credited < response->size) {
		/* Generously, to cover HTTP/3's framing too. */
		ngtcp2_conn_extend_max_stream_offset(client->quic, response->stream,
						     2 * (response->size - response->credited));
		response->credited = response->size;
	}
	flush(client);
}

bool client_done(const struct client *client)
{
	const struct response *response = &client->response;

	if (client->error)
		return true;
	if (client->move || client->path || client->validating)
		return false;
	return response->complete || (client->hold && response->size);
}
