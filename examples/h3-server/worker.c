// SPDX-License-Identifier: GPL-2.0-only
/* A worker's loop, and its answers to packets that belong to no connection. */

#include <poll.h>
#include <sys/param.h>
#include <time.h>

#include "server.h"

#define LONG_FORM		0x80
#define READ_BURST		64
#define RESET_MAX		43
#define RETRY_TOKEN_LIFE	(10 * NGTCP2_SECONDS)

static ngtcp2_tstamp timestamp(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NGTCP2_SECONDS + now.tv_nsec;
}

/* It is shorter than its trigger, so that two servers cannot keep each other busy. */
static void send_reset(const ngtcp2_path *path, const u8 *data, size_t len)
{
	u8 packet[RESET_MAX], noise[RESET_MAX], token[NGTCP2_STATELESS_RESET_TOKENLEN];
	size_t size = MIN(len - 1, RESET_MAX), cid_len = cid_length();
	ngtcp2_ssize written;
	ngtcp2_cid cid;

	if (len <= cid_len)
		return;
	ngtcp2_cid_init(&cid, data + 1, cid_len);
	if (cid_reset_token(&cid, token))
		return;
	tls_random(noise, sizeof(noise));
	written = ngtcp2_pkt_write_stateless_reset(packet, size, token, noise, sizeof(noise));
	server.stats.resets += written > 0;
	udp_send(path, packet, written);
}

static void send_versions(const ngtcp2_path *path, const ngtcp2_version_cid *ids)
{
	static const uint32_t versions[] = { NGTCP2_PROTO_VER_V1, NGTCP2_PROTO_VER_V2 };
	u8 packet[PACKET_MAX], flags;

	tls_random(&flags, sizeof(flags));
	udp_send(path, packet,
		 ngtcp2_pkt_write_version_negotiation(packet, sizeof(packet), flags, ids->scid,
						      ids->scidlen, ids->dcid, ids->dcidlen,
						      versions, ARRAY_SIZE(versions)));
}

static void send_refusal(const ngtcp2_path *path, const ngtcp2_pkt_hd *header, uint64_t code)
{
	u8 packet[NGTCP2_MAX_UDP_PAYLOAD_SIZE];

	udp_send(path, packet,
		 ngtcp2_crypto_write_connection_close(packet, sizeof(packet), header->version,
						      &header->scid, &header->dcid, code, NULL, 0));
}

/* The client's next Initial is addressed to this CID, so it has to be routable too. */
static void send_retry(struct worker *worker, const ngtcp2_path *path, const ngtcp2_pkt_hd *header,
		       ngtcp2_tstamp now)
{
	u8 packet[NGTCP2_MAX_UDP_PAYLOAD_SIZE], token[NGTCP2_CRYPTO_MAX_RETRY_TOKENLEN2];
	ngtcp2_ssize len;
	ngtcp2_cid cid;

	if (cid_mint(worker, &cid, cid_length()))
		return;
	len = ngtcp2_crypto_generate_retry_token2(token, server.retry_secret, SECRET_LEN,
						  header->version, path->remote.addr,
						  path->remote.addrlen, &cid, &header->dcid, now);
	if (len < 0)
		return;
	server.stats.retries++;
	udp_send(path, packet,
		 ngtcp2_crypto_write_retry(packet, sizeof(packet), header->version, &header->scid,
					   &cid, &header->dcid, token, len));
}

static bool verify_retry(const ngtcp2_path *path, struct opening *opening, ngtcp2_tstamp now)
{
	const ngtcp2_pkt_hd *header = &opening->header;

	return !ngtcp2_crypto_verify_retry_token2(&opening->original_dcid, header->token,
						  header->tokenlen, server.retry_secret, SECRET_LEN,
						  header->version, path->remote.addr,
						  path->remote.addrlen, &header->dcid,
						  RETRY_TOKEN_LIFE, now);
}

