/* SPDX-License-Identifier: GPL-2.0-only */
/* One HTTP/3 connection, on ngtcp2, that changes its address when told to. */
#ifndef CROWD_CLIENT_H
#define CROWD_CLIENT_H

#include <stdbool.h>

#include <gnutls/crypto.h>
#include <nghttp3/nghttp3.h>
#include <ngtcp2/ngtcp2.h>
#include <ngtcp2/ngtcp2_crypto.h>

enum move {
	MOVE_NONE,
	MOVE_MIGRATE,	/* the other address, a new port and a new CID */
	MOVE_REBIND,	/* a new port that QUIC is not told of, as when a NAT forgets */
};

struct client_setup {
	ngtcp2_sockaddr_union server;
	ngtcp2_sockaddr_union sources[2];
	bool take_preferred_address;
	bool empty_cid;		/* the client's own */
};

struct response {
	int64_t stream;
	int status;
	char backend[64], worker[8];	/* the x-backend and x-worker headers */
	uint64_t size;
	uint64_t credited;	/* how much of it flow control has been told of */
	gnutls_hash_hd_t hash;
	uint8_t sha256[32];
	bool complete;
};

struct client {
	struct client_setup setup;
	int fd;
	unsigned int source;	/* index into setup.sources */
	ngtcp2_sockaddr_union local;	/* as QUIC believes it to be */
	ngtcp2_conn *quic;
	nghttp3_conn *http;
	gnutls_session_t tls;
	ngtcp2_crypto_conn_ref ref;
	bool confirmed, validating;
	const char *error;	/* once set, the connection is dead */
	char farewell[40];
	unsigned int moves;

	/* What is left to do, in this order. */
	enum move move;
	const char *path;
	bool hold;		/* leave the response stalled by flow control */
	struct response response;
};

ngtcp2_tstamp now(void);

void client_open(struct client *client);
void client_close(struct client *client);
void client_receive(struct client *client);
/* Runs timers, starts whatever can be started, and sends. */
void client_advance(struct client *client);
bool client_done(const struct client *client);

#endif
