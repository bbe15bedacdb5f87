/* SPDX-License-Identifier: GPL-2.0-only */
/* The address from which a tunnel's packets are sent, or those whose source is translated. */
#ifndef QLB_ROUTE_SOURCE_H
#define QLB_ROUTE_SOURCE_H

#include "route.h"

/* Sets the source of a route to @to, unless the lookup has. Fails if the host has no address. */
bool qlb_route_choose_source(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
			     struct qlb_route *route);

/* For a packet that is leaving for @to: its link's address. Fails if the host has none. */
bool qlb_route_link_source(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
			   union nf_inet_addr *source);

#endif
