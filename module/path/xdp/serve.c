// SPDX-License-Identifier: GPL-2.0-only
/*
 * The second door to match, decode and choose: a frame in the driver. Only a short-header
 * datagram whose backend and next hop are known is served here. Any other is passed up to
 * the hook, which stays the reference. So nothing is changed or counted until the last
 * check has passed, and nothing is ever dropped. Start reading at serve(), near the end.
 *
 * The flattened functions get a copy of each step for each family, in which @v6 is a constant.
 */

#include <net/addrconf.h>
#include <net/ip6_checksum.h>

#include "core/choose.h"
#include "core/trace.h"
#include "forward/fast/frame.h"
#include "forward/fast/nat.h"
#include "forward/tunnel.h"
#include "path/batch.h"
#include "path/orphan.h"
#include "path/peers.h"
#include "path/plain.h"
#include "search/search.h"
#include "search/traits.h"
#include "serve.h"

static u8 *payload(const struct qlb_frame *frame, bool v6)
{
	return frame->pkt.frame_ip + qlb_ip_header_len(v6) + sizeof(struct udphdr);
}

static struct qlb_volume volume_of(const struct qlb_frame *frame)
{
	return (struct qlb_volume){ 1, frame->len };
}

/* What IP's input would check, and that the datagram fills the frame and has a hop left. */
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
		return ip6->version == 6 && ntohs(ip6->payload_len) == udp_len && ip6->hop_limit > 1;
	return ip->version == 4 && ntohs(ip->tot_len) == frame->len && ip->ttl > 1 &&
	       !qlb_ipv4_header_csum(ip);
}

static bool may_forward(const struct qlb_packet *pkt, bool v6)
{
	const struct inet6_dev *link = v6 ? __in6_dev_get(pkt->state->in) : NULL;

	return (!v6 || (link && !READ_ONCE(link->cnf.disable_ipv6))) && qlb_is_forwarding(pkt, v6) &&
	       !qlb_has_ipsec(pkt->state->net);
}

/* What requests and replies are both checked for. @arrival is qlb_frame_arrive()'s answer. */
static enum qlb_xdp vet(const struct qlb_frame *frame, enum qlb_xdp arrival, bool v6)
{
	if (qlb_packet_is_tcp(&frame->pkt))
		return QLB_XDP_TCP;
	if (unlikely(arrival))
		return arrival;
	if (unlikely(!is_whole(frame, v6) || !frame->pkt.tuple.src.port ||
		     qlb_is_martian(&frame->pkt.tuple.src, v6)))
		return xdp_buff_has_frags(frame->xdp) ? QLB_XDP_MULTI_BUFFER : QLB_XDP_ODD_PACKET;
	if (unlikely(*payload(frame, v6) & QLB_QUIC_LONG_FORM)) {
		qlb_frame_note_handshake(frame);
		return QLB_XDP_HANDSHAKE;
	}
	if (qlb_frame_is_behind_handshake(frame))
		return QLB_XDP_BEHIND_HANDSHAKE;
	return likely(may_forward(&frame->pkt, v6)) ? QLB_XDP_SERVED : QLB_XDP_ROUTE;
}

static enum qlb_xdp take_route(struct qlb_frame *frame, const struct qlb_route *route, bool tunnel)
{
	if (unlikely(!qlb_hop_of_route(&frame->hop, route)))
		return QLB_XDP_ROUTE;

	frame->only_hop = route->uniform;
	if (tunnel)
		frame->tunnel_source = route->src;
	return QLB_XDP_SERVED;
}

static unsigned int take_fresh_route(struct qlb_packet *pkt, const struct qlb_backend *backend,
				     const struct qlb_route *route)
{
	return take_route(container_of(pkt, struct qlb_frame, pkt), route, true);
}

