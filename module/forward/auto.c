// SPDX-License-Identifier: GPL-2.0-only
/*
 * Whether "fast-path: auto" may take the fast path, which skips the rest of prerouting, and all of
 * forward and postrouting. It may only if the hooks there are all known to ignore the packet. Each
 * packet looks at the hooks itself, so a chain that is added applies from the next one.
 *
 * Conntrack's and NAT's hooks are among the harmless. The user's NAT chains are called from NAT's
 * hook, and only for a flow's first packet, which never goes fast.
 */

#include <net/netfilter/nf_tables.h>

#include "auto.h"
#include "route/host.h"

#define HARMLESS_MAX	5
#define SEEN_MAX	32

/*
 * The harmless hooks, from the last to the first. The kernel exports none, so they are found by
 * name. Each is built in, or in a module on which qlb depends, so its address stays valid.
 * AppArmor's ignores a packet that has no socket. Linux 6.1 has ipv4_confirm() for nf_confirm().
 */
static const char *const harmless_names[NF_INET_NUMHOOKS][QLB_FAMILIES][HARMLESS_MAX] = {
	[NF_INET_PRE_ROUTING] = {
		{ "nf_nat_ipv4_pre_routing", "ipv4_conntrack_in" },
		{ "nf_nat_ipv6_in", "ipv6_conntrack_in" },
	},
	[NF_INET_LOCAL_OUT] = {
		{ "nf_nat_ipv4_local_fn", "ipv4_conntrack_local", "qlb_hook_ipv4",
		  "ipv4_conntrack_defrag" },
		{ "nf_nat_ipv6_local_fn", "ipv6_conntrack_local", "qlb_hook_ipv6", "ipv6_defrag" },
	},
	[NF_INET_POST_ROUTING] = {
		{ "nf_confirm", "ipv4_confirm", "qlb_hook_postrouting", "nf_nat_ipv4_out",
		  "apparmor_ip_postroute" },
		{ "nf_confirm", "ipv6_confirm", "qlb_hook_postrouting", "nf_nat_ipv6_out",
		  "apparmor_ip_postroute" },
	},
};

static nf_hookfn *harmless[NF_INET_NUMHOOKS][QLB_FAMILIES][HARMLESS_MAX] __read_mostly;

/*
 * The functions that run an nftables chain. nf_tables may be unloaded and its addresses reused, so
 * a match here is only a first test.
 */
static const char *const chain_names[] = { "nft_do_chain_ipv4", "nft_do_chain_ipv6",
					   "nft_do_chain_inet" };
static nf_hookfn *chain_functions[ARRAY_SIZE(chain_names)] __read_mostly;

/* The functions whose names have been looked up, which is slow. */
static nf_hookfn *seen[SEEN_MAX];
static atomic_t seen_count;

static const struct nf_hook_entries *hooks_at(const struct net *net, bool v6, unsigned int point)
{
	return v6 ? rcu_dereference(net->nf.hooks_ipv6[point]) :
		    rcu_dereference(net->nf.hooks_ipv4[point]);
}

/*
 * Looks up a hook function's name, and enters it in the tables above. This has to happen in the
 * packet path, since any nftables rule may register conntrack's hooks at any time.
 */
static noinline void learn(nf_hookfn *function)
{
	unsigned int point, v6, i;
	char name[32];

	/* A module's name or a compiler's suffix may follow the function's. */
	snprintf(name, sizeof(name), "%ps", function);
	name[strcspn(name, " .")] = '\0';
	for (point = 0; point < NF_INET_NUMHOOKS; point++)
		for (v6 = 0; v6 < QLB_FAMILIES; v6++)
			for (i = 0; i < HARMLESS_MAX; i++)
				if (!strcmp(name, harmless_names[point][v6][i] ?: ""))
					WRITE_ONCE(harmless[point][v6][i], function);
	for (i = 0; i < ARRAY_SIZE(chain_names); i++)
		if (!strcmp(name, chain_names[i]))
			WRITE_ONCE(chain_functions[i], function);
	WRITE_ONCE(seen[(unsigned int)atomic_fetch_inc(&seen_count) % SEEN_MAX], function);
}

