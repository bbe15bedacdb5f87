// SPDX-License-Identifier: GPL-2.0-only
/* explain and cid decode: where the kernel would send a packet, and why. */
#include <stdio.h>

#include "command.h"
#include "common/model/names.h"
#include "common/model/query.h"
#include "qlbadm/file/layout-codec.h"
#include "qlbadm/output/json.h"

static int ask(struct call *call, const struct query *query, struct answer *answer)
{
	return call_read_service(call, query->service) ?:
	       query_ask(call->nl, query, answer, &call->err);
}

static struct json_object *decoding_json(const struct query *query, const struct answer *a)
{
	struct json_object *o = json_object_new_object();

	json_put_text(o, "service", query->service);
	if (query->cid.len)
		json_put_text(o, "cid", text_hex(query->cid.bytes, query->cid.len).s);
	if (a->has_layout) {
		json_put_text(o, "format", words_at(format_names, a->format));
		json_put_uint(o, "config-id", a->config_id);
	}
	if (a->server_id.len)
		json_put_text(o, "server-id", server_id_text(&a->server_id).s);
	return o;
}

static void print_decoding(const struct answer *a)
{
	if (a->has_layout)
		printf("layout: %s\n", layout_id_text(a->format, a->config_id).s);
	if (a->server_id.len)
		printf("server-id: %s\n", server_id_text(&a->server_id).s);
}

static const struct backend *holder_of(const struct service *service, const struct id *wanted)
{
	for_each(backend, service->backends, service->n_backends)
		for_each(id, backend->server_ids, backend->n_server_ids)
			if (id->len == wanted->len && !memcmp(id->bytes, wanted->bytes, id->len))
				return backend;
	return NULL;
}

static struct text why_unroutable(struct call *call, const struct query *query,
				  const struct answer *a)
{
	const struct backend *holder = NULL;

	if (!a->has_layout)
		return text_format("its first byte selects no layout");
	if (!a->server_id.len)
		return text_format("it has %u bytes, and the layout needs %u", query->cid.len,
				   a->cid_len);
	/* The kernel's index leaves disabled backends out. */
	if (!call_read_state(call, query->service, NULL))
		holder = holder_of(call->state.services, &a->server_id);
	if (holder && holder->state == QLB_STATE_DISABLED)
		return text_format("%s is disabled", holder->name);
	return text_format("no backend has server-id %s", server_id_text(&a->server_id).s);
}

static int cid_decode(struct call *call)
{
	struct query query = { .service = call->args[0] };
	struct json_object *object;
	struct answer answer;
	int ret;

	query.cid = call_cid(call, "the CID", call_value(call, "cid", 1));
	if (!query.cid.len)
		return call_misuse(call, "usage: qlbadm cid decode SERVICE CID");
	ret = ask(call, &query, &answer);
	if (ret)
		return ret;

	if (!*answer.owner)
		ret = error_set(&call->err, -ENOENT, "unroutable: %s",
				why_unroutable(call, &query, &answer).s);
	call->answered = true;
	if (call->json) {
		object = decoding_json(&query, &answer);
		json_put_text(object, ret ? "error" : "backend",
			      ret ? call->err.text : answer.owner);
		json_print(object);
	} else {
		print_decoding(&answer);
		if (!ret)
			printf("backend: %s\n", answer.owner);
	}
	return ret;
}

static void print_decision_json(const struct query *query, const struct answer *a,
				const char *unroutable)
{
	struct json_object *o = decoding_json(query, a), *steps;

	if (*unroutable)
		json_put_text(o, "unroutable", unroutable);
	json_put_text(o, "client", address_text(&query->client).s);
	json_put_text(o, "listener", address_text(&a->listener).s);
	steps = json_put_array(o, "steps");
	for_each(step, a->steps, a->n_steps) {
		struct json_object *item = json_append_object(steps);

		json_put_text(item, "rule", step->rule);
		json_put_text(item, "outcome", step->outcome);
	}
	if (a->waiting_count) {
		struct json_object *names = json_put_array(o, "waiting");

		for (size_t i = 0; i < a->n_waiting; i++)
			json_object_array_add(names, json_object_new_string(a->waiting[i]));
		json_put_uint(o, "waiting-count", a->waiting_count);
	}
	if (*a->dropped) {
		json_put_text(o, "dropped", a->dropped);
	} else {
		json_put_text(o, "routed", a->routed);
		json_put_text(o, "backend", a->backend);
		json_put_text(o, "address", address_text(&a->address).s);
	}
	json_print(o);
}

