/* SPDX-License-Identifier: GPL-2.0-only */
/* The one way to ask the host for a route, in either family, and what qlb needs of the answer. */
#ifndef QLB_ROUTE_ROUTE_H
#define QLB_ROUTE_ROUTE_H

#include <net/dst.h>
#include <net/ip6_route.h>
#include <net/ip_fib.h>

#include "compat/route.h"
#include "forward/packet.h"

/* The inputs of a route lookup. Only the namespace and the destination are required. */
struct qlb_query {
	struct net *net;
	struct qlb_endpoint from, to;	/* @to gives the family and the protocol */
	struct net_device *in;		/* NULL for a packet that this host sends */
	const void *ip;			/* a header with the DSCP or the flow label */
	struct sk_buff *skb;		/* set if the kernel may route it as a forwarded packet */
	int vrf;
	u32 mark;
	u32 hash;			/* of the flow, to choose among equal next hops */
	u8 flags;			/* FLOWI_FLAG_* */
};

struct qlb_route {
	struct dst_entry *dst;	/* NULL if the FIB entry has told all that is needed */
	struct net_device *dev;	/* only without a dst; see qlb_route_dev() */
	bool held;		/* the dst is held by a reference, and not only by RCU */
	bool uniform;		/* the host would certainly choose this next hop for the flow */
	bool local;		/* it leads to this host */
	bool plain;		/* it is just a neighbour and a device, so fit for the fast path */
	bool hop_v6;
	unsigned int mtu;	/* at the time of the lookup; set only if the route is plain */
	union nf_inet_addr hop;
	union nf_inet_addr src;	/* for a tunnel's outer header */
};

/*
 * The kernel gives a dst another device when its own is removed, so the device is read each time.
 */
static __always_inline struct net_device *qlb_route_dev(const struct qlb_route *route)
{
	return likely(route->dst) ? route->dst->dev : route->dev;
}

static __always_inline struct flowi4 qlb_flowi4(const struct qlb_query *query)
{
	struct flowi4 flow = {
		.daddr = query->to.addr.ip,
		.saddr = query->from.addr.ip,
		.flowi4_iif = query->in ? query->in->ifindex : LOOPBACK_IFINDEX,
		.flowi4_l3mdev = query->vrf,
		.flowi4_mark = query->mark,
		.flowi4_flags = query->flags | FLOWI_FLAG_ANYSRC,
		.flowi4_proto = query->to.protocol,
		.fl4_sport = query->from.port,
		.fl4_dport = query->to.port,
		.flowi4_multipath_hash = query->hash,
	};

	if (query->ip)
		qlb_flow_set_dscp(&flow, query->ip);
	return flow;
}

static __always_inline struct flowi6 qlb_flowi6(const struct qlb_query *query)
{
	return (struct flowi6){
		.daddr = query->to.addr.in6,
		.saddr = query->from.addr.in6,
		.flowlabel = query->ip ? ip6_flowinfo(query->ip) : 0,
		.flowi6_iif = query->in ? query->vrf ?: query->in->ifindex : LOOPBACK_IFINDEX,
		.flowi6_l3mdev = query->vrf,
		.flowi6_mark = query->mark,
		.flowi6_flags = query->flags,
		.flowi6_proto = query->to.protocol,
		.fl6_sport = query->from.port,
		.fl6_dport = query->to.port,
		.mp_hash = query->hash,
	};
}

/* Looks the destination up in IPv4's FIB, without making a dst. */
static __always_inline bool qlb_route_entry(const struct qlb_query *query, struct fib_result *entry)
{
	struct flowi4 flow = qlb_flowi4(query);

	return !fib_lookup(query->net, &flow, entry, 0);
}

/*
 * Gets a route with a dst, which the caller releases even if this fails. In IPv4 the kernel heeds
 * the incoming link only if the query has the skb, and then it validates the packet's source too.
 */
bool qlb_route_ask(const struct qlb_query *query, struct qlb_route *route);

static inline void qlb_route_release(struct qlb_route *route)
{
	if (unlikely(route->held))
		dst_release(route->dst);
	route->held = false;
}

