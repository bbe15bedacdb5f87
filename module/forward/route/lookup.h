/* SPDX-License-Identifier: GPL-2.0-only */
/* Asking the host for its route to a backend. */
#ifndef QLB_ROUTE_LOOKUP_H
#define QLB_ROUTE_LOOKUP_H

#include "route.h"

/*
 * The first looks up the route that any packet would take on a host without rules, and the
 * second the one that this packet takes. On success, the caller releases @route.
 */
bool qlb_route_look_up_common(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			      struct qlb_route *route);
bool qlb_route_look_up(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		       struct qlb_route *route);

/*
 * A reply is routed while it still has the backend's address. If the host has a rule for
 * @listener's address that leads elsewhere, this gives that route, with a reference.
 */
struct dst_entry *qlb_route_from_listener(const struct qlb_packet *pkt,
					  const struct qlb_endpoint *listener,
					  const struct qlb_endpoint *client, int vrf);

#endif
