// SPDX-License-Identifier: GPL-2.0-only
/*
 * The normal path of the modes that do without conntrack. On it a packet meets the host's firewall,
 * and gets what a router owes it: an ICMP error if it cannot go on, or fragmentation.
 */

#include <linux/icmpv6.h>
#include <linux/netfilter_ipv4.h>
#include <linux/netfilter_ipv6.h>
#include <net/icmp.h>
#include <net/ip6_checksum.h>
#include <net/ip_tunnels.h>
#include <net/udp.h>
#include <net/xfrm.h>

#include "core/quotas.h"
#include "normal.h"
#include "rewrite.h"
#include "route/source.h"

static void send_error(const struct qlb_packet *pkt, u8 type, u8 code, u32 info)
{
	struct net *net = pkt->state->net;
	struct sk_buff *skb = pkt->skb;

	qlb_untrack(skb);
	if (qlb_packet_is_v6(pkt)) {
		if (!skb->dev)
			skb->dev = net->loopback_dev;
		icmpv6_send(skb, type, code, info);
	} else if (qlb_route_back(pkt, &ip_hdr(skb)->saddr)) {
		/* Without a route, icmp_send() does not know the namespace. */
		icmp_send(skb, type, code, htonl(info));
	}
}

unsigned int qlb_refuse_unroutable(const struct qlb_packet *pkt)
{
	return qlb_drop(pkt, qlb_passes_rp_filter(pkt, qlb_packet_is_v6(pkt)) ? QLB_DROP_NO_ROUTE :
									       QLB_DROP_BAD_SOURCE);
}

unsigned int qlb_refuse_expired(const struct qlb_packet *pkt)
{
	if (qlb_packet_is_v6(pkt))
		send_error(pkt, ICMPV6_TIME_EXCEED, ICMPV6_EXC_HOPLIMIT, 0);
	else
		send_error(pkt, ICMP_TIME_EXCEEDED, ICMP_EXC_TTL, 0);
	return qlb_drop(pkt, QLB_DROP_TTL_EXCEEDED);
}

static unsigned int refuse_too_big(const struct qlb_packet *pkt, unsigned int mtu)
{
	if (qlb_packet_is_v6(pkt))
		send_error(pkt, ICMPV6_PKT_TOOBIG, 0, max_t(u32, mtu, IPV6_MIN_MTU));
	else
		send_error(pkt, ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, mtu);
	return qlb_drop(pkt, QLB_DROP_TOO_BIG);
}

/* Whether the sender allows a packet that exceeds @mtu to be sent in fragments. */
static bool may_fragment(const struct qlb_packet *pkt, unsigned int mtu)
{
	const struct sk_buff *skb = pkt->skb;
	bool v6 = qlb_packet_is_v6(pkt);

	if (!v6 && !(ip_hdr(skb)->frag_off & htons(IP_DF)))
		return true;
	return skb->ignore_df && (qlb_packet_is_local(pkt) || qlb_fragment_size(skb, v6) <= mtu);
}

/* NF_ACCEPT if the packet fits or may be fragmented; otherwise it tells the sender too. */
static unsigned int enforce_mtu(const struct qlb_packet *pkt, unsigned int mtu)
{
	if (qlb_fits(pkt->skb, mtu) || may_fragment(pkt, mtu))
		return NF_ACCEPT;
	return refuse_too_big(pkt, mtu);
}

/* Remembers that @reply will be the answer to the packet. */
static void expect_reply(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			 const struct qlb_tuple *reply)
{
	const struct qlb_service *service = pkt->service;
	struct qlb_new_translation new = {
		.request = pkt->tuple,
		.reply = *reply,
		.account = service->account,
		.ref = backend->ref,
		.lifetime = max(qlb_flow_timeout(service, backend),
				qlb_packet_is_tcp(pkt) * QLB_TCP_IDLE_MAX),
		.standing = qlb_packet_is_local(pkt) ? QLB_OPENING : QLB_STRAY,
	};
	struct qlb_flow *flow;

	if (qlb_packet_is_icmp(pkt))
		return;
	if (qlb_packet_is_probe(pkt))
		new.lifetime = service->handshake_timeout;

	flow = qlb_flow_of_reply(service->flows, &new.reply);
	if (flow && qlb_tuple_equal(&flow->request.key.tuple, &new.request)) {
		qlb_claim_renew(&flow->translation, new.lifetime);
		return;
	}
	/* The socket has moved to another listener, or had a translated source in another mode. */
	if (flow)
		qlb_translation_discard(service->flows, flow);
	flow = qlb_flow_to(service->flows, NULL, &new.request, &reply->src);
	if (flow)
		qlb_translation_discard(service->flows, flow);
	if (qlb_make_room_for_translation(service->flows, service))
		qlb_flow_translate(service->flows, &new);
}

