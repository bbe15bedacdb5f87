// SPDX-License-Identifier: GPL-2.0-only
/* Sending a socket buffer of an assured nat flow straight to its next hop. */

#include "hop.h"
#include "nat.h"

/* So far the firewall may have marked the flow's packets, and so chosen its route. */
static __always_inline bool may_be_steered(const struct qlb_packet *pkt, bool v6)
{
	return qlb_has_mark_rules(pkt->state->net, v6);
}

static __always_inline void translate(struct sk_buff *skb, bool v6, const struct nf_conn *ct,
				      enum ip_conntrack_dir dir)
{
	qlb_nat_translate(skb->data, v6, skb->ip_summed == CHECKSUM_PARTIAL, ct, dir);
	/* This lets go of the entry. */
	qlb_take_hop(skb, v6);
}

static __always_inline unsigned int send(struct qlb_packet *pkt, const struct qlb_route *route,
					 bool v6)
{
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(pkt->skb);

	if (unlikely(!qlb_is_ordinary(pkt, v6, route, 0) ||
		     !qlb_nat_may_leave_by(ct, route->dst->dev) || !qlb_make_room(pkt->skb, route, 0))) {
		qlb_count_slow_path(pkt);
		return NF_ACCEPT;
	}
	translate(pkt->skb, v6, ct, IP_CT_DIR_ORIGINAL);
	return qlb_transmit(pkt, route);
}

static unsigned int send_any(struct qlb_packet *pkt, const struct qlb_backend *backend,
			     const struct qlb_route *route)
{
	return send(pkt, route, qlb_packet_is_v6(pkt));
}

static __always_inline unsigned int forward(struct qlb_packet *pkt,
					    const struct qlb_backend *backend, bool v6)
{
	const struct qlb_route *route = qlb_route_cached(pkt, backend, v6);

	/* A host with rules has no cached routes. */
	if (likely(route))
		return send(pkt, route, v6);
	return may_be_steered(pkt, v6) ? send_any(pkt, backend, NULL) :
					 qlb_with_route(pkt, backend, send_any);
}

unsigned int qlb_nat_forward_fast(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	return qlb_packet_is_v6(pkt) ? forward(pkt, backend, true) : forward(pkt, backend, false);
}

static __always_inline bool reply(const struct qlb_packet *pkt, const struct nf_conn *ct, bool v6)
{
	struct qlb_endpoint listener = qlb_nat_target(ct, IP_CT_DIR_REPLY, v6, QLB_SRC);
	struct qlb_endpoint client = qlb_nat_target(ct, IP_CT_DIR_REPLY, v6, QLB_DST);
	struct sk_buff *skb = pkt->skb;
	struct qlb_hop hop;

	if (unlikely(!qlb_packet_is_ordinary(pkt, v6) || may_be_steered(pkt, v6) ||
		     !pskb_may_pull(skb, qlb_payload_offset(pkt)) ||
		     !qlb_hop_to_client(&hop, pkt, &listener, &client) || !hop.neigh ||
		     !qlb_fits(skb, hop.mtu) || skb_cow(skb, LL_RESERVED_SPACE(hop.dev)))) {
		qlb_count_slow_path(pkt);
		return false;
	}

	translate(skb, v6, ct, IP_CT_DIR_REPLY);
	skb_dst_drop(skb);
	skb_ext_reset(skb);
	skb->dev = hop.dev;
	neigh_output(hop.neigh, skb, hop.v6 != v6);
	return true;
}

bool qlb_nat_reply_fast(const struct qlb_packet *pkt, const struct nf_conn *ct)
{
	return qlb_packet_is_v6(pkt) ? reply(pkt, ct, true) : reply(pkt, ct, false);
}
