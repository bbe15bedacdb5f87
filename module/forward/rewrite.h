/* SPDX-License-Identifier: GPL-2.0-only */
/* Address translation without conntrack. It is inlined, so that family and side are constants. */
#ifndef QLB_REWRITE_H
#define QLB_REWRITE_H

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
static __always_inline void qlb_replace_endpoint(void *header, __be16 *ports, __sum16 *csum,
						 bool partial, bool v6, u8 protocol,
						 enum qlb_side side, const struct qlb_endpoint *to)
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

/* For a datagram behind a bare IP header. */
static __always_inline void qlb_replace_udp_endpoint(void *ip, bool v6, bool partial,
						     enum qlb_side side, const struct qlb_endpoint *to)
{
	struct udphdr *udp = ip + qlb_ip_header_len(v6);

	qlb_replace_endpoint(ip, (void *)udp, &udp->check, partial, v6, IPPROTO_UDP, side, to);
}

/* qlb_destination() for a datagram, which is quick unless the service has ranges of ports. */
static __always_inline struct qlb_endpoint qlb_udp_destination(const struct qlb_packet *pkt,
							       const struct qlb_backend *backend, bool v6)
{
	struct qlb_endpoint to = backend->set.address[v6];

	if (unlikely(pkt->service->has_ranges) && qlb_is_in_range(pkt->service, &pkt->tuple.dst))
		to.port = pkt->tuple.dst.port;
	return to;
}

static inline unsigned int qlb_csum_offset(u8 protocol)
{
	return protocol == IPPROTO_TCP ? offsetof(struct tcphdr, check) :
					 offsetof(struct udphdr, check);
}

/* The transport header's checksum is linear and writable. */
static __always_inline void __qlb_rewrite(const struct qlb_packet *pkt, bool v6, u8 protocol,
					  enum qlb_side side, const struct qlb_endpoint *to)
{
	struct sk_buff *skb = pkt->skb;
	void *l4 = skb->data + pkt->l4off;

	qlb_replace_endpoint(skb->data, l4, l4 + qlb_csum_offset(protocol),
			     skb->ip_summed == CHECKSUM_PARTIAL, v6, protocol, side, to);
	skb_forward_csum(skb);
}

/* Fails when memory runs out, or the transport header is cut short. */
static __always_inline bool qlb_rewrite(const struct qlb_packet *pkt, bool v6, u8 protocol,
					enum qlb_side side, const struct qlb_endpoint *to)
{
	unsigned int end = pkt->l4off + qlb_csum_offset(protocol) + sizeof(__sum16);
	struct sk_buff *skb = pkt->skb;

	if (unlikely(qlb_packet_is_icmp(pkt)))
		return qlb_rewrite_icmp(pkt, side, to);
	if (unlikely(skb_cloned(skb) || skb_headlen(skb) < end) && skb_ensure_writable(skb, end))
		return false;

	__qlb_rewrite(pkt, v6, protocol, side, to);
	return true;
}

#endif
