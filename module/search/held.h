/* SPDX-License-Identifier: GPL-2.0-only */
/* Packets that a search keeps for a while, and later sends on from the hook where it took them. */
#ifndef QLB_SEARCH_HELD_H
#define QLB_SEARCH_HELD_H

#include "forward/packet.h"

/* This lies at the end of a held packet's skb->cb, which IP does not use. */
struct qlb_held {
	int ifindex;	/* of the link on which it came; zero if this host sent it */
	u16 payload_offset;

	/* For the search's own use. */
	u8 sender;
	bool replay;
	u32 tail;
};

static inline struct qlb_held *qlb_held(const struct sk_buff *skb)
{
	return (void *)skb->cb + sizeof(skb->cb) - sizeof(struct qlb_held);
}

/* Returns a linear copy of one datagram, which keeps no device or socket alive, or else NULL. */
struct sk_buff *qlb_hold(const struct qlb_packet *pkt);

/* The rest needs the RCU read lock, and bottom halves off. */

/* Passes a held reply through qlb's hook again, and consumes @skb. */
void qlb_held_release(struct qlb_net *qn, const struct qlb_service *service, struct sk_buff *skb);

/* Whether the packet comes from qlb_held_release(). */
bool qlb_was_held(const struct qlb_packet *pkt);

/* Sends a client's packet to a backend, without counting it as that backend's traffic. */
void qlb_held_copy(struct qlb_net *qn, const struct qlb_config *config,
		   const struct qlb_service *service, struct sk_buff *skb,
		   const struct qlb_backend *backend);

#endif
