// SPDX-License-Identifier: GPL-2.0-only
/* Asking for a route, and reading the answer. */

#include <linux/if_arp.h>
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

/* A packet can leave an Ethernet device without a dst. A tunnel's device, for one, may need it. */
void qlb_route_describe_entry(struct qlb_route *route, const struct fib_result *entry, __be32 to)
{
	const struct fib_nh_common *next = entry->nhc;

	route->dst = NULL;
	route->dev = next->nhc_dev;
	route->local = false;
	route->plain = route->dev->type == ARPHRD_ETHER && !next->nhc_lwtstate && !netif_is_l3_master(route->dev);
	route->mtu = min_not_zero(entry->fi->fib_mtu, READ_ONCE(route->dev->mtu));
	route->hop_v6 = next->nhc_gw_family == AF_INET6;
	if (route->hop_v6)
		route->hop.in6 = next->nhc_gw.ipv6;
	else
		route->hop.ip = next->nhc_gw_family ? next->nhc_gw.ipv4 : to;
}

bool qlb_entry_has_hop(const struct fib_result *entry, const struct dst_entry *dst)
{
	const struct rtable *rt = (const struct rtable *)dst;
	const struct fib_nh_common *hop;
	unsigned int i;

	for (i = 0; i < fib_info_num_path(entry->fi); i++) {
		hop = fib_info_nhc(entry->fi, i);
		if (hop && hop->nhc_dev == dst->dev &&
		    (hop->nhc_gw_family != AF_INET || hop->nhc_gw.ipv4 == rt->rt_gw4))
			return true;
	}
	return false;
}

/* The kernel's own step of forwarding. It leaves the route on the packet, from where it is taken. */
static bool forward_ipv4(const struct qlb_query *query, struct qlb_route *route)
{
	struct sk_buff *skb = query->skb;
	u16 flags = IPCB(skb)->flags;
	int err;

	skb_dst_drop(skb);
	err = qlb_route_input(skb, ip_hdr(skb), query->to.addr.ip);
	IPCB(skb)->flags = flags;
	if (err || (skb_rtable(skb)->rt_type != RTN_UNICAST && skb_rtable(skb)->rt_type != RTN_LOCAL)) {
		skb_dst_drop(skb);
		return false;
	}
	qlb_route_describe(route, skb_dst(skb), &query->to);
	route->held = !skb_dst_is_noref(skb);
	skb->_skb_refdst = 0;
	return true;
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

/* A route that names its next hop is made afresh, and so comes with a reference. */
static bool ask_ipv6(const struct qlb_query *query, struct qlb_route *route)
{
	int flags = ipv6_addr_any(&query->from.addr.in6) ? 0 : RT6_LOOKUP_F_HAS_SADDR;
	struct flowi6 flow = qlb_flowi6(query);
	const struct fib6_info *entry;
	struct dst_entry *dst;

	route->held = !query->in || query->flags & FLOWI_FLAG_KNOWN_NH;
	dst = query->in ? ip6_route_input_lookup(query->net, query->in, &flow, query->skb,
						 flags | (route->held ? 0 : RT6_LOOKUP_F_DST_NOREF)) :
			  ip6_route_output(query->net, NULL, &flow);
	qlb_route_describe(route, dst, &query->to);

	/* A route may name any of the entries that share its nexthop object, so those count as several. */
	entry = qlb_route_entry6(route);
	route->uniform = entry && !entry->nh && !READ_ONCE(entry->fib6_nsiblings);
	return !dst->error;
}

bool qlb_route_ask(const struct qlb_query *query, struct qlb_route *route)
{
	route->held = false;
	if (qlb_is_v6(&query->to))
		return ask_ipv6(query, route);
	return query->skb ? forward_ipv4(query, route) : send_ipv4(query, route);
}

/* A local packet leaves the RCU section with its hooks, and so needs a reference. */
bool qlb_route_apply(const struct qlb_packet *pkt, const struct qlb_route *route)
{
	skb_dst_drop(pkt->skb);
	skb_dst_set_noref(pkt->skb, route->dst);
	return !qlb_packet_is_local(pkt) || skb_dst_force(pkt->skb);
}
