/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Sending a packet on, once its backend or its client is known.
 *
 * The fast path has two steps. Resolving finds the packet's new headers and its next hop, or else a
 * reason for a detour by the normal path, and leaves the packet as it was. Then one of two emitters
 * carries out that action, on a socket buffer or on XDP's frame.
 *
 * All of it is inlined. Callers give the family and the emitter as constants, and so each
 * combination of those and the mode gets code of its own, without the others' branches.
 */
#ifndef QLB_FORWARD_FORWARD_H
#define QLB_FORWARD_FORWARD_H

#include <net/addrconf.h>
#include <net/arp.h>
#include <net/ndisc.h>

#include "auto.h"
#include "frame.h"
#include "nat.h"
#include "normal.h"
#include "rewrite.h"

/* What a mode does to a packet. */
enum qlb_method {
	QLB_AS_IS,	/* direct */
	QLB_REWRITE,	/* stateless-nat and handoff */
	QLB_TRANSLATE,	/* nat: as the flow's conntrack entry says, once that is accepted */
	QLB_WRAP,	/* ipip and gue */
};

struct qlb_fast_action {
	/* The caller sets these. */
	struct qlb_frame *frame;	/* the packet's, if @xdp */
	bool xdp, v6;
	u8 protocol;
	enum qlb_method method;
	enum ip_conntrack_dir dir;

	/*
	 * Resolving sets most of these. @by_auto means "fast-path: auto", under which nobody may be
	 * able to tell the result from the normal path's.
	 */
	bool by_auto;
	/* a request's new destination, or a reply's source */
	const struct qlb_endpoint *endpoint;
	struct qlb_flow *flow;
	struct nf_conn *ct;		/* the flow's, with a reference that the emitter consumes */
	struct qlb_wrapping wrapping;
	const struct qlb_route *route;
	bool without_dst;		/* the route's dst must not go with the packet */
	struct net_device *dev;
	struct neighbour *neigh;
};

static __always_inline unsigned int qlb_overhead(const struct qlb_fast_action *action)
{
	return action->method == QLB_WRAP ? qlb_wrapping_len(&action->wrapping) : 0;
}

/*
 * Whether the fast path must mimic the host's own routing and forwarding, because the normal path
 * would leave those to the host. In the DSR modes, both paths use qlb's route.
 */
static __always_inline bool qlb_must_match_host(const struct qlb_fast_action *action)
{
	return action->by_auto &&
	       (action->method == QLB_REWRITE || action->method == QLB_TRANSLATE);
}

/*
 * Whether the skb has an extension that rules out the fast path. br_netfilter's does not, since it
 * serves only that module's later hooks, which the fast path skips.
 */
static inline bool qlb_has_binding_extensions(struct sk_buff *skb)
{
#if IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
	return skb->active_extensions & ~BIT(SKB_EXT_BRIDGE_NF);
#else
	return skb_has_extensions(skb);
#endif
}

/* Whether the setting, the host and the packet allow the fast path. XDP vets its frames itself. */
static __always_inline enum qlb_detour qlb_resolve_packet(const struct qlb_packet *pkt,
							  struct qlb_fast_action *action)
{
	const struct qlb_service_settings *set = &pkt->service->set;
	struct sk_buff *skb = pkt->skb;

	action->by_auto = !action->xdp && !set->always_fast;
	if (action->by_auto && (set->never_fast || !qlb_skips_nothing(pkt)))
		return QLB_DETOUR_NO_FAST_PATH;
	if (!action->xdp &&
	    unlikely(qlb_packet_is_local(pkt) || qlb_packet_is_icmp(pkt) ||
		     pkt->l4off != qlb_ip_header_len(action->v6) || qlb_ttl(skb, action->v6) <= 1 ||
		     skb->ignore_df || qlb_has_binding_extensions(skb)))
		return QLB_DETOUR_ODD_PACKET;
	return likely(qlb_is_forwarding(pkt, action->v6) && !qlb_has_ipsec(pkt->state->net)) ?
	       QLB_NO_DETOUR : QLB_DETOUR_ROUTE;
}

