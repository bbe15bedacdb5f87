/* SPDX-License-Identifier: GPL-2.0-only */
/* Sending an ICMP error on to the backend that it is about. */
#ifndef QLB_PATH_ICMP_H
#define QLB_PATH_ICMP_H

#include "forward/packet.h"

/* For an error about a packet from a listener. */
unsigned int qlb_balance_icmp(struct qlb_packet *pkt);

#endif