/* A frame has not been through the firewall, and so lacks any mark that it would get there. */
static noinline enum qlb_xdp look_up_route(struct qlb_frame *frame, const struct qlb_backend *backend)
{
	struct qlb_packet *pkt = &frame->pkt;
	const struct qlb_endpoint *to = qlb_backend_address(backend, qlb_packet_is_v6(pkt));

	if (qlb_has_mark_rules(pkt->state->net, qlb_is_v6(to)))
		return QLB_XDP_MARK_RULE;
	return qlb_with_route(pkt, backend, take_fresh_route);
}

static enum qlb_xdp aim_at_backend(struct qlb_frame *frame, const struct qlb_backend *backend,
				   unsigned int overhead, bool v6)
{
	const struct qlb_route *route = qlb_route_cached(&frame->pkt, backend, v6);

	return (likely(route) ? take_route(frame, route, overhead) : look_up_route(frame, backend)) ?:
	       qlb_frame_aim(frame, overhead);
}

static enum qlb_xdp aim_at_client(struct qlb_frame *frame, const struct qlb_endpoint *listener,
				  const struct qlb_endpoint *client, bool v6)
{
	const struct qlb_packet *pkt = &frame->pkt;

	/* While an owner is sought for the client, the search weighs each reply. */
	if (pkt->service->searches && atomic_read(&pkt->service->searches->table.nelems) &&
	    qlb_search_find(pkt->service->searches, &(struct qlb_tuple){ *client, *listener }))
		return QLB_XDP_UNDECIDED;
	if (qlb_has_mark_rules(pkt->state->net, v6))
		return QLB_XDP_MARK_RULE;
	if (unlikely(!qlb_hop_to_client(&frame->hop, pkt, listener, client)))
		return QLB_XDP_ROUTE;
	return qlb_frame_aim(frame, 0);
}

static void translate(struct qlb_frame *frame, const struct qlb_backend *backend, struct qlb_flow *flow,
		      struct nf_conn *ct, enum ip_conntrack_dir dir, bool v6)
{
	qlb_nat_renew(&frame->pkt, backend, flow, ct, dir, frame->len);
	qlb_frame_take_hop(frame, v6);
	qlb_nat_translate(frame->pkt.frame_ip, v6, false, flow, ct, dir);
	qlb_frame_send(frame, frame->pkt.frame_ip, v6);
}

static enum qlb_xdp forward_nat(struct qlb_frame *frame, const struct qlb_backend *backend,
				bool v6)
{
	struct qlb_flow *flow;
	struct nf_conn *ct;

	flow = qlb_nat_fast_flow(&frame->pkt, backend, frame->hop.dev, frame->only_hop, v6, &ct);
	if (unlikely(!flow))
		return QLB_XDP_NEW_FLOW;

	translate(frame, backend, flow, ct, IP_CT_DIR_ORIGINAL, v6);
	nf_ct_put(ct);
	return QLB_XDP_SERVED;
}

static enum qlb_xdp forward_tunnel(struct qlb_frame *frame, const struct qlb_backend *backend,
				   bool v6)
{
	struct qlb_wrapping wrapping = qlb_wrapping_for(&frame->pkt, backend, v6);
	unsigned int overhead = qlb_wrapping_len(&wrapping), len = frame->len + QLB_GUE_LEN;
	enum qlb_xdp outcome = aim_at_backend(frame, backend, overhead, v6);
	void *inner = frame->pkt.frame_ip;
	struct udphdr *udp = inner - QLB_GUE_LEN;

	if (unlikely(outcome))
		return outcome;

	qlb_frame_take_hop(frame, v6);
	qlb_write_outer_headers(inner, frame->len, v6, &wrapping, &frame->tunnel_source);
	if (wrapping.v6 && wrapping.gue_dst_port)
		udp->check = udp_v6_check(len, &frame->tunnel_source.in6, &wrapping.dst->in6,
					  csum_partial(udp, len, 0)) ?: CSUM_MANGLED_0;
	qlb_frame_send(frame, inner - overhead, wrapping.v6);
	return QLB_XDP_SERVED;
}