/* The normal path would run a helper that a rule has given the entry. */
static __always_inline bool qlb_entry_may_go_fast(const struct qlb_fast_action *action)
{
	return likely(action->ct && qlb_ct_is_accepted(action->ct) &&
		      !(action->by_auto && test_bit(IPS_HELPER_BIT, &action->ct->status)));
}

/*
 * Whether the packet may lack a mark that a routing rule needs. The firewall may have marked this
 * flow's earlier packets on the normal path, and so chosen their route.
 */
static __always_inline bool qlb_may_lack_mark(const struct qlb_packet *pkt,
					      const struct qlb_fast_action *action, bool v6)
{
	return (action->xdp || action->method == QLB_TRANSLATE) &&
	       qlb_has_mark_rules(pkt->state->net, v6);
}

/* The last part of resolving: whether the packet can go to the route's next hop as it is. */
static __always_inline enum qlb_detour qlb_resolve_hop(const struct qlb_packet *pkt,
						       struct qlb_fast_action *action)
{
	unsigned int overhead = qlb_overhead(action), mtu;
	const struct qlb_route *route = action->route;
	struct net_device *dev = action->dev;
	struct sk_buff *skb = pkt->skb;

	/* A link's new MTU voids IPv4's routes, but not IPv6's. */
	mtu = action->v6 || overhead ? min(route->mtu, READ_ONCE(dev->mtu)) : route->mtu;
	if (action->xdp) {
		if (unlikely(dev->type != ARPHRD_ETHER || action->frame->len + overhead > mtu))
			return QLB_DETOUR_ROUTE;

		action->neigh = route->hop_v6 ?
				__ipv6_neigh_lookup_noref(dev, &route->hop.in6) :
				__ipv4_neigh_lookup_noref(dev, (__force u32)route->hop.ip);
		if (unlikely(!action->neigh || !(READ_ONCE(action->neigh->nud_state) & NUD_VALID)))
			return QLB_DETOUR_NEIGHBOUR;
		return qlb_frame_aim(action->frame, dev, overhead);
	}

	if (unlikely(!qlb_fits(skb, max(mtu, overhead) - overhead) ||
		     (overhead && skb->len + overhead > IP_MAX_MTU) ||
		     !qlb_make_room(skb, dev, overhead)))
		return QLB_DETOUR_ROUTE;

	action->neigh = route->hop_v6 ? ip_neigh_gw6(dev, &route->hop.in6) :
					ip_neigh_gw4(dev, route->hop.ip);
	if (IS_ERR(action->neigh))
		return QLB_DETOUR_NEIGHBOUR;
	/*
	 * If the neighbour never answers, the sender gets an ICMP error only if the skb has a dst.
	 */
	if (action->dir == IP_CT_DIR_REPLY && action->by_auto &&
	    !(READ_ONCE(action->neigh->nud_state) & NUD_VALID))
		return QLB_DETOUR_NEIGHBOUR;
	return QLB_NO_DETOUR;
}

/*
 * Returns the shared route, if the host would certainly give it to this very packet once that is
 * addressed to the backend. A route into a VRF never qualifies, since the host's route goes by the
 * VRF's device.
 */
static __always_inline const struct qlb_route *qlb_hosts_route(const struct qlb_packet *pkt,
							       const struct qlb_backend *backend,
							       const struct qlb_fast_action *action)
{
	const struct qlb_route *route;

	route = unlikely(qlb_has_routing_rules(pkt->state->net, action->v6)) ?
		NULL : qlb_route_shared(pkt, backend, action->v6);
	if (unlikely(!route || netif_is_l3_slave(route->dst->dev)))
		return NULL;
	if (action->v6)
		return route;
	if (unlikely(qlb_has_dscp(pkt)) && qlb_dscp_changes_route(pkt, &backend->set.address[0]))
		return NULL;
	if (action->method == QLB_TRANSLATE)
		return qlb_host_accepts_flow_source(pkt, &action->flow->request.source_stamp) ?
		       route : NULL;
	return qlb_host_accepts_source(pkt) ? route : NULL;
}

