/* SPDX-License-Identifier: GPL-2.0-only */
/* The stateless-nat and handoff modes. */
#ifndef QLB_FORWARD_STATELESS_H
#define QLB_FORWARD_STATELESS_H

#include "packet.h"

unsigned int qlb_stateless_forward_ipv4(struct qlb_packet *pkt, const struct qlb_backend *backend);
unsigned int qlb_stateless_forward_ipv6(struct qlb_packet *pkt, const struct qlb_backend *backend);
unsigned int qlb_stateless_forward_any(struct qlb_packet *pkt, const struct qlb_backend *backend);

static inline unsigned int qlb_stateless_forward(struct qlb_packet *pkt,
						 const struct qlb_backend *backend)
{
	if (unlikely(qlb_packet_is_tcp(pkt) || pkt->service->has_ranges))
		return qlb_stateless_forward_any(pkt, backend);
	return qlb_packet_is_v6(pkt) ? qlb_stateless_forward_ipv6(pkt, backend) :
				       qlb_stateless_forward_ipv4(pkt, backend);
}

#endif
