// SPDX-License-Identifier: GPL-2.0-only
/*
 * A socket buffer's way through qlb. hook(), near the end, matches its endpoints against the
 * configuration. Most traffic on a host is not qlb's, so finding that out is the cheapest way
 * through.
 *
 * A client's datagram goes on to balance(): it is parsed, core/choose.c decides on its backend, and
 * forward/forward.h sends it. A backend's packet goes on to reply().
 */

#include <net/rtnetlink.h>

#include "batch.h"
#include "forward/adopt.h"
#include "forward/forward.h"
#include "guard.h"
#include "icmp.h"
#include "orphan.h"
#include "owner-search.h"
#include "peers.h"
#include "rebinding.h"
#include "receive.h"
#include "reply.h"
#include "sample.h"

/* The fast path skips routing, which would otherwise refuse most of these. */
static __always_inline bool has_bad_source(const struct qlb_packet *pkt, bool v6)
{
	return unlikely(!pkt->tuple.src.port) ||
	       (unlikely(qlb_is_martian(&pkt->tuple.src, v6)) && !qlb_packet_is_local(pkt));
}

/*
 * A health check names its backend by a zone in its mark. Outside nat mode, a backend's zone is
 * simply zone_min plus its number.
 */
static noinline unsigned int forward_probe(struct qlb_packet *pkt)
{
	const struct qlb_backend *backend =
		qlb_backend_by_number(pkt->service, pkt->skb->mark - pkt->config->zone_min);

	return backend ? qlb_forward(pkt, backend) : qlb_drop(pkt, QLB_DROP_NO_BACKEND);
}

static noinline unsigned int refuse_truncated(struct qlb_packet *pkt)
{
	unsigned int offset = qlb_payload_offset(pkt);
	int len;

	if (!pskb_may_pull(pkt->skb, offset))
		return qlb_drop(pkt,
				pkt->skb->len < offset ? QLB_DROP_MALFORMED : QLB_DROP_NO_MEMORY);

	len = qlb_payload_len(pkt);
	if (len < 0)
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	return qlb_drop(pkt, len < QLB_DATAGRAM_MIN ? QLB_DROP_TOO_SHORT : QLB_DROP_NO_MEMORY);
}

static const u8 *payload(const struct qlb_packet *pkt)
{
	return pkt->skb->data + qlb_payload_offset(pkt);
}

static bool is_under_way(const struct qlb_plan *plan)
{
	return plan->header.type == QLB_QUIC_SHORT || plan->header.type == QLB_QUIC_HANDSHAKE ||
	       plan->continuation;
}

/* For a handshake, and for a short header that qlb_decide_steady() could not place. */
static noinline unsigned int balance_by_rules(struct qlb_packet *pkt, struct qlb_quic_header header,
					      struct qlb_decoded decoded)
{
	const struct qlb_backend *own = qlb_balanced_already(pkt);
	struct qlb_volume volume = qlb_packet_volume(pkt);
	bool is_short = header.type == QLB_QUIC_SHORT;
	struct qlb_plan plan __uninitialized;
	unsigned int verdict;

	qlb_plan_init(&plan, pkt->service, &pkt->tuple, header, decoded);
	plan.continuation = !is_short &&
			    qlb_quic_is_continuation(payload(pkt), qlb_payload_len(pkt));
	if (unlikely(own)) {
		plan.backend = own;
		plan.rule = QLB_RULE_HASHED;
		goto send;
	}
	if (!qlb_named_backend(decoded) && is_under_way(&plan) && qlb_leaves_to_predecessor(pkt))
		return NF_ACCEPT;

	qlb_decide(&plan);
	/* The hash is only a guess at where a connection began, and conntrack may know. */
	if (unlikely(plan.rule == QLB_RULE_HASHED) && is_under_way(&plan) && qlb_adopt_request(pkt))
		qlb_decide(&plan);
	/* If only the client's port has changed, the flow at its old port knows the backend. */
	if (unlikely(plan.in_doubt) && pkt->service->set.hide_rebinding &&
	    qlb_hide_rebinding(pkt, &plan, &verdict))
		return verdict;

	qlb_commit_plan(&plan);
	pkt->flow = plan.pin.flow;

