// SPDX-License-Identifier: GPL-2.0-only
/* Translating an ICMP error without conntrack: its own header and the packet that it quotes. */

#include "rewrite.h"

static bool is_from(const struct sk_buff *skb, const struct qlb_endpoint *endpoint)
{
	return qlb_is_v6(endpoint) ? ipv6_addr_equal(&ipv6_hdr(skb)->saddr, &endpoint->addr.in6) :
				     ip_hdr(skb)->saddr == endpoint->addr.ip;
}

/* Changes one side of the error's tuple, and so the other side of the quote. */
bool qlb_rewrite_icmp(const struct qlb_packet *pkt, enum qlb_side side,
		      const struct qlb_endpoint *to)
{
	unsigned int csum = pkt->quote_l4off + qlb_csum_offset(to->protocol);
	bool v6 = qlb_is_v6(to), has_csum = csum + sizeof(__sum16) <= pkt->skb->len;
	struct sk_buff *skb = pkt->skb;
	struct icmphdr *icmp;
	__sum16 unquoted = 0;

	if (qlb_icmp_checksum(skb, v6, pkt->l4off) || skb_ensure_writable(skb, skb->len))
		return false;

	/* A router's error keeps the router's address. */
	if (side == QLB_DST || is_from(skb, &pkt->tuple.src))
		qlb_replace_address(skb->data, v6, side, &to->addr);

	icmp = (void *)(skb->data + pkt->l4off);
	__qlb_replace_endpoint(icmp + 1, (void *)(skb->data + pkt->quote_l4off),
			       has_csum ? (void *)(skb->data + csum) : &unquoted, false, v6,
			       to->protocol, side == QLB_DST ? QLB_SRC : QLB_DST, to);
	icmp->checksum = 0;
	icmp->checksum = qlb_icmp_checksum(skb, v6, pkt->l4off);
	skb->ip_summed = CHECKSUM_NONE;
	return true;
}