/*
 * If this host holds the VIP, an unbound socket that sends to the VIP also sends from it. The
 * backend holds the VIP too, and would answer itself. So the packet gets another of the host's
 * addresses, and a record by which the reply is translated back. This fails if memory runs out.
 */
static noinline bool send_for_local_client(const struct qlb_packet *pkt,
					   const struct qlb_backend *backend,
					   const struct qlb_route *route)
{
	struct qlb_route own = { .dst = route->dst, .hop_v6 = route->hop_v6, .hop = route->hop };
	const struct nf_hook_state by_link = { .net = pkt->state->net, .in = pkt->state->out };
	struct qlb_tuple reply = { pkt->tuple.dst, pkt->tuple.src };

	if (!qlb_packet_is_icmp(pkt) &&
	    qlb_host_has_role(pkt->config, &pkt->tuple.src, QLB_ROLE_VIP)) {
		const struct qlb_flow *flow = qlb_flow_to(pkt->qn->flows, NULL, &pkt->tuple,
							  &pkt->tuple.dst);

		if (flow && !qlb_flow_keeps_source(flow) &&
		    qlb_is_host_address(&by_link, &flow->reply.key.tuple.dst))
			reply.dst = flow->reply.key.tuple.dst;
		else if (qlb_route_choose_source(pkt, &pkt->tuple.dst, &own))
			reply.dst.addr = own.src;
		if (!qlb_rewrite(pkt, qlb_packet_is_v6(pkt), reply.dst.protocol, QLB_SRC,
				 &reply.dst))
			return false;
	}
	expect_reply(pkt, backend, &reply);
	return true;
}

/*
 * Does what ip_forward() would before the forward chain, for a packet that keeps
 * its destination. With NF_ACCEPT it has the route, and room for @overhead.
 */
static unsigned int start_forwarding(const struct qlb_packet *pkt,
				     const struct qlb_backend *backend,
				     const struct qlb_route *route, unsigned int overhead)
{
	struct sk_buff *skb = pkt->skb;
	bool v6 = qlb_packet_is_v6(pkt);

	if (!qlb_make_room(skb, route->dst->dev, overhead))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	if (qlb_packet_is_local(pkt)) {
		if (!send_for_local_client(pkt, backend, route))
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	} else {
		if (!qlb_is_forwarding(pkt, v6) ||
		    !xfrm_policy_check(NULL, XFRM_POLICY_FWD, skb, qlb_family(v6)))
			return qlb_drop(pkt, QLB_DROP_NO_ROUTE);
		if (qlb_ttl(skb, v6) <= 1)
			return qlb_refuse_expired(pkt);

		qlb_decrease_ttl(skb->data, v6);
		skb_forward_csum(skb);
		skb_clear_tstamp(skb);
		qlb_untrack(skb);
		if (!v6)
			IPCB(skb)->flags |= IPSKB_FORWARDED;
	}
	return qlb_route_apply(pkt, route) ? NF_ACCEPT : qlb_drop(pkt, QLB_DROP_NO_ROUTE);
}

static noinline unsigned int reroute_local(struct qlb_packet *pkt,
					   const struct qlb_backend *backend,
					   const struct qlb_endpoint *to)
{
	const struct nf_hook_state *state = pkt->state;
	int err;

	/* Only a record tells this client's replies from a direct client's. */
	expect_reply(pkt, backend, &(struct qlb_tuple){ *to, pkt->tuple.src });
	err = qlb_packet_is_v6(pkt) ?
	      ip6_route_me_harder(state->net, state->sk, pkt->skb) :
	      ip_route_me_harder(state->net, state->sk, pkt->skb, RTN_UNSPEC);
	return err ? qlb_drop(pkt, QLB_DROP_NO_ROUTE) : NF_ACCEPT;
}

/*
 * The stack's own "too big" error would quote the backend's address, and in handoff mode nothing
 * translates that back.
 */
static noinline unsigned int enforce_handoff_mtu(struct qlb_packet *pkt,
						 const struct qlb_backend *backend)
{
	struct qlb_route own;
	const struct qlb_route *route = qlb_route_for_stack(pkt, backend, &own);
	unsigned int verdict = route && !route->local ? enforce_mtu(pkt, dst_mtu(route->dst)) :
							NF_ACCEPT;

	qlb_route_release(&own);
	return verdict;
}