	/* A search needs to see handshakes, and short headers whose backend is a guess. */
	if (unlikely(plan.in_doubt || plan.watched || !is_short ||
		     qlb_quic_is_greased(payload(pkt))) &&
	    !(plan.in_doubt && qlb_take_sample(pkt, &plan))) {
		verdict = qlb_search_request(pkt, &plan);
		if (verdict != NF_ACCEPT)
			return verdict;
	}
	if (!plan.backend)
		return qlb_drop(pkt, plan.drop);
send:
	qlb_trace_plan(&plan);
	/* In nat, a handshake's entry is seldom accepted yet, so "auto" skips the fast path. */
	if (!is_short && pkt->service->set.mode == QLB_MODE_NAT && !pkt->service->set.always_fast)
		verdict = qlb_nat_forward(pkt, plan.backend);
	else
		verdict = qlb_forward(pkt, plan.backend);
	if (likely(verdict != NF_DROP))
		qlb_count_plan(&plan, qlb_packet_is_v6(pkt), volume);
	return verdict;
}

/* More packets may follow a long header, so the whole datagram is made readable. */
static noinline unsigned int balance_long(struct qlb_packet *pkt)
{
	unsigned int len = qlb_payload_len(pkt);
	struct qlb_server_id id __uninitialized;
	struct qlb_quic_header header;

	if (!pskb_may_pull(pkt->skb, qlb_payload_offset(pkt) + len))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	if (pkt->service->set.zero_rtt_packets && qlb_guard_zero_rtt(pkt, len) == NF_DROP)
		return NF_DROP;
	if (!qlb_quic_parse(payload(pkt), len, &header))
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	return balance_by_rules(pkt, header,
				qlb_decode(pkt->service, header.dcid, header.dcid_len, &id));
}

/* Balances a datagram to a listener, or a GRO batch of such datagrams. */
static __always_inline unsigned int balance(struct qlb_packet *pkt, bool v6)
{
	struct qlb_plan plan __uninitialized;
	struct qlb_volume volume;
	unsigned int verdict;

	if (has_bad_source(pkt, v6))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (qlb_packet_is_probe(pkt))
		return forward_probe(pkt);
	if (unlikely(pkt->skb->ignore_df) && !qlb_packet_is_local(pkt) &&
	    qlb_fragment_size(pkt->skb, v6))
		qlb_count_event(pkt->service, QLB_EVENT_REASSEMBLED);
	if (unlikely(!pskb_may_pull(pkt->skb, qlb_payload_offset(pkt) + QLB_DATAGRAM_MIN)))
		return refuse_truncated(pkt);
	if (qlb_is_batch(pkt) && !qlb_batch_is_uniform(pkt))
		return qlb_batch_split(pkt);
	if (unlikely(qlb_payload_len(pkt) < QLB_DATAGRAM_MIN))
		return refuse_truncated(pkt);
	if (unlikely(*payload(pkt) & QLB_QUIC_LONG_FORM))
		return balance_long(pkt);

	qlb_begin_plan(&plan, pkt, qlb_short_header(payload(pkt)));
	if (unlikely(!qlb_decide_steady(&plan) ||
		     (!plan.decoded.layout && qlb_balanced_already(pkt))))
		return balance_by_rules(pkt, plan.header, plan.decoded);

	qlb_commit_steady(&plan);
	qlb_trace_plan(&plan);
	pkt->flow = plan.pin.flow;
	volume = qlb_packet_volume(pkt);
	verdict = __qlb_forward(pkt, plan.backend, v6, IPPROTO_UDP);
	if (likely(verdict != NF_DROP))
		qlb_count_plan(&plan, v6, volume);
	return verdict;
}

static noinline unsigned int balance_ipv4(struct qlb_packet *pkt)
{
	return balance(pkt, false);
}

static noinline unsigned int balance_ipv6(struct qlb_packet *pkt)
{
	return balance(pkt, true);
}

static enum qlb_segment segment_of(const struct qlb_packet *pkt)
{
	const struct tcphdr *tcp = (const void *)(pkt->skb->data + pkt->l4off);

	if (tcp->rst)
		return QLB_SEGMENT_RST;
	if (tcp->syn && !tcp->ack)
		return QLB_SEGMENT_SYN;
	if (tcp->fin)
		return QLB_SEGMENT_FIN;
	return pkt->skb->len > pkt->l4off + __tcp_hdrlen(tcp) ? QLB_SEGMENT_DATA : QLB_SEGMENT_ACK;
}