static __always_inline bool is_chain_function(nf_hookfn *function)
{
	return function == READ_ONCE(chain_functions[0]) ||
	       function == READ_ONCE(chain_functions[1]) ||
	       function == READ_ONCE(chain_functions[2]);
}

/* Returns whether the function had not been seen before. */
static __always_inline bool learn_if_new(nf_hookfn *function)
{
	unsigned int i;

	if (is_chain_function(function))
		return false;
	for (i = 0; i < SEEN_MAX; i++)
		if (function == READ_ONCE(seen[i]))
			return false;

	learn(function);
	return true;
}

/* Of the hooks that the fast path would skip, the last not known to be harmless, or NULL. */
static __always_inline const struct nf_hook_entry *last_unknown(const struct qlb_net *qn,
								const struct nf_hook_entries *hooks,
								bool v6, unsigned int point)
{
	const struct nf_hook_entry *entry;
	unsigned int i;

	if (!hooks)
		return NULL;

	entry = &hooks->hooks[hooks->num_hook_entries - 1];
#pragma GCC unroll 8
	for (i = 0; i < HARMLESS_MAX; i++)
		if (harmless_names[point][v6][i] &&
		    READ_ONCE(entry->hook) == READ_ONCE(harmless[point][v6][i]) &&
		    entry-- == hooks->hooks)
			return NULL;

	/* In prerouting, the packet has been through qlb's hook and all that come before it. */
	return point == NF_INET_PRE_ROUTING && entry->priv == qn ? NULL : entry;
}

/*
 * Returns the nf_hook_ops of a hook that is an nftables chain, or NULL. RCU protects a chain's ops,
 * but some kernels free those of any other hook at once, so they must not be read.
 */
static __always_inline const struct nf_hook_ops *chain_ops(const struct nf_hook_entries *hooks,
							   const struct nf_hook_entry *entry)
{
	const struct nf_hook_ops *ops;

	if (!is_chain_function(READ_ONCE(entry->hook)))
		return NULL;

	ops = READ_ONCE(nf_hook_entries_get_hook_ops(hooks)[entry - hooks->hooks]);
	return ops->hook_ops_type == NF_HOOK_OP_NF_TABLES ? ops : NULL;
}

/*
 * Whether the chain is qlb-forward's guard, which the fast path may skip. The chain is trusted only
 * while a process owns its table, since nobody else can then add a rule.
 */
static __always_inline bool is_guard(const struct nf_hook_ops *ops)
{
	const struct nft_chain *chain = ops ? ops->priv : NULL;

	if (!ops || ops->priority != QLB_GUARD_PRIORITY)
		return false;
	/* If the owning process is just exiting, either answer will do. */
	return data_race(nft_table_has_owner(chain->table));
}

/* Of the hooks that the fast path would skip, the last that may matter, as far as is known yet. */
static __always_inline const struct nf_hook_entry *last_suspect(const struct qlb_net *qn,
								const struct nf_hook_entries *hooks,
								bool v6, unsigned int point)
{
	unsigned int i;

	if (point != NF_INET_FORWARD)
		return last_unknown(qn, hooks, v6, point);

	for (i = hooks ? hooks->num_hook_entries : 0; i--;)
		if (!is_guard(chain_ops(hooks, &hooks->hooks[i])))
			return &hooks->hooks[i];
	return NULL;
}

static noinline const struct nf_hook_entry *look_closer(const struct qlb_net *qn,
							const struct nf_hook_entries *hooks,
							bool v6, unsigned int point)
{
	const struct nf_hook_entry *entry;

	do {
		entry = last_suspect(qn, hooks, v6, point);
	} while (entry && learn_if_new(READ_ONCE(entry->hook)));
	return entry;
}

static __always_inline bool has_foreign_hook(const struct qlb_net *qn, bool v6, unsigned int point)
{
	const struct nf_hook_entries *hooks = hooks_at(qn->net, v6, point);
	const struct nf_hook_entry *entry;
	const struct nf_hook_ops *ops;

	/* The usual obstacle is a firewall's forward chain, so that case is made cheap. */
	if (point == NF_INET_FORWARD && hooks && hooks->num_hook_entries == 1) {
		ops = chain_ops(hooks, hooks->hooks);
		if (likely(ops))
			return !is_guard(ops);
	}
	entry = last_suspect(qn, hooks, v6, point);
	return unlikely(entry) &&
	       (!learn_if_new(READ_ONCE(entry->hook)) || look_closer(qn, hooks, v6, point));
}

