/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_BALANCE_H
#define QLB_BALANCE_H

#include "forward/packet.h"

unsigned int qlb_balance_quic(struct qlb_packet *pkt);
unsigned int qlb_balance_tcp(struct qlb_packet *pkt);

#endif