/* The hash places a TCP connection, and its record keeps it. */
static noinline unsigned int balance_tcp(struct qlb_packet *pkt)
{
	bool tracked = qlb_mode_uses_conntrack(pkt->service->set.mode, IPPROTO_TCP);
	struct qlb_volume volume = qlb_packet_volume(pkt);
	const struct qlb_backend *backend = NULL;
	enum qlb_segment segment;
	unsigned int verdict;

	if (has_bad_source(pkt, qlb_packet_is_v6(pkt)))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (!pskb_may_pull(pkt->skb, pkt->l4off + sizeof(struct tcphdr)))
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	if (qlb_packet_is_probe(pkt))
		return forward_probe(pkt);
	if (qlb_batch_must_split(pkt))
		return qlb_batch_split(pkt);

	segment = segment_of(pkt);
	if (segment != QLB_SEGMENT_SYN && qlb_leaves_to_predecessor(pkt))
		return NF_ACCEPT;
	if (tracked && qlb_nat_track_tcp(pkt, &backend) == NF_DROP)
		return NF_DROP;

	backend = qlb_choose_tcp(pkt->service, &pkt->tuple, segment,
				 backend ?: qlb_balanced_already(pkt));
	if (!backend)
		return qlb_drop(pkt, QLB_DROP_NO_BACKEND);

	verdict = tracked ? qlb_nat_forward_tcp(pkt, backend) : qlb_forward(pkt, backend);
	if (verdict != NF_DROP)
		qlb_count_traffic(pkt, backend, true, QLB_IN, volume);
	return verdict;
}

static __always_inline unsigned int reply_stateless(struct qlb_packet *pkt,
						    const struct qlb_match *from, bool v6)
{
	const struct qlb_tuple request = { pkt->tuple.dst, *from->listener };
	const struct qlb_fast_action action = {
		.v6 = v6, .protocol = request.dst.protocol, .method = QLB_REWRITE,
	};
	unsigned int verdict;

	verdict = qlb_search_reply(pkt, from->backend, &request);
	if (unlikely(verdict != NF_ACCEPT))
		return verdict;
	if (unlikely(qlb_answers_handshake(pkt, qlb_packet_is_tcp(pkt))))
		qlb_note_answer(pkt->service, &request, from->backend, true);

	if (!qlb_send_reply(pkt, from->backend, &request, action))
		return NF_STOLEN;
	return qlb_reply_untracked(pkt, from);
}

/* One lookup tells whom a backend's packet is for, whether or not conntrack still knows. */
static __always_inline unsigned int reply_tracked(struct qlb_packet *pkt,
						  const struct qlb_match *from, bool v6)
{
	struct qlb_fast_action action = { .v6 = v6,
					  .protocol = IPPROTO_UDP,
					  .method = QLB_TRANSLATE };
	struct qlb_flow *flow = qlb_nat_flow_of_reply(pkt);
	const struct qlb_backend *backend;
	enum qlb_detour detour;
	unsigned int verdict;

	if (unlikely(!flow))
		flow = qlb_adopt_reply(pkt) ?: qlb_orphan_adopt(pkt, from);
	backend = likely(flow) ? qlb_nat_replier(pkt, flow, from) : NULL;
	if (unlikely(!backend))
		return qlb_reply_orphan(pkt, from, flow);

	if (unlikely(READ_ONCE(flow->rebinding)))
		return qlb_reply_while_rebinding(pkt, backend, flow);

	action.flow = flow;
	action.ct = qlb_flow_entry(flow);
	if (unlikely(!action.ct) && qlb_is_reply_in_users_zone(pkt))
		return NF_ACCEPT;

	verdict = qlb_search_reply(pkt, backend, &flow->request.key.tuple);
	if (unlikely(verdict != NF_ACCEPT)) {
		nf_ct_put(action.ct);
		return verdict;
	}

	/* Only the normal path runs the TCP tracker, and counts answers to handshakes. */
	if (likely(!qlb_packet_is_tcp(pkt) && !qlb_packet_is_icmp(pkt) &&
		   !qlb_answers_handshake(pkt, false))) {
		detour = qlb_send_reply(pkt, backend, &flow->request.key.tuple, action);
		if (!detour)
			return NF_STOLEN;
		qlb_count_detour(pkt, detour);
	}
	return qlb_nat_reply(pkt, backend, flow, action.ct);
}

