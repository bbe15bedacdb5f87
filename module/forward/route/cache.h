/* SPDX-License-Identifier: GPL-2.0-only */
/* The route to a backend: from a cache if all packets share it, or else looked up for each. */
#ifndef QLB_ROUTE_CACHE_H
#define QLB_ROUTE_CACHE_H

#include "host.h"
#include "route.h"

/* All CPUs read it. The route never changes: the whole entry is replaced instead. */
struct qlb_cached_route {
	u64 version;		/* of the service that may use the route; zero if none may */
	unsigned long expires;	/* when the host is to be asked again */
	u32 cookie;
	bool bare_ipv4;		/* without IPsec */
	struct qlb_route route;	/* without a dst if each packet has to look up its own */

	unsigned long made;
	refcount_t refs;	/* the backend's, and the keeper's */
	struct llist_node new_node;
	struct list_head node;
	struct rcu_head rcu;
};

/* dst_check(), which for IPv4 is spared its indirect call. */
static __always_inline bool qlb_route_is_current(const struct qlb_cached_route *cached,
						 const struct net *net)
{
	const struct rtable *rt = (const struct rtable *)cached->route.dst;

	if (!cached->bare_ipv4)
		return dst_check(cached->route.dst, cached->cookie);
	return READ_ONCE(rt->dst.obsolete) == DST_OBSOLETE_FORCE_CHK && rt->rt_genid == rt_genid_ipv4(net);
}

static __always_inline const struct qlb_route *__qlb_route_cached(const struct qlb_packet *pkt,
								  const struct qlb_backend *backend, bool v6)
{
	const struct qlb_cached_route *cached = rcu_dereference(backend->routes[v6]);

	if (likely(cached && READ_ONCE(cached->version) == pkt->service->version &&
		   time_before(jiffies, READ_ONCE(cached->expires)) &&
		   qlb_route_is_current(cached, pkt->state->net) && !qlb_is_in_vrf(pkt)))
		return &cached->route;
	return NULL;
}

/* NULL if qlb_with_route() is needed. */
static __always_inline const struct qlb_route *qlb_route_cached(const struct qlb_packet *pkt,
								const struct qlb_backend *backend,
								bool v6)
{
	const struct qlb_route *route = __qlb_route_cached(pkt, backend, v6);

	return likely(route && qlb_passes_rp_filter(pkt, v6)) ? route : NULL;
}

const struct qlb_route *qlb_route_refresh(const struct qlb_packet *pkt, const struct qlb_backend *backend);

/*
 * The cached route, if it is certainly the one that the host would give this very packet once that
 * is addressed to the backend. A route into a VRF is not, since the host's goes by the VRF's device.
 * The caller has to check the packet's source.
 */
static __always_inline const struct qlb_route *qlb_route_exact(const struct qlb_packet *pkt,
							       const struct qlb_backend *backend, bool v6)
{
	const struct qlb_route *route;

	if (unlikely(qlb_has_routing_rules(pkt->state->net, v6)))
		return NULL;

	route = __qlb_route_cached(pkt, backend, v6) ?: qlb_route_refresh(pkt, backend);
	if (unlikely(!route || netif_is_l3_slave(route->dst->dev)))
		return NULL;
	if (!v6 && unlikely(qlb_has_dscp(pkt)) && qlb_dscp_changes_route(pkt, backend->set.address[0].addr.ip))
		return NULL;
	return route;
}

/* @route is NULL if there is none, or if rp_filter refuses the packet. */
typedef unsigned int qlb_send_fn(struct qlb_packet *pkt, const struct qlb_backend *backend,
				 const struct qlb_route *route);

/* Calls @send with the packet's route to the backend, and gives its verdict. */
unsigned int qlb_with_route(struct qlb_packet *pkt, const struct qlb_backend *backend,
			    qlb_send_fn *send);

/* No packet may be using the backend any more. */
void qlb_routes_forget(struct qlb_backend_record *record);

void qlb_route_keeper_init(struct qlb_net *qn);
/* Has it let go of the routes through any device that is being removed. */
void qlb_route_keeper_wake(struct qlb_net *qn);
void qlb_route_keeper_stop(struct qlb_net *qn);

#endif
