/* SPDX-License-Identifier: GPL-2.0-only */
/* Replies of a backend on this host whose socket is bound to no address. */
#ifndef QLB_PATH_WILDCARD_H
#define QLB_PATH_WILDCARD_H

#include "forward/packet.h"

/* For a datagram that this host sends. If it is such a reply, it gets the backend's address. */
bool qlb_mend_wildcard_source(struct qlb_packet *pkt);

#endif