/* If no later hook can change the route, routing now saves the stack's early socket lookup. */
static __always_inline void route_early(const struct qlb_packet *pkt)
{
	const struct nf_hook_entries *hooks =
		rcu_dereference(pkt->state->net->nf.hooks_ipv4[NF_INET_PRE_ROUTING]);
	const struct iphdr *ip = (const struct iphdr *)pkt->skb->data;
	const struct net_device *in = pkt->state->in;

	/* A VRF or an ipvlan port has yet to route the packet in its own way. */
	if (hooks && hooks->num_hook_entries == 1 && !netif_is_l3_slave(in) &&
	    !netif_has_l3_rx_handler(in))
		qlb_route_input(pkt->skb, ip, ip->daddr);
}

static __always_inline unsigned int forward_rewritten(struct qlb_packet *pkt,
						      const struct qlb_backend *backend,
						      const struct qlb_endpoint *to, bool v6,
						      u8 protocol)
{
	u8 mode = pkt->service->set.mode;

	if (qlb_has_expired(pkt, v6, to))
		return qlb_refuse_expired(pkt);
	if (unlikely(mode == QLB_MODE_HANDOFF) && enforce_handoff_mtu(pkt, backend) == NF_DROP)
		return NF_DROP;
	if (unlikely(!qlb_rewrite(pkt, v6, protocol, QLB_DST, to)))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	qlb_untrack(pkt->skb);
	if (unlikely(qlb_packet_is_local(pkt)))
		return reroute_local(pkt, backend, to);
	/*
	 * A server on this host may be bound to no address. Then only a record tells which packets
	 * are its replies.
	 */
	if (protocol == IPPROTO_UDP && qlb_backend_is_local(pkt, backend, v6) &&
	    mode == QLB_MODE_STATELESS_NAT)
		expect_reply(pkt, backend, &(struct qlb_tuple){ *to, pkt->tuple.src });

	skb_dst_drop(pkt->skb);
	if (!v6)
		route_early(pkt);
	return NF_ACCEPT;
}

static noinline unsigned int forward_any_rewritten(struct qlb_packet *pkt,
						   const struct qlb_backend *backend)
{
	struct qlb_endpoint to = qlb_destination(pkt->service, backend, &pkt->tuple.dst);

	return forward_rewritten(pkt, backend, &to, qlb_is_v6(&to), to.protocol);
}

unsigned int qlb_stateless_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	if (unlikely(qlb_packet_is_tcp(pkt) || pkt->service->has_ranges))
		return forward_any_rewritten(pkt, backend);
	return qlb_packet_is_v6(pkt) ?
	       forward_rewritten(pkt, backend, &backend->set.address[1], true, IPPROTO_UDP) :
	       forward_rewritten(pkt, backend, &backend->set.address[0], false, IPPROTO_UDP);
}

/*
 * The skb->cb that a packet takes into an NFQUEUE of the forward chain. The queue may segment the
 * packet, so this must stay clear of GSO's part.
 */
struct tunnel_cb {
	union {
		struct inet_skb_parm ipv4;
		struct inet6_skb_parm ipv6;
	};
	u64 backend_ref;
};

static_assert(sizeof(struct tunnel_cb) <= SKB_GSO_CB_OFFSET);

static struct tunnel_cb *tunnel_cb(struct sk_buff *skb)
{
	return (struct tunnel_cb *)skb->cb;
}

static unsigned int inner_mtu(const struct qlb_route *route, unsigned int overhead)
{
	return max(dst_mtu(route->dst), overhead) - overhead;
}

/* After the forward chain, which may have changed the packet. */
static unsigned int wrap_and_send(struct qlb_packet *pkt, const struct qlb_backend *backend,
				  const struct qlb_route *route)
{
	struct qlb_wrapping wrapping = qlb_wrapping_for(pkt, backend, qlb_packet_is_v6(pkt));
	unsigned int overhead = qlb_wrapping_len(&wrapping);
	struct net *net = pkt->state->net;
	struct sk_buff *skb = pkt->skb;

	if (!route || route->local || !qlb_route_apply(pkt, route))
		return qlb_drop(pkt, QLB_DROP_NO_ROUTE);
	if (skb->len + overhead > IP_MAX_MTU)
		return qlb_drop(pkt, QLB_DROP_TOO_BIG);
	if (!qlb_make_room(skb, route->dst->dev, overhead))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	wrapping.fragment = !qlb_fits(skb, inner_mtu(route, overhead));
	qlb_wrap(skb, &wrapping, &route->src);
	qlb_untrack(skb);
	skb->ignore_df = wrapping.fragment;
	if (wrapping.v6) {
		ip6_local_out(net, NULL, skb);
	} else {
		if (wrapping.fragment)
			__ip_select_ident(net, ip_hdr(skb), skb_shinfo(skb)->gso_segs ?: 1);
		ip_local_out(net, NULL, skb);
	}
	return NF_STOLEN;
}

