// SPDX-License-Identifier: GPL-2.0-only
/* stateless-nat and handoff: rewrite the destination, and keep conntrack out of it. */

#include <linux/netfilter_ipv4.h>
#include <linux/netfilter_ipv6.h>

#include "forward.h"
#include "hint.h"
#include "rewrite.h"
#include "transmit.h"

static noinline unsigned int reroute_local(struct qlb_packet *pkt,
					   const struct qlb_backend *backend)
{
	const struct nf_hook_state *state = pkt->state;
	int err;

	if (!qlb_packet_is_icmp(pkt))
		qlb_hint_set(pkt->qn->hints, &pkt->tuple, backend);

	err = qlb_packet_is_v6(pkt) ? ip6_route_me_harder(state->net, state->sk, pkt->skb) :
				      ip_route_me_harder(state->net, state->sk, pkt->skb, RTN_UNSPEC);
	return err ? qlb_drop(pkt, QLB_DROP_NO_ROUTE) : NF_ACCEPT;
}

/* The stack's own too-big would quote the backend, and in handoff mode nothing mends that. */
static noinline unsigned int check_handoff_mtu(const struct qlb_packet *pkt,
					       const struct qlb_backend *backend)
{
	const struct qlb_route *route = qlb_route_get(pkt, backend, qlb_packet_is_v6(pkt));

	return route && !route->local ? qlb_check_mtu(pkt, dst_mtu(route->dst)) : NF_ACCEPT;
}

static noinline unsigned int forward_normally(struct qlb_packet *pkt,
					      const struct qlb_backend *backend)
{
	struct qlb_endpoint to = qlb_backend_endpoint(backend, &pkt->tuple.dst);

	qlb_count_slow_path(pkt);
	if (qlb_has_expired(pkt, &to))
		return qlb_refuse_expired(pkt);
	if (pkt->service->set.mode == QLB_MODE_HANDOFF &&
	    check_handoff_mtu(pkt, backend) == NF_DROP)
		return NF_DROP;
	if (unlikely(!qlb_rewrite(pkt, QLB_DST, &to)))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	qlb_untrack(pkt->skb);
	if (unlikely(qlb_packet_is_local(pkt)))
		return reroute_local(pkt, backend);

	skb_dst_drop(pkt->skb);
	return NF_ACCEPT;
}

static __always_inline unsigned int forward_fast(struct qlb_packet *pkt,
						 const struct qlb_backend *backend, bool v6)
{
	const struct qlb_route *route = qlb_route_get(pkt, backend, v6);
	struct qlb_endpoint to = backend->set.address[v6];

	if (unlikely(!qlb_is_ordinary(pkt, v6, route, 0) || !qlb_make_room(pkt->skb, route, 0)))
		return forward_normally(pkt, backend);

	if (unlikely(qlb_packet_is_tcp(pkt)))
		to = qlb_backend_endpoint(backend, &pkt->tuple.dst);
	__qlb_rewrite(pkt, v6, QLB_DST, &to);
	qlb_take_hop(pkt->skb, v6);
	return qlb_transmit(pkt, route);
}

unsigned int qlb_stateless_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	if (!pkt->service->set.fast_path)
		return forward_normally(pkt, backend);
	return qlb_packet_is_v6(pkt) ? forward_fast(pkt, backend, true) :
				       forward_fast(pkt, backend, false);
}
