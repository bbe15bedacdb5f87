/* SPDX-License-Identifier: GPL-2.0-only */
/* The steps of forwarding, for packets that qlb routes itself. */
#ifndef QLB_TRANSMIT_H
#define QLB_TRANSMIT_H

#include <linux/inetdevice.h>
#include <net/addrconf.h>
#include <net/ip.h>
#include <net/route.h>

#include "compat/gso.h"
#include "count.h"
#include "fast/auto.h"
#include "route/cache.h"

static inline bool qlb_is_forwarding(const struct qlb_packet *pkt, bool v6)
{
	struct in_device *in;

	if (v6)
		return READ_ONCE(pkt->state->net->ipv6.devconf_all->forwarding);

	in = __in_dev_get_rcu(pkt->state->in);
	return in && IN_DEV_FORWARD(in);
}

static inline bool qlb_fits(const struct sk_buff *skb, unsigned int mtu)
{
	return likely(skb->len <= mtu) ||
	       (skb_is_gso(skb) && skb_gso_validate_network_len(skb, mtu));
}

/* Any but br_netfilter's, which only serves that module's later hooks. The fast path skips those. */
static inline bool qlb_has_binding_extensions(struct sk_buff *skb)
{
#if IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
	return skb->active_extensions & ~BIT(SKB_EXT_BRIDGE_NF);
#else
	return skb_has_extensions(skb);
#endif
}

/* A link's new MTU voids IPv4's routes, but not IPv6's. */
static __always_inline unsigned int qlb_plain_mtu(const struct qlb_route *route, bool may_be_v6)
{
	return may_be_v6 ? min(route->mtu, READ_ONCE(route->dst->dev->mtu)) : route->mtu;
}

/* Whether nothing about the packet needs the normal path. */
static __always_inline bool qlb_packet_is_ordinary(const struct qlb_packet *pkt, bool v6)
{
	struct sk_buff *skb = pkt->skb;

	return !qlb_packet_is_local(pkt) && !qlb_packet_is_icmp(pkt) &&
	       pkt->l4off == qlb_ip_header_len(v6) && qlb_ttl(skb, v6) > 1 && !skb->ignore_df &&
	       !qlb_has_binding_extensions(skb) && qlb_is_forwarding(pkt, v6) &&
	       !qlb_has_ipsec(pkt->state->net);
}

/* Nor about its route. */
static __always_inline bool qlb_is_ordinary(const struct qlb_packet *pkt, bool v6,
					    const struct qlb_route *route, unsigned int overhead)
{
	return route && route->plain && qlb_packet_is_ordinary(pkt, v6) &&
	       qlb_fits(pkt->skb, max(qlb_plain_mtu(route, v6 || overhead), overhead) - overhead);
}

/* Makes the headers writable, with room for @overhead and the link's header. */
static inline bool qlb_make_room(struct sk_buff *skb, const struct qlb_route *route,
				 unsigned int overhead)
{
	return !skb_cow(skb, overhead + LL_RESERVED_SPACE(route->dst->dev));
}

static inline void qlb_decrease_ttl(void *ip, bool v6)
{
	if (v6)
		((struct ipv6hdr *)ip)->hop_limit--;
	else
		ip_decrease_ttl(ip);
}

static inline void qlb_take_hop(struct sk_buff *skb, bool v6)
{
	qlb_decrease_ttl(skb->data, v6);
	skb_forward_csum(skb);
	skb_clear_tstamp(skb);
	qlb_untrack(skb);
}

/* With "auto", also what the host's forwarding does besides, in the modes whose normal path goes through that. */
static __always_inline void qlb_forward_like_host(const struct qlb_packet *pkt, const struct net_device *out,
						  bool v6)
{
	struct net *net = pkt->state->net;
	struct sk_buff *skb = pkt->skb;

	qlb_take_hop(skb, v6);
	if (!qlb_is_auto(pkt))
		return;
	if (v6) {
		__IP6_INC_STATS(net, __in6_dev_get(out), IPSTATS_MIB_OUTFORWDATAGRAMS);
		return;
	}
	__IP_INC_STATS(net, IPSTATS_MIB_OUTFORWDATAGRAMS);
	if (READ_ONCE(net->ipv4.sysctl_ip_fwd_update_priority))
		skb->priority = rt_tos2priority(((const struct iphdr *)skb->data)->tos);
}

/* With "auto", the host's statistics count the packet as they would on the normal path. */
static __always_inline void qlb_count_as_output(const struct qlb_packet *pkt, const struct net_device *out, bool v6)
{
	if (!qlb_is_auto(pkt))
		return;
	if (v6)
		__IP6_UPD_PO_STATS(pkt->state->net, __in6_dev_get(out), IPSTATS_MIB_OUT, pkt->skb->len);
	else
		__IP_UPD_PO_STATS(pkt->state->net, IPSTATS_MIB_OUT, pkt->skb->len);
}

/* The fast path's last step: straight to the next hop's neighbour, past all remaining hooks. */
static __always_inline unsigned int qlb_transmit(const struct qlb_packet *pkt,
						 const struct qlb_route *route)
{
	struct net_device *dev = route->dst->dev;
	struct sk_buff *skb = pkt->skb;
	struct neighbour *neigh;

	if (skb_dst(skb) != route->dst) {
		skb_dst_drop(skb);
		skb_dst_set_noref(skb, route->dst);
	}
	skb_ext_reset(skb);
	skb->dev = dev;
	neigh = route->hop_v6 ? ip_neigh_gw6(dev, &route->hop.in6) :
				ip_neigh_gw4(dev, route->hop.ip);
	if (IS_ERR(neigh))
		return qlb_drop(pkt, QLB_DROP_NO_ROUTE);

	qlb_count_as_output(pkt, dev, skb->protocol == htons(ETH_P_IPV6));
	/* The cached link header names the neighbour's protocol. */
	neigh_output(neigh, skb, route->hop_v6 != (skb->protocol == htons(ETH_P_IPV6)));
	return NF_STOLEN;
}

/* For a packet that qlb_with_route() gave none. */
unsigned int qlb_refuse_unroutable(const struct qlb_packet *pkt);

/* Tells the sender, and returns NF_DROP. */
unsigned int qlb_refuse_expired(const struct qlb_packet *pkt);

/* Whether a packet that the stack will forward to @to has no hop left for that. */
static inline bool qlb_has_expired(const struct qlb_packet *pkt, bool v6,
				   const struct qlb_endpoint *to)
{
	return unlikely(qlb_ttl(pkt->skb, v6) <= 1) && !qlb_packet_is_local(pkt) &&
	       !qlb_is_host_address(pkt->state, to);
}

/* NF_ACCEPT if the packet fits or may be fragmented; otherwise it tells the sender too. */
unsigned int qlb_enforce_mtu(const struct qlb_packet *pkt, unsigned int mtu);

/* In a mode without conntrack: remembers that @reply will be the answer to the packet. */
void qlb_expect_reply(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		      const struct qlb_tuple *reply);

/* With direct return, for a server on this host, which holds the listener's address. */
unsigned int qlb_leave_to_local_server(const struct qlb_packet *pkt, const struct qlb_backend *backend);

unsigned int qlb_start_normal_path(const struct qlb_packet *pkt, const struct qlb_backend *backend,
				   const struct qlb_route *route, unsigned int overhead);

#endif
