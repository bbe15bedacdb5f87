/* SPDX-License-Identifier: GPL-2.0-only */
/* The next hop on an Ethernet link: all that is needed of a route to send without it. */
#ifndef QLB_FAST_HOP_H
#define QLB_FAST_HOP_H

#include <linux/if_arp.h>
#include <net/arp.h>
#include <net/ndisc.h>

#include "forward/transmit.h"

/* It holds no reference, and so lasts as long as the RCU section. */
struct qlb_hop {
	struct net_device *dev;
	struct neighbour *neigh;	/* NULL until the stack has learnt its link address */
	unsigned int mtu;
	bool v6;			/* the neighbour's address */
	bool exact;			/* of a way to a client: forwarding would take the same */
};

static __always_inline bool qlb_hop_set(struct qlb_hop *hop, struct net_device *dev, bool v6,
					const union nf_inet_addr *addr, unsigned int mtu)
{
	struct neighbour *neigh;

	if (unlikely(dev->type != ARPHRD_ETHER))
		return false;

	neigh = v6 ? __ipv6_neigh_lookup_noref(dev, &addr->in6) :
		     __ipv4_neigh_lookup_noref(dev, (__force u32)addr->ip);
	hop->dev = dev;
	hop->neigh = likely(neigh && READ_ONCE(neigh->nud_state) & NUD_VALID) ? neigh : NULL;
	hop->mtu = mtu;
	hop->v6 = v6;
	return true;
}

/* Both fail if the way is anything but plain. @route may be NULL. */
static __always_inline bool qlb_hop_of_route(struct qlb_hop *hop, const struct qlb_route *route)
{
	return likely(route && route->plain) &&
	       qlb_hop_set(hop, route->dst->dev, route->hop_v6, &route->hop, qlb_plain_mtu(route, true));
}

/* For a backend's packet, which is to go from @listener to @client. */
bool qlb_hop_to_client(struct qlb_hop *hop, const struct qlb_packet *pkt,
		       const struct qlb_endpoint *listener, const struct qlb_endpoint *client);
/* The same, if it is certainly the hop that forwarding would take. The host has no routing rules. */
bool qlb_exact_hop_to_client(struct qlb_hop *hop, const struct qlb_packet *pkt, const struct qlb_endpoint *client);

#endif
