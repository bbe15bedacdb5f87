// SPDX-License-Identifier: GPL-2.0-only
/*
 * The steps of receive.c, for an XDP frame in the driver. Only a short-header datagram whose
 * backend and next hop are known is served here, and only for a service with "fast-path: true". Any
 * other frame is passed up unchanged to the netfilter hook, which defines the right behaviour, and
 * the reason is counted. Nothing is ever dropped. Start reading at serve(), near the end.
 */

#include "forward/forward.h"
#include "orphan.h"
#include "peers.h"
#include "rebinding.h"
#include "receive.h"
#include "sample.h"
#include "search/search.h"
#include "search/traits.h"
#include "xdp.h"

static u8 *payload(const struct qlb_frame *frame, bool v6)
{
	return frame->pkt.frame_ip + qlb_ip_header_len(v6) + sizeof(struct udphdr);
}

static __always_inline struct qlb_fast_action action_for(struct qlb_frame *frame, bool v6)
{
	return (struct qlb_fast_action){ frame, .xdp = true, .v6 = v6, .protocol = IPPROTO_UDP };
}

/* Makes IP's input checks, and checks that the datagram fills the frame and has a hop left. */
static bool is_whole(const struct qlb_frame *frame, bool v6)
{
	const struct udphdr *udp = frame->pkt.frame_ip + qlb_ip_header_len(v6);
	unsigned int udp_len = frame->len - qlb_ip_header_len(v6);
	const struct ipv6hdr *ip6 = frame->pkt.frame_ip;
	const struct iphdr *ip = frame->pkt.frame_ip;

	if (udp_len < sizeof(*udp) + QLB_DATAGRAM_MIN || ntohs(udp->len) != udp_len ||
	    xdp_buff_has_frags(frame->xdp))
		return false;
	if (v6)
		return ip6->version == 6 && ntohs(ip6->payload_len) == udp_len &&
		       ip6->hop_limit > 1;
	return ip->version == 4 && ntohs(ip->tot_len) == frame->len && ip->ttl > 1 &&
	       !qlb_ipv4_header_csum(ip);
}

/* The checks that requests and replies share. @arrival is qlb_frame_arrive()'s answer. */
static enum qlb_detour vet(const struct qlb_frame *frame, enum qlb_detour arrival, bool v6)
{
	const struct inet6_dev *link = v6 ? __in6_dev_get(frame->state.in) : NULL;

	if (qlb_packet_is_tcp(&frame->pkt))
		return QLB_DETOUR_TCP;
	if (unlikely(arrival))
		return arrival;
	if (unlikely(!is_whole(frame, v6) || !frame->pkt.tuple.src.port ||
		     qlb_is_martian(&frame->pkt.tuple.src, v6)))
		return xdp_buff_has_frags(frame->xdp) ? QLB_DETOUR_MULTI_BUFFER :
							QLB_DETOUR_ODD_PACKET;
	if (unlikely(*payload(frame, v6) & QLB_QUIC_LONG_FORM)) {
		qlb_frame_note_handshake(frame);
		return QLB_DETOUR_HANDSHAKE;
	}
	if (qlb_frame_is_behind_handshake(frame))
		return QLB_DETOUR_BEHIND_HANDSHAKE;
	return v6 && unlikely(!link || READ_ONCE(link->cnf.disable_ipv6)) ? QLB_DETOUR_ROUTE :
									    QLB_NO_DETOUR;
}

/* A packet that would make a pin or concern a search is left to the hook. */
static noinline __flatten enum qlb_detour balance_by_rules(struct qlb_frame *frame,
							   struct qlb_decoded decoded)
{
	struct qlb_packet *pkt = &frame->pkt;
	bool v6 = qlb_packet_is_v6(pkt), greased = qlb_quic_is_greased(payload(frame, v6));
	struct qlb_plan plan __uninitialized;
	enum qlb_detour detour;

