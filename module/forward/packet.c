// SPDX-License-Identifier: GPL-2.0-only
/* Reading the tuple of any packet: behind IP options or extension headers, or in an ICMP quote. */

#include "packet.h"
#include "quote.h"

/* Gives the transport header's offset, or a negative number. */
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

bool qlb_is_fragment(const struct sk_buff *skb, bool v6)
{
	bool fragment;
	u8 protocol;

	find_transport(skb, v6, &protocol, &fragment);
	return fragment;
}

unsigned int qlb_fragment_size(const struct sk_buff *skb, bool v6)
{
	return v6 ? IP6CB(skb)->frag_max_size : IPCB(skb)->frag_max_size;
}

bool qlb_is_handshake_reply(const struct qlb_packet *pkt)
{
	bool tcp = qlb_packet_is_tcp(pkt);
	unsigned int offset = tcp ? pkt->l4off + QLB_TCP_FLAGS_OFFSET : qlb_payload_offset(pkt);
	u8 flags;

	return !qlb_packet_is_icmp(pkt) && !skb_copy_bits(pkt->skb, offset, &flags, sizeof(flags)) &&
	       flags & (tcp ? QLB_TCP_SYN : QLB_QUIC_LONG_FORM);
}

static bool read_tuple(struct qlb_packet *pkt, bool v6, u8 protocol)
{
	struct sk_buff *skb = pkt->skb;
	const void *src, *dst;
	const __be16 *ports;

	if (!pskb_may_pull(skb, pkt->l4off + QLB_PORTS_LEN))
		return false;

	ports = (const void *)(skb->data + pkt->l4off);
	src = v6 ? (void *)&ipv6_hdr(skb)->saddr : &ip_hdr(skb)->saddr;
	dst = v6 ? (void *)&ipv6_hdr(skb)->daddr : &ip_hdr(skb)->daddr;
	pkt->tuple.src = qlb_endpoint(v6, src, ports[QLB_SRC], protocol);
	pkt->tuple.dst = qlb_endpoint(v6, dst, ports[QLB_DST], protocol);
	return true;
}

/* Takes UDP, TCP and ICMP errors, but no fragment. It leaves the service unset. */
bool qlb_packet_read(struct qlb_packet *pkt)
{
	bool v6 = pkt->state->pf == NFPROTO_IPV6, fragment;
	u8 protocol;
	int l4off;

	l4off = find_transport(pkt->skb, v6, &protocol, &fragment);
	if (l4off < 0 || fragment)
		return false;

	pkt->config = rcu_dereference(pkt->qn->config);
	pkt->l4off = l4off;
	pkt->quote_l4off = 0;
	if (protocol == (v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
		return qlb_icmp_read_quote(pkt->skb, v6, l4off, &pkt->tuple, &pkt->quote_l4off);
	return (protocol == IPPROTO_UDP || protocol == IPPROTO_TCP) && read_tuple(pkt, v6, protocol);
}

/* For a packet that comes by again, in a later hook. Fails unless @side has one of @roles. */
const struct qlb_match *qlb_packet_recognise(struct qlb_packet *pkt, enum qlb_side side, u32 roles)
{
	const struct qlb_match *match;

	if (!qlb_packet_read(pkt))
		return NULL;

	match = qlb_matcher_find(&pkt->config->matcher,
				 side == QLB_SRC ? &pkt->tuple.src : &pkt->tuple.dst, roles);
	pkt->service = match ? match->service : NULL;
	return match;
}
