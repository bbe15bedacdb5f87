// SPDX-License-Identifier: GPL-2.0-only
/*
 * The cache of routes to backends. Packets share a route only if nothing about a packet can change
 * it: the host has no routing rules, the packet is in no VRF, and the route has one next hop. The
 * kernel does not report every change that matters, such as a lost carrier in IPv6, so the host is
 * asked again every 20 ms.
 *
 * A cached route holds a reference to its device. So each namespace has a "keeper", a work item
 * that releases the routes which are unused or whose device is going. The keeper interrupts no
 * other CPU.
 */

#include <net/ip6_fib.h>

#include "cache.h"

#define TRUSTED_FOR	DIV_ROUND_UP(HZ, 50)
#define KEEPER_PERIOD	HZ

static void put(struct qlb_cached_route *cached)
{
	if (cached && refcount_dec_and_test(&cached->refs))
		kfree_rcu(cached, rcu);
}

static bool still_holds(const struct qlb_cached_route *cached, u64 version,
			const struct qlb_route *now)
{
	const struct qlb_route *old = &cached->route;

	if (!old->dst || !now->dst)
		return old->dst == now->dst;

	/* Check the version first: if the keeper has cleared it, the dst may have been released. */
	return READ_ONCE(cached->version) == version && dst_check(old->dst, cached->cookie) &&
	       old->dst->dev == now->dst->dev && old->plain == now->plain &&
	       old->local == now->local && dst_xfrm(old->dst) == dst_xfrm(now->dst) &&
	       old->mtu == now->mtu && nf_inet_addr_cmp(&old->hop, &now->hop) &&
	       nf_inet_addr_cmp(&old->src, &now->src);
}

/* Takes over @route's reference if it succeeds. */
static bool replace(const struct qlb_packet *pkt, struct qlb_cached_route __rcu **slot,
		    struct qlb_cached_route *old, const struct qlb_route *route)
{
	struct qlb_cached_route *new = kmalloc(sizeof(*new), GFP_ATOMIC | __GFP_NOWARN);
	struct qlb_route_keeper *keeper = &pkt->qn->route_keeper;

	if (!new)
		return false;

	*new = (struct qlb_cached_route){
		.version = route->dst ? pkt->service->version : 0,
		.expires = jiffies + TRUSTED_FOR,
		.cookie = route->dst && route->dst->ops->family == AF_INET6 ?
			  rt6_get_cookie((struct rt6_info *)route->dst) : 0,
		.bare_ipv4 = route->dst && route->dst->ops->family == AF_INET &&
			     !dst_xfrm(route->dst),
		.route = *route,
		.made = jiffies,
		.refs = REFCOUNT_INIT(route->dst ? 2 : 1),
	};
	if (unrcu_pointer(cmpxchg(slot, RCU_INITIALIZER(old), RCU_INITIALIZER(new))) != old) {
		kfree(new);
		return false;
	}
	put(old);
	if (route->dst) {
		llist_add(&new->new_node, &keeper->newcomers);
		queue_delayed_work(qlb_workqueue, &keeper->work, KEEPER_PERIOD);
	}
	return true;
}

const struct qlb_route *qlb_route_refresh(const struct qlb_packet *pkt,
					  const struct qlb_backend *backend)
{
	struct qlb_cached_route __rcu **slot = &backend->routes->shared[qlb_packet_is_v6(pkt)];
	const struct qlb_endpoint *to = qlb_backend_address(backend, qlb_packet_is_v6(pkt));
	struct qlb_cached_route *old = rcu_dereference(*slot);
	struct qlb_route route = {};

	/* However fast routes change, a backend gets one new entry in a tick at most. */
	if (old && time_before(jiffies, old->route.dst ? old->made + 1 : READ_ONCE(old->expires)))
		return NULL;

	if ((qlb_has_routing_rules(pkt->state->net, qlb_is_v6(to)) && !qlb_is_loopback(to)) ||
	    !qlb_route_look_up(pkt, backend, QLB_ROUTE_FOR_ALL, &route) || !route.uniform) {
		qlb_route_release(&route);
		route.dst = NULL;
	}
	if (old && still_holds(old, pkt->service->version, &route))
		WRITE_ONCE(old->expires, jiffies + TRUSTED_FOR);
	else if (replace(pkt, slot, old, &route))
		route.held = false;
	qlb_route_release(&route);
	return qlb_route_in_slot(pkt, slot);
}

