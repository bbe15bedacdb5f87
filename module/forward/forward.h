/* SPDX-License-Identifier: GPL-2.0-only */
/* Forwarding in whichever mode the service has. A mode that returns NF_DROP has counted why. */
#ifndef QLB_FORWARD_FORWARD_H
#define QLB_FORWARD_FORWARD_H

#include "direct.h"
#include "fast/nat.h"
#include "nat.h"
#include "stateless.h"
#include "tunnel.h"

static __always_inline unsigned int qlb_forward(struct qlb_packet *pkt,
						const struct qlb_backend *backend)
{
	u8 mode = pkt->service->set.mode;

	if (mode == QLB_MODE_STATELESS_NAT || mode == QLB_MODE_HANDOFF)
		return qlb_stateless_forward(pkt, backend);
	if (mode == QLB_MODE_NAT) {
		unsigned int verdict = pkt->service->set.fast_path ? qlb_nat_forward_fast(pkt, backend) :
								     NF_ACCEPT;

		return verdict == NF_ACCEPT ? qlb_nat_forward(pkt, backend) : verdict;
	}
	if (mode == QLB_MODE_DIRECT)
		return qlb_direct_forward(pkt, backend);
	return qlb_tunnel_forward(pkt, backend);
}

#endif
