/* SPDX-License-Identifier: GPL-2.0-only */
/* fast-path: auto. A packet goes past the host's forwarding path only if nobody could tell. */
#ifndef QLB_FORWARD_AUTO_H
#define QLB_FORWARD_AUTO_H

#include "packet.h"

/* Whether the packet would meet nothing on the normal path that could see or change it. */
bool qlb_skips_nothing(const struct qlb_packet *pkt);
/* The same for a tunnel's outer packet, which the normal path sends as this host's own. */
bool qlb_tunnel_skips_nothing(const struct qlb_packet *pkt, bool outer_v6);

/*
 * Returns whether anything keeps "auto" off the fast path for one of the service's listeners, and
 * describes that in @text. It needs the RCU read lock.
 */
bool qlb_describe_obstacle(struct net *net, const struct qlb_service *service, char *text,
			   size_t size);

#endif
