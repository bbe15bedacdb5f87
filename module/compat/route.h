/* SPDX-License-Identifier: GPL-2.0-only */
/* Route lookups whose arguments have changed, and a counter that has moved. */
#ifndef QLB_COMPAT_ROUTE_H
#define QLB_COMPAT_ROUTE_H

#include <net/inet_ecn.h>
#include <net/ip.h>
#include <net/route.h>

#include "generated/features.h"

/* Zero on success, whether the kernel returns an errno or a drop reason. */
static inline int qlb_route_input(struct sk_buff *skb, const struct iphdr *ip, __be32 to)
{
#ifdef HAVE_ROUTE_INPUT_DSCP
	return ip_route_input_noref(skb, to, ip->saddr, ip4h_dscp(ip), skb->dev);
#else
	return ip_route_input_noref(skb, to, ip->saddr, ip->tos & ~INET_ECN_MASK, skb->dev);
#endif
}

static inline void qlb_flow_set_dscp(struct flowi4 *flow, const struct iphdr *ip)
{
#ifdef HAVE_FLOWI4_DSCP
	flow->flowi4_dscp = ip4h_dscp(ip);
#elif defined(HAVE_FIB_MASKS_DSCP)
	flow->flowi4_tos = ip->tos & ~INET_ECN_MASK;
#else
	flow->flowi4_tos = ip->tos & IPTOS_RT_MASK;
#endif
}

static inline void qlb_count_out_request(struct net *net)
{
#ifdef HAVE_IP_OUT_REQUESTS
	__IP_INC_STATS(net, IPSTATS_MIB_OUTREQUESTS);
#endif
}

#endif
