/* SPDX-License-Identifier: GPL-2.0-only */
/* A TCP segment to a listener. */
#ifndef QLB_PATH_TCP_H
#define QLB_PATH_TCP_H

#include "forward/packet.h"

unsigned int qlb_balance_tcp(struct qlb_packet *pkt);

/* Where conntrack remembers each connection's backend. It takes ICMP errors too. */
unsigned int qlb_balance_tracked_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend);

#endif
