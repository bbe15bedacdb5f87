// SPDX-License-Identifier: GPL-2.0-only
/* ipip and gue: wrap the packet, in whichever family reaches the backend. */

#include <net/inet_ecn.h>
#include <net/ip6_checksum.h>
#include <net/ip_tunnels.h>
#include <net/udp.h>

#include "transmit.h"
#include "tunnel.h"

#define OUTER_TTL		64
#define EPHEMERAL_PORTS		0xc000

/* All that wrapping needs besides the route. */
struct wrapping {
	const union nf_inet_addr *dst;
	__be16 gue_src_port, gue_dst_port;	/* zero for ipip */
	bool v6;
	bool fragment;
};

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

/* Lets routers and the backend's NIC spread the flows. */
static __be16 gue_source_port(const struct qlb_endpoint *client)
{
	u32 word = ipv6_addr_hash(&client->addr.in6) ^ client->rest;

	return htons(EPHEMERAL_PORTS | hash_32(word, 14));
}

static __always_inline void push_gue(struct sk_buff *skb, const struct wrapping *wrapping,
				     const union nf_inet_addr *src, u8 inner_protocol)
{
	struct guehdr *gue = __skb_push(skb, sizeof(*gue));
	struct udphdr *udp;

	gue->word = 0;
	gue->proto_ctype = inner_protocol;

	udp = __skb_push(skb, sizeof(*udp));
	skb_reset_transport_header(skb);
	*udp = (struct udphdr){ wrapping->gue_src_port, wrapping->gue_dst_port, htons(skb->len) };
	if (wrapping->v6)
		udp6_set_csum(false, skb, &src->in6, &wrapping->dst->in6, skb->len);
}

static __always_inline void push_ipv4(struct sk_buff *skb, const struct wrapping *wrapping,
				      const union nf_inet_addr *src, u8 protocol, u8 tos)
{
	struct iphdr *ip = __skb_push(skb, sizeof(*ip));

	*ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(*ip) / 4,
		.tos = tos,
		.tot_len = htons(skb->len),
		.frag_off = wrapping->fragment ? 0 : htons(IP_DF),
		.ttl = OUTER_TTL,
		.protocol = protocol,
		.saddr = src->ip,
		.daddr = wrapping->dst->ip,
	};
	ip->check = ip_fast_csum(ip, ip->ihl);
	skb->protocol = htons(ETH_P_IP);
}

static __always_inline void push_ipv6(struct sk_buff *skb, const struct wrapping *wrapping,
				      const union nf_inet_addr *src, u8 protocol, u8 tos)
{
	struct ipv6hdr *ip6 = __skb_push(skb, sizeof(*ip6));

	ip6_flow_hdr(ip6, tos, 0);
	ip6->payload_len = htons(skb->len - sizeof(*ip6));
	ip6->nexthdr = protocol;
	ip6->hop_limit = OUTER_TTL;
	ip6->saddr = src->in6;
	ip6->daddr = wrapping->dst->in6;
	skb->protocol = htons(ETH_P_IPV6);
}

/* To segmentation, GUE is a UDP tunnel around an IP one. */
static __always_inline int gso_type(const struct wrapping *wrapping)
{
	int udp = wrapping->v6 ? SKB_GSO_UDP_TUNNEL_CSUM : SKB_GSO_UDP_TUNNEL;

	return (wrapping->v6 ? SKB_GSO_IPXIP6 : SKB_GSO_IPXIP4) | (wrapping->gue_dst_port ? udp : 0);
}

/* The caller has made room, so that nothing here can fail. */
static __always_inline void wrap(struct sk_buff *skb, const struct wrapping *wrapping,
				 const union nf_inet_addr *src)
{
	bool inner_v6 = skb->protocol == htons(ETH_P_IPV6);
	u8 protocol = inner_v6 ? IPPROTO_IPV6 : IPPROTO_IPIP;
	u8 tos = inner_v6 ? ipv6_get_dsfield(ipv6_hdr(skb)) : ip_hdr(skb)->tos;

	if (skb_is_gso(skb) || skb->ip_summed == CHECKSUM_PARTIAL) {
		iptunnel_handle_offloads(skb, gso_type(wrapping));
		skb_set_inner_ipproto(skb, protocol);
		skb_reset_inner_mac_header(skb);
	} else {
		skb->ip_summed = CHECKSUM_NONE;
		skb->encapsulation = 0;
	}

	skb_reset_transport_header(skb);
	if (wrapping->gue_dst_port) {
		push_gue(skb, wrapping, src, protocol);
		protocol = IPPROTO_UDP;
	}
	tos = INET_ECN_encapsulate(tos, tos);
	if (wrapping->v6)
		push_ipv6(skb, wrapping, src, protocol, tos);
	else
		push_ipv4(skb, wrapping, src, protocol, tos);
	skb_reset_network_header(skb);
	memset(skb->cb, 0, offsetof(struct tunnel_cb, backend_ref));
}

static __always_inline struct wrapping wrapping_for(const struct qlb_packet *pkt,
						    const struct qlb_backend *backend)
{
	const struct qlb_endpoint *to = qlb_backend_address(backend, qlb_packet_is_v6(pkt));
	struct wrapping wrapping = { .dst = &to->addr, .v6 = qlb_is_v6(to) };

	if (pkt->service->set.mode == QLB_MODE_GUE) {
		wrapping.gue_src_port = gue_source_port(&pkt->tuple.src);
		wrapping.gue_dst_port = qlb_gue_port(to);
	}
	return wrapping;
}

static __always_inline unsigned int overhead_of(const struct wrapping *wrapping)
{
	return qlb_ip_header_len(wrapping->v6) + (wrapping->gue_dst_port ? QLB_GUE_LEN : 0);
}

static unsigned int inner_mtu(const struct qlb_route *route, unsigned int overhead)
{
	return max(dst_mtu(route->dst), overhead) - overhead;
}

/* After the forward chain, which may have changed the packet. */
static unsigned int wrap_and_send(struct qlb_packet *pkt, const struct qlb_backend *backend,
				  const struct qlb_route *route)
{
	struct wrapping wrapping = wrapping_for(pkt, backend);
	unsigned int overhead = overhead_of(&wrapping);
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
	struct wrapping wrapping = wrapping_for(pkt, backend);
	unsigned int overhead = overhead_of(&wrapping), mtu, verdict;
	const struct nf_hook_state *state = pkt->state;
	struct sk_buff *skb = pkt->skb;

	qlb_count_slow_path(pkt);
	if (!route)
		return qlb_refuse_unroutable(pkt);
	/* The server is on this host, which holds the listener's address. */
	if (route->local)
		return NF_ACCEPT;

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
	struct wrapping wrapping = wrapping_for(pkt, backend);
	unsigned int overhead = overhead_of(&wrapping);
	struct sk_buff *skb = pkt->skb;

	skb_set_transport_header(skb, pkt->l4off);
	if (!pkt->service->set.fast_path || !qlb_is_ordinary(pkt, v6, route, overhead) ||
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
