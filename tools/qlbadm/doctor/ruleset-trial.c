// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs a partly known packet through a chain. A test that cannot be decided
 * counts both ways, so a rule that this file does not understand never leads
 * to a false claim that packets are dropped.
 */
#include "ruleset.h"

#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stdlib.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>
#include <linux/netfilter/xt_conntrack.h>

#include "common/netlink/attr.h"

#define REGISTER_BYTES (NFT_REG32_COUNT * NFT_REG32_SIZE)
#define JUMPS_MAX 16

/* What may become of the packet; a set of these. */
enum fate {
	ACCEPTED = 1,
	DROPPED = 2,
	RETURNS = 4,	/* to the calling chain */
	NEXT_RULE = 8,
	GOES_ON = 16,	/* to the rule's next expression */
};

#define UNDECIDED (GOES_ON | NEXT_RULE)

struct trial {
	const struct ruleset *ruleset;
	const struct chain *chain;
	const struct trial_packet *packet;
	unsigned int depth;
	uint8_t bytes[REGISTER_BYTES];
	bool known[REGISTER_BYTES];
};

static unsigned int run_chain(struct trial trial);

static uint32_t number(const struct nlattr *nest, uint16_t type)
{
	return ntohl(attr_uint(attr_find(nest, type)));
}

static size_t value(const struct nlattr *nest, uint16_t type, uint8_t *bytes)
{
	return attr_bytes(attr_find(attr_find(nest, type), NFTA_DATA_VALUE), bytes, REGISTER_BYTES);
}

static size_t offset_of(uint32_t reg)
{
	size_t offset = reg >= NFT_REG32_00 ? (reg - NFT_REG32_00) * NFT_REG32_SIZE :
					      (reg - NFT_REG_1) * NFT_REG_SIZE;

	return offset < REGISTER_BYTES ? offset : REGISTER_BYTES;
}

static size_t known_len(const struct trial *trial, uint32_t reg)
{
	size_t start = offset_of(reg), end = start;

	while (end < REGISTER_BYTES && trial->known[end])
		end++;
	return end - start;
}

/* Without @data, the register and all behind it become unknown. */
static unsigned int store(struct trial *trial, uint32_t reg, const void *data, size_t len)
{
	size_t at = offset_of(reg), padded = MNL_ALIGN(len);

	if (!data || padded > REGISTER_BYTES - at) {
		memset(trial->known + at, false, REGISTER_BYTES - at);
		return GOES_ON;
	}
	memset(trial->bytes + at, 0, padded);
	memcpy(trial->bytes + at, data, len);
	memset(trial->known + at, true, padded);
	return GOES_ON;
}

static unsigned int test(bool holds)
{
	return holds ? GOES_ON : NEXT_RULE;
}

static unsigned int follow_verdict(const struct trial *trial, const struct nlattr *data)
{
	const struct nlattr *verdict = attr_find(data, NFTA_DATA_VERDICT);
	int code = number(verdict, NFTA_VERDICT_CODE);
	struct trial inner = *trial;
	unsigned int fates;

	if (code == NFT_CONTINUE || code == NFT_BREAK)
		return NEXT_RULE;
	if (code == NFT_RETURN)
		return RETURNS;
	if (code != NFT_JUMP && code != NFT_GOTO)
		return code == NF_DROP ? DROPPED : ACCEPTED;

	inner.chain = ruleset_chain(trial->ruleset, trial->chain->family, trial->chain->table,
				    attr_str(attr_find(verdict, NFTA_VERDICT_CHAIN)));
	if (!inner.chain || ++inner.depth > JUMPS_MAX)
		return ACCEPTED;
	fates = run_chain(inner);
	return code == NFT_JUMP && (fates & RETURNS) ? (fates & ~RETURNS) | NEXT_RULE : fates;
}

static unsigned int run_immediate(struct trial *trial, const struct nlattr *expr)
{
	uint32_t reg = number(expr, NFTA_IMMEDIATE_DREG);

	if (reg == NFT_REG_VERDICT)
		return follow_verdict(trial, attr_find(expr, NFTA_IMMEDIATE_DATA));
	return store(trial, reg, NULL, 0);
}

static unsigned int run_meta(struct trial *trial, const struct nlattr *expr)
{
	const struct trial_packet *packet = trial->packet;
	uint32_t reg = number(expr, NFTA_META_DREG), key = number(expr, NFTA_META_KEY);
	const struct device *device = key == NFT_META_IIF || key == NFT_META_IIFNAME ? &packet->in :
										       &packet->out;

	if (key == NFT_META_NFPROTO)
		return store(trial, reg, &packet->family, 1);
	if (key == NFT_META_L4PROTO)
		return store(trial, reg, &packet->protocol, 1);
	if ((key == NFT_META_IIF || key == NFT_META_OIF) && device->index)
		return store(trial, reg, &device->index, sizeof(device->index));
	if ((key == NFT_META_IIFNAME || key == NFT_META_OIFNAME) && device->index)
		return store(trial, reg, device->name, sizeof(device->name));
	return store(trial, reg, NULL, 0);
}

