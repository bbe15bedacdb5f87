/* SPDX-License-Identifier: GPL-2.0-only */
/* A TCP segment to a listener. */
#ifndef QLB_PATH_TCP_H
#define QLB_PATH_TCP_H

#include "forward/packet.h"

unsigned int qlb_balance_tcp(struct qlb_packet *pkt);

#endif
