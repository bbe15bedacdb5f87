/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Changing a packet's headers: translating an endpoint without conntrack, and wrapping the packet
 * for a tunnel. It is inlined, so that the family and the side are constants.
 */
#ifndef QLB_FORWARD_REWRITE_H
#define QLB_FORWARD_REWRITE_H

#include <net/dsfield.h>
#include <net/gue.h>
#include <net/inet_ecn.h>
#include <net/ip6_checksum.h>
#include <net/ip_tunnels.h>
#include <net/udp.h>

#include "packet.h"

bool qlb_rewrite_icmp(const struct qlb_packet *pkt, enum qlb_side side,
		      const struct qlb_endpoint *to);

/* A checksum's change is added up in 64 bits, so that its carries are folded only once. */
static inline u64 qlb_csum_diff(__be32 old, __be32 new)
{
	return (u64)~(__force u32)old + (__force u32)new;
}

static inline __sum16 qlb_csum_fold(u64 sum)
{
	u32 half = (sum + ror64(sum, 32)) >> 32;

	return (__force __sum16)((~half - ror32(half, 16)) >> 16);
}

static inline __sum16 qlb_csum_adjust(__sum16 csum, u64 diff)
{
	return qlb_csum_fold(diff + (u16)~(__force u16)csum);
}

/* ip_fast_csum() for a header without options, which needs no loop. */
static __always_inline __sum16 qlb_ipv4_header_csum(const struct iphdr *ip)
{
	const u32 *words = (const u32 *)ip;

	return qlb_csum_fold((u64)words[0] + words[1] + words[2] + words[3] + words[4]);
}

/* Returns what the new address adds to a pseudo-header's sum. */
static __always_inline u64 qlb_replace_address(void *header, bool v6, enum qlb_side side,
					       const union nf_inet_addr *addr)
{
	struct ipv6hdr *ip6 = header;
	struct iphdr *ip = header;
	__be32 *field;
	u64 diff = 0;
	int i;

	if (v6) {
		field = side == QLB_DST ? ip6->daddr.s6_addr32 : ip6->saddr.s6_addr32;
		for (i = 0; i < 4; i++) {
			diff += qlb_csum_diff(field[i], addr->ip6[i]);
			field[i] = addr->ip6[i];
		}
	} else {
		field = side == QLB_DST ? &ip->daddr : &ip->saddr;
		diff = qlb_csum_diff(*field, addr->ip);
		*field = addr->ip;
		ip->check = qlb_csum_adjust(ip->check, diff);
	}
	return diff;
}

/* If @csum is @partial, it holds the pseudo-header's sum alone. */
static __always_inline void __qlb_replace_endpoint(void *header, __be16 *ports, __sum16 *csum,
						   bool partial, bool v6, u8 protocol,
						   enum qlb_side side,
						   const struct qlb_endpoint *to)
{
	u64 diff = qlb_replace_address(header, v6, side, &to->addr);

	if (partial) {
		*csum = ~qlb_csum_fold(diff + (__force u16)*csum);
	} else if (*csum || protocol == IPPROTO_TCP) {
		diff += qlb_csum_diff((__force __be32)ports[side], (__force __be32)to->port);
		*csum = qlb_csum_adjust(*csum, diff);
		if (!*csum && protocol == IPPROTO_UDP)
			*csum = CSUM_MANGLED_0;
	}
	ports[side] = to->port;
}

static inline unsigned int qlb_csum_offset(u8 protocol)
{
	return protocol == IPPROTO_TCP ? offsetof(struct tcphdr, check) :
					 offsetof(struct udphdr, check);
}

/* The headers are writable as far as the checksum of the transport header, which is at @l4. */
static __always_inline void qlb_replace_endpoint(void *ip, void *l4, bool partial, bool v6,
						 u8 protocol, enum qlb_side side,
						 const struct qlb_endpoint *to)
{
	__qlb_replace_endpoint(ip, l4, l4 + qlb_csum_offset(protocol), partial, v6, protocol, side,
			       to);
}

/* For any socket buffer. It fails when memory runs out, or the transport header is cut short. */
static __always_inline bool qlb_rewrite(const struct qlb_packet *pkt, bool v6, u8 protocol,
					enum qlb_side side, const struct qlb_endpoint *to)
{
	unsigned int end = pkt->l4off + qlb_csum_offset(protocol) + sizeof(__sum16);
	struct sk_buff *skb = pkt->skb;

	if (unlikely(qlb_packet_is_icmp(pkt)))
		return qlb_rewrite_icmp(pkt, side, to);
	if (unlikely(skb_cloned(skb) || skb_headlen(skb) < end) && skb_ensure_writable(skb, end))
		return false;

	qlb_replace_endpoint(skb->data, skb->data + pkt->l4off, skb->ip_summed == CHECKSUM_PARTIAL,
			     v6, protocol, side, to);
	skb_forward_csum(skb);
	return true;
}

/* The same as qlb_destination(), but quicker for UDP in a service without ranges of ports. */
static __always_inline const struct qlb_endpoint *
qlb_packet_destination(const struct qlb_packet *pkt, const struct qlb_backend *backend, bool v6,
		       u8 protocol, struct qlb_endpoint *room)
{
	if (likely(protocol != IPPROTO_TCP && !pkt->service->has_ranges))
		return &backend->set.address[v6];

	*room = qlb_destination(pkt->service, backend, &pkt->tuple.dst);
	return room;
}

