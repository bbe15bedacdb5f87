// SPDX-License-Identifier: GPL-2.0-only
/* Sending a socket buffer of an accepted nat flow straight to its next hop. */

#include "hop.h"
#include "nat.h"

static __always_inline void translate(const struct qlb_packet *pkt, const struct qlb_backend *backend, bool v6,
				      struct qlb_flow *flow, struct nf_conn *ct, enum ip_conntrack_dir dir)
{
	struct sk_buff *skb = pkt->skb;

	qlb_nat_renew(pkt, backend, flow, ct, dir, skb->len);
	qlb_nat_translate(skb->data, v6, skb->ip_summed == CHECKSUM_PARTIAL, flow, ct, dir);
}

/* It consumes the reference. With "auto", a bridge's chains and traffic control see the entry as ever. */
static __always_inline void pass_entry_on(const struct qlb_packet *pkt, struct nf_conn *ct,
					  enum ip_conntrack_info ctinfo)
{
	if (qlb_is_auto(pkt))
		nf_ct_set(pkt->skb, ct, ctinfo);
	else
		nf_ct_put(ct);
}

/* The normal path would run a helper that a rule has given the entry. */
static __always_inline bool has_helper(const struct nf_conn *ct)
{
	return test_bit(IPS_HELPER_BIT, &ct->status);
}

static __always_inline unsigned int send(struct qlb_packet *pkt, const struct qlb_backend *backend,
					 const struct qlb_route *route, bool v6)
{
	struct qlb_flow *flow;
	struct nf_conn *ct;

	if (unlikely(!qlb_is_ordinary(pkt, v6, route, 0) || !qlb_make_room(pkt->skb, route, 0))) {
		qlb_count_slow_path(pkt);
		return NF_ACCEPT;
	}
	flow = qlb_nat_fast_flow(pkt, backend, route->dst->dev, route->uniform, v6, &ct);
	if (unlikely(!flow))
		return NF_ACCEPT;

	translate(pkt, backend, v6, flow, ct, IP_CT_DIR_ORIGINAL);
	qlb_take_hop(pkt->skb, v6);
	nf_ct_put(ct);
	return qlb_transmit(pkt, route);
}

static noinline unsigned int send_any(struct qlb_packet *pkt, const struct qlb_backend *backend,
				      const struct qlb_route *route)
{
	return send(pkt, backend, route, qlb_packet_is_v6(pkt));
}

static __always_inline unsigned int forward(struct qlb_packet *pkt,
					    const struct qlb_backend *backend, bool v6)
{
	const struct qlb_route *route = qlb_route_cached(pkt, backend, v6);

	/* A host with rules has no cached routes. */
	if (likely(route))
		return send(pkt, backend, route, v6);
	/* So far the firewall may have marked the flow's packets, and so chosen its route. */
	if (qlb_has_mark_rules(pkt->state->net, v6) || !qlb_packet_is_ordinary(pkt, v6))
		return send_any(pkt, backend, NULL);
	return qlb_with_route(pkt, backend, send_any);
}

/* The flow comes before the route, so that a new one pays little for having tried. */
static __always_inline unsigned int forward_auto(struct qlb_packet *pkt, const struct qlb_backend *backend,
						 bool v6)
{
	struct qlb_endpoint to = qlb_udp_destination(pkt, backend, v6);
	struct qlb_flow *flow = qlb_nat_flow_to(pkt, &to);
	struct nf_conn *ct = likely(flow) ? qlb_flow_entry(flow) : NULL;
	const struct qlb_route *route;

	route = likely(ct && qlb_ct_is_accepted(ct) && !has_helper(ct)) ? qlb_route_exact(pkt, backend, v6) : NULL;
	if (unlikely(!qlb_is_ordinary(pkt, v6, route, 0) || !qlb_nat_may_leave_by(flow, ct, route->dst->dev, true) ||
		     (!v6 && !qlb_host_accepts_flow_source(pkt, &flow->request.source_stamp)) ||
		     !qlb_make_room(pkt->skb, route, 0))) {
		nf_ct_put(ct);
		return NF_ACCEPT;
	}

	translate(pkt, backend, v6, flow, ct, IP_CT_DIR_ORIGINAL);
	qlb_forward_like_host(pkt, route->dst->dev, v6);
	pass_entry_on(pkt, ct, IP_CT_ESTABLISHED);
	return qlb_transmit(pkt, route);
}

__flatten unsigned int qlb_nat_forward_fast(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	if (qlb_is_auto(pkt))
		return qlb_packet_is_v6(pkt) ? forward_auto(pkt, backend, true) : forward_auto(pkt, backend, false);
	return qlb_packet_is_v6(pkt) ? forward(pkt, backend, true) : forward(pkt, backend, false);
}

static __always_inline bool find_hop(struct qlb_hop *hop, const struct qlb_packet *pkt, struct qlb_flow *flow,
				     const struct nf_conn *ct, bool v6)
{
	const struct qlb_tuple *request = &flow->request.key.tuple;

	if (!qlb_is_auto(pkt))
		return !qlb_has_mark_rules(pkt->state->net, v6) &&
		       qlb_hop_to_client(hop, pkt, &request->dst, &request->src);

	return !has_helper(ct) && !qlb_has_routing_rules(pkt->state->net, v6) && !qlb_is_martian(&pkt->tuple.src, v6) &&
	       (v6 || qlb_host_accepts_flow_source(pkt, &flow->reply.source_stamp)) &&
	       qlb_exact_hop_to_client(hop, pkt, &request->src);
}

static __always_inline bool reply(const struct qlb_packet *pkt, const struct qlb_backend *backend,
				  struct qlb_flow *flow, struct nf_conn *ct, bool v6)
{
	struct qlb_hop hop __uninitialized;
	struct sk_buff *skb = pkt->skb;

	if (unlikely(!qlb_packet_is_ordinary(pkt, v6) || !pskb_may_pull(skb, qlb_payload_offset(pkt)) ||
		     !find_hop(&hop, pkt, flow, ct, v6) || !hop.neigh || !qlb_fits(skb, hop.mtu) ||
		     skb_cow(skb, LL_RESERVED_SPACE(hop.dev)))) {
		qlb_count_slow_path(pkt);
		return false;
	}

	__qlb_count_traffic(pkt->service->stats, backend, v6, false, QLB_OUT, qlb_packet_volume(pkt));
	translate(pkt, backend, v6, flow, ct, IP_CT_DIR_REPLY);
	qlb_forward_like_host(pkt, hop.dev, v6);
	pass_entry_on(pkt, ct, IP_CT_ESTABLISHED_REPLY);
	qlb_count_as_output(pkt, hop.dev, v6);
	skb_dst_drop(skb);
	skb_ext_reset(skb);
	skb->dev = hop.dev;
	neigh_output(hop.neigh, skb, hop.v6 != v6);
	return true;
}

bool qlb_nat_reply_fast(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			struct qlb_flow *flow, struct nf_conn *ct)
{
	return qlb_packet_is_v6(pkt) ? reply(pkt, backend, flow, ct, true) : reply(pkt, backend, flow, ct, false);
}