/*
 * An SNAT address may suit only the next hop for which it was chosen, so the route must have no
 * other. If an entry masquerades as another link's address, the normal path is taken, where NAT
 * removes that entry.
 */
static __always_inline bool qlb_source_suits_route(const struct qlb_fast_action *action)
{
	return !test_bit(IPS_SRC_NAT_BIT, &action->ct->status) ||
	       (action->route->uniform &&
		(action->flow->origin != QLB_ORIGIN_MASQUERADE ||
		 action->flow->link == action->dev->ifindex));
}

/* Where resolving puts what it cannot share. The route is used under RCU, without a reference. */
struct qlb_own {
	struct qlb_route route;
	struct qlb_endpoint destination;
};

static __always_inline enum qlb_detour qlb_resolve_request(struct qlb_packet *pkt,
							   const struct qlb_backend *backend,
							   struct qlb_fast_action *action,
							   struct qlb_own *room)
{
	struct qlb_route *own = &room->route;
	const struct qlb_route *route = NULL;
	bool v6 = action->v6;

	if (action->method == QLB_WRAP) {
		action->wrapping = qlb_wrapping_for(pkt, backend, v6);
		if (action->by_auto && !qlb_tunnel_skips_nothing(pkt, action->wrapping.v6))
			return QLB_DETOUR_NO_FAST_PATH;
	} else if (action->method != QLB_AS_IS) {
		action->endpoint = qlb_packet_destination(pkt, backend, v6, action->protocol,
							  &room->destination);
	}
	/* The flow is looked up before the route, so that a new flow fails early and cheaply. */
	if (action->method == QLB_TRANSLATE) {
		action->flow = qlb_nat_flow_to(pkt, action->endpoint);
		action->ct = likely(action->flow) ? qlb_flow_entry(action->flow) : NULL;
		if (!qlb_entry_may_go_fast(action))
			return QLB_DETOUR_NEW_FLOW;
	}

	if (qlb_must_match_host(action)) {
		route = qlb_hosts_route(pkt, backend, action);
	} else if (likely(qlb_passes_rp_filter(pkt, v6))) {
		route = qlb_route_shared(pkt, backend, v6);
		if (unlikely(!route) &&
		    qlb_may_lack_mark(pkt, action, qlb_is_v6(qlb_backend_address(backend, v6))))
			return QLB_DETOUR_MARK_RULE;
		if (unlikely(!route) &&
		    qlb_route_look_up(pkt, backend, QLB_ROUTE_FOR_PACKET, own)) {
			/*
			 * This drops only the reference. RCU keeps the dst until the packet is
			 * sent.
			 */
			qlb_route_release(own);
			/*
			 * In direct mode this dst does not name the backend, so a device that reads
			 * the dst cannot be used. A packet that waits for its neighbour is routed
			 * again by its dst, and would go to the VIP. A frame never carries a dst.
			 */
			action->without_dst = !action->xdp && action->method == QLB_AS_IS;
			if (!action->without_dst || qlb_needs_no_dst(qlb_route_dev(own)))
				route = own;
		}
	}
	if (unlikely(!route || !route->plain))
		return QLB_DETOUR_ROUTE;

	action->route = route;
	action->dev = qlb_route_dev(route);
	if (action->method == QLB_TRANSLATE && unlikely(!qlb_source_suits_route(action)))
		return QLB_DETOUR_NEW_FLOW;
	return qlb_resolve_hop(pkt, action);
}

/* Whether routing would let the reply in. IPv4 refuses a source that is this host's address. */
static __always_inline bool qlb_may_enter(const struct qlb_packet *pkt,
					  const struct qlb_backend *backend,
					  const struct qlb_fast_action *action)
{
	if (unlikely(qlb_is_martian(&pkt->tuple.src, action->v6)))
		return false;
	if (action->v6)
		return true;
	if (action->method == QLB_TRANSLATE && action->by_auto)
		return qlb_host_accepts_flow_source(pkt, &action->flow->reply.source_stamp);
	if (action->method == QLB_REWRITE &&
	    (unlikely(qlb_is_in_vrf(pkt)) ? qlb_is_host_address(pkt->state, &pkt->tuple.src) :
					    qlb_backend_is_local(pkt, backend, false)))
		return false;
	return qlb_passes_rp_filter(pkt, false);
}

