// SPDX-License-Identifier: GPL-2.0-only
/* Questions to the host's routing that are not about the way to a backend. */

#include <net/addrconf.h>
#include <net/fib_rules.h>
#include <net/ip6_route.h>
#include <net/ip_fib.h>
#include <net/route.h>
#include <net/xfrm.h>

#include "compat/route.h"
#include "host.h"
#include "route.h"

int qlb_packet_vrf(const struct qlb_packet *pkt)
{
	const struct net_device *dev = pkt->state->in ?: pkt->state->out;

	return l3mdev_master_ifindex_rcu(dev);
}

static const struct fib_rules_ops *rules_of(const struct net *net, bool v6)
{
#ifdef CONFIG_IP_MULTIPLE_TABLES
	if (!v6)
		return net->ipv4.rules_ops;
#endif
#ifdef CONFIG_IPV6_MULTIPLE_TABLES
	if (v6)
		return net->ipv6.fib6_rules_ops;
#endif
	return NULL;
}

/*
 * The kernel's own rules are those for the VRFs' tables, and for the local, main and default ones.
 * A host with VRFs often has the local table's moved, and then it takes longer to recognise.
 */
static bool is_usual(const struct fib_rule *rule, bool v6)
{
	u32 table = !rule->pref ? RT_TABLE_LOCAL : rule->pref == 0x7ffe ? RT_TABLE_MAIN : RT_TABLE_DEFAULT;

	/* Anyone may mark a rule as the kernel's, so it must also do what the kernel's does in that place. */
	if (rule->proto == RTPROT_KERNEL && rule->action == FR_ACT_TO_TBL && !(rule->flags & FIB_RULE_INVERT) &&
	    (rule->l3mdev || (rule->table == table && (!rule->pref || rule->pref >= 0x7ffe))))
		return true;
	return rule->table == RT_TABLE_LOCAL && (v6 ? fib6_rule_default(rule) : fib4_rule_default(rule));
}

bool __qlb_has_routing_rules(const struct net *net, bool v6)
{
	const struct fib_rules_ops *ops = rules_of(net, v6);
	const struct fib_rule *rule;

	if (!ops)
		return false;

	list_for_each_entry_rcu(rule, &ops->rules_list, list)
		if (!is_usual(rule, v6))
			return true;
	return false;
}

bool __qlb_has_mark_rules(const struct net *net, bool v6)
{
	const struct fib_rules_ops *ops = rules_of(net, v6);
	const struct fib_rule *rule;

	if (!ops)
		return false;

	list_for_each_entry_rcu(rule, &ops->rules_list, list)
		if (rule->mark_mask)
			return true;
	return false;
}

bool qlb_dscp_changes_route(const struct qlb_packet *pkt, __be32 to)
{
	struct flowi4 without = { .daddr = to, .flowi4_iif = LOOPBACK_IFINDEX }, with = without;
	struct fib_result usual, own;

	qlb_flow_set_dscp(&with, qlb_ip_header(pkt));
	return fib_lookup(pkt->state->net, &without, &usual, 0) || fib_lookup(pkt->state->net, &with, &own, 0) ||
	       own.fi != usual.fi;
}

bool qlb_route_to_host(const struct qlb_packet *pkt, __be32 addr)
{
	struct flowi4 flow = { .daddr = addr, .flowi4_l3mdev = qlb_packet_vrf(pkt) };
	struct rtable *rt = ip_route_output_key(pkt->state->net, &flow);

	if (IS_ERR(rt))
		return false;

	skb_dst_drop(pkt->skb);
	skb_dst_set(pkt->skb, &rt->dst);
	return true;
}

/* With a reference, or an ERR_PTR(). */
static struct dst_entry *own_route(struct net *net, const struct qlb_endpoint *to, int vrf)
{
	struct flowi6 flow6 = { .daddr = to->addr.in6, .flowi6_l3mdev = vrf };
	struct flowi4 flow4 = { .daddr = to->addr.ip, .flowi4_l3mdev = vrf };

	return qlb_is_v6(to) ? ip6_route_output(net, NULL, &flow6) :
			       (struct dst_entry *)ip_route_output_key(net, &flow4);
}

bool qlb_link_leads_to(const struct net_device *dev, const struct qlb_endpoint *host)
{
	struct dst_entry *dst = own_route(dev_net(dev), host, l3mdev_master_ifindex_rcu(dev));
	bool leads;

	if (IS_ERR(dst))
		return false;

	leads = !dst->error && dst->dev == dev;
	dst_release(dst);
	return leads;
}

bool qlb_gateway_to_sender(const struct qlb_packet *pkt, struct qlb_endpoint *gateway)
{
	const struct qlb_endpoint *sender = &pkt->tuple.src;
	struct dst_entry *dst = own_route(pkt->state->net, sender, qlb_packet_vrf(pkt));
	struct qlb_route route = {};

	if (IS_ERR(dst))
		return false;

	qlb_route_describe(&route, dst, sender);
	dst_release(dst);
	*gateway = qlb_endpoint(route.hop_v6, &route.hop, 0, 0);
	return !nf_inet_addr_cmp(&gateway->addr, &sender->addr);
}

