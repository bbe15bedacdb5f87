// SPDX-License-Identifier: GPL-2.0-only
/* Lists the module's pins and conntrack's entries, each with its service and backend. */
#include <errno.h>
#include <stdlib.h>

#include "common/netlink/attr.h"
#include "common/netlink/conntrack.h"
#include "flows.h"

/*
 * Conntrack knows a service by its listener. It knows a QUIC flow's backend by
 * its zone and, since TCP has one zone for all, a TCP flow's by who replies.
 */
struct clue {
	const struct service *service;
	uint16_t zone;			/* for QUIC */
	struct address server;		/* for TCP; without a port for a range, which keeps it */
	const struct backend *backend;
};

struct walk {
	flow_fn *fn;
	void *arg;
	const struct service *service;	/* whose pins are being read */
	struct listener *listeners;
	size_t n_listeners;
	struct clue *clues;
	size_t n_clues;
};

bool flow_is_tcp(const struct flow *flow)
{
	return flow->protocol == IPPROTO_TCP || !strcmp(flow->table, "tcp-pins");
}

/* Conntrack follows a TCP connection's state. Without it, a pin is all there is to go by. */
bool flow_is_open_tcp(const struct flow *flow)
{
	if (flow->protocol == IPPROTO_TCP)
		return flow->established;
	return flow_is_tcp(flow) && !service_tracks(flow->service, IPPROTO_TCP);
}

static void read_pin(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[__QLB_A_ENTRY_MAX] = {};
	struct walk *walk = arg;
	struct flow flow = { .service = walk->service };

	attr_index(msg, a, ARRAY_SIZE(a));
	flow.backend = service_backend(walk->service, attr_str(a[QLB_A_ENTRY_BACKEND]));
	attr_copy_str(flow.table, a[QLB_A_ENTRY_TABLE]);
	flow.client = attr_address(a[QLB_A_ENTRY_CLIENT]);
	flow.listener = attr_address(a[QLB_A_ENTRY_LISTENER]);
	flow.cid.len = attr_bytes(a[QLB_A_ENTRY_CID], flow.cid.bytes, sizeof(flow.cid.bytes));
	flow.expires_ms = attr_uint(a[QLB_A_ENTRY_EXPIRES_MS]);
	flow.searched = a[QLB_A_ENTRY_SEARCHED];
	flow.rebound = a[QLB_A_ENTRY_REBOUND];
	flow.answered = a[QLB_A_ENTRY_ANSWERED];
	flow.answer_known = flow.answered ||
			    (flow.client.family && mode_sees_replies(walk->service->mode));
	/* Where conntrack translates, the flow's entry has its source. */
	if (!service_tracks(walk->service, IPPROTO_UDP) &&
	    !service_tracks(walk->service, IPPROTO_TCP))
		flow.source = flow.client;
	if (flow.backend)
		walk->fn(&flow, walk->arg);
}

int flows_walk_pins(struct nl *nl, const struct config *state, flow_fn *fn, void *arg,
		    struct error *err)
{
	for_each(service, state->services, state->n_services) {
		int ret;

		nl_start(nl, QLB_CMD_ENTRY_GET);
		nl_put_str(nl, QLB_A_ENTRY_SERVICE, service->name);
		ret = nl_dump(nl, read_pin, &(struct walk){ fn, arg, .service = service }, err);
		/* Entries come and go, and so may the service. */
		if (ret && ret != -EINTR && ret != -ENOENT)
			return ret;
	}
	return 0;
}

/* A translation names its backend by the address that answers. A range keeps the client's port. */
static const struct backend *backend_at(const struct service *service, const struct flow *flow)
{
	const struct backend *on_host = NULL;

	for_each(backend, service->backends, service->n_backends) {
		const struct address *own = backend_address(backend, flow->server.family);
		uint16_t port;

		if (!own || !address_same_host(own, &flow->server))
			continue;
		port = flow_is_tcp(flow) ? backend_tcp_address(backend, own).port : own->port;
		if (flow->server.port == port)
			return backend;
		on_host = flow->server.port == flow->listener.port ? backend : NULL;
	}
	return on_host;
}