static void print_waiting(const struct answer *a)
{
	if (!a->waiting_count)
		return;
	fputs("waiting for a first passed check, and so not hashed to:", stdout);
	for (size_t i = 0; i < a->n_waiting; i++)
		printf("%s %s", i ? "," : "", a->waiting[i]);
	if (a->waiting_count > a->n_waiting)
		printf(" and %zu more", a->waiting_count - a->n_waiting);
	putchar('\n');
}

static void print_decision(const struct query *query, const struct answer *a,
			   const char *unroutable)
{
	printf("packet: %s, from %s to %s\n", packet_names[query->packet],
	       address_text(&query->client).s, address_text(&a->listener).s);
	if (!query->cid.len)
		puts("cid: none given, so only the client's address counts");
	print_decoding(a);
	if (*unroutable)
		printf("cid: unroutable: %s\n", unroutable);
	for (size_t i = 0; i < a->n_steps; i++)
		printf("  %zu. %-10s %s\n", i + 1, a->steps[i].rule, a->steps[i].outcome);
	print_waiting(a);
	if (*a->dropped)
		printf("result: %s as %s\n", styled(STYLE_RED, "dropped").s, a->dropped);
	else
		printf("result: %s to backend %s at %s\n", a->routed,
		       styled(STYLE_GREEN, a->backend).s, address_text(&a->address).s);
}

static int explain(struct call *call)
{
	struct query query = {
		.service = call->args[0],
		.client = node_address(node_require(&call->flags.root, "from")),
		.listener = node_address(call_flag(call, "to")),
		.has_packet = true,
	};
	struct text unroutable = {};
	struct answer answer;
	int ret;

	query.cid = call_cid(call, "the CID", call_value(call, "cid", 1));
	query.packet = node_word(call_flag(call, "packet"), packet_names,
				 query.cid.len ? QLB_PACKET_TYPE_SHORT : QLB_PACKET_TYPE_INITIAL);
	ret = ask(call, &query, &answer);
	if (ret)
		return ret;
	if (!query.client.port && !strcmp(answer.routed, "hashed") &&
	    call->state.services->affinity == QLB_AFFINITY_TUPLE)
		warning("the hash also depends on the client's port; give one in --from");
	if (query.cid.len && !*answer.owner && strcmp(answer.routed, "published"))
		unroutable = why_unroutable(call, &query, &answer);
	if (call->json)
		print_decision_json(&query, &answer, unroutable.s);
	else
		print_decision(&query, &answer, unroutable.s);
	return 0;
}

const struct command cid_decode_command = {
	.name = "cid decode",
	.args = "SERVICE CID",
	.min_args = 1,
	.max_args = 2,
	.summary = "ask the kernel whose CID this is",
	.details = "It exits 1 if the CID names no backend.",
	.flags = (const struct flag[]){
		{ "cid", "HEX", "the same as CID", false },
		{}
	},
	.examples = "qlbadm cid decode web 105c1e0001a3f09b27c4d8e6015a7b3c9d",
	.run = cid_decode,
};

const struct command explain_command = {
	.name = "explain",
	.args = "SERVICE --from ADDRESS",
	.min_args = 1,
	.max_args = 1,
	.summary = "where a packet would go, and by which rule",
	.details = "The kernel decides as for a real packet, but changes no state and no counter.",
	.flags = (const struct flag[]){
		{ "from", "ADDRESS[:PORT]", "the client", false },
		{ "to", "ADDRESS:PORT", "the listener; by default the family's first", false },
		{ "cid", "HEX", "the packet's destination CID", false },
		{ "packet", "TYPE", "short, initial, zero-rtt or handshake", false },
		{}
	},
	.examples = "qlbadm explain web --from 192.0.2.10:50000\n"
		    "qlbadm explain web --from 192.0.2.10 --cid 105c1e0001a3f09b27c4d8e6015a7b3c9d",
	.run = explain,
};
