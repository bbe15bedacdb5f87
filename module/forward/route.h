/* SPDX-License-Identifier: GPL-2.0-only */
/* Route lookups, and each CPU's cache of the routes to a backend. */
#ifndef QLB_FORWARD_ROUTE_H
#define QLB_FORWARD_ROUTE_H

#include <net/dst.h>

#include "packet.h"

const struct qlb_route *qlb_route_renew(const struct qlb_packet *pkt, struct qlb_route *route,
					const struct qlb_endpoint *to);

/* The route to the backend for a packet of this family; NULL if there is none. */
static inline const struct qlb_route *qlb_route_get(const struct qlb_packet *pkt,
						    const struct qlb_backend *backend, bool v6)
{
	struct qlb_route *route = this_cpu_ptr(backend->cpu.routes[v6]);

	if (likely(route->version == pkt->service->version && dst_check(route->dst, route->cookie)))
		return route;
	return qlb_route_renew(pkt, route, qlb_backend_address(backend, v6));
}

/* No packet may be using that CPU's routes to the backend. */
void qlb_routes_forget(const struct qlb_backend_record *record, int cpu);

void qlb_route_describe(struct qlb_route *route, struct dst_entry *dst,
			const struct qlb_endpoint *to);
void qlb_route_apply(const struct qlb_packet *pkt, const struct qlb_route *route);

bool qlb_route_to_host(struct net *net, struct sk_buff *skb, __be32 addr);
bool qlb_route_back(const struct qlb_packet *pkt);
struct dst_entry *qlb_route_onward(const struct qlb_packet *pkt);
bool qlb_route_leads_back(const struct qlb_packet *pkt);
bool qlb_is_host_address(const struct nf_hook_state *state, const struct qlb_endpoint *endpoint);

#endif
