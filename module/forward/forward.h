/* SPDX-License-Identifier: GPL-2.0-only */
/* The forwarders. Each returns a verdict, and has counted the reason if that is NF_DROP. */
#ifndef QLB_FORWARD_H
#define QLB_FORWARD_H

#include "nat.h"
#include "packet.h"

unsigned int qlb_stateless_forward_ipv4(struct qlb_packet *pkt, const struct qlb_backend *backend);
unsigned int qlb_stateless_forward_ipv6(struct qlb_packet *pkt, const struct qlb_backend *backend);
unsigned int qlb_stateless_forward_tcp(struct qlb_packet *pkt, const struct qlb_backend *backend);
unsigned int qlb_direct_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);
unsigned int qlb_tunnel_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

static __always_inline unsigned int qlb_stateless_forward(struct qlb_packet *pkt,
							  const struct qlb_backend *backend)
{
	if (unlikely(qlb_packet_is_tcp(pkt)))
		return qlb_stateless_forward_tcp(pkt, backend);
	return qlb_packet_is_v6(pkt) ? qlb_stateless_forward_ipv6(pkt, backend) :
				       qlb_stateless_forward_ipv4(pkt, backend);
}

/* A packet is @routable if its CID shows that it belongs to an established connection. */
static __always_inline unsigned int qlb_forward(struct qlb_packet *pkt,
						const struct qlb_backend *backend, bool routable)
{
	u8 mode = pkt->service->set.mode;

	if (mode == QLB_MODE_STATELESS_NAT || mode == QLB_MODE_HANDOFF)
		return qlb_stateless_forward(pkt, backend);
	if (mode == QLB_MODE_NAT)
		return qlb_nat_forward(pkt, backend, routable);
	if (mode == QLB_MODE_DIRECT)
		return qlb_direct_forward(pkt, backend);
	return qlb_tunnel_forward(pkt, backend);
}

#endif
