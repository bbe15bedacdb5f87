/* SPDX-License-Identifier: GPL-2.0-only */
/* The normal path of the modes without conntrack. Whatever returns NF_DROP has counted why. */
#ifndef QLB_FORWARD_NORMAL_H
#define QLB_FORWARD_NORMAL_H

#include "compat/gso.h"
#include "route/cache.h"

/* stateless-nat and handoff rewrite the destination, and leave the rest to the host. */
unsigned int qlb_stateless_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);
/* direct, ipip and gue keep the destination, and so have to do the host's forwarding themselves. */
unsigned int qlb_dsr_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

/* For a packet that qlb_route_for_stack() gave no route. */
unsigned int qlb_refuse_unroutable(const struct qlb_packet *pkt);
/* Tells the sender that the TTL has run out. */
unsigned int qlb_refuse_expired(const struct qlb_packet *pkt);

/* Whether a packet that the stack will forward to @to has no hop left for that. */
static inline bool qlb_has_expired(const struct qlb_packet *pkt, bool v6,
				   const struct qlb_endpoint *to)
{
	return unlikely(qlb_ttl(pkt->skb, v6) <= 1) && !qlb_packet_is_local(pkt) &&
	       !qlb_is_host_address(pkt->state, to);
}

static inline bool qlb_fits(const struct sk_buff *skb, unsigned int mtu)
{
	return likely(skb->len <= mtu) ||
	       (skb_is_gso(skb) && skb_gso_validate_network_len(skb, mtu));
}

/* Makes the headers writable, with room for @overhead and the link's header. */
static inline bool qlb_make_room(struct sk_buff *skb, const struct net_device *dev,
				 unsigned int overhead)
{
	return !skb_cow(skb, overhead + LL_RESERVED_SPACE(dev));
}

#endif