/* In whichever mode the service has. Unless it is served, the frame is left as it was. */
static enum qlb_xdp forward(struct qlb_frame *frame, const struct qlb_backend *backend, bool v6)
{
	u8 mode = frame->pkt.service->set.mode;
	enum qlb_xdp outcome;

	if (qlb_mode_is_tunnel(mode))
		return forward_tunnel(frame, backend, v6);

	outcome = aim_at_backend(frame, backend, 0, v6);
	if (unlikely(outcome))
		return outcome;
	if (mode == QLB_MODE_NAT)
		return forward_nat(frame, backend, v6);

	qlb_frame_take_hop(frame, v6);
	if (mode != QLB_MODE_DIRECT) {
		struct qlb_endpoint to = qlb_udp_destination(&frame->pkt, backend, v6);

		qlb_replace_udp_endpoint(frame->pkt.frame_ip, v6, false, QLB_DST, &to);
	}
	qlb_frame_send(frame, frame->pkt.frame_ip, v6);
	return QLB_XDP_SERVED;
}

/* For a CID that names no backend. Making a pin, and starting a search, are the hook's to do. */
static enum qlb_xdp recall_and_forward(struct qlb_frame *frame, const struct qlb_layout *layout,
				       bool v6)
{
	struct qlb_packet *pkt = &frame->pkt;
	struct qlb_choice choice = {
		.service = pkt->service,
		.tuple = &pkt->tuple,
		.header = { payload(frame, v6) + 1, QLB_CID_MAX, QLB_QUIC_SHORT },
		.decoded.layout = layout,
	};
	bool greased = qlb_quic_is_greased(payload(frame, v6));
	const struct qlb_backend *backend;
	struct qlb_recollection found __uninitialized;
	enum qlb_xdp outcome;

	backend = qlb_recall(&choice, &found);
	pkt->flow = choice.flow;
	outcome = backend ? forward(frame, backend, v6) : QLB_XDP_UNDECIDED;
	if (unlikely(outcome))
		return outcome;

	qlb_recall_confirm(&choice, &found);
	if (unlikely(choice.in_doubt || greased) && pkt->service->searches && choice.follows_pin)
		qlb_traits_see_request(&choice, backend, greased);
	trace_qlb_route(pkt->service, &pkt->tuple, choice.header.dcid, QLB_CID_MAX, choice.rule, backend);
	qlb_count_routed(pkt, v6, backend, NULL, choice.rule, volume_of(frame));
	return QLB_XDP_SERVED;
}

/* Compiled apart, so that the two short cuts pay for none of it. */
static noinline __flatten enum qlb_xdp balance_by_table(struct qlb_frame *frame,
							const struct qlb_layout *layout)
{
	return qlb_packet_is_v6(&frame->pkt) ? recall_and_forward(frame, layout, true) :
					       recall_and_forward(frame, layout, false);
}

static enum qlb_xdp balance_by_pin(struct qlb_frame *frame, const struct qlb_layout *layout, bool v6)
{
	const struct ethhdr *eth = frame->xdp->data;
	const u8 *datagram = payload(frame, v6);
	struct qlb_packet *pkt = &frame->pkt;
	const struct qlb_backend *backend;
	enum qlb_xdp outcome;
	enum qlb_rule rule;

	if (pkt->service->set.mode == QLB_MODE_DIRECT && qlb_sent_by_neighbour(pkt, eth->h_source))
		return QLB_XDP_ROUTE;

	backend = layout ? NULL : qlb_steady_pin(pkt->service, &pkt->tuple, datagram, &pkt->flow);
	if (unlikely(!backend))
		return balance_by_table(frame, layout);

	outcome = forward(frame, backend, v6);
	if (unlikely(outcome))
		return outcome;

