/* SPDX-License-Identifier: GPL-2.0-only */
/* Questions to the host's routing that are not about the way to a backend. */
#ifndef QLB_ROUTE_HOST_H
#define QLB_ROUTE_HOST_H

#include <linux/hash.h>
#include <linux/inetdevice.h>
#include <net/inet_ecn.h>
#include <net/ip6_fib.h>
#include <net/ip_fib.h>

#include "route.h"

/* The index of the VRF through which the packet came, or in which it was sent; or zero. */
static inline int qlb_packet_vrf(const struct qlb_packet *pkt)
{
	return l3mdev_master_ifindex_rcu(pkt->state->in ?: pkt->state->out);
}

static inline bool qlb_is_in_vrf(const struct qlb_packet *pkt)
{
	const struct net_device *dev = pkt->state->in ?: pkt->state->out;

	return dev->priv_flags & (IFF_L3MDEV_SLAVE | IFF_L3MDEV_MASTER);
}

bool __qlb_has_routing_rules(const struct net *net, bool v6);

/* Whether a route may depend on more than its destination and its VRF. */
static inline bool qlb_has_routing_rules(const struct net *net, bool v6)
{
	if (v6 && unlikely(fib6_routes_require_src(net)))
		return true;
	/* The kernel's own flag stays set once there has been a rule. */
	return unlikely(v6 ? fib6_has_custom_rules(net) : fib4_has_custom_rules(net)) &&
	       __qlb_has_routing_rules(net, v6);
}

bool __qlb_has_mark_rules(const struct net *net, bool v6);

/* Whether a route may depend on the packet's mark. */
static inline bool qlb_has_mark_rules(const struct net *net, bool v6)
{
	return unlikely(qlb_has_routing_rules(net, v6)) && __qlb_has_mark_rules(net, v6);
}

/* For an IPv4 packet. */
static inline bool qlb_has_dscp(const struct qlb_packet *pkt)
{
	return ((const struct iphdr *)qlb_ip_header(pkt))->tos & ~INET_ECN_MASK;
}

/* Whether the host has a route to @to that is for this IPv4 packet's DSCP alone. */
bool qlb_dscp_changes_route(const struct qlb_packet *pkt, const struct qlb_endpoint *to);

/* Gives the packet the route on which this host would send to @addr, in the packet's family. */
bool qlb_route_to_host(const struct qlb_packet *pkt, const void *addr);
/*
 * The same for the packet's @sender, or else any route at all. This is for kernel code that only
 * needs some route of the packet's family.
 */
bool qlb_route_back(const struct qlb_packet *pkt, const void *sender);
/* Routes the packet now, as the stack would after prerouting. The stack then keeps this route. */
bool qlb_route_onward(const struct qlb_packet *pkt);
/* Whether the best route to the packet's source has a next hop on the link that it came from. */
bool qlb_route_leads_back(const struct qlb_packet *pkt);
/*
 * Finds the gateway towards the packet's sender. Fails if the sender is on-link, or has no route.
 */
bool qlb_gateway_to_sender(const struct qlb_packet *pkt, struct qlb_endpoint *gateway);

bool qlb_is_host_address(const struct nf_hook_state *state, const struct qlb_endpoint *endpoint);
bool __qlb_backend_is_local(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			    bool v6);

/*
 * Whether the backend's address is this host's. The answer is cached until the host's addresses or
 * the configuration change.
 */
static __always_inline bool qlb_backend_is_local(const struct qlb_packet *pkt,
						 const struct qlb_backend *backend, bool v6)
{
	return unlikely(READ_ONCE(backend->lasting->is_local[v6]) != qlb_address_epoch(pkt) << 1) &&
	       __qlb_backend_is_local(pkt, backend, v6);
}

static inline bool qlb_is_forwarding(const struct qlb_packet *pkt, bool v6)
{
	struct in_device *in;

	if (v6)
		return READ_ONCE(pkt->state->net->ipv6.devconf_all->forwarding);

	in = __in_dev_get_rcu(pkt->state->in);
	return in && IN_DEV_FORWARD(in);
}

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

/*
 * Whether IPv4's routing would forward a packet from this source. It applies rp_filter, and refuses
 * the host's own addresses.
 */
bool qlb_host_accepts_source(const struct qlb_packet *pkt);

/*
 * The same for a flow's packet, on a host without routing rules. The answer holds until a route,
 * the link or its rp_filter changes, so @stamp keeps a hash of those as they were at the last
 * check.
 */
static __always_inline bool qlb_host_accepts_flow_source(const struct qlb_packet *pkt, u32 *stamp)
{
	const struct net_device *dev = pkt->state->in;
	struct in_device *link = __in_dev_get_rcu(dev);
	u32 now;

	if (unlikely(!link || qlb_has_dscp(pkt)))
		return qlb_host_accepts_source(pkt);

	now = __hash_32(rt_genid_ipv4(pkt->state->net)) + 4U * dev->ifindex +
	      min_t(u32, IN_DEV_RPFILTER(link), 2);
	if (likely(READ_ONCE(*stamp) == now))
		return true;
	if (!qlb_host_accepts_source(pkt))
		return false;

	WRITE_ONCE(*stamp, now);
	return true;
}

/* Returns true to end the walk. @is_source: the address may be the source of off-link packets. */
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
