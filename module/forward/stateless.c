// SPDX-License-Identifier: GPL-2.0-only
/* stateless-nat and handoff: rewrite the destination, and keep conntrack out of it. */

#include <linux/netfilter_ipv4.h>
#include <linux/netfilter_ipv6.h>

#include "compat/route.h"
#include "rewrite.h"
#include "stateless.h"
#include "transmit.h"

/* In place of a verdict, for a packet that the fast path has left as it was. */
#define GO_NORMALLY	(NF_MAX_VERDICT + 1)

static noinline unsigned int reroute_local(struct qlb_packet *pkt,
					   const struct qlb_backend *backend,
					   const struct qlb_endpoint *to)
{
	const struct nf_hook_state *state = pkt->state;
	int err;

	/* Only a record tells this client's replies from those of one that asked the backend itself. */
	qlb_expect_reply(pkt, backend, &(struct qlb_tuple){ *to, pkt->tuple.src });
	err = qlb_packet_is_v6(pkt) ? ip6_route_me_harder(state->net, state->sk, pkt->skb) :
				      ip_route_me_harder(state->net, state->sk, pkt->skb, RTN_UNSPEC);
	return err ? qlb_drop(pkt, QLB_DROP_NO_ROUTE) : NF_ACCEPT;
}

/* The stack's own too-big would quote the backend, and in handoff mode nothing mends that. */
static unsigned int enforce_handoff_mtu(struct qlb_packet *pkt, const struct qlb_backend *backend,
					const struct qlb_route *route)
{
	return route && !route->local ? qlb_enforce_mtu(pkt, dst_mtu(route->dst)) : NF_ACCEPT;
}

/* With no hook left to change its route, routing now spares the search for a local socket. */
static __always_inline void route_early(const struct qlb_packet *pkt)
{
	const struct nf_hook_entries *hooks =
		rcu_dereference(pkt->state->net->nf.hooks_ipv4[NF_INET_PRE_ROUTING]);
	const struct iphdr *ip = (const struct iphdr *)pkt->skb->data;
	const struct net_device *in = pkt->state->in;

	/* A VRF or an ipvlan port has yet to route the packet in its own way. */
	if (hooks && hooks->num_hook_entries == 1 && !netif_is_l3_slave(in) &&
	    !netif_has_l3_rx_handler(in))
		qlb_route_input(pkt->skb, ip, ip->daddr);
}

/*
 * A server on this host may be bound to no address, and then only a record tells which of its
 * packets are replies; see path/wildcard.c. @known is what was last found out about the backend.
 */
static noinline void note_if_server_is_local(const struct qlb_packet *pkt, const struct qlb_backend *backend,
					     const struct qlb_endpoint *to, u32 *known)
{
	u32 answer = READ_ONCE(*known), epoch = qlb_address_epoch(pkt) << 1;

	if ((answer & ~1) != epoch) {
		answer = epoch | qlb_is_or_will_be_host_address(pkt->state->net, pkt->state->in, to);
		WRITE_ONCE(*known, answer);
	}
	if (answer & 1 && pkt->service->set.mode == QLB_MODE_STATELESS_NAT)
		qlb_expect_reply(pkt, backend, &(struct qlb_tuple){ *to, pkt->tuple.src });
}

static __always_inline unsigned int forward_normally(struct qlb_packet *pkt,
						     const struct qlb_backend *backend,
						     const struct qlb_endpoint *to, bool v6,
						     u8 protocol)
{
	if (qlb_has_expired(pkt, v6, to))
		return qlb_refuse_expired(pkt);
	if (unlikely(pkt->service->set.mode == QLB_MODE_HANDOFF) &&
	    qlb_with_route(pkt, backend, enforce_handoff_mtu) == NF_DROP)
		return NF_DROP;
	if (unlikely(!qlb_rewrite(pkt, v6, protocol, QLB_DST, to)))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	qlb_untrack(pkt->skb);
	if (unlikely(qlb_packet_is_local(pkt)))
		return reroute_local(pkt, backend, to);
	if (protocol == IPPROTO_UDP &&
	    unlikely(READ_ONCE(backend->record->is_local[v6]) != qlb_address_epoch(pkt) << 1))
		note_if_server_is_local(pkt, backend, to, &backend->record->is_local[v6]);

	skb_dst_drop(pkt->skb);
	if (!v6)
		route_early(pkt);
	return NF_ACCEPT;
}

static __always_inline unsigned int forward_fast(struct qlb_packet *pkt,
						 const struct qlb_backend *backend,
						 const struct qlb_route *route,
						 const struct qlb_endpoint *to, bool v6, u8 protocol)
{
	if (likely(qlb_is_ordinary(pkt, v6, route, 0) && qlb_make_room(pkt->skb, route, 0))) {
		__qlb_rewrite(pkt, v6, protocol, QLB_DST, to);
		qlb_forward_like_host(pkt, route->dst->dev, v6);
		return qlb_transmit(pkt, route);
	}
	qlb_count_slow_path(pkt);
	return GO_NORMALLY;
}

static unsigned int forward_any_fast(struct qlb_packet *pkt, const struct qlb_backend *backend,
				     const struct qlb_route *route)
{
	struct qlb_endpoint to = qlb_destination(pkt->service, backend, &pkt->tuple.dst);

	return forward_fast(pkt, backend, route, &to, qlb_is_v6(&to), to.protocol);
}

static __always_inline const struct qlb_route *exact_route(const struct qlb_packet *pkt,
							   const struct qlb_backend *backend, bool v6)
{
	const struct qlb_route *route = qlb_route_exact(pkt, backend, v6);

	return route && (v6 || qlb_host_accepts_source(pkt)) ? route : NULL;
}

static __always_inline unsigned int forward(struct qlb_packet *pkt,
					    const struct qlb_backend *backend,
					    const struct qlb_endpoint *to, bool v6, u8 protocol)
{
	const struct qlb_route *route;
	unsigned int verdict;

	if (qlb_may_go_fast(pkt)) {
		route = qlb_is_auto(pkt) ? exact_route(pkt, backend, v6) : qlb_route_cached(pkt, backend, v6);
		verdict = likely(route) || qlb_is_auto(pkt) ?
			  forward_fast(pkt, backend, route, to, v6, protocol) :
			  qlb_with_route(pkt, backend, forward_any_fast);
		if (likely(verdict != GO_NORMALLY))
			return verdict;
	}
	return forward_normally(pkt, backend, to, v6, protocol);
}

unsigned int qlb_stateless_forward_ipv4(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	return forward(pkt, backend, &backend->set.address[0], false, IPPROTO_UDP);
}

unsigned int qlb_stateless_forward_ipv6(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	return forward(pkt, backend, &backend->set.address[1], true, IPPROTO_UDP);
}

unsigned int qlb_stateless_forward_any(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	struct qlb_endpoint to = qlb_destination(pkt->service, backend, &pkt->tuple.dst);

	return forward(pkt, backend, &to, qlb_is_v6(&to), to.protocol);
}
