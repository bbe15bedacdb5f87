/* SPDX-License-Identifier: GPL-2.0-only */
/* Learning the path's MTU towards a tunnel's far end. */
#ifndef QLB_PATH_TUNNEL_MTU_H
#define QLB_PATH_TUNNEL_MTU_H

#include "forward/packet.h"

/* For any ICMP error. The packet goes on unchanged. */
void qlb_note_tunnel_mtu(const struct qlb_packet *pkt);

#endif
