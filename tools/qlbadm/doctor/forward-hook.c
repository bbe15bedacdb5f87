// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counts packets on both sides of the host's forward chains. Each family gets
 * an nftables table that belongs to our socket, so that the kernel removes it
 * however doctor ends. In nft's words, with the same again for replies and for
 * a chain "left" at the last priority:
 *
 *	set entered-to { counter; elements = { udp . 8443 . 10.0.0.11 } }
 *	chain entered {
 *		type filter hook forward priority -2147483648
 *		meta l4proto . th dport . ip daddr @entered-to
 *	}
 */
#include "forward-hook.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "common/netlink/attr.h"

#define ELEMENTS_PER_REQUEST 256
#define IN_FLIGHT_MS 20

enum side { LEFT, ENTERED, SIDES };

static const char *const chain_names[SIDES] = { "left", "entered" };

/* A set's key. Each field starts a 32-bit register. */
struct key {
	uint8_t protocol, pad[3];
	uint16_t port, pad2;
	uint8_t address[16];
};

/* One of the eight sets, and the request being built for it. */
struct set {
	struct forward_counters *counters;
	uint8_t family;			/* NFPROTO_IPV4 and NFPROTO_IPV6 equal their AF_ twins */
	enum side side;
	bool reply;
	struct nlmsghdr *msg;
	uint32_t buffer[8192];
};

static void add_chain_name(struct long_text *list, const char *kind, const char *table,
			   const char *chain)
{
	size_t len = strlen(list->s);

	snprintf(list->s + len, sizeof(list->s) - len, "%s%s %s %s", len ? ", " : "", kind, table,
		 chain);
}

static void read_chain(const struct nlmsghdr *msg, void *list)
{
	uint8_t family = ((const struct nfgenmsg *)mnl_nlmsg_get_payload(msg))->nfgen_family;
	const struct nlattr *attrs[NFTA_CHAIN_MAX + 1] = {};
	const char *kind = family == NFPROTO_INET ? "inet" : family == NFPROTO_IPV4 ? "ip" :
			   family == NFPROTO_IPV6 ? "ip6" : NULL;

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	if (kind && ntohl(attr_uint(attr_find(attrs[NFTA_CHAIN_HOOK], NFTA_HOOK_HOOKNUM))) ==
		    NF_INET_FORWARD)
		add_chain_name(list, kind, attr_str(attrs[NFTA_CHAIN_TABLE]),
			       attr_str(attrs[NFTA_CHAIN_NAME]));
}

static void read_legacy_tables(struct long_text *list, const char *program, const char *path)
{
	FILE *file = fopen(path, "re");
	char table[32];

	if (!file)
		return;
	while (fscanf(file, "%31s", table) == 1)
		if (strcmp(table, "nat") && strcmp(table, "raw"))
			add_chain_name(list, program, table, "FORWARD");
	fclose(file);
}

struct long_text forward_chains(void)
{
	struct long_text list = {};
	struct error err;
	struct nl *nl;

	if (!nl_open_raw(&nl, NETLINK_NETFILTER, &err)) {
		nl_start_raw(nl, NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETCHAIN,
			     sizeof(struct nfgenmsg));
		nl_dump(nl, read_chain, &list, &err);
		nl_close(nl);
	}
	read_legacy_tables(&list, "iptables-legacy", "/proc/net/ip_tables_names");
	read_legacy_tables(&list, "ip6tables-legacy", "/proc/net/ip6_tables_names");
	return list;
}

