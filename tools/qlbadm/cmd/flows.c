// SPDX-License-Identifier: GPL-2.0-only
/* flows: lists conntrack entries, pins and the CID table. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "command.h"
#include "common/netlink/attr.h"
#include "common/netlink/conntrack.h"
#include "common/util/duration.h"
#include "qlbadm/output/json.h"

/* A conntrack entry, a pin, or an entry of a CID table. */
struct flow {
	const struct service *service;
	const struct backend *backend;
	char table[32];
	struct address client, listener;
	uint8_t protocol;		/* 0 if the kernel does not say */
	struct id cid;
	uint64_t expires_ms;
	bool searched;			/* an owner search made the pin */
};

/*
 * Conntrack knows a service by its listener. It knows a QUIC flow's backend by
 * its zone and, since TCP has one zone for all, a TCP flow's by who replies.
 */
struct clue {
	const struct service *service;
	uint16_t zone;			/* for QUIC */
	struct address server;		/* for TCP */
	const struct backend *backend;
};

struct listing {
	const char *backend;
	struct address client;
	struct id cid;

	const struct service *service;	/* whose entries are being read */
	struct listener *listeners;
	size_t n_listeners;
	struct clue *clues;
	size_t n_clues;

	struct flow *flows;
	size_t n_flows;
};

static void add_if_wanted(struct listing *l, const struct flow *flow)
{
	if (!flow->backend || (l->backend && strcmp(l->backend, flow->backend->name)))
		return;
	if (l->client.family && (!address_same_host(&l->client, &flow->client) ||
				 (l->client.port && l->client.port != flow->client.port)))
		return;
	if (flow->cid.len < l->cid.len || memcmp(flow->cid.bytes, l->cid.bytes, l->cid.len))
		return;
	*append(l->flows, l->n_flows) = *flow;
}

static void read_entry(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[__QLB_A_ENTRY_MAX] = {};
	struct listing *l = arg;
	struct flow flow = { .service = l->service };

	attr_index(msg, a, ARRAY_SIZE(a));
	flow.backend = service_backend(l->service, attr_str(a[QLB_A_ENTRY_BACKEND]));
	attr_copy_str(flow.table, a[QLB_A_ENTRY_TABLE]);
	flow.client = attr_address(a[QLB_A_ENTRY_CLIENT]);
	flow.listener = attr_address(a[QLB_A_ENTRY_LISTENER]);
	flow.cid.len = attr_bytes(a[QLB_A_ENTRY_CID], flow.cid.bytes, sizeof(flow.cid.bytes));
	flow.expires_ms = attr_uint(a[QLB_A_ENTRY_EXPIRES_MS]);
	flow.searched = a[QLB_A_ENTRY_SEARCHED];
	add_if_wanted(l, &flow);
}

static int list_entries(struct call *call, struct listing *l)
{
	for_each(service, call->state.services, call->state.n_services) {
		int ret;

		l->service = service;
		nl_start(call->nl, QLB_CMD_ENTRY_GET);
		nl_put_str(call->nl, QLB_A_ENTRY_SERVICE, service->name);
		ret = nl_dump(call->nl, read_entry, l, &call->err);
		/* Entries come and go, and so may the service. */
		if (ret && ret != -EINTR && ret != -ENOENT)
			return ret;
	}
	return 0;
}

static int compare_listeners(const void *left, const void *right)
{
	const struct listener *a = left, *b = right;

	return address_compare(&a->address, &b->address) ?: a->protocol - b->protocol;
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
	struct listing *l = arg;
	struct clue key = {}, *clue;

	listener = search(&wanted, l->listeners, l->n_listeners, sizeof(wanted), compare_listeners);
	if (!listener)
		return;
	key.service = listener->service;
	if (entry->protocol == IPPROTO_TCP)
		key.server = entry->reply_source;
	else
		key.zone = entry->zone;
	clue = search(&key, l->clues, l->n_clues, sizeof(key), compare_clues);
	add_if_wanted(l, &(struct flow){
		.service = listener->service,
		.backend = clue ? clue->backend : NULL,
		.table = "flows",
		.client = entry->source,
		.listener = entry->destination,
		.protocol = entry->protocol,
		.expires_ms = entry->timeout_s * 1000ULL,
	});
}

static void add_clues(struct listing *l, const struct service *s)
{
	for_each(backend, s->backends, s->n_backends) {
		if (service_tracks(s, IPPROTO_UDP))
			*append(l->clues, l->n_clues) =
				(struct clue){ s, backend->zone, .backend = backend };
		for_each(address, backend->addresses, s->n_listen_tcp ? backend->n_addresses : 0)
			*append(l->clues, l->n_clues) = (struct clue){
				s, .server = backend_tcp_address(backend, address), .backend = backend
			};
	}
}

static int list_conntrack(struct call *call, struct listing *l)
{
	for_each(s, call->state.services, call->state.n_services) {
		for_each_listener(listener, s)
			if (service_tracks(s, listener.protocol))
				*append(l->listeners, l->n_listeners) = listener;
		add_clues(l, s);
	}
	/* Conntrack knows no CIDs. */
	if (!l->n_listeners || l->cid.len)
		return 0;
	sort(l->listeners, l->n_listeners, sizeof(struct listener), compare_listeners);
	sort(l->clues, l->n_clues, sizeof(struct clue), compare_clues);
	return conntrack_dump(read_conntrack_entry, l, &call->err);
}

