// SPDX-License-Identifier: GPL-2.0-only
/*
 * Many HTTP/3 connections in one process. Each line of input is an order in JSON:
 *
 *   open       close all connections and open these: a list of
 *              {count, host, port, sources: [two addresses], preferred, empty-cid}
 *   move       "migrate" or "rebind"
 *   get        a path to request; without it, an unfinished response is resumed
 *   hold       stall the response after its first bytes
 *   patience   seconds after which a connection that has not obeyed counts as lost
 *
 * Once every connection has obeyed or is lost, one line of JSON reports on each.
 */
#include <err.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <json-c/json.h>

#include "client.h"

#define MAX_MEMBERS	512

/*
 * An emulated server cannot take a hundred handshakes at once. So only a few
 * connections act at a time, not counting those that have stalled.
 */
#define AT_ONCE		8
#define STALLED_AFTER	(500 * NGTCP2_MILLISECONDS)

static struct member {
	struct client client;
	ngtcp2_tstamp since;	/* when it took the order; 0 once it has obeyed */
} members[MAX_MEMBERS];
static unsigned int size;

static json_object *order;
static unsigned int ordered;	/* how many members have taken it */

static json_object *field(json_object *object, const char *name)
{
	return json_object_object_get(object, name);
}

static void parse_address(ngtcp2_sockaddr_union *address, json_object *host, json_object *port)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	struct addrinfo *found;

	if (getaddrinfo(json_object_get_string(host), json_object_get_string(port), &hints, &found))
		errx(2, "bad address %s", json_object_to_json_string(host));
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
}

static void enlist(json_object *group)
{
	struct client_setup setup = {
		.take_preferred_address = json_object_get_boolean(field(group, "preferred")),
		.empty_cid = json_object_get_boolean(field(group, "empty-cid")),
	};

	parse_address(&setup.server, field(group, "host"), field(group, "port"));
	for (int i = 0; i < 2; i++)
		parse_address(&setup.sources[i],
			      json_object_array_get_idx(field(group, "sources"), i), NULL);
	for (int i = json_object_get_int(field(group, "count")); i > 0; i--) {
		if (size == MAX_MEMBERS)
			errx(2, "more than %d connections", MAX_MEMBERS);
		members[size++] = (struct member){ .client = { .setup = setup, .fd = -1 } };
	}
}

static void dismiss(void)
{
	while (size)
		client_close(&members[--size].client);
}

static bool read_order(void)
{
	json_object *groups;
	char line[4096];

	if (!fgets(line, sizeof(line), stdin))
		return false;
	order = json_tokener_parse(line);
	if (!order)
		errx(2, "bad order: %s", line);
	ordered = 0;
	groups = field(order, "open");
	if (groups) {
		dismiss();
		for (size_t i = 0; i < json_object_array_length(groups); i++)
			enlist(json_object_array_get_idx(groups, i));
	}
	return true;
}

static void give_order(struct member *member)
{
	const char *move = json_object_get_string(field(order, "move"));
	struct client *client = &member->client;

	if (!client->quic)
		client_open(client);
	if (move)
		client->move = strcmp(move, "rebind") ? MOVE_MIGRATE : MOVE_REBIND;
	client->path = json_object_get_string(field(order, "get"));
	client->hold = json_object_get_boolean(field(order, "hold"));
	member->since = now();
	client_advance(client);
}

/* Returns whether the order has been carried out. */
static bool pursue_order(void)
{
	ngtcp2_duration patience = json_object_get_double(field(order, "patience")) * 1e9;
	unsigned int busy = 0, lively = 0;
	ngtcp2_tstamp time = now();

	for (struct member *member = members; member < members + ordered; member++) {
		if (!member->since)
			continue;
		if (client_done(&member->client)) {
			member->since = 0;
		} else if (time - member->since > patience) {
			member->client.error = "no answer";
			member->since = 0;
		} else {
			busy++;
			lively += time - member->since < STALLED_AFTER;
		}
	}
	while (ordered < size && lively < AT_ONCE) {
		struct member *member = &members[ordered++];

		if (member->client.error)
			continue;
		give_order(member);
		lively++;
		busy++;
	}
	return !busy;
}

static void add_text(json_object *object, const char *name, const char *text)
{
	json_object_object_add(object, name, text ? json_object_new_string(text) : NULL);
}

/* From the socket: after a rebinding, QUIC does not know its own port. */
static void add_source(json_object *object, const struct client *client)
{
	char host[NI_MAXHOST], port[NI_MAXSERV];
	ngtcp2_sockaddr_union source;
	socklen_t len = sizeof(source);

	if (getsockname(client->fd, &source.sa, &len) ||
	    getnameinfo(&source.sa, len, host, sizeof(host), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV))
		errx(1, "cannot name a socket");
	add_text(object, "source", host);
	add_text(object, "source-port", port);
}

static json_object *describe(struct client *client)
{
	const ngtcp2_addr *peer = &ngtcp2_conn_get_path(client->quic)->remote;
	struct response *response = &client->response;
	gnutls_datum_t digest = { response->sha256, sizeof(response->sha256) };
	json_object *object = json_object_new_object();
	char text[NI_MAXHOST];
	size_t len = sizeof(text);

	add_text(object, "error", client->error);
	add_text(object, "backend", response->backend);
	add_text(object, "worker", response->worker);
	getnameinfo(peer->addr, peer->addrlen, text, len, NULL, 0, NI_NUMERICHOST);
	add_text(object, "peer", text);
	add_source(object, client);
	gnutls_hex_encode(&digest, text, &len);
	add_text(object, "sha256", response->complete ? text : NULL);
	json_object_object_add(object, "status", json_object_new_int(response->status));
	json_object_object_add(object, "moves", json_object_new_int(client->moves));
	return object;
}

static void report(void)
{
	json_object *list = json_object_new_array();

	for (unsigned int i = 0; i < size; i++)
		json_object_array_add(list, describe(&members[i].client));
	puts(json_object_to_json_string(list));
	fflush(stdout);
	json_object_put(list);
	json_object_put(order);
	order = NULL;
}

static bool alive(const struct client *client)
{
	return client->quic && !client->error;
}

/* Waits for packets and timers, and serves them. Returns whether an order has come. */
static bool serve(void)
{
	ngtcp2_tstamp time = now(), wake = time + STALLED_AFTER / 4;
	struct pollfd fds[MAX_MEMBERS + 1];

	for (unsigned int i = 0; i < size; i++) {
		struct client *client = &members[i].client;

		fds[i] = (struct pollfd){ .fd = alive(client) ? client->fd : -1, .events = POLLIN };
		if (alive(client) && ngtcp2_conn_get_expiry(client->quic) < wake)
			wake = ngtcp2_conn_get_expiry(client->quic);
	}
	fds[size] = (struct pollfd){ .fd = order ? -1 : STDIN_FILENO, .events = POLLIN };
	poll(fds, size + 1, wake > time ? (wake - time) / NGTCP2_MILLISECONDS + 1 : 0);

	time = now();
	for (unsigned int i = 0; i < size; i++) {
		struct client *client = &members[i].client;

		if (fds[i].revents)
			client_receive(client);
		if (alive(client) &&
		    (fds[i].revents || ngtcp2_conn_get_expiry(client->quic) <= time))
			client_advance(client);
	}
	return fds[size].revents;
}

int main(void)
{
	/* Buffered input would hide an order from poll(). */
	setbuf(stdin, NULL);
	do {
		if (order && pursue_order())
			report();
	} while (!serve() || read_order());
	dismiss();
	return 0;
}