	rule = qlb_follow_steady_pin(pkt->service, pkt->flow, backend);
	trace_qlb_route(pkt->service, &pkt->tuple, datagram + 1, QLB_CID_MAX, rule, backend);
	qlb_count_routed(pkt, v6, backend, NULL, rule, volume_of(frame));
	return QLB_XDP_SERVED;
}

static enum qlb_xdp balance(struct qlb_frame *frame, bool v6)
{
	const u8 *cid = payload(frame, v6) + 1;
	struct qlb_packet *pkt = &frame->pkt;
	struct qlb_decoded decoded __uninitialized;
	enum qlb_xdp outcome;

	if (qlb_answers_this_host(pkt))
		return QLB_XDP_ODD_PACKET;

	qlb_decode(pkt->service, cid, QLB_CID_MAX, &decoded);
	if (!decoded.backend)
		return balance_by_pin(frame, decoded.layout, v6);

	outcome = forward(frame, decoded.backend, v6);
	if (unlikely(outcome))
		return outcome;

	this_cpu_write(*decoded.place->last_used, jiffies);
	trace_qlb_route(pkt->service, &pkt->tuple, cid, QLB_CID_MAX, QLB_RULE_DECODED, decoded.backend);
	qlb_count_routed(pkt, v6, decoded.backend, decoded.layout, QLB_RULE_DECODED, volume_of(frame));
	return QLB_XDP_SERVED;
}

static enum qlb_xdp reply_stateless(struct qlb_frame *frame, const struct qlb_match *from, bool v6)
{
	struct qlb_packet *pkt = &frame->pkt;
	enum qlb_xdp outcome;

	/* IPv4 refuses a packet from outside that claims one of this host's addresses. */
	if (!v6 && qlb_is_host_address(pkt->state, &pkt->tuple.src))
		return QLB_XDP_ODD_PACKET;

	outcome = aim_at_client(frame, from->listener, &pkt->tuple.dst, v6);
	if (unlikely(outcome))
		return outcome;

	qlb_frame_take_hop(frame, v6);
	qlb_replace_udp_endpoint(pkt->frame_ip, v6, false, QLB_SRC, from->listener);
	qlb_frame_send(frame, pkt->frame_ip, v6);
	__qlb_count_traffic(pkt->service->stats, from->backend, v6, false, QLB_OUT, volume_of(frame));
	return QLB_XDP_SERVED;
}

/* The record says which service it is of, as several may have the backend. */
static enum qlb_xdp reply_tracked(struct qlb_frame *frame, const struct qlb_match *from, bool v6)
{
	struct qlb_packet *pkt = &frame->pkt;
	struct qlb_flow *flow = qlb_nat_flow_of_reply(pkt);
	const struct qlb_backend *backend = likely(flow) ? qlb_nat_replier(pkt, flow, from) : NULL;
	struct nf_conn *ct = likely(backend) ? qlb_flow_entry(flow) : NULL;
	enum qlb_xdp outcome;

	if (unlikely(!ct))
		return QLB_XDP_NEW_FLOW;

	if (likely(pkt->service->set.fast_path && qlb_ct_is_accepted(ct)))
		outcome = aim_at_client(frame, &flow->request.key.tuple.dst, &flow->request.key.tuple.src, v6);
	else
		outcome = pkt->service->set.fast_path ? QLB_XDP_NEW_FLOW : QLB_XDP_NO_FAST_PATH;
	if (likely(!outcome)) {
		translate(frame, backend, flow, ct, IP_CT_DIR_REPLY, v6);
		__qlb_count_traffic(pkt->service->stats, backend, v6, false, QLB_OUT, volume_of(frame));
	}
	nf_ct_put(ct);
	return outcome;
}

static noinline __flatten enum qlb_xdp reply(struct qlb_frame *frame, const struct qlb_match *from)
{
	bool v6 = qlb_packet_is_v6(&frame->pkt);

	if (from->roles & QLB_ROLE_STATELESS)
		return v6 ? reply_stateless(frame, from, true) : reply_stateless(frame, from, false);
	return v6 ? reply_tracked(frame, from, true) : reply_tracked(frame, from, false);
}