static __always_inline enum qlb_detour qlb_resolve_reply(const struct qlb_packet *pkt,
							 const struct qlb_backend *backend,
							 const struct qlb_tuple *request,
							 struct qlb_fast_action *action,
							 struct qlb_route *own)
{
	bool rules = qlb_has_routing_rules(pkt->state->net, action->v6);
	unsigned int l4len = action->protocol == IPPROTO_TCP ? sizeof(struct tcphdr) :
							       sizeof(struct udphdr);

	if (action->method == QLB_TRANSLATE && !qlb_entry_may_go_fast(action))
		return QLB_DETOUR_NEW_FLOW;
	if (!action->xdp &&
	    unlikely(!pskb_may_pull(pkt->skb, qlb_ip_header_len(action->v6) + l4len)))
		return QLB_DETOUR_ODD_PACKET;
	if (unlikely(rules) && (action->by_auto || qlb_may_lack_mark(pkt, action, action->v6)))
		return QLB_DETOUR_MARK_RULE;
	/*
	 * With no flow to vouch for it, a reply that is addressed to a backend may be forged. It
	 * takes the normal path, where qlb-forward's rules check it.
	 */
	if (action->method == QLB_REWRITE && action->by_auto &&
	    qlb_host_has_role(pkt->config, &request->src,
			      QLB_ROLE_HIDDEN | QLB_ROLE_TUNNEL_END | QLB_ROLE_NEIGHBOUR |
			      QLB_ROLE_REASSEMBLE))
		return QLB_DETOUR_NO_FAST_PATH;

	if (unlikely(!qlb_may_enter(pkt, backend, action) ||
		     qlb_is_martian(&request->src, action->v6) ||
		     !qlb_route_to_client(pkt, request, rules, own) || !own->plain ||
		     (action->by_auto && !own->uniform)))
		return QLB_DETOUR_ROUTE;

	action->endpoint = &request->dst;
	action->route = own;
	action->dev = qlb_route_dev(own);
	return qlb_resolve_hop(pkt, action);
}

/*
 * Makes the changes that both emitters share, to the packet of @len bytes at @ip. @partial means
 * CHECKSUM_PARTIAL.
 */
static __always_inline void qlb_apply(const struct qlb_packet *pkt,
				      const struct qlb_backend *backend,
				      const struct qlb_fast_action *action, void *ip,
				      unsigned int len, bool partial)
{
	bool v6 = action->v6, forth = action->dir == IP_CT_DIR_ORIGINAL;
	void *l4 = ip + qlb_ip_header_len(v6);
	struct qlb_flow *flow = action->flow;

	qlb_decrease_ttl(ip, v6);
	if (action->method == QLB_REWRITE || action->method == QLB_TRANSLATE)
		qlb_replace_endpoint(ip, l4, partial, v6, action->protocol,
				     forth ? QLB_DST : QLB_SRC, action->endpoint);
	if (action->method != QLB_TRANSLATE)
		return;

	if (test_bit(IPS_SRC_NAT_BIT, &action->ct->status))
		qlb_replace_endpoint(ip, l4, partial, v6, IPPROTO_UDP, forth ? QLB_SRC : QLB_DST,
				     forth ? &flow->reply.key.tuple.dst :
					     &flow->request.key.tuple.src);
	qlb_nat_renew(pkt, backend, flow, action->ct, action->dir, len);
}

