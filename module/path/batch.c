// SPDX-License-Identifier: GPL-2.0-only
/* Batches of datagrams, which share a tuple but need not share a CID. */

#include "batch.h"
#include "compat/gso.h"
#include "forward/packet.h"
#include "forward/rewrite.h"

/* For UDP or TCP, whatever it holds. */
bool qlb_batch_must_split(const struct qlb_packet *pkt)
{
	bool tunnel = qlb_mode_is_tunnel(pkt->service->set.mode);

	if (likely(!skb_is_gso(pkt->skb)))
		return false;
	/* A list keeps each packet's own headers, and not every kernel mends those. */
	if (skb_shinfo(pkt->skb)->gso_type & SKB_GSO_FRAGLIST && (tunnel || qlb_packet_is_v6(pkt)))
		return true;
	/* A tunnel's headers could make it longer than an IP packet may be. */
	return tunnel && pkt->skb->len > IP_MAX_MTU - QLB_TUNNEL_HEADERS_MAX;
}

/* Whether all the datagrams have short headers, and CIDs that begin alike. */
bool qlb_batch_is_short(const struct qlb_packet *pkt, unsigned int same_cid_bytes)
{
	unsigned int step = skb_shinfo(pkt->skb)->gso_size, offset = qlb_payload_offset(pkt);
	u8 first[QLB_DATAGRAM_MIN], copy[QLB_DATAGRAM_MIN];
	const u8 *start;

	if (step < sizeof(first) || skb_copy_bits(pkt->skb, offset, first, sizeof(first)))
		return false;

	for (; offset < pkt->skb->len; offset += step) {
		start = skb_header_pointer(pkt->skb, offset, sizeof(copy), copy);
		if (!start || start[0] & QLB_QUIC_LONG_FORM ||
		    memcmp(start + 1, first + 1, same_cid_bytes))
			return false;
	}
	return true;
}

/* Whether one decision holds for all the datagrams, and they can travel together. */
bool qlb_batch_is_uniform(const struct qlb_packet *pkt)
{
	const struct qlb_service *service = pkt->service;
	const struct qlb_layout *layout;
	unsigned int decisive = 1;
	u8 first_cid_byte;

	if (qlb_batch_must_split(pkt) ||
	    skb_copy_bits(pkt->skb, qlb_payload_offset(pkt) + 1, &first_cid_byte, 1))
		return false;

	layout = service->layout_by_slot[qlb_cid_slot(first_cid_byte)];
	if (layout)
		decisive = layout->codec.min_len;
	return qlb_batch_is_short(pkt, max_t(unsigned int, decisive, service->set.cid_length));
}

/* Each datagram then comes to qlb's hook on its own. */
unsigned int qlb_batch_split(const struct qlb_packet *pkt)
{
	struct sk_buff *skb = pkt->skb, *segments, *segment, *next;
	unsigned int link_len = 0;

	/* Bridges and later rules want the link header too. */
	if (!qlb_packet_is_local(pkt) && skb_mac_header_was_set(skb) && skb_mac_offset(skb) < 0)
		link_len = -skb_mac_offset(skb);
	/* Decapsulation leaves a batch so, and segmenting would warn of a bad offload. */
	if (skb->ip_summed == CHECKSUM_NONE)
		skb->ip_summed = CHECKSUM_UNNECESSARY;

	__skb_push(skb, link_len);
	segments = __skb_gso_segment(skb, NETIF_F_SG | NETIF_F_HW_CSUM, false);
	if (IS_ERR_OR_NULL(segments)) {
		__skb_pull(skb, skb_network_offset(skb));
		return qlb_drop(pkt, PTR_ERR(segments) == -ENOMEM ? QLB_DROP_NO_MEMORY :
								    QLB_DROP_MALFORMED);
	}
	qlb_count_event(pkt->service, QLB_EVENT_BATCH_SPLIT);
	consume_skb(skb);

	skb_list_walk_safe(segments, segment, next) {
		skb_mark_not_on_list(segment);
		__skb_pull(segment, skb_network_offset(segment));
		qlb_reinject(pkt, segment, QLB_REINJECT_AT_QLB);
	}
	return NF_STOLEN;
}
