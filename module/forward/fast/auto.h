/* SPDX-License-Identifier: GPL-2.0-only */
/* fast-path: auto. A packet goes past the host's forwarding path only if nobody could tell. */
#ifndef QLB_FAST_AUTO_H
#define QLB_FAST_AUTO_H

#include "forward/packet.h"

/* Whether the packet would meet nothing on the normal path that could see or change it. */
bool qlb_skips_nothing(const struct qlb_packet *pkt);
/* The same for a tunnel's outer packet, which the normal path sends as this host's own. */
bool qlb_tunnel_skips_nothing(const struct qlb_packet *pkt, bool outer_v6);

/* Whether the service's setting lets this packet try the fast path. */
static __always_inline bool qlb_may_go_fast(const struct qlb_packet *pkt)
{
	const struct qlb_service_settings *set = &pkt->service->set;

	return set->fast_path || (!set->no_fast_path && qlb_skips_nothing(pkt));
}

/* For a packet that may: whether it is only by "auto", so that its route must be the host's own. */
static inline bool qlb_is_auto(const struct qlb_packet *pkt)
{
	return !pkt->service->set.fast_path;
}

/* Under RCU. Writes what keeps "auto" off the fast path for a listener, and tells if anything does. */
bool qlb_describe_obstacle(struct net *net, const struct qlb_service *service, char *text, size_t size);

#endif