/*
 * For a packet that cannot use the shared route. If the stack cannot send by the result of the
 * packet's own lookup, a dst has to be allocated. That dst is kept for later packets, as long as
 * their own lookups give the same next hop.
 */
const struct qlb_route *__qlb_route_for_stack(const struct qlb_packet *pkt,
					      const struct qlb_backend *backend,
					      struct qlb_route *own)
{
	struct qlb_cached_route __rcu **slot = &backend->routes->last_made[qlb_packet_is_v6(pkt)];
	struct qlb_cached_route *old = rcu_dereference(*slot);
	const struct qlb_route *made = qlb_route_in_slot(pkt, slot);

	if (!qlb_route_look_up(pkt, backend, QLB_ROUTE_FOR_PACKET, own))
		return NULL;
	if (!qlb_route_lacks_dst(pkt, own))
		return own;
	if (made && made->dst->dev == qlb_route_dev(own) && made->mtu == own->mtu &&
	    nf_inet_addr_cmp(&made->hop, &own->hop) && nf_inet_addr_cmp(&made->src, &own->src))
		return made;

	qlb_route_release(own);
	if (!qlb_route_look_up(pkt, backend, QLB_ROUTE_FOR_STACK, own))
		return NULL;
	if (own->held && (!old || time_after(jiffies, old->made)) &&
	    replace(pkt, slot, old, own))
		own->held = false;
	return own;
}

void qlb_routes_forget(struct qlb_lasting_backend *lasting)
{
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		put(rcu_replace_pointer(lasting->routes.shared[v6], NULL, true));
		put(rcu_replace_pointer(lasting->routes.last_made[v6], NULL, true));
	}
}

static bool is_wanted(const struct qlb_cached_route *cached)
{
	bool registered;

	rcu_read_lock();
	registered = READ_ONCE(cached->route.dst->dev)->reg_state == NETREG_REGISTERED;
	rcu_read_unlock();
	return registered && refcount_read(&cached->refs) > 1 &&
	       time_before(jiffies, READ_ONCE(cached->expires) + KEEPER_PERIOD);
}

/*
 * Packets are shut out of the entries first, and the dsts are released after an RCU grace period.
 */
static void let_go(struct qlb_route_keeper *keeper, bool of_all)
{
	struct qlb_cached_route *cached, *next;
	LIST_HEAD(unwanted);

	llist_for_each_entry_safe(cached, next, llist_del_all(&keeper->newcomers), new_node)
		list_add(&cached->node, &keeper->routes);
	list_for_each_entry_safe(cached, next, &keeper->routes, node) {
		if (of_all || !is_wanted(cached)) {
			WRITE_ONCE(cached->version, 0);
			list_move(&cached->node, &unwanted);
		}
		cond_resched();
	}
	if (list_empty(&unwanted))
		return;

	synchronize_rcu();
	list_for_each_entry_safe(cached, next, &unwanted, node) {
		dst_release(cached->route.dst);
		put(cached);
		cond_resched();
	}
}

static void keep(struct work_struct *work)
{
	struct qlb_route_keeper *keeper = container_of(work, struct qlb_route_keeper, work.work);

	let_go(keeper, false);
	if (!list_empty(&keeper->routes))
		queue_delayed_work(qlb_workqueue, &keeper->work, KEEPER_PERIOD);
}

void qlb_route_keeper_init(struct qlb_net *qn)
{
	init_llist_head(&qn->route_keeper.newcomers);
	INIT_LIST_HEAD(&qn->route_keeper.routes);
	INIT_DELAYED_WORK(&qn->route_keeper.work, keep);
}

/* A keeper that is not queued has no routes, or is running and will queue itself again. */
void qlb_route_keeper_wake(struct qlb_net *qn)
{
	if (delayed_work_pending(&qn->route_keeper.work))
		mod_delayed_work(qlb_workqueue, &qn->route_keeper.work, 0);
}

void qlb_route_keeper_stop(struct qlb_net *qn)
{
	cancel_delayed_work_sync(&qn->route_keeper.work);
	let_go(&qn->route_keeper, true);
}
