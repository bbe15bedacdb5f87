/* SPDX-License-Identifier: GPL-2.0-only */
/* Forwarding in whichever mode the service has. A mode that returns NF_DROP has counted why. */
#ifndef QLB_FORWARD_FORWARD_H
#define QLB_FORWARD_FORWARD_H

#include "direct.h"
#include "fast/auto.h"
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
		unsigned int verdict = qlb_may_go_fast(pkt) ? qlb_nat_forward_fast(pkt, backend) : NF_ACCEPT;

		return verdict == NF_ACCEPT ? qlb_nat_forward(pkt, backend) : verdict;
	}
	if (mode == QLB_MODE_DIRECT)
		return qlb_direct_forward(pkt, backend);
	return qlb_tunnel_forward(pkt, backend);
}

/* In nat, a handshake's flow is seldom accepted yet, so "auto" saves itself the attempt. */
static __always_inline unsigned int qlb_forward_handshake(struct qlb_packet *pkt,
							  const struct qlb_backend *backend)
{
	return pkt->service->set.mode == QLB_MODE_NAT && !pkt->service->set.fast_path ?
	       qlb_nat_forward(pkt, backend) : qlb_forward(pkt, backend);
}

/*
 * For a backend's packet in a flow that conntrack translates. It consumes @ct, which may be NULL.
 * The normal path is the one that counts answers to handshakes.
 */
static __always_inline unsigned int qlb_forward_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
						      struct qlb_flow *flow, struct nf_conn *ct)
{
	if (likely(ct) && qlb_ct_is_accepted(ct) && !qlb_packet_is_tcp(pkt) && !qlb_packet_is_icmp(pkt) &&
	    qlb_may_go_fast(pkt) && !qlb_answers_handshake(pkt, false) && qlb_nat_reply_fast(pkt, backend, flow, ct))
		return NF_STOLEN;
	return qlb_nat_reply(pkt, backend, flow, ct);
}

#endif
