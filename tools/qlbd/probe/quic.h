/* SPDX-License-Identifier: GPL-2.0-only */
/* The QUIC client, for probes that do more with a connection than make it. */
#ifndef QLBD_PROBE_QUIC_H
#define QLBD_PROBE_QUIC_H

#include <gnutls/gnutls.h>
#include <ngtcp2/ngtcp2_crypto.h>

#include "probe.h"

struct quic_probe {
	struct probe probe;
	const struct quic_application *application;
	ngtcp2_conn *conn;
	ngtcp2_crypto_conn_ref conn_ref;
	gnutls_session_t tls;
	ngtcp2_path_storage ends;
	struct event *timer;
	bool bare;		/* the client's own CID is empty */
	bool confirmed;
};

/* What runs over the connection. Without one, the handshake decides the probe. */
struct quic_application {
	uint64_t no_error;	/* the code with which it closes */
	void (*begin)(struct quic_probe *quic);
	ngtcp2_recv_stream_data receive;
	ngtcp2_stream_close closed;
	/* Fills @data with the next bytes to send, and returns how many pieces. */
	size_t (*pending)(struct quic_probe *quic, int64_t *stream, bool *fin, ngtcp2_vec *data,
			  size_t room);
	void (*sent)(struct quic_probe *quic, int64_t stream, size_t len);
};

void quic_start(struct probe *probe);
void quic_ready(struct probe *probe);
void quic_release(struct probe *probe);

/* The steps of those. The handshake begins on the probe's connected socket. */
void quic_handshake(struct quic_probe *quic);
void quic_read(struct quic_probe *quic);
void quic_flush(struct quic_probe *quic);

bool quic_forbids_migration(struct quic_probe *quic);
/* Takes a spare CID of the server's, if there is one. The socket stays as it is. */
bool quic_migrate(struct quic_probe *quic);

#endif
