/* SPDX-License-Identifier: GPL-2.0-only */
/* Batches of datagrams, which GRO or a sender's GSO has put behind one UDP header. */
#ifndef QLB_PATH_BATCH_H
#define QLB_PATH_BATCH_H

#include "forward/packet.h"

bool qlb_batch_must_split(const struct qlb_packet *pkt);
bool qlb_batch_is_short(const struct qlb_packet *pkt, unsigned int same_cid_bytes);
bool qlb_batch_is_uniform(const struct qlb_packet *pkt);
unsigned int qlb_batch_split(const struct qlb_packet *pkt);

#endif
