/* SPDX-License-Identifier: GPL-2.0-only */
/* Other balancers: backends that balance too, and one on this host from which qlb takes over. */
#ifndef QLB_PATH_PEERS_H
#define QLB_PATH_PEERS_H

#include "forward/packet.h"

const struct qlb_backend *qlb_sent_by_peer(const struct qlb_packet *pkt);
/* Its part for direct mode, given the sender's link address. */
const struct qlb_backend *qlb_sent_by_neighbour(const struct qlb_packet *pkt, const u8 *mac);

/* This host's own backend, if another has balanced the packet and chosen that. Otherwise NULL. */
static inline const struct qlb_backend *qlb_balanced_already(const struct qlb_packet *pkt)
{
	return qlb_mode_is_dsr(pkt->service->set.mode) ? qlb_sent_by_peer(pkt) : NULL;
}

bool __qlb_leaves_to_predecessor(const struct qlb_packet *pkt, const struct qlb_config *before);

/* For a packet that opens no connection: whether to accept it untouched. It is then counted. */
static inline bool qlb_leaves_to_predecessor(const struct qlb_packet *pkt)
{
	const struct qlb_config *before = rcu_dereference(pkt->qn->before_takeover);

	return unlikely(before) && __qlb_leaves_to_predecessor(pkt, before);
}

#endif
