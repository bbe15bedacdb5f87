/* SPDX-License-Identifier: GPL-2.0-only */
/* Taking over a flow from a conntrack entry that conntrackd or a DNAT rule has left. */
#ifndef QLB_FORWARD_ADOPT_H
#define QLB_FORWARD_ADOPT_H

#include "packet.h"

/* For a client's packet whose backend is not known. Tells whether its tuple has got a record. */
bool qlb_adopt_request(const struct qlb_packet *pkt);
/* For a client's packet whose CID or pin leads to @server. Gives the new translation, or NULL. */
struct qlb_flow *qlb_adopt_source(const struct qlb_packet *pkt, const struct qlb_endpoint *server);
/* For a backend's packet that belongs to no flow on record. Gives the new translation, or NULL. */
struct qlb_flow *qlb_adopt_reply(const struct qlb_packet *pkt);

#endif
