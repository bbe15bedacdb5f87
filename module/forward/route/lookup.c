// SPDX-License-Identifier: GPL-2.0-only
/*
 * The route to a backend is the one on which the host would forward the client's packet,
 * were that addressed to the backend: by the packet's source, link and mark. The kernel
 * does the choosing wherever it can be asked, so its rules and dead next hops all apply.
 */

#include <linux/jhash.h>
#include <net/ip6_route.h>
#include <net/ip_fib.h>
#include <net/nexthop.h>
#include <net/route.h>

#include "compat/route.h"
#include "host.h"
#include "lookup.h"
#include "source.h"

/* What a lookup goes by. For a route that is to serve all packets, only the first two are set. */
struct query {
	const struct qlb_packet *pkt;
	const struct qlb_endpoint *to;
	struct net_device *in;		/* NULL if this host sends the packet */
	const union nf_inet_addr *from;	/* NULL if it is of the other family */
	int vrf;
	u32 mark;
	u32 hash;			/* of the flow, to choose among equal next hops */
};

static struct net *net_of(const struct query *query)
{
	return query->pkt->state->net;
}

/* In direct mode the packet will not say where it is going, so the route has to. */
static u8 flow_flags(const struct query *query)
{
	return query->pkt->service->set.mode == QLB_MODE_DIRECT ? FLOWI_FLAG_KNOWN_NH : 0;
}

static __be16 destination_port(const struct query *query)
{
	const struct qlb_packet *pkt = query->pkt;
	u8 mode = pkt->service->set.mode;

	if (qlb_mode_is_dsr(mode) || qlb_packet_is_tcp(pkt) || qlb_is_in_range(pkt->service, &pkt->tuple.dst))
		return pkt->tuple.dst.port;
	return query->to->port;
}

static void take(struct qlb_route *route, struct dst_entry *dst, const struct qlb_endpoint *to)
{
	route->held = true;
	qlb_route_describe(route, dst, to);
}

static struct flowi4 ipv4_flow(const struct query *query)
{
	struct flowi4 flow = {
		.daddr = query->to->addr.ip,
		.saddr = query->from ? query->from->ip : 0,
		.flowi4_iif = query->in ? query->in->ifindex : LOOPBACK_IFINDEX,
		.flowi4_l3mdev = query->vrf,
		.flowi4_mark = query->mark,
		.flowi4_flags = flow_flags(query) | FLOWI_FLAG_ANYSRC,
		.flowi4_proto = query->pkt->tuple.dst.protocol,
		.fl4_sport = query->pkt->tuple.src.port,
		.fl4_dport = destination_port(query),
		.flowi4_multipath_hash = query->hash,
	};

	if (query->from)
		qlb_flow_set_dscp(&flow, qlb_ip_header(query->pkt));
	return flow;
}

/* As for a packet that this host sends, so rules about its incoming link do not apply. */
static bool send_ipv4(const struct query *query, struct qlb_route *route)
{
	struct flowi4 flow = ipv4_flow(query);
	struct rtable *rt = __ip_route_output_key(net_of(query), &flow);

	if (IS_ERR(rt))
		return false;

	take(route, &rt->dst, query->to);
	return true;
}

/* The kernel's own step of forwarding. It leaves the route on the packet, from where it is taken. */
static bool forward_ipv4(const struct query *query, struct qlb_route *route)
{
	struct sk_buff *skb = query->pkt->skb;
	u16 flags = IPCB(skb)->flags;
	int err = qlb_route_input(skb, ip_hdr(skb), query->to->addr.ip);

	IPCB(skb)->flags = flags;
	if (err || (skb_rtable(skb)->rt_type != RTN_UNICAST && skb_rtable(skb)->rt_type != RTN_LOCAL)) {
		skb_dst_drop(skb);
		return false;
	}
	qlb_route_describe(route, skb_dst(skb), query->to);
	route->held = !skb_dst_is_noref(skb);
	skb->_skb_refdst = 0;
	return true;
}