/* For a packet that comes back from a queue of the forward chain. */
static int resume(struct net *net, struct sock *sk, struct sk_buff *skb)
{
	struct nf_hook_state state = {
		.hook = NF_INET_FORWARD,
		.pf = skb->protocol == htons(ETH_P_IPV6) ? NFPROTO_IPV6 : NFPROTO_IPV4,
		.in = skb->dev,
		.net = net,
	};
	struct qlb_packet pkt = { .skb = skb, .state = &state, .qn = qlb_net(net) };
	const struct qlb_backend *backend;
	unsigned int verdict = NF_DROP;
	struct qlb_route own = {};

	local_bh_disable();
	if (qlb_packet_recognise(&pkt, QLB_DST, QLB_ROLE_LISTENER) &&
	    qlb_mode_is_tunnel(pkt.service->set.mode)) {
		backend = qlb_backend_by_ref(pkt.service, tunnel_cb(skb)->backend_ref);
		verdict = backend ?
			  wrap_and_send(&pkt, backend, qlb_route_for_stack(&pkt, backend, &own)) :
			  qlb_drop(&pkt, QLB_DROP_NO_BACKEND);
		qlb_route_release(&own);
	}
	local_bh_enable();
	if (verdict == NF_DROP)
		kfree_skb(skb);
	return 0;
}

/* ipip and gue wrap the packet, in whichever family reaches the backend. */
static noinline unsigned int forward_wrapped(struct qlb_packet *pkt,
					     const struct qlb_backend *backend,
					     const struct qlb_route *route)
{
	struct qlb_wrapping wrapping = qlb_wrapping_for(pkt, backend, qlb_packet_is_v6(pkt));
	unsigned int overhead = qlb_wrapping_len(&wrapping), mtu, verdict;
	const struct nf_hook_state *state = pkt->state;
	struct sk_buff *skb = pkt->skb;

	skb_set_transport_header(skb, pkt->l4off);

	/* QUIC and IPv6 cannot go below 1280 bytes, so up to there the tunnel has to cope. */
	mtu = max_t(unsigned int, inner_mtu(route, overhead), IPV6_MIN_MTU);
	if (enforce_mtu(pkt, mtu) == NF_DROP)
		return NF_DROP;

	verdict = start_forwarding(pkt, backend, route, overhead);
	if (verdict != NF_ACCEPT)
		return verdict;
	if (qlb_packet_is_local(pkt))
		return wrap_and_send(pkt, backend, route);

	/* Firewall rules assume that a packet's route is of the packet's own family. */
	if (wrapping.v6 != qlb_packet_is_v6(pkt) && !qlb_route_back(pkt, &pkt->tuple.src.addr))
		return qlb_drop(pkt, QLB_DROP_NO_ROUTE);

	tunnel_cb(skb)->backend_ref = backend->ref;
	if (nf_hook(state->pf, NF_INET_FORWARD, state->net, NULL, skb, state->in, route->dst->dev,
		    resume) != 1)
		return NF_STOLEN;
	return wrap_and_send(pkt, backend, route);
}

/* direct hands the packet, as it is, to a backend on the link. */
static unsigned int forward_direct(struct qlb_packet *pkt, const struct qlb_backend *backend,
				   const struct qlb_route *route)
{
	const struct nf_hook_state *state = pkt->state;
	unsigned int verdict;

	if (enforce_mtu(pkt, dst_mtu(route->dst)) == NF_DROP)
		return NF_DROP;

	verdict = start_forwarding(pkt, backend, route, 0);
	if (verdict != NF_ACCEPT || qlb_packet_is_local(pkt))
		return verdict;

	NF_HOOK(state->pf, NF_INET_FORWARD, state->net, NULL, pkt->skb, state->in, route->dst->dev,
		dst_output);
	return NF_STOLEN;
}

unsigned int qlb_dsr_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	struct qlb_route own __uninitialized;
	const struct qlb_route *route = qlb_route_for_stack(pkt, backend, &own);
	unsigned int verdict = NF_ACCEPT;

	if (unlikely(!route))
		verdict = qlb_refuse_unroutable(pkt);
	else if (likely(!route->local))
		verdict = pkt->service->set.mode == QLB_MODE_DIRECT ?
			  forward_direct(pkt, backend, route) :
			  forward_wrapped(pkt, backend, route);
	/*
	 * A local client's port may be a listener's too, and then a local server's reply would look
	 * like a request.
	 */
	else if (qlb_packet_is_local(pkt))
		expect_reply(pkt, backend, &(struct qlb_tuple){ pkt->tuple.dst, pkt->tuple.src });
	qlb_route_release(&own);
	return verdict;
}