/* Gives the packet a route of its own family: if there is one, that to its sender. */
bool qlb_route_back(const struct qlb_packet *pkt)
{
	struct flowi6 flow = { .daddr = pkt->tuple.src.addr.in6, .flowi6_l3mdev = qlb_packet_vrf(pkt) };

	if (!qlb_packet_is_v6(pkt))
		return qlb_route_to_host(pkt, pkt->tuple.src.addr.ip) ||
		       qlb_route_to_host(pkt, htonl(INADDR_ANY));

	skb_dst_drop(pkt->skb);
	skb_dst_set(pkt->skb, ip6_route_output(pkt->state->net, NULL, &flow));
	return true;
}

/* Routes the packet now, as the stack would next. It then keeps this route. */
struct dst_entry *qlb_route_onward(const struct qlb_packet *pkt)
{
	struct sk_buff *skb = pkt->skb;
	const struct iphdr *ip = ip_hdr(skb);

	if (qlb_packet_is_local(pkt))
		return skb_dst(skb);

	skb_dst_drop(skb);
	if (qlb_packet_is_v6(pkt)) {
		const struct ipv6hdr *ip6 = ipv6_hdr(skb);
		struct flowi6 flow = {
			.flowi6_iif = qlb_packet_vrf(pkt) ?: skb->dev->ifindex,
			.daddr = ip6->daddr,
			.saddr = ip6->saddr,
			.flowlabel = ip6_flowinfo(ip6),
			.flowi6_mark = skb->mark,
			.flowi6_proto = ip6->nexthdr,
			.fl6_sport = pkt->tuple.src.port,
			.fl6_dport = pkt->tuple.dst.port,
		};
		int flags = RT6_LOOKUP_F_HAS_SADDR | RT6_LOOKUP_F_DST_NOREF;

		skb_dst_set_noref(skb, ip6_route_input_lookup(pkt->state->net, skb->dev, &flow,
							      skb, flags));
	} else if (qlb_route_input(skb, ip, ip->daddr)) {
		return NULL;
	}
	return skb_dst(skb);
}

static bool leads_back_ipv4(struct net *net, const struct net_device *in, __be32 source)
{
	struct flowi4 flow = {
		.daddr = source,
		.flowi4_iif = LOOPBACK_IFINDEX,
		.flowi4_l3mdev = l3mdev_master_ifindex_rcu(in),
	};
	struct fib_result result;

	return !fib_lookup(net, &flow, &result, 0) && result.type == RTN_UNICAST &&
	       fib_info_nh_uses_dev(result.fi, in);
}

/* The length of the prefix that matches, on any link or on @link alone; negative if none does. */
static int ipv6_prefix_length(const struct qlb_packet *pkt, int link)
{
	struct flowi6 flow = {
		.daddr = pkt->tuple.src.addr.in6,
		.flowi6_iif = LOOPBACK_IFINDEX,
		.flowi6_oif = link,
		.flowi6_l3mdev = l3mdev_master_ifindex_rcu(pkt->state->in),
	};
	struct dst_entry *dst;
	int length = -1;

	dst = ip6_route_lookup(pkt->state->net, &flow, NULL, link ? RT6_LOOKUP_F_IFACE : 0);
	if (!dst->error && (!link || dst->dev->ifindex == link))
		length = ((struct rt6_info *)dst)->rt6i_dst.plen;
	dst_release(dst);
	return length;
}

/* Whether the best route to the packet's source has a next hop on the link that it came from. */
bool qlb_route_leads_back(const struct qlb_packet *pkt)
{
	const struct net_device *in = pkt->state->in;
	int length;

	if (!qlb_packet_is_v6(pkt))
		return leads_back_ipv4(pkt->state->net, in, pkt->tuple.src.addr.ip);

	/* A lookup that is tied to a link settles for a shorter prefix, such as the default route. */
	length = ipv6_prefix_length(pkt, in->ifindex);
	return length >= 0 && length == ipv6_prefix_length(pkt, 0);
}

/* In the VRF through which the packet came, if any. */
bool qlb_is_host_address(const struct nf_hook_state *state, const struct qlb_endpoint *endpoint)
{
	if (qlb_is_v6(endpoint))
		return ipv6_chk_addr_and_flags(state->net, &endpoint->addr.in6, state->in, true, 0,
					       IFA_F_TENTATIVE);
	return inet_addr_type_dev_table(state->net, state->in, endpoint->addr.ip) == RTN_LOCAL;
}

/* For an answer that is kept: nothing announces that an IPv6 address has passed its duplicate check. */
bool qlb_is_or_will_be_host_address(struct net *net, const struct net_device *link, const struct qlb_endpoint *endpoint)
{
	if (qlb_is_v6(endpoint))
		return ipv6_chk_addr_and_flags(net, &endpoint->addr.in6, link, true, 0, 0);
	return inet_addr_type_dev_table(net, link, endpoint->addr.ip) == RTN_LOCAL;
}

