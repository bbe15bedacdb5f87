/* SPDX-License-Identifier: GPL-2.0-only */
/* What the parts of the example server share. */
#ifndef H3_SERVER_H
#define H3_SERVER_H

#include <gnutls/gnutls.h>
#include <libqlb.h>
#include <linux/types.h>
#include <nghttp3/nghttp3.h>
#include <ngtcp2/ngtcp2.h>
#include <ngtcp2/ngtcp2_crypto.h>
#include <pthread.h>
#include <stdatomic.h>

typedef __u8 u8;

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))

#define LISTEN_MAX		16
#define PACKET_MAX		NGTCP2_MAX_PMTUD_UDP_PAYLOAD_SIZE
#define FAREWELL_MAX		NGTCP2_MAX_UDP_PAYLOAD_SIZE
#define SECRET_LEN		32
#define STREAMS_MAX		100
#define ADDRESS_TEXT_LEN	64

struct options {
	ngtcp2_sockaddr_union listen[LISTEN_MAX];
	unsigned int listen_count;
	ngtcp2_preferred_addr preferred;
	const char *cert, *key, *name, *layout_file, *reset_key_file;
	struct qlb_minter_config layout;
	unsigned int workers, cid_length, drain_timeout, idle_timeout;
	bool retry, prefer_v2, no_steering;
};

struct stats {
	atomic_ulong connections, requests, early_requests, migrations, retries, resets;
};

/* Shared by the workers. Only the minter and the counters change. */
struct server {
	struct options options;
	struct qlb_minter *minter;	/* NULL for random CIDs */
	u8 reset_secret[SECRET_LEN];
	u8 retry_secret[SECRET_LEN];
	int stop_fd;			/* readable once the server is to stop */
	struct stats stats;
};

struct listener {
	int fd;
	ngtcp2_sockaddr_union address;
};

struct worker {
	unsigned int index;
	pthread_t thread;
	struct listener listeners[LISTEN_MAX];
	struct connection *connections;
	void *cids;			/* a tsearch() tree */
	uint32_t cid_lengths;		/* a bit for each that was ever issued */
	ngtcp2_tstamp stop_at;		/* zero while it takes new connections */
};

struct connection {
	struct connection *next;
	struct worker *worker;
	struct cid_entry *cids;
	struct request *requests;
	ngtcp2_conn *quic;
	nghttp3_conn *http;
	gnutls_session_t tls;
	ngtcp2_crypto_conn_ref tls_ref;
	ngtcp2_ccerr error;
	const ngtcp2_path *arrival;	/* of the packet being read */
	ngtcp2_tstamp close_at;		/* set once GOAWAY is sent */
	ngtcp2_tstamp closed_until;	/* it answers late packets until then */
	u8 farewell[FAREWELL_MAX];	/* with this CONNECTION_CLOSE, if it sent one */
	ngtcp2_ssize farewell_len;
	ngtcp2_tstamp due;		/* when connection_run() is next needed */
};

/* What the first packet of a connection has proved. */
struct opening {
	ngtcp2_pkt_hd header;
	ngtcp2_cid original_dcid;
	bool retried;
};

extern struct server server;

/* options.c */
void options_parse(struct options *options, int argc, char **argv);
bool options_have_layout(const struct options *options);
bool options_load_layout(const struct options *options, struct qlb_minter **minter);

/* udp.c */
bool udp_parse_address(const char *text, ngtcp2_sockaddr_union *address);
void udp_format_address(const ngtcp2_addr *address, char text[ADDRESS_TEXT_LEN]);
void udp_listen(struct listener *listener, const ngtcp2_sockaddr_union *address, bool shared);
ssize_t udp_receive(struct listener *listener, ngtcp2_path_storage *path, u8 *data, size_t size);
void udp_send(const ngtcp2_path *path, const u8 *data, ssize_t len);

/* tls.c */
void tls_init(void);
void tls_random(void *bytes, size_t len);
int tls_attach(struct connection *connection);

/* cids.c */
size_t cid_length(void);
int cid_mint(struct worker *worker, ngtcp2_cid *cid, size_t len);
int cid_reset_token(const ngtcp2_cid *cid, u8 *token);
int cid_issue(struct connection *connection, ngtcp2_cid *cid, size_t len, u8 *reset_token);
int cid_add(struct connection *connection, const ngtcp2_cid *cid);
void cid_remove(struct connection *connection, const ngtcp2_cid *cid);
struct connection *cid_find(struct worker *worker, const u8 *data, size_t len);
struct connection *cid_find_short(struct worker *worker, const u8 *data, size_t len);

/* worker.c */
void *worker_run(void *worker);

/* connection.c */
struct connection *connection_new(struct worker *worker, const ngtcp2_path *path,
				  const struct opening *opening, ngtcp2_tstamp now);
void connection_read(struct connection *connection, const ngtcp2_path *path, const u8 *data,
		     size_t len, ngtcp2_tstamp now);
bool connection_run(struct connection *connection, ngtcp2_tstamp now);
void connection_free(struct connection *connection);

/* http.c */
void http_init(void);
void http_set_callbacks(ngtcp2_callbacks *callbacks);
int http_check(struct connection *connection, nghttp3_ssize result);
void http_free(struct connection *connection);

#endif