/* Whether a packet can leave by @dev without a dst. Tunnels read the dst, and classifiers may. */
static inline bool qlb_needs_no_dst(const struct net_device *dev)
{
	return dev->priv_flags & IFF_XMIT_DST_RELEASE;
}

/* Fills in what follows from @dst, the route to @to. */
void qlb_route_describe(struct qlb_route *route, struct dst_entry *dst,
			const struct qlb_endpoint *to);

/* Zero if there is no gateway. The kernel ignores one that is this host's own address. */
static inline u8 qlb_gateway_family(const struct fib_nh_common *hop)
{
	return hop->nhc_scope == RT_SCOPE_LINK ? hop->nhc_gw_family : 0;
}

/* What qlb_route_describe() gives, from the first next hop of a FIB entry. */
static inline void qlb_route_describe_entry(struct qlb_route *route,
					    const struct fib_result *entry, __be32 to)
{
	const struct fib_nh_common *next = entry->nhc;
	u8 family = qlb_gateway_family(next);

	route->dst = NULL;
	route->dev = next->nhc_dev;
	route->local = false;
	route->plain = qlb_needs_no_dst(route->dev) && !next->nhc_lwtstate &&
		       !netif_is_l3_master(route->dev);
	route->mtu = min_not_zero(entry->fi->fib_mtu, READ_ONCE(route->dev->mtu));
	route->hop_v6 = family == AF_INET6;
	if (route->hop_v6)
		route->hop.in6 = next->nhc_gw.ipv6;
	else
		route->hop.ip = family ? next->nhc_gw.ipv4 : to;
}

/* Whether an IPv4 route goes by one of the next hops of this entry. */
bool qlb_entry_has_hop(const struct fib_result *entry, const struct dst_entry *dst);

/* The FIB entry from which an IPv6 route was made, or NULL. */
static inline const struct fib6_info *qlb_route_entry6(const struct qlb_route *route)
{
	return rcu_dereference(((const struct rt6_info *)route->dst)->from);
}

/*
 * The IPv6 half of qlb_route_ask(). @to is the query's, given apart so that the query need not be
 * in memory. A route that names its next hop is made afresh, and so comes with a reference.
 */
static __always_inline bool qlb_route_ask_ipv6(const struct qlb_query *query,
					       const struct qlb_endpoint *to,
					       struct qlb_route *route)
{
	int flags = query->ip ? RT6_LOOKUP_F_HAS_SADDR : 0;
	struct flowi6 flow = qlb_flowi6(query);
	bool held = !query->in || query->flags & FLOWI_FLAG_KNOWN_NH;
	const struct fib6_info *entry;
	struct dst_entry *dst;

	dst = query->in ? ip6_route_input_lookup(query->net, query->in, &flow, query->skb,
						 flags | (held ? 0 : RT6_LOOKUP_F_DST_NOREF)) :
			  ip6_route_output(query->net, NULL, &flow);
	qlb_route_describe(route, dst, to);
	route->held = held;

	/*
	 * With a nexthop object, the route may point to any FIB entry that shares the object. So
	 * such an entry cannot show that there is only one next hop.
	 */
	entry = qlb_route_entry6(route);
	route->uniform = entry && !entry->nh && !READ_ONCE(entry->fib6_nsiblings);
	return !dst->error;
}

/*
 * Gives the packet this route. If the dst has just been freed, this fails and the packet has none.
 */
bool qlb_route_apply(const struct qlb_packet *pkt, const struct qlb_route *route);

static inline bool qlb_has_ipsec(const struct net *net)
{
#ifdef CONFIG_XFRM
	return net->xfrm.policy_count[XFRM_POLICY_OUT] | net->xfrm.policy_count[XFRM_POLICY_FWD] ||
	       (net->xfrm.policy_default[XFRM_POLICY_OUT] |
		net->xfrm.policy_default[XFRM_POLICY_FWD]) & XFRM_USERPOLICY_BLOCK;
#else
	return false;
#endif
}

#endif
