/* SPDX-License-Identifier: GPL-2.0-only */
/* A backend's packet that is no reply of a balanced flow, and the clients who ask backends directly. */
#ifndef QLB_PATH_ORPHAN_H
#define QLB_PATH_ORPHAN_H

#include "forward/packet.h"

/* The packet goes to the backend @to at its own address, and so may be answered from there. */
void qlb_note_direct_request(const struct qlb_packet *pkt, const struct qlb_match *to);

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
