/* SPDX-License-Identifier: GPL-2.0-only */
/* Guards against handshakes that bypass the balancer, and against replayed 0-RTT. */
#ifndef QLB_GUARD_H
#define QLB_GUARD_H

#include "forward/packet.h"

/* For a datagram with a long header, whose @len bytes are linear. It may move them. */
unsigned int qlb_guard_zero_rtt(struct qlb_packet *pkt, unsigned int len);

/* For a datagram to a backend's own address. */
unsigned int qlb_guard_backend(struct qlb_packet *pkt);

#endif
