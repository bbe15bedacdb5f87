// SPDX-License-Identifier: GPL-2.0-only
/*
 * The netfilter hooks: match a packet's endpoints against the configuration, and
 * hand it to the file that deals with its kind. Most traffic on a host is not
 * qlb's, so finding that out is made the cheapest way through.
 */

#include "balance.h"
#include "forward/nat.h"
#include "forward/route/host.h"
#include "fragment.h"
#include "guard.h"
#include "hooks.h"
#include "icmp.h"
#include "orphan.h"
#include "owner-search.h"
#include "plain.h"
#include "redirect.h"
#include "reply.h"
#include "tcp.h"
#include "tunnel-mtu.h"
#include "wildcard.h"

#define BACKEND_ROLES	(QLB_ROLE_TRACKED | QLB_ROLE_STATELESS | QLB_ROLE_DEPARTED)
#define REPLY_ROLES	(BACKEND_ROLES | QLB_ROLE_LISTENER)

/* The host has asked from a listener's port. If it has asked a listener, the answer needs translating. */
static noinline unsigned int take_answer(struct qlb_packet *pkt)
{
	const struct qlb_match *from = qlb_matcher_find(&pkt->config->matcher, &pkt->tuple.src, REPLY_ROLES);
	struct qlb_resolved room;

	if (!from)
		return NF_ACCEPT;

	from = qlb_match_resolve(from, pkt->tuple.src.port, &room);
	pkt->service = from->service;
	return qlb_reply(pkt, from);
}

/* @to and @from are what the destination and the source are to qlb, or NULL. */
static __always_inline unsigned int dispatch(struct qlb_packet *pkt, const struct qlb_match *to,
					     const struct qlb_match *from)
{
	if (to && to->roles & QLB_ROLE_LISTENER) {
		pkt->service = to->service;
		if (qlb_answers_this_host(pkt))
			return take_answer(pkt);
		if (qlb_packet_is_icmp(pkt))
			return qlb_balance_icmp(pkt);
		return qlb_packet_is_tcp(pkt) ? qlb_balance_tcp(pkt) : qlb_balance_quic(pkt);
	}
	if (from) {
		pkt->service = from->service;
		return qlb_reply(pkt, from);
	}
	if (!to || qlb_packet_is_icmp(pkt))
		return NF_ACCEPT;

	qlb_note_direct_request(pkt, to);
	if (to->roles & QLB_ROLE_GUARDED && !qlb_packet_is_local(pkt)) {
		pkt->service = to->guard;
		return qlb_guard_backend(pkt);
	}
	return NF_ACCEPT;
}

/* Loopback and VRF devices bring a packet by a second time, and a bridge shows others' frames. */
static __always_inline bool is_ours_to_decide(const struct sk_buff *skb,
					      const struct nf_hook_state *state)
{
	const struct nf_bridge_info *bridge = qlb_bridge_info(skb);
	const struct nf_conn *ct;

	if (likely(state->hook == NF_INET_PRE_ROUTING))
		return skb->pkt_type == PACKET_HOST && !(state->in->flags & IFF_LOOPBACK) &&
		       !netif_is_l3_master(state->in) && !(bridge && bridge->pkt_otherhost);

	ct = (const struct nf_conn *)skb_nfct(skb);
	return !ct || nf_ct_is_template(ct);
}