static unsigned int run_ct(struct trial *trial, const struct nlattr *expr)
{
	uint32_t reg = number(expr, NFTA_CT_DREG), key = number(expr, NFTA_CT_KEY);
	const struct trial_packet *packet = trial->packet;

	if (key == NFT_CT_STATE)
		return store(trial, reg, &packet->ct_state, sizeof(packet->ct_state));
	if (!packet->ct_status)
		return NEXT_RULE;
	return store(trial, reg, key == NFT_CT_STATUS ? &packet->ct_status : NULL,
		     sizeof(packet->ct_status));
}

static const void *network_field(const struct trial_packet *packet, size_t offset, size_t len)
{
	bool v4 = packet->family == AF_INET;
	size_t size = v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	size_t source = v4 ? offsetof(struct iphdr, saddr) : offsetof(struct ip6_hdr, ip6_src);
	size_t protocol = v4 ? offsetof(struct iphdr, protocol) : offsetof(struct ip6_hdr, ip6_nxt);

	if (offset == protocol && len == 1)
		return &packet->protocol;
	if (offset == source && len <= size && packet->source.family)
		return packet->source.bytes;
	if (offset == source + size && len <= size && packet->destination.family)
		return packet->destination.bytes;
	return NULL;
}

static unsigned int run_payload(struct trial *trial, const struct nlattr *expr)
{
	uint32_t offset = number(expr, NFTA_PAYLOAD_OFFSET), len = number(expr, NFTA_PAYLOAD_LEN);
	uint32_t base = number(expr, NFTA_PAYLOAD_BASE), reg = number(expr, NFTA_PAYLOAD_DREG);
	const struct trial_packet *packet = trial->packet;
	uint16_t port = htons(offset ? packet->destination.port : packet->source.port);

	if (base == NFT_PAYLOAD_NETWORK_HEADER)
		return store(trial, reg, network_field(packet, offset, len), len);
	if (base == NFT_PAYLOAD_TRANSPORT_HEADER && (!offset || offset == 2) && len == 2 && port)
		return store(trial, reg, &port, len);
	return store(trial, reg, NULL, 0);
}

static unsigned int run_bitwise(struct trial *trial, const struct nlattr *expr)
{
	uint32_t from = number(expr, NFTA_BITWISE_SREG), to = number(expr, NFTA_BITWISE_DREG);
	uint8_t bytes[REGISTER_BYTES], flips[REGISTER_BYTES];
	size_t len = value(expr, NFTA_BITWISE_MASK, bytes);

	if (!len || value(expr, NFTA_BITWISE_XOR, flips) != len || known_len(trial, from) < len)
		return store(trial, to, NULL, 0);
	for (size_t i = 0; i < len; i++)
		bytes[i] = (bytes[i] & trial->bytes[offset_of(from) + i]) ^ flips[i];
	return store(trial, to, bytes, len);
}

static unsigned int run_cmp(struct trial *trial, const struct nlattr *expr)
{
	uint32_t reg = number(expr, NFTA_CMP_SREG);
	uint8_t bytes[REGISTER_BYTES];
	size_t len = value(expr, NFTA_CMP_DATA, bytes);
	int order;

	if (!len || known_len(trial, reg) < len)
		return UNDECIDED;
	order = memcmp(trial->bytes + offset_of(reg), bytes, len);
	switch (number(expr, NFTA_CMP_OP)) {
	case NFT_CMP_EQ:
		return test(order == 0);
	case NFT_CMP_NEQ:
		return test(order != 0);
	case NFT_CMP_LT:
		return test(order < 0);
	case NFT_CMP_LTE:
		return test(order <= 0);
	case NFT_CMP_GT:
		return test(order > 0);
	default:
		return test(order >= 0);
	}
}

static unsigned int run_range(struct trial *trial, const struct nlattr *expr)
{
	uint32_t reg = number(expr, NFTA_RANGE_SREG);
	const uint8_t *bytes = trial->bytes + offset_of(reg);
	uint8_t low[REGISTER_BYTES], high[REGISTER_BYTES];
	size_t len = value(expr, NFTA_RANGE_FROM_DATA, low);
	bool inside;

	if (!len || value(expr, NFTA_RANGE_TO_DATA, high) != len || known_len(trial, reg) < len)
		return UNDECIDED;
	inside = memcmp(bytes, low, len) >= 0 && memcmp(bytes, high, len) <= 0;
	return test(inside == (number(expr, NFTA_RANGE_OP) == NFT_RANGE_EQ));
}

