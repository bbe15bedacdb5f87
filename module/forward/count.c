// SPDX-License-Identifier: GPL-2.0-only
/* Counting what becomes of a packet. */

#include "core/trace.h"
#include "count.h"

struct qlb_volume qlb_batch_volume(const struct qlb_packet *pkt)
{
	const struct sk_buff *skb = pkt->skb;
	unsigned int headers = qlb_payload_offset(pkt), packets;
	const struct tcphdr *tcp;
	struct tcphdr copy;

	if (skb_is_gso_tcp(skb)) {
		tcp = skb_header_pointer(skb, pkt->l4off, sizeof(copy), &copy);
		headers = tcp ? pkt->l4off + __tcp_hdrlen(tcp) : skb->len;
	} else if (!qlb_is_batch(pkt)) {
		headers = skb->len;
	}
	if (headers >= skb->len)
		return (struct qlb_volume){ 1, skb->len };

	/* Not gso_segs, which a guest or a packet socket may have left unset. */
	packets = DIV_ROUND_UP(skb->len - headers, skb_shinfo(skb)->gso_size);
	return (struct qlb_volume){ packets, skb->len + (packets - 1) * headers };
}

unsigned int qlb_drop(const struct qlb_packet *pkt, enum qlb_drop reason)
{
	/* It is from a backend whose whole service has been removed, counters and all. */
	if (!pkt->service)
		return NF_DROP;

	this_cpu_add(pkt->service->stats->dropped[reason], qlb_packet_volume(pkt).packets);
	trace_qlb_drop(pkt->service, &pkt->tuple, reason);
	return NF_DROP;
}