/* A route of our own making, where no lookup that the kernel exports would give it. */
static bool route_to_hop(struct net_device *dev, __be32 hop, struct qlb_route *route)
{
	struct qlb_endpoint to = qlb_endpoint(false, &hop, 0, 0);
	struct rtable *rt = rt_dst_alloc(dev, 0, RTN_UNICAST, false);

	if (!rt)
		return false;

	rt->rt_gw_family = AF_INET;
	rt->rt_gw4 = hop;
	take(route, &rt->dst, &to);
	return true;
}

/* Forwarding's route to a neighbour leaves its address to the packet, which in direct mode lacks it. */
static bool name_hop(const struct query *query, struct qlb_route *route)
{
	struct qlb_route unnamed = *route;
	bool made;

	if (route->local || route->hop_v6 || route->hop.ip != query->to->addr.ip ||
	    netif_is_l3_master(route->dst->dev))
		return true;

	*route = (struct qlb_route){};
	made = route_to_hop(unnamed.dst->dev, unnamed.hop.ip, route);
	if (made) {
		route->mtu = dst_mtu(unnamed.dst);
		((struct rtable *)route->dst)->rt_pmtu = route->mtu;
		route->dst->expires = jiffies + HZ;
	}
	qlb_route_release(&unnamed);
	return made;
}

/* XDP's frames and nat's fast path: whatever fails here is routed in full later. */
static bool is_short_cut(const struct query *query)
{
	return !query->pkt->skb || query->pkt->service->set.mode == QLB_MODE_NAT;
}

/* For a packet that the kernel cannot be asked to forward. @entry is what its rules lead to. */
static bool follow_entry_ipv4(const struct query *query, const struct fib_result *entry,
			      struct qlb_route *route)
{
	const struct fib_nh_common *hop = entry->nhc;

	if (send_ipv4(query, route) &&
	    (entry->type == RTN_UNICAST ? qlb_entry_has_hop(entry->fi, route->dst) :
					  route->local || !query->in))
		return true;

	/* A bare next hop has none of the entry's other traits, so it is the last resort. */
	qlb_route_release(route);
	return entry->type == RTN_UNICAST && hop->nhc_gw_family != AF_INET6 &&
	       (!is_short_cut(query) || qlb_entry_is_bare(entry)) &&
	       route_to_hop(hop->nhc_dev, hop->nhc_gw_family ? hop->nhc_gw.ipv4 : query->to->addr.ip, route);
}

/* IPv4's rules read ports from the packet, which does not yet have the backend's. */
static bool rules_need_ports(const struct query *query)
{
#ifdef CONFIG_IP_MULTIPLE_TABLES
	return !qlb_mode_is_dsr(query->pkt->service->set.mode) &&
	       net_of(query)->ipv4.fib_rules_require_fldissect;
#else
	return false;
#endif
}

static bool look_up_ipv4(const struct query *query, struct qlb_route *route)
{
	u8 mode = query->pkt->service->set.mode;
	struct flowi4 flow = ipv4_flow(query);
	bool found = false;
	struct fib_result entry;

	if (query->in && query->from && !is_short_cut(query) && !rules_need_ports(query)) {
		found = forward_ipv4(query, route);
		/*
		 * The modes that translate leave a failure to the normal path. The others try
		 * again without the kernel's check of the source, which takes the backend for
		 * the destination. A tunnel also needs the entry, for its preferred source.
		 */
		if (!qlb_mode_is_dsr(mode))
			return found;
		if (found && mode == QLB_MODE_DIRECT)
			return name_hop(query, route);
	}
	if (fib_lookup(net_of(query), &flow, &entry, 0))
		return found;

	route->uniform = fib_info_num_path(entry.fi) == 1;
	route->src.ip = entry.fi->fib_prefsrc;
	return found || follow_entry_ipv4(query, &entry, route);
}

