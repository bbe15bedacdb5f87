// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counts packets on both sides of the host's forward chains, in nftables sets
 * whose elements have counters. Their table belongs to our socket, so that the
 * kernel removes it however doctor ends.
 */
#include <json.h>
#include <nftables/libnftables.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/netlink/netlink.h"
#include "forward-hook.h"

#define IN_FLIGHT_MS 20

/* Each side has a set, and a chain of the same name, for each of these. */
static const struct kind {
	const char *name;
	int family;
	bool reply;
	const char *key;
} kinds[] = {
	{ "to4", AF_INET, false, "meta l4proto . th dport . ip daddr" },
	{ "to6", AF_INET6, false, "meta l4proto . th dport . ip6 daddr" },
	{ "from4", AF_INET, true, "meta l4proto . th sport . ip saddr" },
	{ "from6", AF_INET6, true, "meta l4proto . th sport . ip6 saddr" },
};

/* Returns what nft printed, to be freed. Nothing is run after a failure. */
static struct json_object *run(struct forward_hook *hook, const char *commands)
{
	const char *cause;

	if (*hook->error.s)
		return NULL;
	if (!nft_run_cmd_from_buffer(hook->nft, commands))
		return json_tokener_parse(nft_ctx_get_output_buffer(hook->nft));
	cause = nft_ctx_get_error_buffer(hook->nft);
	hook->error = text_format("\"%.*s\"", (int)strcspn(cause, "\n"), cause);
	return NULL;
}

/* What nft printed for item @index of the list at @list, under @path; NULL if there is none. */
static const char *field(struct json_object *reply, const char *list, size_t index,
			 const char *path)
{
	struct json_object *value = NULL;

	json_pointer_getf(reply, &value, "%s/%zu%s", list, index, path);
	return json_object_get_string(value);
}

static void list_legacy_chains(struct long_text *list, const char *program, const char *path)
{
	FILE *file = fopen(path, "re");
	char table[32];

	if (!file)
		return;
	while (fscanf(file, "%31s", table) == 1)
		if (strcmp(table, "nat") && strcmp(table, "raw"))
			text_add(list, ", ", "%s %s FORWARD", program, table);
	fclose(file);
}

void forward_hook_open(struct forward_hook *hook)
{
	struct json_object *reply;
	const char *family;
	struct error err;
	struct nl *nl;

	/* libnftables exits if it cannot open its socket. */
	if (nl_open_raw(&nl, NETLINK_NETFILTER, &err)) {
		hook->error = text_format("%s", err.text);
	} else {
		hook->nft = nft_ctx_new(NFT_CTX_DEFAULT);
		nft_ctx_output_set_flags(hook->nft,
					 NFT_CTX_OUTPUT_JSON | NFT_CTX_OUTPUT_NUMERIC_PROTO);
		nft_ctx_buffer_output(hook->nft);
		nft_ctx_buffer_error(hook->nft);
	}
	nl_close(nl);

	/* Item 0 gives nft's version. */
	reply = run(hook, "list chains");
	for (size_t i = 1; (family = field(reply, "/nftables", i, "/chain/family")); i++)
		if (!strcmp(field(reply, "/nftables", i, "/chain/hook") ?: "", "forward") &&
		    words_find((const char *[]){ "inet", "ip", "ip6", NULL }, family) >= 0)
			text_add(&hook->chains, ", ", "%s %s %s", family,
				 field(reply, "/nftables", i, "/chain/table"),
				 field(reply, "/nftables", i, "/chain/name"));
	json_object_put(reply);
	list_legacy_chains(&hook->chains, "iptables-legacy", "/proc/net/ip_tables_names");
	list_legacy_chains(&hook->chains, "ip6tables-legacy", "/proc/net/ip6_tables_names");
}

static bool is_of_kind(const struct tally *tally, const struct kind *kind)
{
	return tally->address.family == kind->family && tally->reply == kind->reply;
}

static struct text element_of(const struct tally *tally)
{
	return text_format("%u . %u . %s", tally->protocol, tally->address.port,
			   address_host_text(&tally->address).s);
}

static void write_side(FILE *out, const struct forward_hook *hook, const char *side, int priority)
{
	for_each(kind, kinds, ARRAY_SIZE(kinds)) {
		struct text name = text_format("%s-%s", side, kind->name);
		size_t count = 0;

		fprintf(out, "set %s { type inet_proto . inet_service . ipv%d_addr; counter; ",
			name.s, kind->family == AF_INET ? 4 : 6);
		for_each(tally, hook->tallies, hook->n_tallies)
			if (is_of_kind(tally, kind))
				fprintf(out, "%s%s",
					count++ ? ",\n" : "elements = { ", element_of(tally).s);
		fprintf(out, "%s }\nchain %s { type filter hook forward priority %d; %s @%s; }\n",
			count ? " };" : "", name.s, priority, kind->key, name.s);
	}
}

/* The far side starts first and is read last, so that a packet on its way is not taken for lost. */
void forward_hook_start_counting(struct forward_hook *hook)
{
	char *commands;
	size_t len;
	FILE *out = checked(open_memstream(&commands, &len));

	fprintf(out, "table inet qlb-doctor-%d { flags owner\n", getpid());
	write_side(out, hook, "left", INT32_MAX);
	write_side(out, hook, "entered", INT32_MIN);
	fputs("}\n", out);
	fclose(out);
	run(hook, commands);
	free(commands);
}

static void read_set(struct forward_hook *hook, const struct kind *kind, bool left)
{
	struct json_object *counts = json_object_new_object();
	const char *list = "/nftables/1/set/elem", *packets;
	struct json_object *reply =
		run(hook, text_format("list set inet qlb-doctor-%d %s-%s", getpid(),
				      left ? "left" : "entered", kind->name).s);

	for (size_t i = 0; (packets = field(reply, list, i, "/elem/counter/packets")); i++) {
		struct text element = text_format("%s . %s . %s",
						  field(reply, list, i, "/elem/val/concat/0"),
						  field(reply, list, i, "/elem/val/concat/1"),
						  field(reply, list, i, "/elem/val/concat/2"));

		json_object_object_add(counts, element.s, json_object_new_string(packets));
	}
	for_each(tally, hook->tallies, hook->n_tallies)
		if (is_of_kind(tally, kind))
			*(left ? &tally->left : &tally->entered) =
				json_object_get_uint64(json_object_object_get(counts,
									      element_of(tally).s));
	json_object_put(counts);
	json_object_put(reply);
}

void forward_hook_read_counts(struct forward_hook *hook)
{
	for_each(kind, kinds, ARRAY_SIZE(kinds))
		read_set(hook, kind, false);
	usleep(IN_FLIGHT_MS * 1000);
	for_each(kind, kinds, ARRAY_SIZE(kinds))
		read_set(hook, kind, true);
}

void forward_hook_close(struct forward_hook *hook)
{
	if (hook->nft)
		nft_ctx_free(hook->nft);
	free(hook->tallies);
}
