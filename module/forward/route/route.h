/* SPDX-License-Identifier: GPL-2.0-only */
/* A route of the kernel's, with what the packet path needs to know of it. */
#ifndef QLB_ROUTE_ROUTE_H
#define QLB_ROUTE_ROUTE_H

#include <net/dst.h>
#include <net/ip_fib.h>

#include "forward/packet.h"

struct qlb_route {
	struct dst_entry *dst;
	bool held;		/* by a reference, and not only by RCU */
	bool uniform;		/* it has a single next hop, so all flows take it */
	bool local;		/* to this host */
	bool plain;		/* nothing but a neighbour and a device, so fit for the fast path */
	bool hop_v6;
	unsigned int mtu;	/* if it is plain; as it was at the lookup */
	union nf_inet_addr hop;
	union nf_inet_addr src;	/* for a tunnel's outer header */
};

static inline bool qlb_has_ipsec(const struct net *net)
{
#ifdef CONFIG_XFRM
	return net->xfrm.policy_count[XFRM_POLICY_OUT] | net->xfrm.policy_count[XFRM_POLICY_FWD] ||
	       (net->xfrm.policy_default[XFRM_POLICY_OUT] | net->xfrm.policy_default[XFRM_POLICY_FWD]) &
	       XFRM_USERPOLICY_BLOCK;
#else
	return false;
#endif
}

/* Fills in what follows from @dst, the route to @to. */
void qlb_route_describe(struct qlb_route *route, struct dst_entry *dst,
			const struct qlb_endpoint *to);
/* Whether an IPv4 route goes by one of the next hops of this entry in the routing table. */
bool qlb_entry_has_hop(struct fib_info *info, const struct dst_entry *dst);
/* Whether a unicast entry has one next hop, and neither an MTU nor an encapsulation. */
bool qlb_entry_is_bare(const struct fib_result *entry);
bool qlb_has_one_hop_ipv6(const struct dst_entry *dst);
/* What dst_check() wants to be shown. */
u32 qlb_route_cookie(const struct dst_entry *dst);
void qlb_route_release(struct qlb_route *route);
/* Gives the packet this route. If that has just been freed, it fails and leaves it none. */
bool qlb_route_apply(const struct qlb_packet *pkt, const struct qlb_route *route);

#endif
