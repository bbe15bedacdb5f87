// SPDX-License-Identifier: GPL-2.0-only
/* The netfilter hooks: find out cheaply whether a packet is qlb's, and hand it on. */

#include <net/ip.h>

#include "balance.h"
#include "bridge.h"
#include "fragment.h"
#include "guard.h"
#include "hooks.h"
#include "icmp.h"
#include "reply.h"

#define PORTS_LEN	4

static __always_inline bool is_balanced(u8 protocol)
{
	return protocol == IPPROTO_UDP || protocol == IPPROTO_TCP;
}

/* The caller has pulled the ports. */
static __always_inline void read_tuple(struct qlb_tuple *tuple, const struct sk_buff *skb,
				       bool v6, unsigned int l4off, u8 protocol)
{
	const struct ipv6hdr *ip6 = (const void *)skb->data;
	const struct iphdr *ip = (const void *)skb->data;
	const __be16 *ports = (const void *)(skb->data + l4off);

	qlb_endpoint_set(&tuple->src, v6, v6 ? (const void *)&ip6->saddr : &ip->saddr, ports[0],
			 protocol);
	qlb_endpoint_set(&tuple->dst, v6, v6 ? (const void *)&ip6->daddr : &ip->daddr, ports[1],
			 protocol);
}

/* Loopback and VRF devices bring a packet to the hooks a second time. */
static __always_inline bool is_ours_to_decide(const struct sk_buff *skb,
					      const struct nf_hook_state *state)
{
	const struct nf_conn *ct;

	if (likely(state->hook == NF_INET_PRE_ROUTING))
		return skb->pkt_type == PACKET_HOST && !(state->in->flags & IFF_LOOPBACK) &&
		       !netif_is_l3_master(state->in) && !qlb_is_only_bridged(skb);

	ct = (const struct nf_conn *)skb_nfct(skb);
	return !ct || nf_ct_is_template(ct);
}

static noinline unsigned int dispatch(struct qlb_packet *pkt, const struct qlb_match *to,
				      const struct qlb_match *from)
{
	if (to && to->roles & QLB_ROLE_LISTENER) {
		pkt->service = to->service;
		if (qlb_packet_is_icmp(pkt))
			return qlb_icmp_balance(pkt);
		return qlb_packet_is_tcp(pkt) ? qlb_balance_tcp(pkt) : qlb_balance_quic(pkt);
	}
	if (from && from->roles & (QLB_ROLE_TRACKED | QLB_ROLE_STATELESS | QLB_ROLE_LISTENER)) {
		pkt->service = from->service;
		return qlb_reply(pkt, from);
	}
	if (!to || qlb_packet_is_icmp(pkt))
		return NF_ACCEPT;

	if (qlb_packet_is_local(pkt)) {
		if (to->roles & QLB_ROLE_STATELESS)
			qlb_reply_expect_direct(pkt, to);
	} else if (to->roles & QLB_ROLE_GUARDED) {
		pkt->service = to->guard;
		return qlb_guard_backend(pkt);
	}
	return NF_ACCEPT;
}

/* Sockets and NFQUEUE enter with bottom halves on; the per-CPU state needs them off. */
static noinline unsigned int dispatch_from_task(struct qlb_packet *pkt, const struct qlb_match *to,
						const struct qlb_match *from)
{
	unsigned int verdict;

	local_bh_disable();
	verdict = dispatch(pkt, to, from);
	local_bh_enable();
	return verdict;
}

/* Others' traffic should not pay for the stack frame that holds the packet. */
static __always_inline unsigned int claim(struct qlb_net *qn, struct sk_buff *skb,
					  const struct nf_hook_state *state, unsigned int l4off,
					  const struct qlb_config *config,
					  const struct qlb_tuple *tuple,
					  const struct qlb_match *to, const struct qlb_match *from,
					  unsigned int quote_l4off)
{
	struct qlb_packet pkt = {
		.skb = skb,
		.state = state,
		.qn = qn,
		.config = config,
		.service = to ? to->service : NULL,
		.tuple = *tuple,
		.l4off = l4off,
		.quote_l4off = quote_l4off,
	};

	if (unlikely(!is_ours_to_decide(skb, state)))
		return NF_ACCEPT;
	if (unlikely(!in_softirq()))
		return dispatch_from_task(&pkt, to, from);
	if (likely(!from && to->roles & QLB_ROLE_LISTENER && !quote_l4off &&
		   tuple->dst.protocol == IPPROTO_UDP))
		return qlb_balance_quic(&pkt);
	return dispatch(&pkt, to, from);
}

static __always_inline unsigned int match(struct qlb_net *qn, struct sk_buff *skb,
					  const struct nf_hook_state *state, bool v6,
					  const struct qlb_tuple *tuple, unsigned int l4off,
					  unsigned int quote_l4off)
{
	const struct qlb_config *config = rcu_dereference(qn->config);
	const struct qlb_match *to, *from = NULL;

	to = *qlb_matcher_place(&config->matcher, &tuple->dst, v6);
	if (!to || unlikely(!(to->roles & QLB_ROLE_LISTENER))) {
		from = *qlb_matcher_place(&config->matcher, &tuple->src, v6);
		if (!to && !from)
			return NF_ACCEPT;
	}
	return claim(qn, skb, state, l4off, config, tuple, to, from, quote_l4off);
}

/* Finds the transport header, behind options or extension headers. Fails on a fragment. */
static int find_transport(const struct sk_buff *skb, bool v6, u8 *protocol, bool *fragment)
{
	__be16 frag_off;
	int l4off;

	if (!v6) {
		*protocol = ip_hdr(skb)->protocol;
		*fragment = ip_is_fragment(ip_hdr(skb));
		return ip_hdrlen(skb);
	}
	*protocol = ipv6_hdr(skb)->nexthdr;
	l4off = ipv6_skip_exthdr(skb, sizeof(struct ipv6hdr), protocol, &frag_off);
	*fragment = frag_off & htons(IP6_OFFSET | IP6_MF);
	return l4off;
}

