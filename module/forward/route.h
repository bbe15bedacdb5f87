/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_ROUTE_H
#define QLB_ROUTE_H

#include <net/dst.h>

#include "rules/endpoint.h"

struct qlb_backend;
struct qlb_packet;

/* Each CPU keeps its own for each backend, so that using one writes nothing shared. */
struct qlb_route {
	struct dst_entry *dst;
	u64 version;		/* of the service for which it was looked up */
	u32 cookie;
	bool local;		/* to this host */
	bool plain;		/* nothing but a neighbour and a device, so fit for the fast path */
	bool hop_v6;
	union nf_inet_addr hop;
	union nf_inet_addr src;
};

static inline void qlb_route_forget(struct qlb_route *route)
{
	dst_release(route->dst);
	route->dst = NULL;
	route->version = 0;
}

const struct qlb_route *qlb_route_renew(const struct qlb_packet *pkt, struct qlb_route *route,
					const struct qlb_endpoint *to);
void qlb_route_describe(struct qlb_route *route, struct dst_entry *dst,
			const struct qlb_endpoint *to);
void qlb_route_attach(const struct qlb_packet *pkt, const struct qlb_route *route);

bool qlb_route_to_host(struct net *net, struct sk_buff *skb, __be32 addr);
bool qlb_route_back(const struct qlb_packet *pkt);
struct dst_entry *qlb_route_onward(const struct qlb_packet *pkt);
bool qlb_is_host_address(const struct nf_hook_state *state, const struct qlb_endpoint *endpoint);

#endif
