/* SPDX-License-Identifier: GPL-2.0-only */
/* The route to a backend: from a cache if all packets share it, or else looked up for each. */
#ifndef QLB_ROUTE_CACHE_H
#define QLB_ROUTE_CACHE_H

#include "host.h"
#include "lookup.h"

/* All CPUs read a cached route, so it never changes: the whole entry is replaced instead. */
struct qlb_cached_route {
	u64 version;		/* of the service that may use the route; zero if none may */
	unsigned long expires;	/* when the host is to be asked again */
	u32 cookie;
	bool bare_ipv4;		/* an IPv4 route without IPsec */
	struct qlb_route route;	/* without a dst if each packet has to look up its own */

	unsigned long made;
	refcount_t refs;	/* the backend's, and the keeper's */
	struct llist_node new_node;
	struct list_head node;
	struct rcu_head rcu;
};

/* The same as dst_check(), but without the indirect call for IPv4. */
static __always_inline bool qlb_route_is_current(const struct qlb_cached_route *cached,
						 const struct net *net)
{
	const struct rtable *rt = (const struct rtable *)cached->route.dst;

	if (!cached->bare_ipv4)
		return dst_check(cached->route.dst, cached->cookie);
	return READ_ONCE(rt->dst.obsolete) == DST_OBSOLETE_FORCE_CHK &&
	       rt->rt_genid == rt_genid_ipv4(net);
}

static __always_inline const struct qlb_route *
qlb_route_in_slot(const struct qlb_packet *pkt, struct qlb_cached_route __rcu **slot)
{
	const struct qlb_cached_route *cached = rcu_dereference(*slot);

	if (likely(cached && READ_ONCE(cached->version) == pkt->service->version &&
		   time_before(jiffies, READ_ONCE(cached->expires)) &&
		   qlb_route_is_current(cached, pkt->state->net)))
		return &cached->route;
	return NULL;
}

const struct qlb_route *qlb_route_refresh(const struct qlb_packet *pkt,
					  const struct qlb_backend *backend);

/* The route that all packets to the backend share, or NULL if each has to look up its own. */
static __always_inline const struct qlb_route *qlb_route_shared(const struct qlb_packet *pkt,
								const struct qlb_backend *backend,
								bool v6)
{
	if (unlikely(qlb_is_in_vrf(pkt)))
		return NULL;
	return qlb_route_in_slot(pkt, &backend->routes->shared[v6]) ?:
	       qlb_route_refresh(pkt, backend);
}

const struct qlb_route *__qlb_route_for_stack(const struct qlb_packet *pkt,
					      const struct qlb_backend *backend,
					      struct qlb_route *own);

/*
 * Returns the packet's route to the backend, for the normal path. It is NULL if there is no route,
 * or if rp_filter refuses the packet. The route may be stored in @own, which the caller always
 * releases.
 */
static __always_inline const struct qlb_route *
qlb_route_for_stack(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		    struct qlb_route *own)
{
	bool v6 = qlb_packet_is_v6(pkt);

	own->held = false;
	if (!qlb_passes_rp_filter(pkt, v6))
		return NULL;
	return qlb_route_shared(pkt, backend, v6) ?: __qlb_route_for_stack(pkt, backend, own);
}

/* No packet may be using the backend any more. */
void qlb_routes_forget(struct qlb_lasting_backend *lasting);

void qlb_route_keeper_init(struct qlb_net *qn);
/* Makes the keeper release the routes through any device that is being removed. */
void qlb_route_keeper_wake(struct qlb_net *qn);
void qlb_route_keeper_stop(struct qlb_net *qn);

#endif