	qlb_plan_init(&plan, pkt->service, &pkt->tuple, qlb_short_header(payload(frame, v6)),
		      decoded);
	qlb_decide(&plan);
	if (!plan.backend || plan.step == QLB_MAKE_PIN || plan.watched ||
	    (plan.in_doubt && (qlb_may_start_search(pkt->service) || qlb_pin_at_old_port(&plan))))
		return QLB_DETOUR_UNDECIDED;
	if (plan.in_doubt && frame->len - qlb_payload_offset(pkt) <= QLB_SAMPLE_MAX &&
	    qlb_sample_is_due(pkt, &plan))
		return QLB_DETOUR_UNDECIDED;

	pkt->flow = plan.pin.flow;
	detour = qlb_send_request(pkt, plan.backend, action_for(frame, v6));
	if (unlikely(detour))
		return detour;

	qlb_commit_plan(&plan);
	if (unlikely(plan.in_doubt || greased) && pkt->service->searches &&
	    plan.step == QLB_FOLLOW_PIN)
		qlb_traits_see_request(&plan, greased);
	qlb_trace_plan(&plan);
	qlb_count_plan(&plan, v6, (struct qlb_volume){ 1, frame->len });
	return QLB_NO_DETOUR;
}

static enum qlb_detour balance(struct qlb_frame *frame, bool v6)
{
	const struct ethhdr *eth = frame->xdp->data;
	struct qlb_packet *pkt = &frame->pkt;
	struct qlb_plan plan __uninitialized;
	enum qlb_detour detour;

	if (qlb_answers_this_host(pkt))
		return QLB_DETOUR_ODD_PACKET;

	qlb_begin_plan(&plan, pkt, qlb_short_header(payload(frame, v6)));
	if (!qlb_named_backend(plan.decoded) && pkt->service->set.mode == QLB_MODE_DIRECT &&
	    qlb_sent_by_neighbour(pkt, eth->h_source))
		return QLB_DETOUR_ROUTE;
	if (unlikely(!qlb_decide_steady(&plan)))
		return balance_by_rules(frame, plan.decoded);

	pkt->flow = plan.pin.flow;
	detour = qlb_send_request(pkt, plan.backend, action_for(frame, v6));
	if (unlikely(detour))
		return detour;

	qlb_commit_steady(&plan);
	qlb_trace_plan(&plan);
	qlb_count_plan(&plan, v6, (struct qlb_volume){ 1, frame->len });
	return QLB_NO_DETOUR;
}

/* While an owner is sought for the client, the search weighs each reply. */
static enum qlb_detour send_reply(const struct qlb_backend *backend,
				  const struct qlb_tuple *request, struct qlb_fast_action action,
				  enum qlb_method method)
{
	const struct qlb_packet *pkt = &action.frame->pkt;
	struct qlb_searches *searches = pkt->service->searches;

	if (searches && atomic_read(&searches->table.nelems) && qlb_search_find(searches, request))
		return QLB_DETOUR_UNDECIDED;

	action.method = method;
	return qlb_send_reply(pkt, backend, request, action);
}

static enum qlb_detour reply(struct qlb_frame *frame, const struct qlb_match *from, bool v6)
{
	struct qlb_fast_action action = action_for(frame, v6);
	struct qlb_packet *pkt = &frame->pkt;
	const struct qlb_backend *backend;
	enum qlb_detour detour;

	if (from->roles & QLB_ROLE_STATELESS)
		return send_reply(from->backend,
				  &(struct qlb_tuple){ pkt->tuple.dst, *from->listener }, action,
				  QLB_REWRITE);

	/* Several services may share the backend, so the flow's record names the service. */
	action.flow = qlb_nat_flow_of_reply(pkt);
	backend = likely(action.flow) ? qlb_nat_replier(pkt, action.flow, from) : NULL;
	if (backend && unlikely(READ_ONCE(action.flow->rebinding)))
		return QLB_DETOUR_UNDECIDED;

	action.ct = likely(backend) ? qlb_flow_entry(action.flow) : NULL;
	if (unlikely(!action.ct))
		return QLB_DETOUR_NEW_FLOW;

	detour = likely(pkt->service->set.always_fast) ?
		 send_reply(backend, &action.flow->request.key.tuple, action, QLB_TRANSLATE) :
		 QLB_DETOUR_NO_FAST_PATH;
	if (unlikely(detour))
		nf_ct_put(action.ct);
	return detour;
}

