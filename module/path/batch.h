/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_BATCH_H
#define QLB_BATCH_H

#include "forward/packet.h"

/* RFC 9000, section 10.3: no QUIC packet is shorter. */
#define QLB_DATAGRAM_MIN	(1 + QLB_CID_MAX)

/* GUE over IPv6. */
#define QLB_TUNNEL_HEADERS_MAX	52

static inline unsigned int qlb_payload_offset(const struct qlb_packet *pkt)
{
	return pkt->l4off + sizeof(struct udphdr);
}

/* Whether GRO or a sender's GSO has put several datagrams behind one UDP header. */
static inline bool qlb_is_batch(const struct qlb_packet *pkt)
{
	const struct skb_shared_info *shinfo = skb_shinfo(pkt->skb);

	return unlikely(shinfo->gso_size) && shinfo->gso_type & SKB_GSO_UDP_L4 &&
	       pkt->skb->len > qlb_payload_offset(pkt) + shinfo->gso_size;
}

/*
 * The length of the first datagram's payload, or a negative number if its header
 * lies. The caller has pulled that header.
 */
static inline int qlb_payload_len(const struct qlb_packet *pkt)
{
	const struct sk_buff *skb = pkt->skb;
	unsigned int len;

	if (qlb_is_batch(pkt))
		return skb_shinfo(skb)->gso_size;

	len = ntohs(((const struct udphdr *)(skb->data + pkt->l4off))->len);
	return likely(pkt->l4off + len <= skb->len) ? (int)(len - sizeof(struct udphdr)) : -1;
}

/* Whether the headers of a tunnel could make the batch longer than an IP packet may be. */
static inline bool qlb_batch_is_too_long(const struct qlb_packet *pkt)
{
	return unlikely(pkt->skb->len > IP_MAX_MTU - QLB_TUNNEL_HEADERS_MAX) &&
	       skb_is_gso(pkt->skb) && qlb_service_is_tunnel(pkt->service);
}

bool qlb_batch_is_short(const struct qlb_packet *pkt, unsigned int same_cid_bytes);
bool qlb_batch_is_uniform(const struct qlb_packet *pkt);
unsigned int qlb_batch_split(const struct qlb_packet *pkt);

#endif