static bool look_up_ipv6(const struct query *query, struct qlb_route *route)
{
	const struct qlb_packet *pkt = query->pkt;
	struct flowi6 flow = {
		.daddr = query->to->addr.in6,
		.flowi6_iif = query->in ? query->vrf ?: query->in->ifindex : LOOPBACK_IFINDEX,
		.flowi6_l3mdev = query->vrf,
		.flowi6_mark = query->mark,
		.flowi6_flags = flow_flags(query),
		.flowi6_proto = pkt->tuple.dst.protocol,
		.fl6_sport = pkt->tuple.src.port,
		.fl6_dport = destination_port(query),
		.mp_hash = query->hash,
	};
	const struct fib6_info *entry;
	struct dst_entry *dst;

	if (query->from) {
		flow.saddr = query->from->in6;
		flow.flowlabel = ip6_flowinfo(qlb_ip_header(pkt));
	}
	dst = query->in ? ip6_route_input_lookup(net_of(query), query->in, &flow, NULL,
						 query->from ? RT6_LOOKUP_F_HAS_SADDR : 0) :
			  ip6_route_output(net_of(query), NULL, &flow);
	take(route, dst, query->to);

	entry = rcu_dereference(((struct rt6_info *)dst)->from);
	route->uniform = qlb_has_one_hop_ipv6(dst);
	if (entry && entry->fib6_prefsrc.plen)
		route->src.in6 = entry->fib6_prefsrc.addr;
	return !dst->error;
}

static bool ask(const struct query *query, struct qlb_route *route)
{
	*route = (struct qlb_route){};
	return qlb_is_v6(query->to) ? look_up_ipv6(query, route) : look_up_ipv4(query, route);
}

/* A route may lead to a VRF's device, which looks the destination up again in its own table. */
static bool ask_through_vrf(struct query *query, struct qlb_route *route)
{
	bool uniform;

	if (!ask(query, route))
		return false;
	if (route->local || !netif_is_l3_master(route->dst->dev))
		return true;

	query->vrf = route->dst->dev->ifindex;
	query->in = NULL;
	uniform = route->uniform;
	qlb_route_release(route);
	if (!ask(query, route) || netif_is_l3_master(route->dst->dev))
		return route->local;

	route->uniform &= uniform;
	return true;
}

static bool is_on_link(const struct qlb_route *route, const struct qlb_endpoint *to)
{
	if (route->hop_v6 != qlb_is_v6(to))
		return false;
	return route->hop_v6 ? ipv6_addr_equal(&route->hop.in6, &to->addr.in6) :
			       route->hop.ip == to->addr.ip;
}

/* IPsec's policies select on the outer header. */
static bool apply_ipsec(const struct query *query, struct qlb_route *route)
{
	const struct qlb_packet *pkt = query->pkt;
	const struct qlb_endpoint *to = query->to;
	struct dst_entry *dst = route->dst;
	struct flowi flow = {};

	if (!route->held && !dst_hold_safe(dst))
		return false;

	flow.flowi_oif = dst->dev->ifindex;
	flow.flowi_mark = query->mark;
	flow.flowi_proto = pkt->service->set.mode == QLB_MODE_GUE ? IPPROTO_UDP :
			   qlb_packet_is_v6(pkt) ? IPPROTO_IPV6 : IPPROTO_IPIP;
	if (qlb_is_v6(to)) {
		flow.u.ip6.saddr = route->src.in6;
		flow.u.ip6.daddr = to->addr.in6;
		flow.u.ip6.fl6_dport = qlb_gue_port(to);
	} else {
		flow.u.ip4.saddr = route->src.ip;
		flow.u.ip4.daddr = to->addr.ip;
		flow.u.ip4.fl4_dport = qlb_gue_port(to);
	}
	dst = xfrm_lookup_route(net_of(query), dst, &flow, NULL, 0);
	route->held = !IS_ERR(dst);
	route->dst = route->held ? dst : NULL;
	route->plain &= route->held && !dst_xfrm(dst) && !dst->error;
	return route->held;
}

static bool suits_mode(const struct query *query, struct qlb_route *route)
{
	u8 mode = query->pkt->service->set.mode;

	if (route->local || !qlb_mode_is_dsr(mode))
		return true;
	if (mode == QLB_MODE_DIRECT)
		return is_on_link(route, query->to);
	return qlb_route_choose_source(query->pkt, query->to, route) &&
	       (!qlb_has_ipsec(net_of(query)) || apply_ipsec(query, route));
}

