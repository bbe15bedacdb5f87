// SPDX-License-Identifier: GPL-2.0-only
/*
 * The fast path skips the rest of prerouting, and all of forward and postrouting. With "auto" a
 * packet takes it only if the hooks there are all known to ignore it. Each packet looks at the
 * hooks itself, so a chain that is added applies from the next one.
 *
 * Conntrack's and NAT's hooks are among the harmless. The user's NAT chains are called from NAT's
 * hook, and only for a flow's first packet, which never goes fast.
 */

#include <net/netfilter/nf_tables.h>

#include "auto.h"
#include "forward/route/host.h"
#include "forward/route/route.h"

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
		{ "nf_nat_ipv4_local_fn", "ipv4_conntrack_local", "qlb_hook_ipv4", "ipv4_conntrack_defrag" },
		{ "nf_nat_ipv6_local_fn", "ipv6_conntrack_local", "qlb_hook_ipv6", "ipv6_defrag" },
	},
	[NF_INET_POST_ROUTING] = {
		{ "nf_confirm", "ipv4_confirm", "qlb_hook_postrouting", "nf_nat_ipv4_out", "apparmor_ip_postroute" },
		{ "nf_confirm", "ipv6_confirm", "qlb_hook_postrouting", "nf_nat_ipv6_out", "apparmor_ip_postroute" },
	},
};

static nf_hookfn *harmless[NF_INET_NUMHOOKS][QLB_FAMILIES][HARMLESS_MAX] __read_mostly;

/* The functions whose names have been looked up, which is slow. */
static nf_hookfn *seen[SEEN_MAX];
static atomic_t seen_count;

static const struct nf_hook_entries *hooks_at(const struct net *net, bool v6, unsigned int point)
{
	return v6 ? rcu_dereference(net->nf.hooks_ipv6[point]) : rcu_dereference(net->nf.hooks_ipv4[point]);
}

/*
 * Puts a function in its places among the harmless, and tells whether it was new. Packets have to
 * do this themselves, since any nftables rule may bring conntrack's hooks at any time.
 */
static bool learn(nf_hookfn *function)
{
	unsigned int point, v6, i;
	char name[32];

	for (i = 0; i < SEEN_MAX; i++)
		if (function == READ_ONCE(seen[i]))
			return false;

	/* A module's name or a compiler's suffix may follow the function's. */
	snprintf(name, sizeof(name), "%ps", function);
	name[strcspn(name, " .")] = '\0';
	for (point = 0; point < NF_INET_NUMHOOKS; point++)
		for (v6 = 0; v6 < QLB_FAMILIES; v6++)
			for (i = 0; i < HARMLESS_MAX; i++)
				if (!strcmp(name, harmless_names[point][v6][i] ?: ""))
					WRITE_ONCE(harmless[point][v6][i], function);
	WRITE_ONCE(seen[(unsigned int)atomic_fetch_inc(&seen_count) % SEEN_MAX], function);
	return true;
}

/* The last of the hooks that the fast path would skip and that is not known to be harmless, or NULL. */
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
		if (harmless_names[point][v6][i] && READ_ONCE(entry->hook) == READ_ONCE(harmless[point][v6][i]) &&
		    entry-- == hooks->hooks)
			return NULL;

	/* In prerouting, the packet has been through qlb's hook and all that come before it. */
	return point == NF_INET_PRE_ROUTING && entry->priv == qn ? NULL : entry;
}

static __always_inline const struct nf_hook_ops *foreign_forward_hook(const struct qlb_net *qn, bool v6)
{
	const struct nf_hook_entries *hooks = hooks_at(qn->net, v6, NF_INET_FORWARD);
	const struct nf_hook_ops *ops;
	unsigned int i;

	for (i = 0; hooks && i < hooks->num_hook_entries; i++) {
		ops = READ_ONCE(nf_hook_entries_get_hook_ops(hooks)[i]);
		if (ops->priority != QLB_GUARD_PRIORITY)
			return ops;
	}
	return NULL;
}

