/* SPDX-License-Identifier: GPL-2.0-only */
/* Packets that look like a balanced flow's and are not: a direct client's, this host's own, and orphans. */
#ifndef QLB_PATH_ORPHAN_H
#define QLB_PATH_ORPHAN_H

#include "forward/packet.h"

/* The packet goes to the backend @to at its own address, and so may be answered from there. */
void qlb_note_direct_request(const struct qlb_packet *pkt, const struct qlb_match *to);

/* This host sends the packet from the listener @from. If it is a client's, the answer must reach it. */
void qlb_note_own_connection(const struct qlb_packet *pkt, const struct qlb_match *from);

/* For a while, a packet to one of the service's listeners may be an answer to this host. */
void qlb_share_listeners(const struct qlb_service *service);

bool __qlb_answers_this_host(const struct qlb_packet *pkt);

/* Whether a packet to a listener is such an answer. */
static __always_inline bool qlb_answers_this_host(const struct qlb_packet *pkt)
{
	return unlikely(READ_ONCE(pkt->service->record->shared_until)) && __qlb_answers_this_host(pkt);
}

/* For the rest, @from is the match of the packet's source. */

/* Whether it answers someone who asked the backend directly, in a conntrack zone of the user's. */
bool qlb_is_reply_in_users_zone(const struct qlb_packet *pkt);

/* Gives it a record if a pin shows whose it is, as after a change of mode. Otherwise NULL. */
struct qlb_flow *qlb_orphan_adopt(const struct qlb_packet *pkt, const struct qlb_match *from);

/* @flow is its record, which leads to no backend of a listener, or NULL. */
unsigned int qlb_reply_orphan(struct qlb_packet *pkt, const struct qlb_match *from, struct qlb_flow *flow);

/* After routing, for one that goes untracked. Fails if it is to keep its own source. */
bool qlb_orphan_listener(const struct qlb_packet *pkt, const struct qlb_match *from,
			 struct qlb_endpoint *listener);

#endif