static struct connection *admit(struct worker *worker, const ngtcp2_path *path, const u8 *data,
				size_t len, ngtcp2_tstamp now)
{
	struct opening opening;
	ngtcp2_pkt_hd *header = &opening.header;

	if (ngtcp2_accept(header, data, len))
		return NULL;
	opening.original_dcid = header->dcid;
	opening.retried = header->tokenlen && header->token[0] == NGTCP2_CRYPTO_TOKEN_MAGIC_RETRY2;

	if (worker->stop_at)
		send_refusal(path, header, NGTCP2_CONNECTION_REFUSED);
	else if (opening.retried && !verify_retry(path, &opening, now))
		send_refusal(path, header, NGTCP2_INVALID_TOKEN);
	else if (!opening.retried && server.options.retry)
		send_retry(worker, path, header, now);
	else
		return connection_new(worker, path, &opening, now);
	return NULL;
}

static void dispatch(struct worker *worker, const ngtcp2_path *path, const u8 *data, size_t len)
{
	struct connection *connection = NULL;
	ngtcp2_tstamp now = timestamp();
	ngtcp2_version_cid ids;

	if (data[0] & LONG_FORM) {
		int result = ngtcp2_pkt_decode_version_cid(&ids, data, len, 0);

		if (result == NGTCP2_ERR_VERSION_NEGOTIATION)
			send_versions(path, &ids);
		else if (!result && ids.version)
			connection = cid_find(worker, ids.dcid, ids.dcidlen) ?:
				     admit(worker, path, data, len, now);
	} else {
		connection = cid_find_short(worker, data + 1, len - 1);
		if (!connection)
			send_reset(path, data, len);
	}
	if (connection)
		connection_read(connection, path, data, len, now);
}

static void read_packets(struct worker *worker, struct listener *listener)
{
	ngtcp2_path_storage path;
	u8 data[UINT16_MAX];
	unsigned int i;

	for (i = 0; i < READ_BURST; i++) {
		ssize_t len = udp_receive(listener, &path, data, sizeof(data));

		if (len <= 0)
			break;
		dispatch(worker, &path.path, data, len);
	}
}

/* Returns when the next one is due. A server with many would keep them in a heap. */
static ngtcp2_tstamp run_connections(struct worker *worker)
{
	struct connection **link = &worker->connections, *connection;
	ngtcp2_tstamp now = timestamp(), next = now + 60 * NGTCP2_SECONDS;

	while ((connection = *link)) {
		if (connection->due <= now && !connection_run(connection, timestamp())) {
			*link = connection->next;
			connection_free(connection);
			continue;
		}
		next = MIN(next, connection->due);
		link = &connection->next;
	}
	return next;
}

static void begin_stop(struct worker *worker)
{
	struct connection *connection;

	worker->stop_at = timestamp() + server.options.drain_timeout * NGTCP2_SECONDS;
	for (connection = worker->connections; connection; connection = connection->next)
		connection->due = 0;
}

static void wait_until(struct pollfd *fds, unsigned int count, ngtcp2_tstamp due)
{
	ngtcp2_tstamp now = timestamp(), wait = due > now ? due - now : 0;
	const struct timespec timeout = { wait / NGTCP2_SECONDS, wait % NGTCP2_SECONDS };

	ppoll(fds, count, &timeout, NULL);
}

void *worker_run(void *argument)
{
	unsigned int i, count = server.options.listen_count;
	struct worker *worker = argument;
	struct pollfd fds[LISTEN_MAX + 1];

	for (i = 0; i < count; i++)
		fds[i] = (struct pollfd){ .fd = worker->listeners[i].fd, .events = POLLIN };
	fds[count] = (struct pollfd){ .fd = server.stop_fd, .events = POLLIN };

	for (;;) {
		ngtcp2_tstamp due = run_connections(worker);

		if (worker->stop_at && !worker->connections)
			return NULL;
		wait_until(fds, count + 1, due);
		for (i = 0; i < count; i++) {
			if (fds[i].revents)
				read_packets(worker, &worker->listeners[i]);
		}
		if (fds[count].revents) {
			fds[count].fd = -1;
			begin_stop(worker);
		}
	}
}
