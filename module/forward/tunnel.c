// SPDX-License-Identifier: GPL-2.0-only
/* ipip and gue: wrap the packet, in whichever family reaches the backend. */

#include <net/ip6_checksum.h>
#include <net/ip_tunnels.h>
#include <net/udp.h>

#include "transmit.h"
#include "tunnel.h"

/* What a packet takes into a queue of the forward chain, which may segment it. */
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

/* To segmentation, GUE is a UDP tunnel around an IP one. */
static __always_inline int gso_type(const struct qlb_wrapping *wrapping)
{
	int udp = wrapping->v6 ? SKB_GSO_UDP_TUNNEL_CSUM : SKB_GSO_UDP_TUNNEL;

	return (wrapping->v6 ? SKB_GSO_IPXIP6 : SKB_GSO_IPXIP4) | (wrapping->gue_dst_port ? udp : 0);
}

/* The caller has made room, so that nothing here can fail. */
static __always_inline void wrap(struct sk_buff *skb, const struct qlb_wrapping *wrapping,
				 const union nf_inet_addr *src)
{
	bool inner_v6 = skb->protocol == htons(ETH_P_IPV6);

	if (skb_is_gso(skb) || skb->ip_summed == CHECKSUM_PARTIAL) {
		iptunnel_handle_offloads(skb, gso_type(wrapping));
		skb_set_inner_ipproto(skb, qlb_inner_protocol(inner_v6));
		skb_reset_inner_mac_header(skb);
	} else {
		skb->ip_summed = CHECKSUM_NONE;
		skb->encapsulation = 0;
	}

	qlb_write_outer_headers(skb->data, skb->len, inner_v6, wrapping, src);
	__skb_push(skb, qlb_wrapping_len(wrapping));
	skb->protocol = htons(wrapping->v6 ? ETH_P_IPV6 : ETH_P_IP);
	skb_set_transport_header(skb, qlb_ip_header_len(wrapping->v6));
	if (wrapping->v6 && wrapping->gue_dst_port) {
		/* It takes the buffer to begin at the UDP header. */
		__skb_pull(skb, sizeof(struct ipv6hdr));
		udp6_set_csum(false, skb, &src->in6, &wrapping->dst->in6, skb->len);
		__skb_push(skb, sizeof(struct ipv6hdr));
	}
	skb_reset_network_header(skb);
	memset(skb->cb, 0, offsetof(struct tunnel_cb, backend_ref));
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
	if (!qlb_make_room(skb, route, overhead))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	wrapping.fragment = !qlb_fits(skb, inner_mtu(route, overhead));
	wrap(skb, &wrapping, &route->src);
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

	local_bh_disable();
	if (qlb_packet_recognise(&pkt, QLB_DST, QLB_ROLE_LISTENER) &&
	    qlb_mode_is_tunnel(pkt.service->set.mode)) {
		backend = qlb_backend_by_ref(pkt.service, tunnel_cb(skb)->backend_ref);
		verdict = backend ? qlb_with_route(&pkt, backend, wrap_and_send) :
				    qlb_drop(&pkt, QLB_DROP_NO_BACKEND);
	}
	local_bh_enable();
	if (verdict == NF_DROP)
		kfree_skb(skb);
	return 0;
}

static noinline unsigned int forward_normally(struct qlb_packet *pkt,
					      const struct qlb_backend *backend,
					      const struct qlb_route *route)
{
	struct qlb_wrapping wrapping = qlb_wrapping_for(pkt, backend, qlb_packet_is_v6(pkt));
	unsigned int overhead = qlb_wrapping_len(&wrapping), mtu, verdict;
	const struct nf_hook_state *state = pkt->state;
	struct sk_buff *skb = pkt->skb;

	qlb_count_slow_path(pkt);
	if (!route)
		return qlb_refuse_unroutable(pkt);
	if (route->local)
		return qlb_leave_to_local_server(pkt, backend);

	/* QUIC and IPv6 cannot go below 1280 bytes, so up to there the tunnel has to cope. */
	mtu = max_t(unsigned int, inner_mtu(route, overhead), IPV6_MIN_MTU);
	if (qlb_enforce_mtu(pkt, mtu) == NF_DROP)
		return NF_DROP;

	verdict = qlb_start_normal_path(pkt, backend, route, overhead);
	if (verdict != NF_ACCEPT)
		return verdict;
	if (qlb_packet_is_local(pkt))
		return wrap_and_send(pkt, backend, route);

	/* Rules take the packet's route to be of its own family. */
	if (wrapping.v6 != qlb_packet_is_v6(pkt) && !qlb_route_back(pkt))
		return qlb_drop(pkt, QLB_DROP_NO_ROUTE);

	tunnel_cb(skb)->backend_ref = backend->ref;
	if (nf_hook(state->pf, NF_INET_FORWARD, state->net, NULL, skb, state->in, route->dst->dev,
		    resume) != 1)
		return NF_STOLEN;
	return wrap_and_send(pkt, backend, route);
}

static __always_inline unsigned int send(struct qlb_packet *pkt, const struct qlb_backend *backend,
					 const struct qlb_route *route)
{
	bool v6 = qlb_packet_is_v6(pkt);
	struct qlb_wrapping wrapping = qlb_wrapping_for(pkt, backend, v6);
	unsigned int overhead = qlb_wrapping_len(&wrapping);
	struct sk_buff *skb = pkt->skb;

	skb_set_transport_header(skb, pkt->l4off);
	if (!qlb_may_go_fast(pkt) || !qlb_is_ordinary(pkt, v6, route, overhead) ||
	    (qlb_is_auto(pkt) && !qlb_tunnel_skips_nothing(pkt, wrapping.v6)) ||
	    skb->len + overhead > IP_MAX_MTU || !qlb_make_room(skb, route, overhead))
		return forward_normally(pkt, backend, route);

	qlb_take_hop(skb, v6);
	wrap(skb, &wrapping, &route->src);
	return qlb_transmit(pkt, route);
}

unsigned int qlb_tunnel_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	const struct qlb_route *route = qlb_route_cached(pkt, backend, qlb_packet_is_v6(pkt));

	return likely(route) ? send(pkt, backend, route) : qlb_with_route(pkt, backend, send);
}