static bool look_up(struct query *query, struct qlb_route *route)
{
	if (ask_through_vrf(query, route) && suits_mode(query, route))
		return true;

	qlb_route_release(route);
	return false;
}

bool qlb_route_look_up_common(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			      struct qlb_route *route)
{
	struct query query = { pkt, qlb_backend_address(backend, qlb_packet_is_v6(pkt)) };

	return look_up(&query, route);
}

bool qlb_route_look_up(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		       struct qlb_route *route)
{
	bool v6 = qlb_packet_is_v6(pkt);
	struct query query = {
		.pkt = pkt,
		.to = qlb_backend_address(backend, v6),
		.in = pkt->state->in,
		.vrf = qlb_packet_vrf(pkt),
		.mark = qlb_packet_is_probe(pkt) ? 0 : qlb_packet_mark(pkt),
		/* IPv6 takes 31 bits, and zero for none. */
		.hash = jhash2((const u32 *)&pkt->tuple, sizeof(pkt->tuple) / sizeof(u32), 0) >> 1 | 1,
	};

	/* No rule would let an outside packet reach a loopback address. */
	if (qlb_is_loopback(query.to))
		return qlb_route_look_up_common(pkt, backend, route);
	if (qlb_is_v6(query.to) == v6)
		query.from = &pkt->tuple.src.addr;
	return look_up(&query, route);
}

static struct dst_entry *from_listener_ipv4(struct net *net, struct flowi4 *flow)
{
	struct flowi4 anyone = *flow;
	struct fib_result own, usual;
	struct rtable *rt;

	anyone.saddr = 0;
	if (fib_lookup(net, flow, &own, 0) || own.type != RTN_UNICAST ||
	    (!fib_lookup(net, &anyone, &usual, 0) && usual.table == own.table))
		return NULL;

	rt = __ip_route_output_key(net, flow);
	return IS_ERR(rt) ? NULL : &rt->dst;
}

static struct dst_entry *from_listener_ipv6(struct net *net, struct flowi6 *flow)
{
	const struct fib6_info *own, *usual;
	struct dst_entry *dst, *other;
	struct flowi6 anyone = *flow;
	bool differs;

	anyone.saddr = in6addr_any;
	dst = ip6_route_output(net, NULL, flow);
	other = ip6_route_output(net, NULL, &anyone);
	own = rcu_dereference(((struct rt6_info *)dst)->from);
	usual = rcu_dereference(((struct rt6_info *)other)->from);
	differs = own && (!usual || usual->fib6_table != own->fib6_table || own->fib6_src.plen ||
			  (own->nh && dst->dev != other->dev));
	dst_release(other);
	if (differs && !dst->error && !(own->fib6_flags & RTF_LOCAL))
		return dst;

	dst_release(dst);
	return NULL;
}

struct dst_entry *qlb_route_from_listener(const struct qlb_packet *pkt,
					  const struct qlb_endpoint *listener,
					  const struct qlb_endpoint *client, int vrf)
{
	struct flowi flow = {};

	flow.flowi_iif = LOOPBACK_IFINDEX;
	flow.flowi_l3mdev = vrf;
	flow.flowi_mark = qlb_packet_mark(pkt);
	flow.flowi_proto = listener->protocol;
	flow.flowi_flags = FLOWI_FLAG_ANYSRC;
	if (qlb_is_v6(listener)) {
		flow.u.ip6.saddr = listener->addr.in6;
		flow.u.ip6.daddr = client->addr.in6;
		flow.u.ip6.fl6_sport = listener->port;
		flow.u.ip6.fl6_dport = client->port;
		return from_listener_ipv6(pkt->state->net, &flow.u.ip6);
	}
	flow.u.ip4.saddr = listener->addr.ip;
	flow.u.ip4.daddr = client->addr.ip;
	flow.u.ip4.fl4_sport = listener->port;
	flow.u.ip4.fl4_dport = client->port;
	return from_listener_ipv4(pkt->state->net, &flow.u.ip4);
}