static unsigned int run_lookup(struct trial *trial, const struct nlattr *expr)
{
	uint32_t reg = number(expr, NFTA_LOOKUP_SREG), to = number(expr, NFTA_LOOKUP_DREG);
	bool verdicts = attr_find(expr, NFTA_LOOKUP_DREG) && to == NFT_REG_VERDICT;
	bool inverted = number(expr, NFTA_LOOKUP_FLAGS) & NFT_LOOKUP_F_INV;
	struct nlattr *data;
	unsigned int fates;
	int ret;

	ret = ruleset_lookup(trial->ruleset, trial->chain,
			     attr_str(attr_find(expr, NFTA_LOOKUP_SET)),
			     trial->bytes + offset_of(reg), known_len(trial, reg), &data);
	if (ret && ret != -ENOENT)
		fates = verdicts ? ACCEPTED : UNDECIDED;
	else if (!ret && verdicts)
		fates = follow_verdict(trial, data);
	else
		fates = test(inverted == !!ret);
	free(data);
	store(trial, to, NULL, 0);
	return fates;
}

/* Of iptables' own matches, only the one that nearly every ruleset begins with. */
static unsigned int run_match(struct trial *trial, const struct nlattr *expr)
{
	const char *name = attr_str(attr_find(expr, NFTA_MATCH_NAME));
	const struct nlattr *info = attr_find(expr, NFTA_MATCH_INFO);
	const struct trial_packet *packet = trial->packet;
	struct xt_conntrack_mtinfo2 match;
	uint32_t state;

	if (!strcmp(name, "comment"))
		return GOES_ON;
	if (strcmp(name, "conntrack") || number(expr, NFTA_MATCH_REV) < 2 || !info ||
	    mnl_attr_get_payload_len(info) < sizeof(match))
		return UNDECIDED;
	memcpy(&match, mnl_attr_get_payload(info), sizeof(match));
	if (match.match_flags & XT_CONNTRACK_STATE) {
		state = packet->ct_status ? packet->ct_state | XT_CONNTRACK_STATE_DNAT :
					    XT_CONNTRACK_STATE_UNTRACKED;
		if (!(match.state_mask & state) == !(match.invert_flags & XT_CONNTRACK_STATE))
			return NEXT_RULE;
	}
	return match.match_flags & ~(XT_CONNTRACK_STATE | XT_CONNTRACK_STATE_ALIAS) ? UNDECIDED :
										      GOES_ON;
}

static const struct expression {
	const char *name;
	unsigned int (*run)(struct trial *trial, const struct nlattr *expr);
	unsigned int fates;		/* of one that needs no running */
} expressions[] = {
	{ "immediate", .run = run_immediate },
	{ "meta", .run = run_meta },
	{ "ct", .run = run_ct },
	{ "payload", .run = run_payload },
	{ "bitwise", .run = run_bitwise },
	{ "cmp", .run = run_cmp },
	{ "range", .run = run_range },
	{ "lookup", .run = run_lookup },
	{ "match", .run = run_match },
	{ "counter", .fates = GOES_ON },
	{ "log", .fates = GOES_ON },
	{ "reject", .fates = DROPPED },
	{ "queue", .fates = ACCEPTED },
	/* iptables' targets */
	{ "REJECT", .fates = DROPPED },
	{ "NFQUEUE", .fates = ACCEPTED },
};

static unsigned int run_expression(struct trial *trial, const struct nlattr *element)
{
	const struct nlattr *expr = attr_find(element, NFTA_EXPR_DATA);
	const char *name = attr_str(attr_find(element, NFTA_EXPR_NAME));

	if (!strcmp(name, "target"))
		name = attr_str(attr_find(expr, NFTA_TARGET_NAME));
	for (size_t i = 0; i < ARRAY_SIZE(expressions); i++)
		if (!strcmp(name, expressions[i].name))
			return expressions[i].fates ?: expressions[i].run(trial, expr);
	store(trial, NFT_REG_1, NULL, 0);
	return UNDECIDED;
}

static unsigned int run_rule(struct trial *trial, const struct nlattr *rule)
{
	const struct nlattr *element;
	unsigned int fates = 0;

	mnl_attr_for_each_nested(element, rule) {
		unsigned int next = run_expression(trial, element);

		fates |= next & ~GOES_ON;
		if (!(next & GOES_ON))
			return fates;
	}
	return fates | NEXT_RULE;
}

static unsigned int run_chain(struct trial trial)
{
	unsigned int fates = 0;

	for_each(rule, trial.chain->rules, trial.chain->n_rules) {
		unsigned int next = run_rule(&trial, *rule);

		fates |= next & ~NEXT_RULE;
		if (!(next & NEXT_RULE) || (fates & ACCEPTED))
			return fates;
	}
	return fates | RETURNS;
}

bool ruleset_may_accept(const struct ruleset *ruleset, const struct chain *chain,
			const struct trial_packet *packet)
{
	struct trial trial = { .ruleset = ruleset, .chain = chain, .packet = packet };

	return run_chain(trial) & (chain->drops_by_default ? ACCEPTED : ACCEPTED | RETURNS);
}