/* Takes any packet, in any context. */
static noinline unsigned int hook_any(struct qlb_net *qn, struct sk_buff *skb,
				      const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };
	bool v6 = state->pf == NFPROTO_IPV6;
	const struct qlb_match *to, *from;
	struct qlb_resolved room;
	unsigned int verdict;

	if (state->hook == NF_INET_LOCAL_OUT) {
		if (qlb_is_harmful_redirect(rcu_dereference(qn->config), skb, v6))
			return NF_DROP;
		if (skb_nfct(skb) && (skb_get_nfct(skb) & NFCT_INFOMASK) == IP_CT_RELATED_REPLY)
			return qlb_search_own_error(&pkt);
	}
	if (!is_ours_to_decide(skb, state))
		return NF_ACCEPT;

	if (state->hook == NF_INET_PRE_ROUTING && qlb_is_fragment(skb, v6)) {
		verdict = qlb_reassemble(qn, skb, v6);
		if (verdict != NF_ACCEPT)
			return verdict;
	}
	if (!qlb_packet_read(&pkt))
		return NF_ACCEPT;
	if (qlb_packet_is_icmp(&pkt))
		qlb_note_tunnel_mtu(&pkt);

	to = qlb_matcher_find(&pkt.config->matcher, &pkt.tuple.dst, QLB_ROLES_ANY);
	from = qlb_matcher_find(&pkt.config->matcher, &pkt.tuple.src, REPLY_ROLES);
	/* A range of listeners may cover the ports of this host's clients, and of its servers. */
	if (from && from->roles & QLB_ROLE_LISTENER && qlb_packet_is_local(&pkt)) {
		if (qlb_mend_wildcard_source(&pkt) && qlb_packet_read(&pkt))
			from = qlb_matcher_find(&pkt.config->matcher, &pkt.tuple.src, BACKEND_ROLES);
		else if (to && to->roles & QLB_ROLE_LISTENER)
			qlb_share_listeners(from->service);
	}
	from = qlb_match_resolve(from, pkt.tuple.src.port, &room);

	/* Sockets and NFQUEUE enter with bottom halves on; the per-CPU state needs them off. */
	local_bh_disable();
	verdict = dispatch(&pkt, to, from);
	local_bh_enable();
	return verdict;
}

/* The rest is a short cut past hook_any() for plain packets; see plain.h. */

static __always_inline bool is_plain(const struct sk_buff *skb, bool v6)
{
	return qlb_is_plain(skb->data, skb_headlen(skb), v6);
}

static __always_inline struct qlb_packet plain_packet(struct qlb_net *qn, struct sk_buff *skb,
						      const struct nf_hook_state *state,
						      const struct qlb_config *config, bool v6)
{
	return (struct qlb_packet){
		.skb = skb,
		.state = state,
		.qn = qn,
		.config = config,
		.service = NULL,
		.tuple.src = qlb_plain_endpoint(skb->data, v6, QLB_SRC),
		.tuple.dst = qlb_plain_endpoint(skb->data, v6, QLB_DST),
		.l4off = qlb_ip_header_len(v6),
		.quote_l4off = 0,
		.flow = NULL,
		.copy = false,
	};
}

static __always_inline unsigned int hook_plain(struct qlb_net *qn, struct sk_buff *skb,
					       const struct nf_hook_state *state, bool v6,
					       const struct qlb_config *config,
					       const struct qlb_match *to,
					       const struct qlb_match *from)
{
	if (likely(state->hook == NF_INET_PRE_ROUTING && is_ours_to_decide(skb, state) &&
		   in_softirq())) {
		struct qlb_packet pkt = plain_packet(qn, skb, state, config, v6);

		return dispatch(&pkt, to, from);
	}
	return hook_any(qn, skb, state);
}

/* A datagram that this host sends, from a port that may be a backend's. */
static noinline unsigned int hook_unmatched(struct qlb_net *qn, struct sk_buff *skb,
					    const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };

	return is_ours_to_decide(skb, state) && qlb_mend_wildcard_source(&pkt) ?
	       hook_any(qn, skb, state) : NF_ACCEPT;
}

static __always_inline unsigned int hook_miss(struct qlb_net *qn, struct sk_buff *skb,
					      const struct nf_hook_state *state, bool v6)
{
	if (state->hook == NF_INET_LOCAL_OUT && qlb_plain_protocol(skb->data, v6) == IPPROTO_UDP)
		return hook_unmatched(qn, skb, state);
	return NF_ACCEPT;
}

/* For a plain packet whose destination is no single port of qlb's. */
static noinline unsigned int hook_ranges(struct qlb_net *qn, struct sk_buff *skb,
					 const struct nf_hook_state *state,
					 const struct qlb_config *config)
{
	bool v6 = state->pf == NFPROTO_IPV6;
	struct qlb_tuple tuple = plain_packet(qn, skb, state, config, v6).tuple;
	const struct qlb_match *to, *from = NULL;
	struct qlb_resolved room;

	to = qlb_matcher_find_range(&config->matcher, &tuple.dst, QLB_ROLES_ANY);
	if (!to || !(to->roles & QLB_ROLE_LISTENER))
		from = qlb_match_resolve(qlb_matcher_find(&config->matcher, &tuple.src, REPLY_ROLES),
					 tuple.src.port, &room);
	return to || from ? hook_plain(qn, skb, state, v6, config, to, from) :
			    hook_miss(qn, skb, state, v6);
}

