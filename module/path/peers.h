/* SPDX-License-Identifier: GPL-2.0-only */
/* Hosts that both balance and serve, in the modes that keep the listener's address. */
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

#endif
