// SPDX-License-Identifier: GPL-2.0-only
/* Reads nftables' chains, rules and sets. */
#include "ruleset.h"

#include <errno.h>
#include <stdlib.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "common/netlink/attr.h"

static void start(struct nl *nl, uint8_t type, uint8_t family)
{
	struct nfgenmsg *header = nl_start_raw(nl, NFNL_SUBSYS_NFTABLES << 8 | type,
					       sizeof(*header));

	header->nfgen_family = family;
}

static uint8_t family_of(const struct nlmsghdr *msg)
{
	return ((const struct nfgenmsg *)mnl_nlmsg_get_payload(msg))->nfgen_family;
}

static struct nlattr *copy_attr(const struct nlattr *attr)
{
	return attr ? memcpy(xcalloc(1, attr->nla_len), attr, attr->nla_len) : NULL;
}

static char *copy_str(const struct nlattr *attr)
{
	return xstrndup(attr_str(attr), strlen(attr_str(attr)));
}

static void read_chain(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *attrs[NFTA_CHAIN_MAX + 1] = {};
	struct ruleset *ruleset = arg;
	const struct nlattr *hook;

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	hook = attr_find(attrs[NFTA_CHAIN_HOOK], NFTA_HOOK_HOOKNUM);
	*append(ruleset->chains, ruleset->n_chains) = (struct chain){
		.family = family_of(msg),
		.table = copy_str(attrs[NFTA_CHAIN_TABLE]),
		.name = copy_str(attrs[NFTA_CHAIN_NAME]),
		.forwards = ntohl(attr_uint(hook)) == NF_INET_FORWARD,
		.drops_by_default = hook && ntohl(attr_uint(attrs[NFTA_CHAIN_POLICY])) == NF_DROP,
	};
}

static void read_table(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *attrs[NFTA_TABLE_MAX + 1] = {};
	struct ruleset *ruleset = arg;

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	if (!(ntohl(attr_uint(attrs[NFTA_TABLE_FLAGS])) & NFT_TABLE_F_DORMANT))
		return;
	for_each(chain, ruleset->chains, ruleset->n_chains)
		if (chain->family == family_of(msg) &&
		    !strcmp(chain->table, attr_str(attrs[NFTA_TABLE_NAME])))
			chain->forwards = false;
}

static void read_rule(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *attrs[NFTA_RULE_MAX + 1] = {};
	struct chain *chain;

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	chain = ruleset_chain(arg, family_of(msg), attr_str(attrs[NFTA_RULE_TABLE]),
			      attr_str(attrs[NFTA_RULE_CHAIN]));
	if (chain && attrs[NFTA_RULE_EXPRESSIONS])
		*append(chain->rules, chain->n_rules) = copy_attr(attrs[NFTA_RULE_EXPRESSIONS]);
}

static int compare_chains(const void *left, const void *right)
{
	const struct chain *a = left, *b = right;

	return a->family - b->family ?: strcmp(a->table, b->table) ?: strcmp(a->name, b->name);
}

struct chain *ruleset_chain(const struct ruleset *ruleset, uint8_t family, const char *table,
			    const char *name)
{
	struct chain key = { .family = family, .table = (char *)table, .name = (char *)name };

	return search(&key, ruleset->chains, ruleset->n_chains, sizeof(key), compare_chains);
}

static int dump(struct ruleset *ruleset, uint8_t type, nl_reply_fn *reader, struct error *err)
{
	start(ruleset->nl, type, NFPROTO_UNSPEC);
	return nl_dump(ruleset->nl, reader, ruleset, err);
}

void ruleset_read(struct ruleset *ruleset)
{
	struct error err;
	int ret;

	*ruleset = (struct ruleset){};
	ret = nl_open_raw(&ruleset->nl, NETLINK_NETFILTER, &err) ?:
	      dump(ruleset, NFT_MSG_GETCHAIN, read_chain, &err);
	sort(ruleset->chains, ruleset->n_chains, sizeof(*ruleset->chains), compare_chains);
	ret = ret ?: dump(ruleset, NFT_MSG_GETTABLE, read_table, &err) ?:
	      dump(ruleset, NFT_MSG_GETRULE, read_rule, &err);
	if (ret == -EINTR)
		warning("the firewall was not examined: %s", err.text);
	if (ret)
		ruleset_free(ruleset);
}

void ruleset_free(struct ruleset *ruleset)
{
	for_each(chain, ruleset->chains, ruleset->n_chains) {
		for_each(rule, chain->rules, chain->n_rules)
			free(*rule);
		free(chain->rules);
		free(chain->table);
		free(chain->name);
	}
	free(ruleset->chains);
	nl_close(ruleset->nl);
	*ruleset = (struct ruleset){};
}

static void read_element(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *attrs[NFTA_SET_ELEM_LIST_MAX + 1] = {};
	struct nlattr **data = arg;

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	free(*data);
	*data = copy_attr(attr_find(attr_find(attrs[NFTA_SET_ELEM_LIST_ELEMENTS], NFTA_LIST_ELEM),
				    NFTA_SET_ELEM_DATA));
}

static void read_key_len(const struct nlmsghdr *msg, void *len)
{
	const struct nlattr *attrs[NFTA_SET_MAX + 1] = {};

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	*(size_t *)len = ntohl(attr_uint(attrs[NFTA_SET_KEY_LEN]));
}

int ruleset_lookup(const struct ruleset *ruleset, const struct chain *chain, const char *set,
		   const uint8_t *key, size_t known, struct nlattr **data)
{
	struct nlattr *list, *element, *value;
	struct nl *nl = ruleset->nl;
	struct error err;
	size_t len = 0;

	*data = NULL;
	start(nl, NFT_MSG_GETSET, chain->family);
	nl_put_str(nl, NFTA_SET_TABLE, chain->table);
	nl_put_str(nl, NFTA_SET_NAME, set);
	if (nl_call(nl, read_key_len, &len, &err) || len > known)
		return -ENODATA;

	start(nl, NFT_MSG_GETSETELEM, chain->family);
	nl_put_str(nl, NFTA_SET_ELEM_LIST_TABLE, chain->table);
	nl_put_str(nl, NFTA_SET_ELEM_LIST_SET, set);
	list = nl_nest(nl, NFTA_SET_ELEM_LIST_ELEMENTS);
	element = nl_nest(nl, NFTA_LIST_ELEM);
	value = nl_nest(nl, NFTA_SET_ELEM_KEY);
	nl_put(nl, NFTA_DATA_VALUE, key, len);
	nl_nest_end(nl, value);
	nl_nest_end(nl, element);
	nl_nest_end(nl, list);
	return nl_call(nl, read_element, data, &err);
}
