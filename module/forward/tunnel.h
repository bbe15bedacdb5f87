/* SPDX-License-Identifier: GPL-2.0-only */
/* The ipip and gue modes. */
#ifndef QLB_FORWARD_TUNNEL_H
#define QLB_FORWARD_TUNNEL_H

#include <net/gue.h>

#include "packet.h"

/* GUE over IPv6. */
#define QLB_GUE_LEN		(sizeof(struct udphdr) + sizeof(struct guehdr))
#define QLB_TUNNEL_HEADERS_MAX	52

unsigned int qlb_tunnel_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

#endif