static __always_inline bool has_foreign_hook_in_path(const struct qlb_net *qn, bool v6)
{
	return has_foreign_hook(qn, v6, NF_INET_FORWARD) ||
	       has_foreign_hook(qn, v6, NF_INET_PRE_ROUTING) ||
	       has_foreign_hook(qn, v6, NF_INET_POST_ROUTING);
}

/* A VRF, a bridge, or an ipvlan port in L3S mode shows a packet to prerouting once more. */
bool qlb_skips_nothing(const struct qlb_packet *pkt)
{
	const struct net_device *in = pkt->state->in;

	if (!in || in->priv_flags & (IFF_L3MDEV_SLAVE | IFF_L3MDEV_RX_HANDLER) ||
	    skb_has_extensions(pkt->skb))
		return false;
	return !(qlb_packet_is_v6(pkt) ? has_foreign_hook_in_path(pkt->qn, true) :
					 has_foreign_hook_in_path(pkt->qn, false));
}

bool qlb_tunnel_skips_nothing(const struct qlb_packet *pkt, bool outer_v6)
{
	return !has_foreign_hook(pkt->qn, outer_v6, NF_INET_LOCAL_OUT) &&
	       !has_foreign_hook(pkt->qn, outer_v6, NF_INET_POST_ROUTING);
}

/* Tells whether there is a hook at @point that matters. */
static bool describe_hook(struct net *net, bool v6, unsigned int point, char *text, size_t size)
{
	static const char *const points[] = { "prerouting", "input", "forward", "output",
					      "postrouting" };
	const struct nf_hook_entries *hooks = hooks_at(net, v6, point);
	const struct nf_hook_entry *entry = look_closer(qlb_net(net), hooks, v6, point);
	const struct nf_hook_ops *ops = entry ? chain_ops(hooks, entry) : NULL;
	const struct nft_chain *chain = ops ? ops->priv : NULL;

	if (chain)
		snprintf(text, size, "the IPv%d %s hook has the chain %.80s of the table %.80s",
			 v6 ? 6 : 4, points[point], READ_ONCE(chain->name), chain->table->name);
	else if (entry)
		snprintf(text, size, "the IPv%d %s hook has %ps", v6 ? 6 : 4, points[point],
			 READ_ONCE(entry->hook));
	return entry;
}

static bool describe_family(struct net *net, const struct qlb_service *service, bool v6, char *text,
			    size_t size)
{
	const struct qlb_backend *backend;
	bool outer_v6;

	if (describe_hook(net, v6, NF_INET_FORWARD, text, size) ||
	    describe_hook(net, v6, NF_INET_PRE_ROUTING, text, size) ||
	    describe_hook(net, v6, NF_INET_POST_ROUTING, text, size))
		return true;

	if (qlb_mode_is_tunnel(service->set.mode)) {
		qlb_for_each_backend(backend, service) {
			outer_v6 = qlb_is_v6(qlb_backend_address(backend, v6));
			if (describe_hook(net, outer_v6, NF_INET_LOCAL_OUT, text, size) ||
			    describe_hook(net, outer_v6, NF_INET_POST_ROUTING, text, size))
				return true;
		}
	}
	if (qlb_has_ipsec(net))
		strscpy(text, "the host has an IPsec policy", size);
	else if (!qlb_mode_is_dsr(service->set.mode) && qlb_has_routing_rules(net, v6))
		snprintf(text, size, "the host has an IPv%d routing rule", v6 ? 6 : 4);
	else
		return false;
	return true;
}

bool qlb_describe_obstacle(struct net *net, const struct qlb_service *service, char *text,
			   size_t size)
{
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++)
		if ((qlb_first_listener(&service->set, v6, IPPROTO_UDP) ||
		     qlb_first_listener(&service->set, v6, IPPROTO_TCP)) &&
		    describe_family(net, service, v6, text, size))
			return true;
	return false;
}
