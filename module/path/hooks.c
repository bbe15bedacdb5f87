// SPDX-License-Identifier: GPL-2.0-only
/* The netfilter hooks: find out cheaply whether a packet is qlb's, and hand it on. */

#include <net/ip.h>

#include "balance.h"
#include "forward/bridge.h"
#include "fragment.h"
#include "guard.h"
#include "hooks.h"
#include "icmp.h"
#include "reply.h"

#define PORTS_LEN	4
#define REPLY_ROLES	(QLB_ROLE_TRACKED | QLB_ROLE_STATELESS | QLB_ROLE_LISTENER)

static __always_inline bool is_balanced(u8 protocol)
{
	return protocol == IPPROTO_UDP || protocol == IPPROTO_TCP;
}

static __always_inline u8 protocol_of(const struct sk_buff *skb, bool v6)
{
	const struct ipv6hdr *ip6 = (const void *)skb->data;
	const struct iphdr *ip = (const void *)skb->data;

	return v6 ? ip6->nexthdr : ip->protocol;
}

static __always_inline const void *address_of(const struct sk_buff *skb, bool v6,
					      enum qlb_side side)
{
	const struct ipv6hdr *ip6 = (const void *)skb->data;
	const struct iphdr *ip = (const void *)skb->data;

	if (v6)
		return side == QLB_SRC ? &ip6->saddr : &ip6->daddr;
	return side == QLB_SRC ? &ip->saddr : &ip->daddr;
}

/* A whole UDP or TCP packet with a bare IP header, and its ports at hand. */
static __always_inline bool is_plain(const struct sk_buff *skb, bool v6)
{
	const struct iphdr *ip = (const void *)skb->data;

	return likely(is_balanced(protocol_of(skb, v6)) &&
		      skb_headlen(skb) >= qlb_ip_header_len(v6) + PORTS_LEN &&
		      (v6 || (ip->ihl == sizeof(*ip) / 4 && !ip_is_fragment(ip))));
}

static __always_inline const struct qlb_match *match_plain(const struct qlb_config *config,
							   const struct sk_buff *skb, bool v6,
							   enum qlb_side side)
{
	const __be16 *ports = (const void *)(skb->data + qlb_ip_header_len(v6));

	/* A source is usually a client's, where a destination is usually a listener. */
	if (side == QLB_SRC && !qlb_matcher_may_hold(&config->matcher, ports[side]))
		return NULL;
	return *qlb_matcher_place(&config->matcher, v6, address_of(skb, v6, side),
				  qlb_endpoint_rest(v6, ports[side], protocol_of(skb, v6)));
}

