// SPDX-License-Identifier: GPL-2.0-only
/*
 * Registering with netfilter, in a namespace and family only as far as its services need.
 *
 * Packets enter qlb after the raw table, in prerouting and output. A flow's source is chosen among
 * the NAT hooks. The flow is confirmed after that, in postrouting or input.
 */

#include <linux/netfilter_ipv4.h>
#include <linux/rtnetlink.h>
#include <net/netfilter/nf_nat.h>
#include <net/netlink.h>
#include <net/route.h>

#include "forward/source-nat.h"
#include "netfilter.h"
#include "path/receive.h"

/*
 * The route by which a backend on an IPv4 loopback address answers its clients:
 * "local 254.0.0.0/8 dev lo". Such a socket's packets are refused before any hook sees
 * them, unless their route leads to the loopback device.
 */

/* The routing tables export no way in, so ask as "ip route" does, with the caller's privileges. */
static int request_route(struct net *net, int type, int flags)
{
	struct sk_buff *skb = nlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL);
	struct nlmsghdr *header;

	if (!skb)
		return -ENOMEM;

	/* The message is empty, so there is room for all this. */
	header = nlmsg_put(skb, 0, 0, type, sizeof(struct rtmsg), NLM_F_REQUEST | flags);
	*(struct rtmsg *)nlmsg_data(header) = (struct rtmsg){
		.rtm_family = AF_INET,
		.rtm_dst_len = QLB_LOOPBACK_CLIENTS_BITS,
		.rtm_table = RT_TABLE_LOCAL,
		.rtm_protocol = RTPROT_KERNEL,
		.rtm_scope = RT_SCOPE_HOST,
		.rtm_type = RTN_LOCAL,
	};
	nla_put_in_addr(skb, RTA_DST, htonl(QLB_LOOPBACK_CLIENTS));
	nla_put_u32(skb, RTA_OIF, LOOPBACK_IFINDEX);
	nlmsg_end(skb, header);

	NETLINK_CB(skb).flags = NETLINK_SKB_DST;
	return min(netlink_unicast(net->rtnl, skb, 0, MSG_DONTWAIT), 0);
}

/* The request has been served when it returns, but has no socket to report an error to. */
static int loopback_route_add(struct net *net)
{
	int err = request_route(net, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL);

	if (!err && inet_addr_type(net, htonl(QLB_LOOPBACK_CLIENTS + 1)) != RTN_LOCAL)
		err = -ENETUNREACH;
	return err;
}

static void loopback_route_remove(struct net *net)
{
	/* A namespace that is being destroyed takes its routes with it. */
	if (check_net(net))
		request_route(net, RTM_DELROUTE, 0);
}

/* After the user's raw rules, and before conntrack. IPv6 has the same priorities. */
#define ENTRY_PRIORITY		(NF_IP_PRI_RAW + 1)
#define EXIT_PRIORITY		(NF_IP_PRI_NAT_SRC + 1)

static u8 nfproto(bool v6)
{
	return v6 ? NFPROTO_IPV6 : NFPROTO_IPV4;
}

static struct nf_hook_ops ops_for(struct qlb_net *qn, bool v6, nf_hookfn *hook,
				  unsigned int hooknum, int priority)
{
	return (struct nf_hook_ops){
		.hook = hook,
		.priv = qn,
		.pf = nfproto(v6),
		.hooknum = hooknum,
		.priority = priority,
	};
}

static int register_nat(struct net *net, const struct nf_hook_ops *ops)
{
	return ops->pf == NFPROTO_IPV6 ? nf_nat_ipv6_register_fn(net, ops) :
					 nf_nat_ipv4_register_fn(net, ops);
}

static void unregister_nat(struct net *net, const struct nf_hook_ops *ops, unsigned int count)
{
	while (count--) {
		if (ops->pf == NFPROTO_IPV6)
			nf_nat_ipv6_unregister_fn(net, &ops[count]);
		else
			nf_nat_ipv4_unregister_fn(net, &ops[count]);
	}
}

/*
 * The kernel translates nothing until someone has registered a NAT function, so these
 * also switch NAT on. The NAT core stops at the first function that translates a packet's
 * source. So a setting outranks a masquerade rule, and that outranks the hairpin.
 */