static __always_inline void qlb_emit_frame(const struct qlb_packet *pkt,
					   const struct qlb_backend *backend,
					   const struct qlb_fast_action *action)
{
	const struct qlb_wrapping *wrapping = &action->wrapping;
	struct qlb_frame *frame = action->frame;
	unsigned int gue_len = frame->len + QLB_GUE_LEN;
	void *ip = pkt->frame_ip;
	struct udphdr *gue = ip - QLB_GUE_LEN;

	if (qlb_frame_is_virtual(frame))
		qlb_frame_finish_checksum(frame);
	qlb_apply(pkt, backend, action, ip, frame->len, false);
	if (action->method == QLB_TRANSLATE)
		nf_ct_put(action->ct);
	if (action->method != QLB_WRAP) {
		qlb_frame_send(frame, action->neigh, ip, action->v6);
		return;
	}

	qlb_write_outer_headers(ip, frame->len, action->v6, wrapping, &action->route->src);
	if (wrapping->v6 && wrapping->gue_dst_port)
		gue->check = udp_v6_check(gue_len, &action->route->src.in6, &wrapping->dst->in6,
					  csum_partial(gue, gue_len, 0)) ?: CSUM_MANGLED_0;
	qlb_frame_send(frame, action->neigh, ip - qlb_overhead(action), wrapping->v6);
}

/* With "auto", the host's statistics and the packet's priority are as on the normal path. */
static __always_inline void qlb_do_as_host(const struct qlb_packet *pkt,
					   const struct qlb_fast_action *action, bool v6)
{
	struct net *net = pkt->state->net;
	struct sk_buff *skb = pkt->skb;

	if (v6) {
		if (qlb_must_match_host(action))
			__IP6_INC_STATS(net, __in6_dev_get(action->dev),
					IPSTATS_MIB_OUTFORWDATAGRAMS);
		__IP6_UPD_PO_STATS(net, __in6_dev_get(action->dev), IPSTATS_MIB_OUT, skb->len);
		return;
	}
	if (qlb_must_match_host(action)) {
		__IP_INC_STATS(net, IPSTATS_MIB_OUTFORWDATAGRAMS);
		if (READ_ONCE(net->ipv4.sysctl_ip_fwd_update_priority))
			skb->priority = rt_tos2priority(((const struct iphdr *)skb->data)->tos);
	} else if (action->method == QLB_WRAP) {
		qlb_count_out_request(net);
	}
	__IP_UPD_PO_STATS(net, IPSTATS_MIB_OUT, skb->len);
}

/* Sends the packet straight to the next hop's neighbour, past all remaining hooks. */
static __always_inline void qlb_emit_skb(const struct qlb_packet *pkt,
					 const struct qlb_backend *backend,
					 const struct qlb_fast_action *action)
{
	bool v6 = action->method == QLB_WRAP ? action->wrapping.v6 : action->v6;
	const struct qlb_route *route = action->route;
	struct sk_buff *skb = pkt->skb;

	qlb_apply(pkt, backend, action, skb->data, skb->len, skb->ip_summed == CHECKSUM_PARTIAL);
	skb_forward_csum(skb);
	skb_clear_tstamp(skb);
	/* With "auto", a bridge's chains and traffic control see the entry as ever. */
	if (action->method == QLB_TRANSLATE && action->by_auto) {
		qlb_set_conntrack(skb, action->ct,
				  action->dir == IP_CT_DIR_REPLY ? IP_CT_ESTABLISHED_REPLY :
								   IP_CT_ESTABLISHED);
	} else {
		qlb_untrack(skb);
		if (action->method == QLB_TRANSLATE)
			nf_ct_put(action->ct);
	}
	if (action->method == QLB_WRAP) {
		skb_set_transport_header(skb, qlb_ip_header_len(action->v6));
		qlb_wrap(skb, &action->wrapping, &route->src);
	}
	if (action->by_auto)
		qlb_do_as_host(pkt, action, v6);

	skb_dst_drop(skb);
	if (route->dst && !action->without_dst)
		skb_dst_set_noref(skb, route->dst);
	skb_ext_reset(skb);
	skb->dev = action->dev;
	/*
	 * The cached link header has the next hop's EtherType, so skip it if the families differ.
	 */
	neigh_output(action->neigh, skb, route->hop_v6 != v6);
}