/* The caller has pulled the ports. */
static __always_inline struct qlb_tuple tuple_of(const struct sk_buff *skb, bool v6,
						 unsigned int l4off, u8 protocol)
{
	const __be16 *ports = (const void *)(skb->data + l4off);

	return (struct qlb_tuple){
		qlb_endpoint(v6, address_of(skb, v6, QLB_SRC), ports[QLB_SRC], protocol),
		qlb_endpoint(v6, address_of(skb, v6, QLB_DST), ports[QLB_DST], protocol),
	};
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

static unsigned int dispatch(struct qlb_packet *pkt)
{
	const struct qlb_match *to, *from;

	to = qlb_matcher_find(&pkt->config->matcher, &pkt->tuple.dst, QLB_ROLES_ANY);
	if (to && to->roles & QLB_ROLE_LISTENER) {
		pkt->service = to->service;
		if (qlb_packet_is_icmp(pkt))
			return qlb_icmp_balance(pkt);
		return qlb_packet_is_tcp(pkt) ? qlb_balance_tcp(pkt) : qlb_balance_quic(pkt);
	}
	from = qlb_matcher_find(&pkt->config->matcher, &pkt->tuple.src, REPLY_ROLES);
	if (from) {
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

	*tuple = tuple_of(skb, v6, l4off, protocol);
	return true;
}

/* Takes any packet. hook() is this with short cuts. */
static noinline unsigned int hook_any(struct qlb_net *qn, struct sk_buff *skb,
				      const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { skb, state, qn, rcu_dereference(qn->config) };
	bool v6 = state->pf == NFPROTO_IPV6, fragment;
	unsigned int verdict;
	u8 protocol;
	int l4off;

	if (!is_ours_to_decide(skb, state))
		return NF_ACCEPT;

	l4off = find_transport(skb, v6, &protocol, &fragment);
	if (fragment && state->hook == NF_INET_PRE_ROUTING) {
		verdict = qlb_reassemble(qn, skb, v6);
		if (verdict != NF_ACCEPT)
			return verdict;
		l4off = find_transport(skb, v6, &protocol, &fragment);
	}
	if (l4off < 0 || fragment ||
	    !read_any_tuple(&pkt.tuple, skb, v6, l4off, protocol, &pkt.quote_l4off))
		return NF_ACCEPT;

	pkt.l4off = l4off;
	if (qlb_packet_is_icmp(&pkt))
		qlb_icmp_note_tunnel_mtu(qn, skb, state, l4off, &pkt.tuple);

	/* Sockets and NFQUEUE enter with bottom halves on; the per-CPU state needs them off. */
	local_bh_disable();
	verdict = dispatch(&pkt);
	local_bh_enable();
	return verdict;
}

static __always_inline bool is_routine(const struct sk_buff *skb, const struct nf_hook_state *state)
{
	return likely(state->hook == NF_INET_PRE_ROUTING && is_ours_to_decide(skb, state) &&
		      in_softirq());
}

/* For a plain packet that is @to a listener, or else is a reply @from somewhere. */
static __always_inline unsigned int claim(struct qlb_net *qn, struct sk_buff *skb,
					  const struct nf_hook_state *state, bool v6,
					  const struct qlb_config *config,
					  const struct qlb_match *to, const struct qlb_match *from)
{
	struct qlb_packet pkt = {
		.skb = skb,
		.state = state,
		.qn = qn,
		.config = config,
		.service = (to ?: from)->service,
		.tuple = tuple_of(skb, v6, qlb_ip_header_len(v6), protocol_of(skb, v6)),
		.l4off = qlb_ip_header_len(v6),
		.quote_l4off = 0,
	};

	if (!to)
		return qlb_reply(&pkt, from);
	return qlb_packet_is_tcp(&pkt) ? qlb_balance_tcp(&pkt) : qlb_balance_quic(&pkt);
}

static __always_inline unsigned int hook(struct qlb_net *qn, struct sk_buff *skb,
					 const struct nf_hook_state *state, bool v6)
{
	const struct qlb_config *config = rcu_dereference(qn->config);
	const struct qlb_match *to, *from;

	if (!is_plain(skb, v6))
		return hook_any(qn, skb, state);

	to = match_plain(config, skb, v6, QLB_DST);
	if (to) {
		if (likely(to->roles & QLB_ROLE_LISTENER) && is_routine(skb, state))
			return claim(qn, skb, state, v6, config, to, NULL);
		return hook_any(qn, skb, state);
	}

	from = match_plain(config, skb, v6, QLB_SRC);
	if (!from || !(from->roles & REPLY_ROLES))
		return NF_ACCEPT;
	if (is_routine(skb, state))
		return claim(qn, skb, state, v6, config, NULL, from);
	return hook_any(qn, skb, state);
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

static __always_inline bool is_from_stranger(struct qlb_net *qn, const struct sk_buff *skb, bool v6)
{
	return is_plain(skb, v6) && !match_plain(rcu_dereference(qn->config), skb, v6, QLB_SRC);
}

/* A reply keeps the backend's address until here, or routing would see a martian. */
unsigned int qlb_hook_postrouting(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state)
{
	struct qlb_net *qn = priv;

	if (likely(skb_get_nfct(skb) != IP_CT_UNTRACKED))
		return NF_ACCEPT;
	if (state->pf == NFPROTO_IPV6 ? is_from_stranger(qn, skb, true) :
					is_from_stranger(qn, skb, false))
		return NF_ACCEPT;
	return postrouting_reply(qn, skb, state);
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