/* @from is the match of the packet's source. */
static noinline unsigned int reply(struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_resolved room __uninitialized;
	bool v6 = qlb_packet_is_v6(pkt);

	if (unlikely(from->roles & QLB_ROLE_RANGE))
		from = qlb_match_resolve(from, pkt->tuple.src.port, &room);
	pkt->service = from->service;
	if (from->roles & QLB_ROLE_STATELESS)
		return v6 ? reply_stateless(pkt, from, true) : reply_stateless(pkt, from, false);
	if (from->roles & (QLB_ROLE_TRACKED | QLB_ROLE_DEPARTED))
		return v6 ? reply_tracked(pkt, from, true) : reply_tracked(pkt, from, false);
	return qlb_reply_from_listener(pkt, from);
}

/*
 * The packet answers a socket of this host whose port is also a listener's. If that socket sent to
 * a listener, the answer comes from a backend and needs translating.
 */
static noinline unsigned int take_answer(struct qlb_packet *pkt)
{
	const struct qlb_match *from = qlb_matcher_find(&pkt->config->matcher, &pkt->tuple.src,
							QLB_REPLY_ROLES);

	return from ? reply(pkt, from) : NF_ACCEPT;
}

/* For a packet to a listener of pkt->service. */
static __always_inline unsigned int request(struct qlb_packet *pkt, bool v6)
{
	if (qlb_answers_this_host(pkt))
		return take_answer(pkt);
	if (qlb_packet_is_icmp(pkt))
		return qlb_balance_icmp(pkt);
	if (qlb_packet_is_tcp(pkt))
		return balance_tcp(pkt);
	return v6 ? balance_ipv6(pkt) : balance_ipv4(pkt);
}

/* @to and @from are what the destination and the source are to qlb, or NULL. */
static unsigned int dispatch(struct qlb_packet *pkt, const struct qlb_match *to,
			     const struct qlb_match *from)
{
	if (to && to->roles & QLB_ROLE_LISTENER) {
		pkt->service = to->service;
		return request(pkt, qlb_packet_is_v6(pkt));
	}
	if (from)
		return reply(pkt, from);
	if (!to || qlb_packet_is_icmp(pkt))
		return NF_ACCEPT;

	qlb_note_direct_request(pkt, to);
	if (to->roles & QLB_ROLE_GUARDED && !qlb_packet_is_local(pkt)) {
		pkt->service = to->guard;
		return qlb_guard_backend(pkt);
	}
	return NF_ACCEPT;
}

/* Whether the link's packets come from a peer, or from a parent link in another namespace. */
static bool is_fed_from_outside(const struct net_device *dev)
{
	const struct rtnl_link_ops *ops = dev->rtnl_link_ops;

	/* For a link that has a peer, as a veth does, get_link_net() needs the RTNL lock. */
	if (dev->netdev_ops->ndo_get_peer_dev)
		return true;
	return ops && ops->get_link_net && !net_eq(ops->get_link_net(dev), dev_net(dev));
}

/*
 * br_netfilter shows a frame while it is in the bridge, even one for another host. In a VRF the
 * packet then comes by again. That time it is new only if it has been decrypted, if it is for a
 * macvlan, which the bridge took for another host, or if the bridge is another namespace's.
 */
static bool is_new_from_bridge(const struct sk_buff *skb, const struct nf_bridge_info *bridge,
			       const struct net_device *in)
{
	if (bridge->in_prerouting)
		return !bridge->pkt_otherhost;
	return !netif_is_l3_slave(in) || secpath_exists(skb) || netif_is_macvlan(in) ||
	       is_fed_from_outside(in);
}

/* Loopback and VRF devices show a packet a second time. */
static __always_inline bool is_ours_to_decide(const struct sk_buff *skb,
					      const struct nf_hook_state *state)
{
	const struct nf_bridge_info *bridge = qlb_bridge_info(skb);
	const struct nf_conn *ct;

	if (likely(state->hook == NF_INET_PRE_ROUTING))
		return skb->pkt_type == PACKET_HOST && !(state->in->flags & IFF_LOOPBACK) &&
		       !netif_is_l3_master(state->in) &&
		       (!bridge || is_new_from_bridge(skb, bridge, state->in));

	ct = (const struct nf_conn *)skb_nfct(skb);
	return !ct || nf_ct_is_template(ct);
}