static const struct qlb_match *if_listener(const struct qlb_match *to)
{
	return to->roles & QLB_ROLE_LISTENER ? to : NULL;
}

static const struct qlb_match *if_translated(const struct qlb_match *from)
{
	return from && from->roles & (QLB_ROLE_TRACKED | QLB_ROLE_STATELESS) &&
	       !(from->roles & QLB_ROLE_LISTENER) ? from : NULL;
}

static noinline const struct qlb_match *match_ranges(const struct qlb_config *config,
						     const void *ip, bool v6,
						     struct qlb_resolved *room)
{
	struct qlb_endpoint src = qlb_plain_endpoint(ip, v6, QLB_SRC);
	struct qlb_endpoint dst = qlb_plain_endpoint(ip, v6, QLB_DST);
	const struct qlb_match *found = qlb_matcher_find_range(&config->matcher, &dst, QLB_ROLES_ANY);

	if (found)
		return if_listener(found);

	found = qlb_matcher_find(&config->matcher, &src, QLB_ROLE_TRACKED | QLB_ROLE_STATELESS);
	return if_translated(qlb_match_resolve(found, src.port, room));
}

/* A listener that the packet goes to, or else a backend whose reply is to be translated. */
static const struct qlb_match *match(const struct qlb_config *config, const void *ip, bool v6,
				     struct qlb_resolved *room)
{
	const struct qlb_match *to = qlb_plain_match(config, ip, v6, QLB_DST);

	if (to)
		return if_listener(to);
	if (unlikely(config->matcher.has_ranges))
		return match_ranges(config, ip, v6, room);
	if (!qlb_may_be_from_backend(config, ip, v6))
		return NULL;
	return if_translated(qlb_plain_match(config, ip, v6, QLB_SRC));
}

static int serve(struct qlb_frame *frame, const struct vlan_ethhdr *tagged, void *ip, bool v6,
		 struct qlb_xdp_exit *exit)
{
	struct qlb_resolved room __uninitialized;
	const struct qlb_match *found;
	struct qlb_packet *pkt;
	enum qlb_xdp outcome;

	frame->len = frame->xdp->data_end - ip;
	if (!qlb_is_plain(ip, frame->len, v6))
		return XDP_PASS;

	outcome = qlb_frame_arrive(frame, tagged);
	frame->state.hook = NF_INET_PRE_ROUTING;
	frame->state.pf = v6 ? NFPROTO_IPV6 : NFPROTO_IPV4;
	frame->state.net = dev_net(frame->state.in);
	frame->state.out = NULL;

	pkt = &frame->pkt;
	pkt->qn = qlb_net_rcu(frame->state.net);
	pkt->config = rcu_dereference(pkt->qn->config);
	found = match(pkt->config, ip, v6, &room);
	if (!found)
		return XDP_PASS;

	pkt->skb = NULL;
	pkt->frame_ip = ip;
	pkt->state = &frame->state;
	pkt->service = found->service;
	pkt->tuple.src = qlb_plain_endpoint(ip, v6, QLB_SRC);
	pkt->tuple.dst = qlb_plain_endpoint(ip, v6, QLB_DST);
	pkt->l4off = qlb_ip_header_len(v6);
	pkt->quote_l4off = 0;
	pkt->flow = NULL;

	/* A backend that several listeners share has none recorded; the flow's record will name the service. */
	if (!pkt->service->set.fast_path && (found->listener || found->roles & QLB_ROLE_LISTENER))
		outcome = QLB_XDP_NO_FAST_PATH;
	else
		outcome = vet(frame, outcome, v6);
	if (likely(!outcome))
		outcome = found->roles & QLB_ROLE_LISTENER ? balance(frame, v6) : reply(frame, found);

	qlb_cpu_add(pkt->service->stats->xdp[outcome], 1);
	if (unlikely(outcome))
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
