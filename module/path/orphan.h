/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Packets that look like a balanced flow's but are not: those of a "direct client", which asks a
 * backend's own address; those of this host's own connections; and orphans (see orphan.c).
 */
#ifndef QLB_PATH_ORPHAN_H
#define QLB_PATH_ORPHAN_H

#include "forward/packet.h"

/* The packet goes to the backend @to at its own address, and so may be answered from there. */
void qlb_note_direct_request(const struct qlb_packet *pkt, const struct qlb_match *to);

/*
 * This host sends the packet from the address and port of the listener @from. If the sender is a
 * client socket, its answer must reach it and not be balanced.
 */
void qlb_note_own_connection(const struct qlb_packet *pkt, const struct qlb_match *from);

/* Notes that, for a while, a packet to one of the service's listeners may answer this host. */
void qlb_share_listeners(const struct qlb_service *service);

bool __qlb_answers_this_host(const struct qlb_packet *pkt);

/* Whether a packet to a listener is really an answer to a socket of this host. */
static __always_inline bool qlb_answers_this_host(const struct qlb_packet *pkt)
{
	return unlikely(READ_ONCE(pkt->service->lasting->shared_until)) &&
	       __qlb_answers_this_host(pkt);
}

/* For the rest, @from is the match of the packet's source. */

/* Whether the packet answers a direct client that is tracked in a user's conntrack zone. */
bool qlb_is_reply_in_users_zone(const struct qlb_packet *pkt);

/* Makes the packet's translation if a pin shows its flow, as after a change of mode; else NULL. */
struct qlb_flow *qlb_orphan_adopt(const struct qlb_packet *pkt, const struct qlb_match *from);

/* @flow is the packet's record, which leads to no backend of a listener, or NULL. */
unsigned int qlb_reply_orphan(struct qlb_packet *pkt, const struct qlb_match *from,
			      struct qlb_flow *flow);

/*
 * Finds the listener that an untracked orphan is to get as its source. Fails if the orphan is to
 * keep its own source.
 */
bool qlb_orphan_listener(const struct qlb_packet *pkt, const struct qlb_match *from,
			 struct qlb_endpoint *listener);

#endif
