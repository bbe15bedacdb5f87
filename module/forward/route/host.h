/* SPDX-License-Identifier: GPL-2.0-only */
/* Questions to the host's routing that are not about the way to a backend. */
#ifndef QLB_ROUTE_HOST_H
#define QLB_ROUTE_HOST_H

#include <linux/inetdevice.h>
#include <net/ip6_fib.h>
#include <net/ip_fib.h>

#include "forward/packet.h"

/* The index of the VRF through which the packet came, or in which it was sent; or zero. */
int qlb_packet_vrf(const struct qlb_packet *pkt);

/* Whether a route may depend on more than its destination. A VRF is such a rule too. */
static inline bool qlb_has_routing_rules(const struct net *net, bool v6)
{
	return v6 ? fib6_has_custom_rules(net) || fib6_routes_require_src(net) :
		    fib4_has_custom_rules(net);
}

bool __qlb_has_mark_rules(const struct net *net, bool v6);

/* Whether it may depend on the packet's mark. */
static inline bool qlb_has_mark_rules(const struct net *net, bool v6)
{
	return unlikely(qlb_has_routing_rules(net, v6)) && __qlb_has_mark_rules(net, v6);
}

/* Gives an IPv4 packet the route on which this host would send to @addr. */
bool qlb_route_to_host(const struct qlb_packet *pkt, __be32 addr);
/* Fails if the packet's sender is on a link of this host's, or has no route. */
bool qlb_gateway_to_sender(const struct qlb_packet *pkt, struct qlb_endpoint *gateway);
bool qlb_route_back(const struct qlb_packet *pkt);
struct dst_entry *qlb_route_onward(const struct qlb_packet *pkt);
bool qlb_route_leads_back(const struct qlb_packet *pkt);
bool qlb_is_host_address(const struct nf_hook_state *state, const struct qlb_endpoint *endpoint);
bool qlb_is_or_will_be_host_address(struct net *net, const struct net_device *link, const struct qlb_endpoint *endpoint);

bool qlb_check_reverse_path(const struct qlb_packet *pkt, struct in_device *link);

/* Whether rp_filter lets the packet in. Only IPv4 has that. */
static __always_inline bool qlb_passes_rp_filter(const struct qlb_packet *pkt, bool v6)
{
	struct in_device *in;

	if (v6 || unlikely(!pkt->state->in))
		return true;

	in = __in_dev_get_rcu(pkt->state->in);
	return likely(in && !(IN_DEV_CONF_GET(in, RP_FILTER) |
			      IPV4_DEVCONF_ALL(pkt->state->net, RP_FILTER))) ||
	       qlb_check_reverse_path(pkt, in);
}

/* Gives true to end the walk. @is_source: packets to other links may be sent from it. */
typedef bool qlb_address_fn(const struct net_device *dev, const union nf_inet_addr *addr,
			    bool is_source, void *data);

/* Both need the RCU read lock, and tell whether @fn ended the walk. */
bool qlb_walk_link_addresses(const struct net_device *dev, bool v6, qlb_address_fn *fn, void *data);
bool qlb_walk_host_addresses(struct net *net, bool v6, qlb_address_fn *fn, void *data);

/* Whether this host's own packets to @host would leave by @dev. */
bool qlb_link_leads_to(const struct net_device *dev, const struct qlb_endpoint *host);
/* Whether two other hosts are both in one of the link's subnets. It needs the RCU read lock. */
bool qlb_are_neighbours(const struct net_device *dev, const struct qlb_endpoint *a,
			const struct qlb_endpoint *b);

#endif
