/* SPDX-License-Identifier: GPL-2.0-only */
/* Address translation without conntrack. It is inlined, so that family and side are constants. */
#ifndef QLB_REWRITE_H
#define QLB_REWRITE_H

#include "packet.h"

bool qlb_rewrite_icmp(const struct qlb_packet *pkt, enum qlb_side side,
		      const struct qlb_endpoint *to);

static inline __sum16 qlb_csum_adjust(__sum16 csum, __wsum diff)
{
	return csum_fold(csum_add(~csum_unfold(csum), diff));
}

static inline __wsum qlb_csum_diff(__wsum diff, __be32 old, __be32 new)
{
	return csum_add(csum_sub(diff, (__force __wsum)old), (__force __wsum)new);
}

/* Returns what the new address adds to a pseudo-header's sum. */
static __always_inline __wsum qlb_replace_address(void *header, bool v6, enum qlb_side side,
						  const union nf_inet_addr *addr)
{
	struct ipv6hdr *ip6 = header;
	struct iphdr *ip = header;
	__wsum diff = 0;
	__be32 *field;
	int i;

	if (v6) {
		field = side == QLB_DST ? ip6->daddr.s6_addr32 : ip6->saddr.s6_addr32;
		for (i = 0; i < 4; i++) {
			diff = qlb_csum_diff(diff, field[i], addr->ip6[i]);
			field[i] = addr->ip6[i];
		}
	} else {
		field = side == QLB_DST ? &ip->daddr : &ip->saddr;
		diff = qlb_csum_diff(diff, *field, addr->ip);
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
	__wsum diff = qlb_replace_address(header, v6, side, &to->addr);

	if (partial) {
		*csum = ~csum_fold(csum_add(csum_unfold(*csum), diff));
	} else if (*csum || protocol == IPPROTO_TCP) {
		diff = qlb_csum_diff(diff, (__force __be32)ports[side], (__force __be32)to->port);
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
