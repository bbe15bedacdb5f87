/* SPDX-License-Identifier: GPL-2.0-only */
/* What QUIC and TCP packets to a listener are both checked for, before a backend is chosen. */
#ifndef QLB_PATH_ADMIT_H
#define QLB_PATH_ADMIT_H

#include "forward/packet.h"

/* The fast path skips routing, which would otherwise refuse most of these. */
static __always_inline bool qlb_has_bad_source(const struct qlb_packet *pkt)
{
	const struct qlb_endpoint *src = &pkt->tuple.src;

	return unlikely(!src->port) ||
	       (unlikely(qlb_is_martian(src, qlb_is_v6(src))) && !qlb_packet_is_local(pkt));
}

/* Sends a health check to the backend that it names. */
unsigned int qlb_forward_probe(struct qlb_packet *pkt);

#endif
