// SPDX-License-Identifier: GPL-2.0-only
/*
 * The out-of-line copy of forward.h's inlined code, for callers whose packets are few: handshakes,
 * TCP, ICMP and a search's copies.
 */

#include "forward.h"

unsigned int qlb_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	return __qlb_forward(pkt, backend, qlb_packet_is_v6(pkt), pkt->tuple.dst.protocol);
}
