// SPDX-License-Identifier: GPL-2.0-only
/* flows: lists conntrack entries, pins and the CID table. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "command.h"
#include "common/model/flows.h"
#include "common/util/duration.h"
#include "qlbadm/output/json.h"

/* One address, perhaps with a port, or a prefix. Without a family it stands for all. */
struct addresses {
	struct address first;
	unsigned int prefix_len;
};

struct listing {
	const char *backend;
	struct addresses clients, sources;
	struct id cid;

	struct flow *flows;
	size_t n_flows;
};

static bool is_among(const struct address *address, const struct addresses *set)
{
	return !set->first.family || (address_in_prefix(address, &set->first, set->prefix_len) &&
				      (!set->first.port || set->first.port == address->port));
}

static void add_if_wanted(const struct flow *flow, void *listing)
{
	struct listing *l = listing;

	if (l->backend && strcmp(l->backend, flow->backend->name))
		return;
	if (!is_among(&flow->client, &l->clients) || !is_among(&flow->source, &l->sources))
		return;
	if (flow->cid.len < l->cid.len || memcmp(flow->cid.bytes, l->cid.bytes, l->cid.len))
		return;
	*append(l->flows, l->n_flows) = *flow;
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
		if (flow->source.family)
			json_put_text(o, "source", address_text(&flow->source).s);
		if (flow->protocol)
			json_put_text(o, "protocol", flow->protocol == IPPROTO_TCP ? "tcp" : "udp");
		if (flow->cid.len)
			json_put_text(o, "cid", text_hex(flow->cid.bytes, flow->cid.len).s);
		json_put_uint(o, "expires-ms", flow->expires_ms);
		if (flow->answer_known)
			json_put_bool(o, "answered", flow->answered);
		if (flow->searched)
			json_put_bool(o, "searched", true);
		if (flow->rebound)
			json_put_bool(o, "rebinding-hidden", true);
		fputs(flow == l->flows ? "\n" : ",\n", stdout);
		json_print_compact(o);
	}
	puts("]}");
}

#define COLUMNS 8

struct row {
	struct text cells[COLUMNS];
};

/* Row 0 is the heading. */
static struct row table_row(const struct listing *l, size_t number)
{
	const struct flow *f = &l->flows[number ? number - 1 : 0];

	if (!number)
		return (struct row){ { { "SERVICE" }, { "TABLE" }, { "CLIENT OR CID" },
				       { "LISTENER" }, { "BACKEND" }, { "ANSWERED" },
				       { "SOURCE" }, { "EXPIRES" } } };
	return (struct row){ {
		text_format("%s", f->service->name),
		text_format("%s", f->table),
		f->cid.len ? text_hex(f->cid.bytes, f->cid.len) : address_text(&f->client),
		text_format("%s%s", f->listener.family ? address_text(&f->listener).s : "-",
			    f->protocol == IPPROTO_TCP ? "/tcp" : ""),
		text_format("%s", f->backend->name),
		text_format("%s", !f->answer_known ? "-" : f->answered ? "yes" : "no"),
		f->source.family ? address_text(&f->source) : text_format("-"),
		text_format("%s%s", duration_rough(f->expires_ms).s,
			    f->searched ? " (searched)" : f->rebound ? " (rebinding hidden)" : ""),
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

static void read_addresses(const struct node *flag, struct addresses *set)
{
	const char *text = node_text(flag, ""), *slash = strchrnul(text, '/');
	const char *problem = address_parse(text_format("%.*s", (int)(slash - text), text).s,
					    &set->first);
	uint64_t len = set->first.family == AF_INET ? 32 : 128;

	if (flag && problem)
		node_fail(flag, "\"%.64s\" %s", text, problem);
	else if (*slash && (set->first.port || !text_to_uint(slash + 1, len, &len)))
		node_fail(flag, "\"%.64s\" is not a prefix, such as 192.0.2.0/24 or 2001:db8::/48",
			  text);
	set->prefix_len = len;
}

static int flows(struct call *call)
{
	struct listing l = {
		.backend = node_text(call_flag(call, "backend"), NULL),
		.cid = call_cid(call, "--cid:", node_text(call_flag(call, "cid"), NULL)),
	};
	int ret;

	read_addresses(call_flag(call, "client"), &l.clients);
	read_addresses(call_flag(call, "source"), &l.sources);
	ret = call_read_state(call, call_value(call, "service", 0), NULL);
	if (!ret && l.backend)
		ret = check_backend_exists(call, l.backend);
	ret = ret ?: flows_walk_pins(call->nl, &call->state, add_if_wanted, &l, &call->err);
	/* Conntrack knows no CIDs. */
	if (!ret && !l.cid.len)
		ret = flows_walk_conntrack(&call->state, add_if_wanted, &l, &call->err);
	/* A flow keeps its source when conntrack loses its entry. */
	if (!ret && !l.cid.len && l.sources.first.family && !l.n_flows)
		ret = flows_walk_translations(call->nl, &call->state, add_if_wanted, &l,
					      &call->err);
	if (!ret) {
		sort(l.flows, l.n_flows, sizeof(struct flow), compare_flows);
		if (call->json)
			print_json(&l);
		else if (l.n_flows)
			print_table(&l);
	}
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
		{ "client", "ADDRESS[:PORT]|PREFIX", "only these clients'", false },
		{ "source", "ADDRESS[:PORT]|PREFIX",
		  "only those that a backend sees coming from there", false },
		{ "cid", "HEX", "only table CIDs that start with this", false },
		{}
	},
	.examples = "qlbadm flows web --backend be1\n"
		    "qlbadm flows --client 192.0.2.0/24\n"
		    "qlbadm flows --source 10.0.0.1:41873",
	.run = flows,
};