static size_t address_len(const struct set *set)
{
	return set->family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static size_t key_len(const struct set *set)
{
	return offsetof(struct key, address) + address_len(set);
}

static struct text set_name(const struct set *set)
{
	return text_format("%s-%s", chain_names[set->side], set->reply ? "from" : "to");
}

static struct nlmsghdr *put_header(void *at, uint16_t type, uint16_t flags, uint8_t family)
{
	struct nlmsghdr *msg = mnl_nlmsg_put_header(at);
	struct nfgenmsg *header = mnl_nlmsg_put_extra_header(msg, sizeof(*header));

	msg->nlmsg_type = type;
	msg->nlmsg_flags = NLM_F_REQUEST | flags;
	header->nfgen_family = family;
	header->res_id = htons(NFNL_SUBSYS_NFTABLES);
	return msg;
}

/* Every kind of request names its table in attribute 1. */
static void start_request(struct set *set, void *at, uint8_t type, uint16_t flags)
{
	unsigned int owner = mnl_socket_get_portid(set->counters->socket);

	set->msg = put_header(at, NFNL_SUBSYS_NFTABLES << 8 | type, flags, set->family);
	mnl_attr_put_strz(set->msg, NFTA_TABLE_NAME, text_format("qlb-doctor-%u", owner).s);
}

static void exchange(struct set *set, mnl_cb_t reply)
{
	struct forward_counters *counters = set->counters;
	size_t len = (char *)mnl_nlmsg_get_payload_tail(set->msg) - (char *)set->buffer;
	ssize_t ret;

	if (counters->error)
		return;
	ret = mnl_socket_sendto(counters->socket, set->buffer, len);
	while (ret > 0) {
		ret = mnl_socket_recvfrom(counters->socket, set->buffer, sizeof(set->buffer));
		if (ret > 0)
			ret = mnl_cb_run(set->buffer, ret, 0, 0, reply, set);
	}
	if (ret < 0)
		counters->error = errno;
}

/* nftables takes changes only within a batch. */
static void start_change(struct set *set, uint8_t type)
{
	struct nlmsghdr *begin = put_header(set->buffer, NFNL_MSG_BATCH_BEGIN, 0, 0);

	start_request(set, mnl_nlmsg_get_payload_tail(begin), type, NLM_F_CREATE | NLM_F_ACK);
}

static void commit_change(struct set *set)
{
	set->msg = put_header(mnl_nlmsg_get_payload_tail(set->msg), NFNL_MSG_BATCH_END, 0, 0);
	exchange(set, NULL);
}

static void put_be32(struct set *set, uint16_t type, uint32_t value)
{
	mnl_attr_put_u32(set->msg, type, htonl(value));
}

static void add_table_and_chain(struct set *set)
{
	struct nlattr *hook;

	if (set->side == LEFT) {
		start_change(set, NFT_MSG_NEWTABLE);
		put_be32(set, NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER);
		commit_change(set);
	}
	start_change(set, NFT_MSG_NEWCHAIN);
	mnl_attr_put_strz(set->msg, NFTA_CHAIN_NAME, chain_names[set->side]);
	hook = mnl_attr_nest_start(set->msg, NFTA_CHAIN_HOOK);
	put_be32(set, NFTA_HOOK_HOOKNUM, NF_INET_FORWARD);
	put_be32(set, NFTA_HOOK_PRIORITY, set->side == ENTERED ? INT32_MIN : INT32_MAX);
	mnl_attr_nest_end(set->msg, hook);
	commit_change(set);
}

static void add_set(struct set *set)
{
	struct nlattr *counter;

	start_change(set, NFT_MSG_NEWSET);
	mnl_attr_put_strz(set->msg, NFTA_SET_NAME, set_name(set).s);
	put_be32(set, NFTA_SET_ID, 1);
	put_be32(set, NFTA_SET_KEY_LEN, key_len(set));
	counter = mnl_attr_nest_start(set->msg, NFTA_SET_EXPR);
	mnl_attr_put_strz(set->msg, NFTA_EXPR_NAME, "counter");
	mnl_attr_nest_end(set->msg, counter);
	commit_change(set);
}

static void add_elements(struct set *set, const struct tally *tallies, size_t count)
{
	struct nlattr *list, *element, *value;

	start_change(set, NFT_MSG_NEWSETELEM);
	mnl_attr_put_strz(set->msg, NFTA_SET_ELEM_LIST_SET, set_name(set).s);
	list = mnl_attr_nest_start(set->msg, NFTA_SET_ELEM_LIST_ELEMENTS);
	for_each(tally, tallies, count) {
		struct key key = { .protocol = tally->protocol, .port = htons(tally->address.port) };

		if (tally->address.family != set->family || tally->reply != set->reply)
			continue;
		memcpy(key.address, tally->address.bytes, sizeof(key.address));
		element = mnl_attr_nest_start(set->msg, NFTA_LIST_ELEM);
		value = mnl_attr_nest_start(set->msg, NFTA_SET_ELEM_KEY);
		mnl_attr_put(set->msg, NFTA_DATA_VALUE, key_len(set), &key);
		mnl_attr_nest_end(set->msg, value);
		mnl_attr_nest_end(set->msg, element);
	}
	mnl_attr_nest_end(set->msg, list);
	commit_change(set);
}

/* @values is indexed by attribute, from 1. A lookup's first attribute is its set's name. */
static void put_expression(struct set *set, const char *name, const uint32_t *values, size_t count)
{
	struct nlattr *element = mnl_attr_nest_start(set->msg, NFTA_LIST_ELEM), *data;

	mnl_attr_put_strz(set->msg, NFTA_EXPR_NAME, name);
	data = mnl_attr_nest_start(set->msg, NFTA_EXPR_DATA);
	for (size_t type = 1; type < count; type++) {
		if (type == NFTA_LOOKUP_SET && !strcmp(name, "lookup"))
			mnl_attr_put_strz(set->msg, type, set_name(set).s);
		else
			put_be32(set, type, values[type]);
	}
	mnl_attr_nest_end(set->msg, data);
	mnl_attr_nest_end(set->msg, element);
}

static void add_rule(struct set *set)
{
	uint32_t source_offset = set->family == AF_INET ? 12 : 8;
	const uint32_t protocol[] = {
		[NFTA_META_DREG] = NFT_REG32_00,
		[NFTA_META_KEY] = NFT_META_L4PROTO,
	};
	const uint32_t port[] = {
		[NFTA_PAYLOAD_DREG] = NFT_REG32_01,
		[NFTA_PAYLOAD_BASE] = NFT_PAYLOAD_TRANSPORT_HEADER,
		[NFTA_PAYLOAD_OFFSET] = set->reply ? 0 : sizeof(uint16_t),
		[NFTA_PAYLOAD_LEN] = sizeof(uint16_t),
	};
	const uint32_t address[] = {
		[NFTA_PAYLOAD_DREG] = NFT_REG32_02,
		[NFTA_PAYLOAD_BASE] = NFT_PAYLOAD_NETWORK_HEADER,
		[NFTA_PAYLOAD_OFFSET] = source_offset + (set->reply ? 0 : address_len(set)),
		[NFTA_PAYLOAD_LEN] = address_len(set),
	};
	const uint32_t lookup[] = { [NFTA_LOOKUP_SREG] = NFT_REG32_00 };
	struct nlattr *list;

	start_change(set, NFT_MSG_NEWRULE);
	mnl_attr_put_strz(set->msg, NFTA_RULE_CHAIN, chain_names[set->side]);
	list = mnl_attr_nest_start(set->msg, NFTA_RULE_EXPRESSIONS);
	put_expression(set, "meta", protocol, ARRAY_SIZE(protocol));
	put_expression(set, "payload", port, ARRAY_SIZE(port));
	put_expression(set, "payload", address, ARRAY_SIZE(address));
	put_expression(set, "lookup", lookup, ARRAY_SIZE(lookup));
	mnl_attr_nest_end(set->msg, list);
	commit_change(set);
}

static void start_counting(struct set *set)
{
	size_t total = set->counters->n_tallies;

	if (!set->reply)
		add_table_and_chain(set);
	add_set(set);
	for (size_t i = 0; i < total; i += ELEMENTS_PER_REQUEST)
		add_elements(set, set->counters->tallies + i,
			     total - i < ELEMENTS_PER_REQUEST ? total - i : ELEMENTS_PER_REQUEST);
	add_rule(set);
}

static int read_elements(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *attrs[NFTA_SET_ELEM_LIST_MAX + 1] = {}, *element;
	const struct set *set = arg;

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	if (!attrs[NFTA_SET_ELEM_LIST_ELEMENTS])
		return MNL_CB_OK;
	mnl_attr_for_each_nested(element, attrs[NFTA_SET_ELEM_LIST_ELEMENTS]) {
		const struct nlattr *counter = attr_find(attr_find(element, NFTA_SET_ELEM_EXPR),
							 NFTA_EXPR_DATA);
		struct tally like = { .address.family = set->family, .reply = set->reply }, *tally;
		struct key key = {};

		attr_bytes(attr_find(attr_find(element, NFTA_SET_ELEM_KEY), NFTA_DATA_VALUE), &key,
			   sizeof(key));
		like.protocol = key.protocol;
		like.address.port = ntohs(key.port);
		memcpy(like.address.bytes, key.address, sizeof(key.address));
		tally = forward_tally(set->counters, &like);
		if (tally)
			*(set->side == ENTERED ? &tally->entered : &tally->left) =
				be64toh(attr_uint(attr_find(counter, NFTA_COUNTER_PACKETS)));
	}
	return MNL_CB_OK;
}

static void read_counts(struct set *set)
{
	start_request(set, set->buffer, NFT_MSG_GETSETELEM, NLM_F_DUMP);
	mnl_attr_put_strz(set->msg, NFTA_SET_ELEM_LIST_SET, set_name(set).s);
	exchange(set, read_elements);
}

static void visit_sets(struct forward_counters *counters, enum side side,
		       void (*visit)(struct set *set))
{
	struct set set = { .counters = counters, .side = side };

	for (int i = 0; i < 4 && !counters->error; i++) {
		set.family = i & 2 ? AF_INET6 : AF_INET;
		set.reply = i & 1;
		visit(&set);
	}
}

static int compare_tallies(const void *left, const void *right)
{
	const struct tally *a = left, *b = right;

	return address_compare(&a->address, &b->address) ?: a->protocol - b->protocol ?:
	       a->reply - b->reply;
}

struct tally *forward_tally(const struct forward_counters *counters, const struct tally *key)
{
	return search(key, counters->tallies, counters->n_tallies, sizeof(*key), compare_tallies);
}

/* The far side starts first and is read last, so that a packet on its way is not taken for lost. */
void forward_counters_start(struct forward_counters *counters)
{
	sort(counters->tallies, counters->n_tallies, sizeof(*counters->tallies), compare_tallies);
	counters->socket = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC);
	if (!counters->socket || mnl_socket_bind(counters->socket, 0, MNL_SOCKET_AUTOPID))
		counters->error = errno;
	visit_sets(counters, LEFT, start_counting);
	visit_sets(counters, ENTERED, start_counting);
}

void forward_counters_read(struct forward_counters *counters)
{
	visit_sets(counters, ENTERED, read_counts);
	usleep(IN_FLIGHT_MS * 1000);
	visit_sets(counters, LEFT, read_counts);
}

void forward_counters_free(struct forward_counters *counters)
{
	if (counters->socket)
		mnl_socket_close(counters->socket);
	free(counters->tallies);
}
