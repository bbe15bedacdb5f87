/* SPDX-License-Identifier: GPL-2.0-only */
/* The routes of a service's packets: to a backend, and back to a client. */
#ifndef QLB_ROUTE_LOOKUP_H
#define QLB_ROUTE_LOOKUP_H

#include "route.h"

enum qlb_route_use {
	QLB_ROUTE_FOR_ALL,	/* the route that any packet would take on a host without rules */
	QLB_ROUTE_FOR_PACKET,	/* this packet's route; nothing is allocated for it */
	QLB_ROUTE_FOR_STACK,	/* the same, with a dst by which the stack can send the packet */
};

/* On success, the caller releases @route. */
bool qlb_route_look_up(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		       enum qlb_route_use use, struct qlb_route *route);

/* Whether a QLB_ROUTE_FOR_PACKET route lacks a dst by which the stack could send the packet. */
static inline bool qlb_route_lacks_dst(const struct qlb_packet *pkt, const struct qlb_route *route)
{
	return !route->dst || (pkt->service->set.mode == QLB_MODE_DIRECT && !route->local);
}

/* Routes a reply to @request. @route needs no release. @rules is qlb_has_routing_rules(). */
bool qlb_route_to_client(const struct qlb_packet *pkt, const struct qlb_tuple *request, bool rules,
			 struct qlb_route *route);

/*
 * A reply is routed while it still has the backend's address. If the host has a rule for
 * the listener's address that leads elsewhere, this gives that route, with a reference.
 */
bool qlb_route_from_listener(const struct qlb_packet *pkt, const struct qlb_tuple *request, int vrf,
			     struct qlb_route *route);

#endif