/* As the kernel checks a packet to the listener's address. It does not export that. */
bool qlb_check_reverse_path(const struct qlb_packet *pkt, struct in_device *link)
{
	struct flowi4 flow = {
		.daddr = ((const struct iphdr *)qlb_ip_header(pkt))->saddr,
		.saddr = pkt->tuple.dst.addr.ip,
		.flowi4_iif = LOOPBACK_IFINDEX,
		.flowi4_l3mdev = qlb_packet_vrf(pkt),
		.flowi4_proto = pkt->tuple.dst.protocol,
		.fl4_sport = pkt->tuple.dst.port,
		.fl4_dport = pkt->tuple.src.port,
	};
	struct fib_result result;

	if (!link || (pkt->skb && secpath_exists(pkt->skb)))
		return link;

	qlb_flow_set_dscp(&flow, qlb_ip_header(pkt));
	flow.flowi4_mark = IN_DEV_SRC_VMARK(link) ? qlb_packet_mark(pkt) : 0;
	if (fib_lookup(pkt->state->net, &flow, &result, 0) ||
	    (result.type != RTN_UNICAST && !(result.type == RTN_LOCAL && IN_DEV_ACCEPT_LOCAL(link))))
		return false;
	return fib_info_nh_uses_dev(result.fi, link->dev) ||
	       (IN_DEV_RPFILTER(link) != 1 && rcu_access_pointer(link->ifa_list));
}

bool qlb_host_accepts_source(const struct qlb_packet *pkt)
{
	struct in_device *link = __in_dev_get_rcu(pkt->state->in);

	if (link && IN_DEV_RPFILTER(link))
		return qlb_check_reverse_path(pkt, link);
	return link && !__ip_dev_find(pkt->state->net, pkt->tuple.src.addr.ip, false);
}

static bool walk_ipv4(const struct net_device *dev, qlb_address_fn *fn, void *data)
{
	const struct in_device *link = __in_dev_get_rcu(dev);
	union nf_inet_addr addr = {};
	const struct in_ifaddr *ifa;

	if (!link)
		return false;

	in_dev_for_each_ifa_rcu(ifa, link) {
		addr.ip = ifa->ifa_local;
		if (fn(dev, &addr, ifa->ifa_scope < RT_SCOPE_LINK, data))
			return true;
	}
	return false;
}

static bool walk_ipv6(const struct net_device *dev, qlb_address_fn *fn, void *data)
{
	const struct inet6_dev *link = __in6_dev_get(dev);
	const struct inet6_ifaddr *ifa;
	union nf_inet_addr addr;

	if (!link)
		return false;

	list_for_each_entry_rcu(ifa, &link->addr_list, if_list) {
		addr.in6 = ifa->addr;
		if (fn(dev, &addr, !(ifa->scope & (IFA_HOST | IFA_LINK)) &&
		       !(READ_ONCE(ifa->flags) & IFA_F_TENTATIVE), data))
			return true;
	}
	return false;
}

bool qlb_walk_link_addresses(const struct net_device *dev, bool v6, qlb_address_fn *fn, void *data)
{
	return v6 ? walk_ipv6(dev, fn, data) : walk_ipv4(dev, fn, data);
}

bool qlb_walk_host_addresses(struct net *net, bool v6, qlb_address_fn *fn, void *data)
{
	const struct net_device *dev;

	for_each_netdev_rcu(net, dev)
		if (qlb_walk_link_addresses(dev, v6, fn, data))
			return true;
	return false;
}

static bool share_ipv4_subnet(const struct net_device *dev, __be32 a, __be32 b)
{
	const struct in_device *link = __in_dev_get_rcu(dev);
	const struct in_ifaddr *ifa;

	if (!link)
		return false;

	in_dev_for_each_ifa_rcu(ifa, link)
		if (inet_ifa_match(a, ifa) && inet_ifa_match(b, ifa))
			return true;
	return false;
}

static bool share_ipv6_subnet(const struct net_device *dev, const struct in6_addr *a,
			      const struct in6_addr *b)
{
	const struct inet6_dev *link = __in6_dev_get(dev);
	const struct inet6_ifaddr *ifa;

	if (!link)
		return false;

	/* DHCPv6 gives an address alone, and leaves its link's /64 to a router's advertisement. */
	list_for_each_entry_rcu(ifa, &link->addr_list, if_list) {
		unsigned int len = ifa->prefix_len == 128 ? 64 : ifa->prefix_len;

		if (ipv6_prefix_equal(a, &ifa->addr, len) && ipv6_prefix_equal(b, &ifa->addr, len))
			return true;
	}
	return false;
}

/* A link may have thousands of addresses, so hosts that are far apart are ruled out first. */
bool qlb_are_neighbours(const struct net_device *dev, const struct qlb_endpoint *a,
			const struct qlb_endpoint *b)
{
	if (qlb_is_v6(a))
		return a->addr.ip6[0] == b->addr.ip6[0] &&
		       share_ipv6_subnet(dev, &a->addr.in6, &b->addr.in6);
	return !((a->addr.ip ^ b->addr.ip) & htonl(IN_CLASSA_NET)) &&
	       share_ipv4_subnet(dev, a->addr.ip, b->addr.ip);
}
