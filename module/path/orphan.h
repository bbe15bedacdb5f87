/* SPDX-License-Identifier: GPL-2.0-only */
/* A packet from a backend that has no conntrack entry of ours, or that has left the pool. */
#ifndef QLB_PATH_ORPHAN_H
#define QLB_PATH_ORPHAN_H

#include "forward/packet.h"

/* @from is the match of its source. @other is the entry that it has instead, or NULL. */
unsigned int qlb_reply_orphan(struct qlb_packet *pkt, const struct qlb_match *from,
			      struct nf_conn *other, enum ip_conntrack_dir dir);

/* After routing, for one that goes untracked. Fails if it is to keep its own source. */
bool qlb_orphan_listener(const struct qlb_packet *pkt, const struct qlb_match *from,
			 struct qlb_endpoint *listener);

#endif