static int compare_flows(const void *left, const void *right)
{
	const struct flow *a = left, *b = right;

	return a->service - b->service ?: strcmp(a->table, b->table) ?:
	       address_compare(&a->client, &b->client) ?: memcmp(&a->cid, &b->cid, sizeof(a->cid));
}

/* One by one, since a tree of a million flows would take gigabytes. */
static void print_json(const struct listing *l)
{
	fputs("{\"flows\":[", stdout);
	for_each(flow, l->flows, l->n_flows) {
		struct json_object *o = json_object_new_object();

		json_put_text(o, "service", flow->service->name);
		json_put_text(o, "table", flow->table);
		json_put_text(o, "backend", flow->backend->name);
		if (flow->client.family) {
			json_put_text(o, "client", address_text(&flow->client).s);
			json_put_text(o, "listener", address_text(&flow->listener).s);
		}
		if (flow->protocol)
			json_put_text(o, "protocol", flow->protocol == IPPROTO_TCP ? "tcp" : "udp");
		if (flow->cid.len)
			json_put_text(o, "cid", text_hex(flow->cid.bytes, flow->cid.len).s);
		json_put_uint(o, "expires-ms", flow->expires_ms);
		if (flow->searched)
			json_put_bool(o, "searched", true);
		fputs(flow == l->flows ? "\n" : ",\n", stdout);
		json_print_compact(o);
	}
	puts("]}");
}

#define COLUMNS 6

struct row {
	struct text cells[COLUMNS];
};

/* Row 0 is the heading. */
static struct row table_row(const struct listing *l, size_t number)
{
	const struct flow *f = &l->flows[number ? number - 1 : 0];

	if (!number)
		return (struct row){ { { "SERVICE" }, { "TABLE" }, { "CLIENT OR CID" },
				       { "LISTENER" }, { "BACKEND" }, { "EXPIRES" } } };
	return (struct row){ {
		text_format("%s", f->service->name),
		text_format("%s", f->table),
		f->cid.len ? text_hex(f->cid.bytes, f->cid.len) : address_text(&f->client),
		text_format("%s%s", f->listener.family ? address_text(&f->listener).s : "-",
			    f->protocol == IPPROTO_TCP ? "/tcp" : ""),
		text_format("%s", f->backend->name),
		text_format("%s%s", duration_rough(f->expires_ms).s, f->searched ? " (searched)" : ""),
	} };
}

static void print_table(const struct listing *l)
{
	int widths[COLUMNS - 1] = {};
	struct row row;

	for (size_t number = 0; number <= l->n_flows; number++) {
		row = table_row(l, number);
		for (size_t i = 0; i < ARRAY_SIZE(widths); i++)
			widths[i] = MAX(widths[i], (int)strlen(row.cells[i].s));
	}
	for (size_t number = 0; number <= l->n_flows; number++) {
		row = table_row(l, number);
		for (size_t i = 0; i < ARRAY_SIZE(widths); i++)
			printf("%-*s  ", widths[i], row.cells[i].s);
		puts(row.cells[COLUMNS - 1].s);
	}
}

static int check_backend_exists(struct call *call, const char *name)
{
	for_each(service, call->state.services, call->state.n_services)
		if (service_backend(service, name))
			return 0;
	return error_set(&call->err, -ENOENT, "there is no backend \"%s\"", name);
}

static int flows(struct call *call)
{
	struct listing l = {
		.backend = node_text(call_flag(call, "backend"), NULL),
		.client = node_address(call_flag(call, "client")),
		.cid = call_cid(call, "--cid:", node_text(call_flag(call, "cid"), NULL)),
	};
	int ret = call_read_state(call, call_value(call, "service", 0), NULL);

	if (!ret && l.backend)
		ret = check_backend_exists(call, l.backend);
	ret = ret ?: list_entries(call, &l) ?: list_conntrack(call, &l);
	if (!ret) {
		sort(l.flows, l.n_flows, sizeof(struct flow), compare_flows);
		if (call->json)
			print_json(&l);
		else if (l.n_flows)
			print_table(&l);
	}
	free(l.listeners);
	free(l.clues);
	free(l.flows);
	return ret;
}

const struct command flows_command = {
	.name = "flows",
	.args = "[SERVICE]",
	.max_args = 1,
	.summary = "list conntrack flows, pins and table CIDs",
	.details = "Outside nat mode, a connection that is routed by its CID leaves nothing to list.",
	.flags = (const struct flag[]){
		{ "service", "NAME", "the same as SERVICE", false },
		{ "backend", "NAME", "only this backend's", false },
		{ "client", "ADDRESS[:PORT]", "only this client's", false },
		{ "cid", "HEX", "only table CIDs that start with this", false },
		{}
	},
	.examples = "qlbadm flows web --backend be1\n"
		    "qlbadm flows --client 192.0.2.10",
	.run = flows,
};