static inline void qlb_decrease_ttl(void *ip, bool v6)
{
	if (v6)
		((struct ipv6hdr *)ip)->hop_limit--;
	else
		ip_decrease_ttl(ip);
}

/* GUE's own headers, and the largest overhead of any tunnel, which is that of GUE over IPv6. */
#define QLB_GUE_LEN		(sizeof(struct udphdr) + sizeof(struct guehdr))
#define QLB_TUNNEL_HEADERS_MAX	52
#define QLB_OUTER_TTL		64
#define QLB_EPHEMERAL_PORTS	0xc000

/* All that wrapping needs besides the route. */
struct qlb_wrapping {
	const union nf_inet_addr *dst;
	__be16 gue_src_port, gue_dst_port;	/* zero for ipip */
	bool v6;
	bool fragment;
};

static __always_inline struct qlb_wrapping qlb_wrapping_for(const struct qlb_packet *pkt,
							    const struct qlb_backend *backend,
							    bool v6)
{
	const struct qlb_endpoint *to = qlb_backend_address(backend, v6);
	struct qlb_wrapping wrapping = { .dst = &to->addr, .v6 = qlb_is_v6(to) };
	const struct qlb_endpoint *client = &pkt->tuple.src;

	if (pkt->service->set.mode == QLB_MODE_GUE) {
		u32 flow = ipv6_addr_hash(&client->addr.in6) ^ client->rest;

		/*
		 * The source port lets routers (ECMP) and the backend's NIC (RSS) spread the flows.
		 */
		wrapping.gue_src_port = htons(QLB_EPHEMERAL_PORTS | hash_32(flow, 14));
		wrapping.gue_dst_port = qlb_gue_port(to);
	}
	return wrapping;
}

static __always_inline unsigned int qlb_wrapping_len(const struct qlb_wrapping *wrapping)
{
	return qlb_ip_header_len(wrapping->v6) + (wrapping->gue_dst_port ? QLB_GUE_LEN : 0);
}

static inline u8 qlb_inner_protocol(bool v6)
{
	return v6 ? IPPROTO_IPV6 : IPPROTO_IPIP;
}

/* Writes the outer headers before the packet of @len bytes at @inner. GUE gets no checksum yet. */
static __always_inline void qlb_write_outer_headers(void *inner, unsigned int len, bool inner_v6,
						    const struct qlb_wrapping *wrapping,
						    const union nf_inet_addr *src)
{
	u8 tos = inner_v6 ? ipv6_get_dsfield(inner) : ipv4_get_dsfield(inner);
	struct ipv6hdr *ip6 = inner - qlb_wrapping_len(wrapping);
	u8 protocol = qlb_inner_protocol(inner_v6);
	struct udphdr *udp = inner - QLB_GUE_LEN;
	struct guehdr *gue = (void *)(udp + 1);
	struct iphdr *ip = (void *)ip6;

	if (wrapping->gue_dst_port) {
		len += QLB_GUE_LEN;
		gue->word = 0;
		gue->proto_ctype = protocol;
		*udp = (struct udphdr){ wrapping->gue_src_port, wrapping->gue_dst_port,
					htons(len) };
		protocol = IPPROTO_UDP;
	}

	tos = INET_ECN_encapsulate(tos, tos);
	if (wrapping->v6) {
		ip6_flow_hdr(ip6, tos, 0);
		ip6->payload_len = htons(len);
		ip6->nexthdr = protocol;
		ip6->hop_limit = QLB_OUTER_TTL;
		ip6->saddr = src->in6;
		ip6->daddr = wrapping->dst->in6;
		return;
	}
	*ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(*ip) / 4,
		.tos = tos,
		.tot_len = htons(len + sizeof(*ip)),
		.frag_off = wrapping->fragment ? 0 : htons(IP_DF),
		.ttl = QLB_OUTER_TTL,
		.protocol = protocol,
		.saddr = src->ip,
		.daddr = wrapping->dst->ip,
	};
	ip->check = qlb_ipv4_header_csum(ip);
}

/* To segmentation, GUE is a UDP tunnel around an IP one. */
static __always_inline int qlb_gso_type(const struct qlb_wrapping *wrapping)
{
	int udp = wrapping->v6 ? SKB_GSO_UDP_TUNNEL_CSUM : SKB_GSO_UDP_TUNNEL;

	return (wrapping->v6 ? SKB_GSO_IPXIP6 : SKB_GSO_IPXIP4) |
	       (wrapping->gue_dst_port ? udp : 0);
}

/* The caller has made room, so that nothing here can fail. */
static __always_inline void qlb_wrap(struct sk_buff *skb, const struct qlb_wrapping *wrapping,
				     const union nf_inet_addr *src)
{
	bool inner_v6 = skb->protocol == htons(ETH_P_IPV6);

	if (skb_is_gso(skb) || skb->ip_summed == CHECKSUM_PARTIAL) {
		iptunnel_handle_offloads(skb, qlb_gso_type(wrapping));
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
		/* udp6_set_csum() expects the buffer to begin at the UDP header. */
		__skb_pull(skb, sizeof(struct ipv6hdr));
		udp6_set_csum(false, skb, &src->in6, &wrapping->dst->in6, skb->len);
		__skb_push(skb, sizeof(struct ipv6hdr));
	}
	skb_reset_network_header(skb);
	memset(skb->cb, 0, max(sizeof(struct inet_skb_parm), sizeof(struct inet6_skb_parm)));
}

#endif