/* Compiled apart, so that requests pay for none of it. */
static noinline __flatten enum qlb_detour reply_any(struct qlb_frame *frame,
						    const struct qlb_match *from)
{
	struct qlb_resolved room __uninitialized;

	if (unlikely(from->roles & QLB_ROLE_RANGE))
		from = qlb_match_resolve(from, frame->pkt.tuple.src.port, &room);
	return qlb_packet_is_v6(&frame->pkt) ? reply(frame, from, true) : reply(frame, from, false);
}

static int serve(struct qlb_frame *frame, const struct vlan_ethhdr *tagged, void *ip, bool v6,
		 struct qlb_xdp_exit *exit)
{
	struct qlb_packet *pkt = &frame->pkt;
	const struct qlb_config *config;
	const struct qlb_match *match;
	enum qlb_detour detour;
	struct qlb_sides sides;
	struct qlb_net *qn;

	frame->len = frame->xdp->data_end - ip;
	if (!qlb_is_plain(ip, frame->len, v6))
		return XDP_PASS;

	detour = qlb_frame_arrive(frame, tagged);
	qn = qlb_net_rcu(dev_net(frame->state.in));
	config = rcu_dereference(qn->config);
	sides = qlb_match_plain(config, ip, v6);
	match = sides.to ?: sides.from;
	if (sides.to ? !(match->roles & QLB_ROLE_LISTENER) :
		       !match || match->roles & QLB_ROLE_LISTENER ||
		       !(match->roles & (QLB_ROLE_TRACKED | QLB_ROLE_STATELESS)))
		return XDP_PASS;

	frame->state.hook = NF_INET_PRE_ROUTING;
	frame->state.pf = v6 ? NFPROTO_IPV6 : NFPROTO_IPV4;
	frame->state.net = qn->net;
	frame->state.out = NULL;
	pkt->skb = NULL;
	pkt->frame_ip = ip;
	qlb_read_plain(pkt, ip, v6, qn, &frame->state, config, match);

	/*
	 * The match of a backend that several listeners share has no listener, and perhaps the
	 * wrong service. reply() then checks fast-path, once the flow's record has named the
	 * service.
	 */
	if (!pkt->service->set.always_fast && (sides.to || match->listener))
		detour = QLB_DETOUR_NO_FAST_PATH;
	else
		detour = vet(frame, detour, v6);
	if (likely(!detour))
		detour = sides.to ? balance(frame, v6) : reply_any(frame, match);

	qlb_cpu_add(pkt->service->stats->xdp[detour], 1);
	if (unlikely(detour))
		return XDP_PASS;

	*exit = frame->exit;
	return frame->exit.ifindex ? XDP_REDIRECT : XDP_TX;
}

/* vet() refuses every frame that has fragments, so this only counts it for its service. */
static noinline int count_fragments(struct xdp_buff *xdp, struct qlb_xdp_exit *exit)
{
	struct xdp_buff view;

	return qlb_frame_view_fragment(xdp, &view) ? qlb_xdp_serve(&view, exit) : XDP_PASS;
}

noinline __flatten int qlb_xdp_serve(struct xdp_buff *xdp, struct qlb_xdp_exit *exit)
{
	const struct vlan_ethhdr *tagged = xdp->data;
	struct qlb_frame frame __uninitialized;
	void *ip = xdp->data + ETH_HLEN;
	int action = XDP_PASS;
	__be16 type;

	if (unlikely(xdp->data + VLAN_ETH_HLEN > xdp->data_end))
		return count_fragments(xdp, exit);

	frame.xdp = xdp;
	type = tagged->h_vlan_proto;
	if (eth_type_vlan(type)) {
		type = tagged->h_vlan_encapsulated_proto;
		ip += VLAN_HLEN;
	} else {
		tagged = NULL;
	}

	/* XDP runs with bottom halves off, which is an RCU section to all but lockdep. */
	if (IS_ENABLED(CONFIG_PROVE_RCU))
		rcu_read_lock();
	if (type == htons(ETH_P_IP))
		action = serve(&frame, tagged, ip, false, exit);
	else if (type == htons(ETH_P_IPV6))
		action = serve(&frame, tagged, ip, true, exit);
	if (IS_ENABLED(CONFIG_PROVE_RCU))
		rcu_read_unlock();
	return action;
}