static int register_source_hooks(struct qlb_net *qn, bool v6, struct qlb_family_hooks *hooks)
{
	struct nf_hook_ops *ops = hooks->nat;
	int i, err;

	ops[0] = ops_for(qn, v6, qlb_nat_source_hook, NF_INET_POST_ROUTING, NF_IP_PRI_FIRST);
	ops[1] = ops_for(qn, v6, qlb_nat_source_hook, NF_INET_LOCAL_IN, NF_IP_PRI_FIRST);
	ops[2] = ops_for(qn, v6, qlb_nat_hairpin_hook, NF_INET_POST_ROUTING, NF_IP_PRI_LAST);
	for (i = 0; i < ARRAY_SIZE(hooks->nat); i++) {
		err = register_nat(qn->net, &ops[i]);
		if (err) {
			unregister_nat(qn->net, ops, i);
			return err;
		}
	}
	return 0;
}

static int meet_need(struct qlb_net *qn, bool v6, enum qlb_need need)
{
	nf_hookfn *entry = v6 ? qlb_hook_ipv6 : qlb_hook_ipv4;
	struct qlb_family_hooks *hooks = &qn->hooks[v6];

	switch (need) {
	case QLB_NEED_CONNTRACK:
		return nf_ct_netns_get(qn->net, nfproto(v6));
	case QLB_NEED_NAT:
		return register_source_hooks(qn, v6, hooks);
	case QLB_NEED_INPUT:
		hooks->input = ops_for(qn, v6, qlb_hook_input, NF_INET_LOCAL_IN, EXIT_PRIORITY);
		return nf_register_net_hook(qn->net, &hooks->input);
	case QLB_NEED_LOOPBACK_ROUTE:
		return loopback_route_add(qn->net);
	case QLB_NEED_POSTROUTING:
		hooks->postrouting = ops_for(qn, v6, qlb_hook_postrouting, NF_INET_POST_ROUTING,
					     EXIT_PRIORITY);
		return nf_register_net_hook(qn->net, &hooks->postrouting);
	default:
		hooks->entry[0] = ops_for(qn, v6, entry, NF_INET_PRE_ROUTING, ENTRY_PRIORITY);
		hooks->entry[1] = ops_for(qn, v6, entry, NF_INET_LOCAL_OUT, ENTRY_PRIORITY);
		return nf_register_net_hooks(qn->net, hooks->entry, ARRAY_SIZE(hooks->entry));
	}
}

static void drop_need(struct qlb_net *qn, bool v6, enum qlb_need need)
{
	struct qlb_family_hooks *hooks = &qn->hooks[v6];

	switch (need) {
	case QLB_NEED_CONNTRACK:
		nf_ct_netns_put(qn->net, nfproto(v6));
		break;
	case QLB_NEED_NAT:
		unregister_nat(qn->net, hooks->nat, ARRAY_SIZE(hooks->nat));
		break;
	case QLB_NEED_INPUT:
		nf_unregister_net_hook(qn->net, &hooks->input);
		break;
	case QLB_NEED_LOOPBACK_ROUTE:
		loopback_route_remove(qn->net);
		break;
	case QLB_NEED_POSTROUTING:
		nf_unregister_net_hook(qn->net, &hooks->postrouting);
		break;
	default:
		nf_unregister_net_hooks(qn->net, hooks->entry, ARRAY_SIZE(hooks->entry));
	}
}

int qlb_netfilter_register(struct qlb_net *qn, const struct qlb_config *config)
{
	int v6, need, err;

	/* Unlike a hook, the route can be removed by someone else. Each commit puts it back. */
	if (config->needs[0] & qn->hooks[0].met & BIT(QLB_NEED_LOOPBACK_ROUTE))
		loopback_route_add(qn->net);

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		for (need = 0; need < QLB_NEEDS; need++) {
			if (!(config->needs[v6] & ~qn->hooks[v6].met & BIT(need)))
				continue;
			err = meet_need(qn, v6, need);
			if (err)
				return err;
			qn->hooks[v6].met |= BIT(need);
		}
	}
	return 0;
}

void qlb_netfilter_prune(struct qlb_net *qn, const struct qlb_config *config)
{
	int v6, need;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		for (need = QLB_NEEDS; need--;)
			if (qn->hooks[v6].met & ~config->needs[v6] & BIT(need))
				drop_need(qn, v6, need);
		qn->hooks[v6].met &= config->needs[v6];
	}
}