static bool read_any_tuple(struct qlb_tuple *tuple, struct sk_buff *skb, bool v6,
			   unsigned int l4off, u8 protocol, unsigned int *quote_l4off)
{
	*quote_l4off = 0;
	if (protocol == (v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
		return qlb_icmp_read_quote(skb, v6, l4off, tuple, quote_l4off);
	if (!is_balanced(protocol) || !pskb_may_pull(skb, l4off + PORTS_LEN))
		return false;

	read_tuple(tuple, skb, v6, l4off, protocol);
	return true;
}

/* Anything but a whole UDP or TCP packet with a plain IP header. */
static noinline unsigned int hook_unusual(struct qlb_net *qn, struct sk_buff *skb,
					  const struct nf_hook_state *state)
{
	bool v6 = state->pf == NFPROTO_IPV6, fragment;
	unsigned int quote_l4off, verdict;
	struct qlb_tuple tuple;
	u8 protocol;
	int l4off;

	l4off = find_transport(skb, v6, &protocol, &fragment);
	if (fragment) {
		if (state->hook != NF_INET_PRE_ROUTING || !is_ours_to_decide(skb, state))
			return NF_ACCEPT;
		verdict = qlb_reassemble(qn, skb, v6);
		if (verdict != NF_ACCEPT)
			return verdict;
		l4off = find_transport(skb, v6, &protocol, &fragment);
	}
	if (l4off < 0 || fragment || !read_any_tuple(&tuple, skb, v6, l4off, protocol, &quote_l4off))
		return NF_ACCEPT;

	if (quote_l4off)
		qlb_icmp_note_tunnel_mtu(qn, skb, state, l4off, &tuple);
	return match(qn, skb, state, v6, &tuple, l4off, quote_l4off);
}

static __always_inline unsigned int hook(struct qlb_net *qn, struct sk_buff *skb,
					 const struct nf_hook_state *state, bool v6)
{
	const struct ipv6hdr *ip6 = (const void *)skb->data;
	const struct iphdr *ip = (const void *)skb->data;
	u8 protocol = v6 ? ip6->nexthdr : ip->protocol;
	unsigned int l4off = qlb_ip_header_len(v6);
	struct qlb_tuple tuple;

	if (unlikely(!is_balanced(protocol) || skb_headlen(skb) < l4off + PORTS_LEN ||
		     (!v6 && (ip->ihl * 4 != l4off || ip_is_fragment(ip)))))
		return hook_unusual(qn, skb, state);

	read_tuple(&tuple, skb, v6, l4off, protocol);
	return match(qn, skb, state, v6, &tuple, l4off, 0);
}

unsigned int qlb_hook_ipv4(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	return hook(priv, skb, state, false);
}

unsigned int qlb_hook_ipv6(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	return hook(priv, skb, state, true);
}

/* Fills in a packet that has only its skb, state and namespace, if @side has one of @roles. */
const struct qlb_match *qlb_hooks_recognise(struct qlb_packet *pkt, enum qlb_side side, u32 roles)
{
	bool v6 = pkt->state->pf == NFPROTO_IPV6, fragment;
	const struct qlb_match *match;
	u8 protocol;
	int l4off;

	l4off = find_transport(pkt->skb, v6, &protocol, &fragment);
	if (l4off < 0 || fragment ||
	    !read_any_tuple(&pkt->tuple, pkt->skb, v6, l4off, protocol, &pkt->quote_l4off))
		return NULL;

	pkt->l4off = l4off;
	pkt->config = rcu_dereference(pkt->qn->config);
	match = qlb_matcher_find(&pkt->config->matcher,
				 side == QLB_SRC ? &pkt->tuple.src : &pkt->tuple.dst, roles);
	pkt->service = match ? match->service : NULL;
	return match;
}

static noinline unsigned int postrouting_reply(struct qlb_net *qn, struct sk_buff *skb,
					       const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };
	const struct qlb_match *from;

	if (state->out->flags & IFF_LOOPBACK)
		return NF_ACCEPT;

	from = qlb_hooks_recognise(&pkt, QLB_SRC, QLB_ROLE_TRACKED | QLB_ROLE_STATELESS);
	return from ? qlb_reply_finish(&pkt, from) : NF_ACCEPT;
}

/* A reply keeps the backend's address until here, or routing would see a martian. */
unsigned int qlb_hook_postrouting(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state)
{
	if (likely(skb_get_nfct(skb) != IP_CT_UNTRACKED))
		return NF_ACCEPT;
	return postrouting_reply(priv, skb, state);
}

void qlb_hooks_resume(const struct qlb_packet *pkt, struct sk_buff *skb, enum qlb_resume where)
{
	struct nf_hook_state state = *pkt->state;
	const struct nf_hook_entries *entries;
	unsigned int i;

	entries = state.pf == NFPROTO_IPV6 ? rcu_dereference(state.net->nf.hooks_ipv6[state.hook]) :
					     rcu_dereference(state.net->nf.hooks_ipv4[state.hook]);
	for (i = 0; entries && i < entries->num_hook_entries; i++) {
		if (entries->hooks[i].priv != pkt->qn)
			continue;
		if (nf_hook_slow(skb, &state, entries, i + (where == QLB_RESUME_AFTER_QLB)) == 1)
			state.okfn(state.net, state.sk, skb);
		return;
	}
	/* The last service has just been removed. */
	kfree_skb(skb);
}