/* The general form of hook(), which takes any packet in any context. */
static noinline unsigned int hook_any(struct qlb_net *qn, struct sk_buff *skb,
				      const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };
	bool v6 = state->pf == NFPROTO_IPV6;
	const struct qlb_match *to, *from;
	unsigned int verdict;

	if (state->hook == NF_INET_LOCAL_OUT) {
		if (qlb_is_harmful_redirect(rcu_dereference(qn->config), skb, v6))
			return NF_DROP;
		if (skb_nfct(skb) && (skb_get_nfct(skb) & NFCT_INFOMASK) == IP_CT_RELATED_REPLY)
			return qlb_search_own_error(&pkt);
	}
	if (!is_ours_to_decide(skb, state))
		return NF_ACCEPT;

	if (state->hook == NF_INET_PRE_ROUTING) {
		verdict = qlb_reassemble(qn, skb, v6);
		if (verdict != NF_ACCEPT)
			return verdict;
	}
	if (!qlb_packet_read(&pkt))
		return NF_ACCEPT;
	if (qlb_packet_is_icmp(&pkt))
		qlb_note_tunnel_mtu(&pkt);

	to = qlb_matcher_find(&pkt.config->matcher, &pkt.tuple.dst, QLB_ROLES_ANY);
	from = qlb_matcher_find(&pkt.config->matcher, &pkt.tuple.src, QLB_REPLY_ROLES);
	/* A range of listeners may cover the ports of this host's clients, and of its servers. */
	if (from && from->roles & QLB_ROLE_LISTENER && qlb_packet_is_local(&pkt)) {
		if (qlb_mend_wildcard_source(&pkt) && qlb_packet_read(&pkt))
			from = qlb_matcher_find(&pkt.config->matcher, &pkt.tuple.src,
						QLB_BACKEND_ROLES);
		else if (to && to->roles & QLB_ROLE_LISTENER)
			qlb_share_listeners(from->service);
	}

	/* Sockets and NFQUEUE enter with bottom halves on; the per-CPU state needs them off. */
	local_bh_disable();
	verdict = dispatch(&pkt, to, from);
	local_bh_enable();
	if (verdict == NF_ACCEPT && (pkt.service || from))
		return qlb_leave_to_routing(&pkt);
	return verdict;
}

/*
 * For a datagram that this host sends from a backend's port, but from another address. It may be
 * the reply of a local server that is bound to no address.
 */
static noinline unsigned int hook_unmatched(struct qlb_net *qn, struct sk_buff *skb,
					    const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };

	return is_ours_to_decide(skb, state) && qlb_mend_wildcard_source(&pkt) ?
	       hook_any(qn, skb, state) : NF_ACCEPT;
}

/* For a plain packet whose destination matched no single port, but may lie in a range of ports. */
noinline struct qlb_sides qlb_match_ranges(const struct qlb_config *config, const void *ip, bool v6)
{
	struct qlb_endpoint src = qlb_plain_endpoint(ip, v6, QLB_SRC),
			    dst = qlb_plain_endpoint(ip, v6, QLB_DST);
	const struct qlb_match *to = qlb_matcher_find_range(&config->matcher, &dst, QLB_ROLES_ANY);

	return (struct qlb_sides){
		to, to ? NULL : qlb_matcher_find(&config->matcher, &src, QLB_REPLY_ROLES)
	};
}

/* A short cut past hook_any(), for plain packets that arrive for a listener or from a backend. */
static __always_inline unsigned int hook(struct qlb_net *qn, struct sk_buff *skb,
					 const struct nf_hook_state *state, bool v6)
{
	const struct qlb_config *config = rcu_dereference(qn->config);
	struct qlb_packet pkt __uninitialized;
	struct qlb_sides sides;

	if (!qlb_is_plain(skb->data, skb_headlen(skb), v6))
		return hook_any(qn, skb, state);

	sides = qlb_match_plain(config, skb->data, v6);
	if (!sides.to && !sides.from) {
		if (state->hook == NF_INET_LOCAL_OUT &&
		    qlb_plain_protocol(skb->data, v6) == IPPROTO_UDP &&
		    qlb_may_be_from_backend(config, skb->data, v6))
			return hook_unmatched(qn, skb, state);
		return NF_ACCEPT;
	}
	if (unlikely((sides.to && !(sides.to->roles & QLB_ROLE_LISTENER)) ||
		     state->hook != NF_INET_PRE_ROUTING || qlb_bridge_info(skb) ||
		     !is_ours_to_decide(skb, state) || !in_softirq()))
		return hook_any(qn, skb, state);

	pkt.skb = skb;
	qlb_read_plain(&pkt, skb->data, v6, qn, state, config, sides.to ?: sides.from);
	return sides.to ? request(&pkt, v6) : reply(&pkt, sides.from);
}

