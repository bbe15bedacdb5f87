/* SPDX-License-Identifier: GPL-2.0-only */
/* A backend's packet on its way back to the client. */
#ifndef QLB_REPLY_H
#define QLB_REPLY_H

#include "forward/packet.h"

/* @from is the match of the packet's source. */
unsigned int qlb_reply(struct qlb_packet *pkt, const struct qlb_match *from);
unsigned int qlb_reply_finish(struct qlb_packet *pkt, const struct qlb_match *from);
/* In postrouting, for any reply that has an entry, on a host that has routing rules. */
void qlb_reply_reroute(const struct qlb_packet *pkt, const struct nf_conn *ct);

#endif
