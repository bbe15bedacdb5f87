/* SPDX-License-Identifier: GPL-2.0-only */
/* A QUIC datagram to a listener. */
#ifndef QLB_PATH_BALANCE_H
#define QLB_PATH_BALANCE_H

#include "forward/packet.h"

unsigned int qlb_balance_quic(struct qlb_packet *pkt);

#endif