unsigned int qlb_hook_ipv4(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	return hook(priv, skb, state, false);
}

unsigned int qlb_hook_ipv6(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	return hook(priv, skb, state, true);
}

static noinline unsigned int postrouting_reply(struct qlb_net *qn, struct sk_buff *skb,
					       const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };
	const struct qlb_match *from;
	struct qlb_resolved room;

	if (state->out->flags & IFF_LOOPBACK)
		return NF_ACCEPT;

	from = qlb_packet_recognise(&pkt, QLB_SRC, QLB_BACKEND_ROLES);
	if (!from)
		return NF_ACCEPT;
	if (unlikely(from->roles & QLB_ROLE_RANGE))
		from = qlb_match_resolve(from, pkt.tuple.src.port, &room);
	return qlb_reply_finish(&pkt, from);
}

static __always_inline bool is_from_no_backend(struct qlb_net *qn, const struct sk_buff *skb,
					       bool v6)
{
	const struct qlb_config *config = rcu_dereference(qn->config);

	return qlb_is_plain(skb->data, skb_headlen(skb), v6) &&
	       !(qlb_may_be_from_backend(config, skb->data, v6) &&
		 (qlb_plain_match(config, skb->data, v6, QLB_SRC) || config->matcher.has_ranges));
}

/*
 * The packet has passed the firewall. If its entry is not yet accepted, nat has work to do in three
 * cases: the entry is new, the backend has replied, or the source is translated, perhaps by
 * masquerade.
 */
static __always_inline unsigned int accept_if_pending(struct qlb_net *qn, struct sk_buff *skb,
						      const struct nf_hook_state *state)
{
	enum ip_conntrack_info ctinfo;
	const struct nf_conn *ct = nf_ct_get(skb, &ctinfo);

	if (!ct || likely(qlb_ct_is_accepted(ct)))
		return NF_ACCEPT;
	if (ctinfo == IP_CT_ESTABLISHED ||
	    (ctinfo == IP_CT_NEW &&
	     (!nf_ct_is_confirmed(ct) || test_bit(IPS_SRC_NAT_BIT, &ct->status))))
		return qlb_nat_after_firewall(qn, skb, state);
	return NF_ACCEPT;
}

unsigned int qlb_hook_input(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	return accept_if_pending(priv, skb, state);
}

static noinline unsigned int postrouting_tracked_reply(struct qlb_net *qn, struct sk_buff *skb,
						       const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };

	if (qlb_has_routing_rules(state->net, state->pf == NFPROTO_IPV6))
		qlb_reply_reroute(&pkt, (const struct nf_conn *)skb_nfct(skb));
	if (qlb_is_any_rebinding(qn))
		qlb_reply_to_new_port(&pkt);
	return NF_ACCEPT;
}

static bool is_tracked_reply(const struct sk_buff *skb)
{
	return (skb_get_nfct(skb) & NFCT_INFOMASK) >= IP_CT_IS_REPLY && skb_nfct(skb);
}

/*
 * This runs after SNAT. In nat mode it is where a client's new flow is confirmed, and where a reply
 * may be routed again. An untracked reply gets the listener's address only here, because routing
 * would have taken it for a martian.
 */
unsigned int qlb_hook_postrouting(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state)
{
	struct qlb_net *qn = priv;

	if (likely(skb_get_nfct(skb) != IP_CT_UNTRACKED)) {
		if (!is_tracked_reply(skb))
			return accept_if_pending(qn, skb, state);
		if (unlikely(qlb_has_routing_rules(state->net, state->pf == NFPROTO_IPV6) ||
			     qlb_is_any_rebinding(qn)))
			return postrouting_tracked_reply(qn, skb, state);
		return NF_ACCEPT;
	}
	if (state->pf == NFPROTO_IPV6 ? is_from_no_backend(qn, skb, true) :
					is_from_no_backend(qn, skb, false))
		return NF_ACCEPT;
	return postrouting_reply(qn, skb, state);
}