static void read_translation(const struct nlattr *record, const struct walk *walk)
{
	const struct nlattr *claim = attr_find(record, QLB_A_FLOW_TRANSLATION);
	struct flow flow = { .service = walk->service, .table = "translations" };
	uint64_t lifetime_ms, idle_ms;

	if (!claim)
		return;
	lifetime_ms = attr_uint(attr_find(claim, QLB_A_CLAIM_LIFETIME_MS));
	idle_ms = attr_uint(attr_find(claim, QLB_A_CLAIM_IDLE_MS));
	flow.expires_ms = lifetime_ms > idle_ms ? lifetime_ms - idle_ms : 0;
	flow.answer_known = true;
	flow.answered = attr_uint(attr_find(claim, QLB_A_CLAIM_STANDING)) !=
			QLB_FLOW_STANDING_STRAY;
	flow.protocol = attr_uint(attr_find(record, QLB_A_FLOW_PROTOCOL));
	flow.client = attr_address(attr_find(record, QLB_A_FLOW_CLIENT));
	flow.listener = attr_address(attr_find(record, QLB_A_FLOW_LISTENER));
	flow.server = attr_address(attr_find(claim, QLB_A_CLAIM_SERVER));
	flow.source = attr_address(attr_find(claim, QLB_A_CLAIM_SOURCE));
	if (!flow.source.family)
		flow.source = flow.client;
	flow.backend = backend_at(walk->service, &flow);
	if (flow.backend)
		walk->fn(&flow, walk->arg);
}

static void read_translations(const struct nlmsghdr *msg, void *walk)
{
	const struct nlattr *attr;

	attr_for_each(attr, msg)
		if (mnl_attr_get_type(attr) == QLB_A_FLOWS_FLOW)
			read_translation(attr, walk);
}

int flows_walk_translations(struct nl *nl, const struct config *state, flow_fn *fn, void *arg,
			    struct error *err)
{
	for_each(service, state->services, state->n_services) {
		struct walk walk = { fn, arg, .service = service };
		int ret;

		nl_start(nl, QLB_CMD_FLOW_GET);
		nl_put_str(nl, QLB_A_FLOWS_SERVICE, service->name);
		ret = nl_dump(nl, read_translations, &walk, err);
		if (ret && ret != -EINTR && ret != -ENOENT)
			return ret;
	}
	return 0;
}

/* Listeners do not overlap, so a port within a range can stand for it. */
static int compare_listeners(const void *left, const void *right)
{
	const struct listener *a = left, *b = right;

	return a->protocol - b->protocol ?:
	       address_covers(&b->address, &a->address) ? 0 :
	       address_compare(&a->address, &b->address);
}

static int compare_clues(const void *left, const void *right)
{
	const struct clue *a = left, *b = right;

	return a->service - b->service ?: a->zone - b->zone ?:
	       address_compare(&a->server, &b->server);
}

static void read_conntrack_entry(const struct conntrack_entry *entry, void *arg)
{
	struct listener wanted = { .address = entry->destination, .protocol = entry->protocol };
	const struct listener *listener;
	struct clue key = {}, *clue;
	struct walk *w = arg;

	listener = search(&wanted, w->listeners, w->n_listeners, sizeof(wanted), compare_listeners);
	if (!listener)
		return;
	key.service = listener->service;
	if (entry->protocol == IPPROTO_TCP)
		key.server = entry->reply_source;
	else
		key.zone = entry->zone;
	if (listener->address.last_port)
		key.server.port = 0;
	clue = search(&key, w->clues, w->n_clues, sizeof(key), compare_clues);
	if (!clue)
		return;
	w->fn(&(struct flow){
		.service = listener->service,
		.backend = clue->backend,
		.table = "flows",
		.client = entry->source,
		.listener = entry->destination,
		.source = entry->reply_destination,
		.server = entry->reply_source,
		.protocol = entry->protocol,
		.expires_ms = entry->timeout_s * 1000ULL,
		.answer_known = true,
		.answered = entry->answered,
		.established = entry->established,
	}, w->arg);
}

static void add_clues(struct walk *w, const struct service *s)
{
	for_each(backend, s->backends, s->n_backends) {
		if (service_tracks(s, IPPROTO_UDP))
			*append(w->clues, w->n_clues) =
				(struct clue){ s, backend->zone, .backend = backend };
		for_each(address, backend->addresses, s->n_listen_tcp ? backend->n_addresses : 0) {
			struct clue clue = {
				s, .server = backend_tcp_address(backend, address),
				.backend = backend
			};

			*append(w->clues, w->n_clues) = clue;
			clue.server.port = 0;
			*append(w->clues, w->n_clues) = clue;
		}
	}
}

int flows_walk_conntrack(const struct config *state, flow_fn *fn, void *arg, struct error *err)
{
	struct walk w = { .fn = fn, .arg = arg };
	int ret;

	for_each(s, state->services, state->n_services) {
		for_each_listener(listener, s)
			if (service_tracks(s, listener.protocol))
				*append(w.listeners, w.n_listeners) = listener;
		add_clues(&w, s);
	}
	sort(w.listeners, w.n_listeners, sizeof(struct listener), compare_listeners);
	sort(w.clues, w.n_clues, sizeof(struct clue), compare_clues);
	ret = w.n_listeners ? conntrack_dump(read_conntrack_entry, &w, err) : 0;
	free(w.listeners);
	free(w.clues);
	return ret;
}