static __always_inline unsigned int hook(struct qlb_net *qn, struct sk_buff *skb,
					 const struct nf_hook_state *state, bool v6)
{
	const struct qlb_config *config = rcu_dereference(qn->config);
	const struct qlb_match *to, *from;

	if (!is_plain(skb, v6))
		return hook_any(qn, skb, state);

	to = qlb_plain_match(config, skb->data, v6, QLB_DST);
	if (to && likely(to->roles & QLB_ROLE_LISTENER))
		return hook_plain(qn, skb, state, v6, config, to, NULL);
	if (to)
		return hook_any(qn, skb, state);

	/* While there are ranges, no port is ruled out. */
	if (!qlb_may_be_from_backend(config, skb->data, v6))
		return NF_ACCEPT;
	if (unlikely(config->matcher.has_ranges))
		return hook_ranges(qn, skb, state, config);

	from = qlb_plain_match(config, skb->data, v6, QLB_SRC);
	if (from && from->roles & REPLY_ROLES)
		return hook_plain(qn, skb, state, v6, config, NULL, from);
	return hook_miss(qn, skb, state, v6);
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

	from = qlb_packet_recognise(&pkt, QLB_SRC, BACKEND_ROLES);
	if (!from)
		return NF_ACCEPT;
	if (unlikely(from->roles & QLB_ROLE_RANGE))
		from = qlb_match_resolve(from, pkt.tuple.src.port, &room);
	return qlb_reply_finish(&pkt, from);
}

static __always_inline bool is_from_stranger(struct qlb_net *qn, const struct sk_buff *skb, bool v6)
{
	const struct qlb_config *config = rcu_dereference(qn->config);

	return is_plain(skb, v6) &&
	       !(qlb_may_be_from_backend(config, skb->data, v6) &&
		 (qlb_plain_match(config, skb->data, v6, QLB_SRC) || config->matcher.has_ranges));
}

/* The packet is past the firewall. Unless its entry is new, only a reply or masquerade makes that matter. */
static __always_inline unsigned int accept_if_pending(struct qlb_net *qn, struct sk_buff *skb,
						      const struct nf_hook_state *state)
{
	enum ip_conntrack_info ctinfo;
	const struct nf_conn *ct = nf_ct_get(skb, &ctinfo);

	if (!ct || likely(qlb_ct_is_accepted(ct)))
		return NF_ACCEPT;
	if (ctinfo == IP_CT_ESTABLISHED ||
	    (ctinfo == IP_CT_NEW && (!nf_ct_is_confirmed(ct) || test_bit(IPS_SRC_NAT_BIT, &ct->status))))
		return qlb_nat_accept(qn, skb, state);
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

	qlb_reply_reroute(&pkt, (const struct nf_conn *)skb_nfct(skb));
	return NF_ACCEPT;
}

static bool is_tracked_reply(const struct sk_buff *skb)
{
	return (skb_get_nfct(skb) & NFCT_INFOMASK) >= IP_CT_IS_REPLY && skb_nfct(skb);
}

/* An untracked reply keeps the backend's address until here, or routing would see a martian. */
unsigned int qlb_hook_postrouting(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state)
{
	struct qlb_net *qn = priv;

	if (likely(skb_get_nfct(skb) != IP_CT_UNTRACKED)) {
		if (!is_tracked_reply(skb))
			return accept_if_pending(qn, skb, state);
		if (unlikely(qlb_has_routing_rules(state->net, state->pf == NFPROTO_IPV6)))
			return postrouting_tracked_reply(qn, skb, state);
		return NF_ACCEPT;
	}
	if (state->pf == NFPROTO_IPV6 ? is_from_stranger(qn, skb, true) :
					is_from_stranger(qn, skb, false))
		return NF_ACCEPT;
	return postrouting_reply(qn, skb, state);
}
