/* SPDX-License-Identifier: GPL-2.0-only */
/* The direct mode. */
#ifndef QLB_FORWARD_DIRECT_H
#define QLB_FORWARD_DIRECT_H

#include "packet.h"

unsigned int qlb_direct_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

#endif
