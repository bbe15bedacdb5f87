/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The normal path of the replies that conntrack does not translate. @from is the match of the
 * packet's source.
 */
#ifndef QLB_PATH_REPLY_H
#define QLB_PATH_REPLY_H

#include "forward/packet.h"

/*
 * For a reply in stateless-nat. It keeps the backend's address until qlb_reply_finish(), which runs
 * after routing.
 */
unsigned int qlb_reply_untracked(struct qlb_packet *pkt, const struct qlb_match *from);
unsigned int qlb_reply_finish(struct qlb_packet *pkt, const struct qlb_match *from);
unsigned int qlb_reply_from_listener(struct qlb_packet *pkt, const struct qlb_match *from);
/* In postrouting, lets a reply that conntrack has translated follow a routing rule for the VIP. */
void qlb_reply_reroute(const struct qlb_packet *pkt, const struct nf_conn *ct);

/*
 * If this host's datagram is the reply of a local backend that is bound to no address, this gives
 * it that backend's address as its source, and returns true.
 */
bool qlb_mend_wildcard_source(struct qlb_packet *pkt);

#endif
