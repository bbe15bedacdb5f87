/* SPDX-License-Identifier: GPL-2.0-only */
/* Choosing the source address for a tunnel's outer header, or for SNAT. */
#ifndef QLB_ROUTE_SOURCE_H
#define QLB_ROUTE_SOURCE_H

#include "route.h"

/* Sets the source of a route to @to, unless the lookup has. Fails if the host has no address. */
bool qlb_route_choose_source(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
			     struct qlb_route *route);

/* Gives the address of the link by which the packet leaves for @to. Fails if the host has none. */
bool qlb_route_link_source(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
			   union nf_inet_addr *source);

#endif
