// SPDX-License-Identifier: GPL-2.0-only
/* Reading a route of either family, and handing it to a packet. */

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

bool qlb_entry_has_hop(struct fib_info *info, const struct dst_entry *dst)
{
	const struct rtable *rt = (const struct rtable *)dst;
	const struct fib_nh_common *hop;
	unsigned int i;

	for (i = 0; i < fib_info_num_path(info); i++) {
		hop = fib_info_nhc(info, i);
		if (hop && hop->nhc_dev == dst->dev &&
		    (hop->nhc_gw_family != AF_INET || hop->nhc_gw.ipv4 == rt->rt_gw4))
			return true;
	}
	return false;
}

bool qlb_entry_is_bare(const struct fib_result *entry)
{
	return fib_info_num_path(entry->fi) == 1 && !entry->nhc->nhc_lwtstate && !entry->fi->fib_mtu;
}

/* A route may name any of the entries that share its nexthop object, so those count as several. */
bool qlb_has_one_hop_ipv6(const struct dst_entry *dst)
{
	const struct fib6_info *entry = rcu_dereference(((const struct rt6_info *)dst)->from);

	return entry && !entry->nh && !READ_ONCE(entry->fib6_nsiblings);
}

u32 qlb_route_cookie(const struct dst_entry *dst)
{
	return dst->ops->family == AF_INET6 ? rt6_get_cookie((const struct rt6_info *)dst) : 0;
}

void qlb_route_release(struct qlb_route *route)
{
	if (route->held)
		dst_release(route->dst);
	route->dst = NULL;
	route->held = false;
}

/* A local packet leaves the RCU section with its hooks, and so needs a reference. */
bool qlb_route_apply(const struct qlb_packet *pkt, const struct qlb_route *route)
{
	skb_dst_drop(pkt->skb);
	skb_dst_set_noref(pkt->skb, route->dst);
	return !qlb_packet_is_local(pkt) || skb_dst_force(pkt->skb);
}