static noinline const struct nf_hook_ops *look_closer(const struct qlb_net *qn, const struct nf_hook_entries *hooks,
						      bool v6, unsigned int point)
{
	const struct nf_hook_entry *entry;

	do {
		entry = last_unknown(qn, hooks, v6, point);
	} while (entry && learn(READ_ONCE(entry->hook)));
	return entry ? READ_ONCE(nf_hook_entries_get_hook_ops(hooks)[entry - hooks->hooks]) : NULL;
}

/* A hook that the fast path would skip and that may matter, or NULL. */
static __always_inline const struct nf_hook_ops *foreign_hook(const struct qlb_net *qn, bool v6,
							      unsigned int point)
{
	const struct nf_hook_entries *hooks = hooks_at(qn->net, v6, point);

	return likely(!last_unknown(qn, hooks, v6, point)) ? NULL : look_closer(qn, hooks, v6, point);
}

static __always_inline const struct nf_hook_ops *foreign_hook_in_path(const struct qlb_net *qn, bool v6)
{
	return foreign_forward_hook(qn, v6) ?: foreign_hook(qn, v6, NF_INET_PRE_ROUTING) ?:
	       foreign_hook(qn, v6, NF_INET_POST_ROUTING);
}

static const struct nf_hook_ops *foreign_hook_for_tunnel(const struct qlb_net *qn, bool v6)
{
	return foreign_hook(qn, v6, NF_INET_LOCAL_OUT) ?: foreign_hook(qn, v6, NF_INET_POST_ROUTING);
}

/* A VRF, or an ipvlan port in L3S mode, shows a packet to prerouting once more. So does a bridge. */
bool qlb_skips_nothing(const struct qlb_packet *pkt)
{
	const struct net_device *in = pkt->state->in;

	if (!in || in->priv_flags & (IFF_L3MDEV_SLAVE | IFF_L3MDEV_RX_HANDLER) || skb_has_extensions(pkt->skb))
		return false;
	return !(qlb_packet_is_v6(pkt) ? foreign_hook_in_path(pkt->qn, true) :
					 foreign_hook_in_path(pkt->qn, false));
}

bool qlb_tunnel_skips_nothing(const struct qlb_packet *pkt, bool outer_v6)
{
	return !foreign_hook_for_tunnel(pkt->qn, outer_v6);
}

static void describe_hook(const struct nf_hook_ops *ops, bool v6, char *text, size_t size)
{
	static const char *const points[] = { "prerouting", "input", "forward", "output", "postrouting" };
	const char *point = points[ops->hooknum % ARRAY_SIZE(points)];
	const struct nft_chain *chain = ops->priv;

	if (ops->hook_ops_type == NF_HOOK_OP_NF_TABLES)
		snprintf(text, size, "the IPv%d %s hook has the chain %.80s of the table %.80s",
			 v6 ? 6 : 4, point, READ_ONCE(chain->name), chain->table->name);
	else
		snprintf(text, size, "the IPv%d %s hook has %ps at priority %d", v6 ? 6 : 4, point,
			 ops->hook, ops->priority);
}

static bool describe_family(struct net *net, const struct qlb_service *service, bool v6, char *text,
			    size_t size)
{
	const struct nf_hook_ops *ops = foreign_hook_in_path(qlb_net(net), v6);
	const struct qlb_backend *backend;
	bool hook_v6 = v6;

	if (qlb_mode_is_tunnel(service->set.mode)) {
		qlb_for_each_backend(backend, service) {
			if (ops)
				break;
			hook_v6 = qlb_is_v6(qlb_backend_address(backend, v6));
			ops = foreign_hook_for_tunnel(qlb_net(net), hook_v6);
		}
	}
	if (ops)
		describe_hook(ops, hook_v6, text, size);
	else if (qlb_has_ipsec(net))
		strscpy(text, "the host has an IPsec policy", size);
	else if (!qlb_mode_is_dsr(service->set.mode) && qlb_has_routing_rules(net, v6))
		snprintf(text, size, "the host has an IPv%d routing rule", v6 ? 6 : 4);
	else
		return false;
	return true;
}

bool qlb_describe_obstacle(struct net *net, const struct qlb_service *service, char *text, size_t size)
{
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++)
		if ((qlb_first_listener(&service->set, v6, IPPROTO_UDP) ||
		     qlb_first_listener(&service->set, v6, IPPROTO_TCP)) &&
		    describe_family(net, service, v6, text, size))
			return true;
	return false;
}
