// SPDX-License-Identifier: GPL-2.0-only
/* Asking for a route, and reading the answer. */

#include <net/ip6_route.h>
#include <net/nexthop.h>
#include <net/route.h>

#include "route.h"

void qlb_route_describe(struct qlb_route *route, struct dst_entry *dst,
			const struct qlb_endpoint *to)
{
	const struct rt6_info *rt6 = (const struct rt6_info *)dst;
	const struct rtable *rt = (const struct rtable *)dst;
	bool unicast;

	route->dst = dst;
	if (qlb_is_v6(to)) {
		route->local = rt6->rt6i_flags & (RTF_LOCAL | RTF_ANYCAST);
		unicast = !route->local && !ipv6_addr_is_multicast(&to->addr.in6);
		route->hop_v6 = true;
		route->hop.in6 = *rt6_nexthop(rt6, &to->addr.in6);
	} else {
		route->local = rt->rt_type == RTN_LOCAL;
		unicast = rt->rt_type == RTN_UNICAST;
		route->hop_v6 = rt->rt_gw_family == AF_INET6;
		if (route->hop_v6)
			route->hop.in6 = rt->rt_gw6;
		else
			route->hop.ip = rt->rt_gw_family ? rt->rt_gw4 : to->addr.ip;
	}
	route->plain = unicast && !dst->error && !dst->lwtstate && !dst_xfrm(dst) &&
		       !netif_is_l3_master(dst->dev) && !(dst->dev->flags & IFF_LOOPBACK);
	route->mtu = route->plain ? dst_mtu(dst) : 0;
	/* IPv6 forwards by the link's MTU, even if the route's is larger. */
	if (route->plain && qlb_is_v6(to))
		route->mtu = min(route->mtu, ip6_dst_mtu_maybe_forward(dst, true));
}

static bool goes_by(const struct rtable *rt, const struct fib_nh_common *hop)
{
	u8 family = qlb_gateway_family(hop);

	if (hop->nhc_dev != rt->dst.dev)
		return false;
	if (!family)
		return !rt->rt_uses_gateway;
	if (family != rt->rt_gw_family)
		return false;
	return family == AF_INET ? hop->nhc_gw.ipv4 == rt->rt_gw4 :
				   ipv6_addr_equal(&hop->nhc_gw.ipv6, &rt->rt_gw6);
}

bool qlb_entry_has_hop(const struct fib_result *entry, const struct dst_entry *dst)
{
	const struct rtable *rt = (const struct rtable *)dst;
	const struct fib_nh_common *hop;
	unsigned int i;

	for (i = 0; i < fib_info_num_path(entry->fi); i++) {
		hop = fib_info_nhc(entry->fi, i);
		if (hop && goes_by(rt, hop))
			return true;
	}
	return false;
}

/*
 * Asks the kernel's input routing, which leaves its answer on the packet. The packet then gets its
 * earlier dst back, since rules may need a tunnel's metadata again.
 */
static bool forward_ipv4(const struct qlb_query *query, struct qlb_route *route)
{
	struct sk_buff *skb = query->skb;
	unsigned long before = skb->_skb_refdst;
	u16 flags = IPCB(skb)->flags;
	bool found;

	if (before)
		skb->_skb_refdst |= SKB_DST_NOREF;
	found = !qlb_route_input(skb, ip_hdr(skb), query->to.addr.ip) &&
		(skb_rtable(skb)->rt_type == RTN_UNICAST || skb_rtable(skb)->rt_type == RTN_LOCAL);
	if (found) {
		qlb_route_describe(route, skb_dst(skb), &query->to);
		route->held = !skb_dst_is_noref(skb);
	} else {
		skb_dst_drop(skb);
	}
	skb->_skb_refdst = before;
	IPCB(skb)->flags = flags;
	return found;
}

static bool send_ipv4(const struct qlb_query *query, struct qlb_route *route)
{
	struct flowi4 flow = qlb_flowi4(query);
	struct rtable *rt = __ip_route_output_key(query->net, &flow);

	if (IS_ERR(rt))
		return false;

	qlb_route_describe(route, &rt->dst, &query->to);
	route->held = true;
	return true;
}

bool qlb_route_ask(const struct qlb_query *query, struct qlb_route *route)
{
	route->held = false;
	if (qlb_is_v6(&query->to))
		return qlb_route_ask_ipv6(query, &query->to, route);
	return query->skb ? forward_ipv4(query, route) : send_ipv4(query, route);
}

/* A local packet leaves the RCU section with its hooks, and so needs a reference. */
bool qlb_route_apply(const struct qlb_packet *pkt, const struct qlb_route *route)
{
	skb_dst_drop(pkt->skb);
	skb_dst_set_noref(pkt->skb, route->dst);
	return !qlb_packet_is_local(pkt) || skb_dst_force(pkt->skb);
}
