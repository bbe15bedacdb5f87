// SPDX-License-Identifier: GPL-2.0-only
/* direct: hand the packet, as it is, to a backend on the link. */

#include "direct.h"
#include "transmit.h"

static noinline unsigned int forward_normally(struct qlb_packet *pkt,
					      const struct qlb_backend *backend,
					      const struct qlb_route *route)
{
	const struct nf_hook_state *state = pkt->state;
	struct sk_buff *skb = pkt->skb;
	unsigned int verdict;

	qlb_count_slow_path(pkt);
	if (!route)
		return qlb_refuse_unroutable(pkt);
	if (route->local)
		return qlb_leave_to_local_server(pkt, backend);

	if (qlb_enforce_mtu(pkt, dst_mtu(route->dst)) == NF_DROP)
		return NF_DROP;

	verdict = qlb_start_normal_path(pkt, backend, route, 0);
	if (verdict != NF_ACCEPT || qlb_packet_is_local(pkt))
		return verdict;

	NF_HOOK(state->pf, NF_INET_FORWARD, state->net, NULL, skb, state->in, route->dst->dev,
		dst_output);
	return NF_STOLEN;
}

static __always_inline unsigned int send(struct qlb_packet *pkt, const struct qlb_backend *backend,
					 const struct qlb_route *route)
{
	bool v6 = qlb_packet_is_v6(pkt);

	if (!qlb_may_go_fast(pkt) || !qlb_is_ordinary(pkt, v6, route, 0) ||
	    !qlb_make_room(pkt->skb, route, 0))
		return forward_normally(pkt, backend, route);

	qlb_take_hop(pkt->skb, v6);
	return qlb_transmit(pkt, route);
}

unsigned int qlb_direct_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	const struct qlb_route *route = qlb_route_cached(pkt, backend, qlb_packet_is_v6(pkt));

	return likely(route) ? send(pkt, backend, route) : qlb_with_route(pkt, backend, send);
}