static __always_inline void qlb_emit(const struct qlb_packet *pkt,
				     const struct qlb_backend *backend,
				     const struct qlb_fast_action *action)
{
	if (action->xdp)
		qlb_emit_frame(pkt, backend, action);
	else
		qlb_emit_skb(pkt, backend, action);
}

static __always_inline enum qlb_detour qlb_send_by(struct qlb_packet *pkt,
						   const struct qlb_backend *backend,
						   struct qlb_fast_action action,
						   enum qlb_method method, struct qlb_own *own)
{
	enum qlb_detour detour;

	action.method = method;
	detour = qlb_resolve_request(pkt, backend, &action, own);
	if (likely(!detour))
		qlb_emit(pkt, backend, &action);
	else
		nf_ct_put(action.ct);
	return detour;
}

/* The fast path of a client's packet, in whichever mode the service has. */
static __always_inline enum qlb_detour qlb_send_request(struct qlb_packet *pkt,
							const struct qlb_backend *backend,
							struct qlb_fast_action action)
{
	enum qlb_detour detour = qlb_resolve_packet(pkt, &action);
	struct qlb_own own __uninitialized;
	u8 mode = pkt->service->set.mode;

	if (detour)
		return detour;
	if (mode == QLB_MODE_NAT)
		return qlb_send_by(pkt, backend, action, QLB_TRANSLATE, &own);
	if (mode == QLB_MODE_DIRECT)
		return qlb_send_by(pkt, backend, action, QLB_AS_IS, &own);
	if (qlb_mode_is_tunnel(mode))
		return qlb_send_by(pkt, backend, action, QLB_WRAP, &own);
	return qlb_send_by(pkt, backend, action, QLB_REWRITE, &own);
}

/*
 * The same for a reply to @request, which is counted if it is sent. In nat, @action has the flow
 * and its entry.
 */
static __always_inline enum qlb_detour qlb_send_reply(const struct qlb_packet *pkt,
						      const struct qlb_backend *backend,
						      const struct qlb_tuple *request,
						      struct qlb_fast_action action)
{
	struct qlb_route own __uninitialized;
	enum qlb_detour detour;

	action.dir = IP_CT_DIR_REPLY;
	detour = qlb_resolve_packet(pkt, &action) ?:
		 qlb_resolve_reply(pkt, backend, request, &action, &own);
	if (detour)
		return detour;

	__qlb_count_traffic(pkt->service->stats, backend, action.v6, action.protocol == IPPROTO_TCP,
			    QLB_OUT,
			    action.xdp ? (struct qlb_volume){ 1, action.frame->len } :
					 qlb_packet_volume(pkt));
	qlb_emit(pkt, backend, &action);
	return QLB_NO_DETOUR;
}

/* A service with "fast-path: true" counts the packets that had to take the normal path. */
static inline void qlb_count_detour(const struct qlb_packet *pkt, enum qlb_detour detour)
{
	if (pkt->service->set.always_fast && detour != QLB_DETOUR_NEW_FLOW &&
	    !qlb_packet_is_probe(pkt))
		qlb_count_event(pkt->service, QLB_EVENT_SLOW_PATH);
}

/* Sends a client's skb by the fast path, or else the normal one. Any drop has been counted. */
static __always_inline unsigned int __qlb_forward(struct qlb_packet *pkt,
						  const struct qlb_backend *backend, bool v6,
						  u8 protocol)
{
	enum qlb_detour detour =
		qlb_send_request(pkt, backend,
				 (struct qlb_fast_action){ .v6 = v6, .protocol = protocol });
	u8 mode = pkt->service->set.mode;

	if (!detour)
		return NF_STOLEN;

	qlb_count_detour(pkt, detour);
	if (mode == QLB_MODE_NAT)
		return qlb_nat_forward(pkt, backend);
	return qlb_mode_is_dsr(mode) ? qlb_dsr_forward(pkt, backend) :
				       qlb_stateless_forward(pkt, backend);
}

/* The same, compiled once for any packet. */
unsigned int qlb_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

#endif
