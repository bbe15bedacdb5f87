// SPDX-License-Identifier: GPL-2.0-only
/* Aims probes at each address on which a backend serves its clients. */
#include <err.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdlib.h>

#include "common/netlink/route.h"
#include "common/util/duration.h"
#include "path.h"

#define VRFS_TRUSTED_MS 1000

static struct nl *routes;
static struct vrfs vrfs;
static uint64_t vrfs_expire_ms;
static struct address *listeners;	/* sorted, and without ports */
static size_t n_listeners;

void paths_init(void)
{
	struct error err;

	if (nl_open_raw(&routes, NETLINK_ROUTE, &err))
		errx(1, "%s", err.text);
}

static int compare_addresses(const void *a, const void *b)
{
	return address_compare(a, b);
}

void paths_avoid(struct address *list, size_t count)
{
	free(listeners);
	listeners = list;
	n_listeners = count;
	for_each(listener, listeners, n_listeners)
		listener->port = 0;
	sort(listeners, n_listeners, sizeof(*listeners), compare_addresses);
}

static struct address host_of(const struct sockaddr *sa)
{
	struct address address = { .family = sa ? sa->sa_family : AF_UNSPEC };

	if (address.family == AF_INET)
		address.v4 = ((const struct sockaddr_in *)sa)->sin_addr;
	if (address.family == AF_INET6)
		address.v6 = ((const struct sockaddr_in6 *)sa)->sin6_addr;
	return address;
}

/* A backend may hold any service's VIP, and would keep a reply to one for itself. */
static bool can_be_answered(const struct address *source)
{
	return source->family && !address_is_loopback(source) &&
	       !(source->family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&source->v6)) &&
	       !search(source, listeners, n_listeners, sizeof(*listeners), compare_addresses);
}

/* An address on @link; failing that, and if @anywhere, one on another link of the path's VRF. */
static struct address other_source(const struct path *path, int link, bool anywhere)
{
	struct address best = {};
	struct ifaddrs *list;

	if (getifaddrs(&list))
		return best;
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		struct address address = host_of(entry->ifa_addr);
		int holder;

		if (address.family != path->to.family || !can_be_answered(&address) ||
		    (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
			continue;
		holder = if_nametoindex(entry->ifa_name);
		if (holder == link) {
			best = address;
			break;
		}
		if (anywhere && !best.family && vrf_of_link(routes, &vrfs, holder) == path->vrf)
			best = address;
	}
	freeifaddrs(list);
	return best;
}

static void refresh_vrfs(void)
{
	if (monotonic_ms() < vrfs_expire_ms)
		return;
	vrfs_read(routes, &vrfs);
	vrfs_expire_ms = monotonic_ms() + VRFS_TRUSTED_MS;
}

/* Follows the clients' route to the backend, and puts the path in the VRF where that ends. */
static struct route follow_clients(const struct address *vip, const struct address *backend,
				   struct path *path)
{
	struct route route;

	route = route_to_backend(routes, &vrfs, vip, backend);
	/* Without a route the probe is to fail, and not to find one that clients do not have. */
	path->vrf = route.found ? vrf_of_link(routes, &vrfs, route.link) :
				  vrf_of_address(routes, &vrfs, vip);
	return route;
}

/* The mark makes the module send a packet for the VIP to this one backend. */
static int aim_at_vip(const struct backend *backend, const struct address *vip, struct path *path,
		      struct error *err)
{
	const struct address *own = backend_address(backend, vip->family) ?: backend->addresses;
	struct route route = follow_clients(vip, own, path);

	path->to = *vip;
	path->to.last_port = 0;
	path->mark = QLB_PROBE_MARK | backend->zone;
	path->from = route.source;
	if (path->from.family != vip->family || !can_be_answered(&path->from))
		path->from = other_source(path, route.link, true);
	if (!path->from.family)
		return error_set(err, -EADDRNOTAVAIL,
				 "this host has no address of its own from which to reach %s",
				 address_host_text(vip).s);
	if (!route_to(routes, path->vrf, vip).found)
		return error_set(err, -ENETUNREACH, "this host has no route to %s",
				 address_host_text(vip).s);
	return 0;
}

/*
 * Where the mode rewrites, the listener may be all the address that the host has on the
 * backend's link. The backend does not hold it then, and may have no route to any other.
 */
static void leave_for_backend(const struct service *service, const struct address *vip,
			      struct path *path)
{
	struct route route;

	if (address_is_loopback(&path->to))
		return;
	route = follow_clients(vip, &path->to, path);
	if (route.found && !route.local && !can_be_answered(&route.source))
		path->from = other_source(path, route.link, !mode_rewrites(service->mode));
}

/* The paths to one backend are found for one family and protocol at a time. */
struct plan {
	const struct service *service;
	const struct backend *backend;
	struct path_wish wish;
	struct address vips[QLB_LISTENERS_MAX];
	size_t n_vips;
	bool for_clients;		/* the listeners have the probe's protocol */
	struct paths *paths;
};

static bool has_path(const struct paths *paths, const struct path *path)
{
	for_each(other, paths->items, paths->count)
		if (!address_compare(&other->to, &path->to) && other->vrf == path->vrf)
			return true;
	return false;
}

/* Several listeners may lead to one address of the backend, which is then probed once. */
static void add_own_address(const struct plan *plan, const struct address *vip, uint16_t port,
			    bool other_port)
{
	const struct backend *backend = plan->backend;
	struct path path = {
		.to = *(backend_address(backend, vip->family) ?: backend->addresses),
		.other_port = other_port,
	};

	path.to.port = port;
	/* Asking twice saves the route lookups on a host without VRFs. */
	if (has_path(plan->paths, &path) && !vrfs.count)
		return;
	leave_for_backend(plan->service, vip, &path);
	if (!has_path(plan->paths, &path))
		*append(plan->paths->items, plan->paths->count) = path;
}

static uint16_t own_port(const struct plan *plan, uint16_t usual)
{
	return plan->wish.port ?: (plan->wish.tcp ? plan->backend->tcp_port : 0) ?: usual;
}

/*
 * Single ports all lead to the backend's own port. A range keeps the client's port, so it is
 * probed at its first, unless it holds the backend's own. If no client is ever sent to the
 * backend's own port, the operator has named that port for the checks, and it stands for all.
 */
static void plan_rewritten(const struct plan *plan)
{
	const struct address *own = backend_address(plan->backend, plan->vips->family);
	bool gets_clients = false;
	uint16_t port;

	if (!own)
		return;
	port = own_port(plan, own->port);
	for_each(vip, plan->vips, plan->n_vips) {
		gets_clients |= !vip->last_port || address_has_port(vip, port);
		add_own_address(plan, vip, port, false);
	}
	if (!gets_clients || !plan->for_clients || plan->wish.port)
		return;
	for_each(vip, plan->vips, plan->n_vips)
		if (vip->last_port && !address_has_port(vip, port))
			add_own_address(plan, vip, vip->port, true);
}

/* The backend must hold each VIP and listen on each port, so every listener has its own path. */
static int plan_unchanged(const struct plan *plan, struct error *err)
{
	const struct address *first = plan->vips;
	bool aimed = false;
	int ret = 0;

	for_each(vip, plan->vips, plan->for_clients ? plan->n_vips : 0) {
		struct path path = { .other_port = vip->port != (plan->wish.port ?: first->port) };
		int error;

		if (plan->wish.port && path.other_port)
			continue;
		aimed = true;
		error = aim_at_vip(plan->backend, vip, &path, err);
		if (!error)
			*append(plan->paths->items, plan->paths->count) = path;
		ret = error ?: ret;
	}
	if (!aimed)
		add_own_address(plan, first, own_port(plan, first->port), false);
	return ret;
}

static int plan_family(struct plan plan, int family, struct error *err)
{
	const struct service *service = plan.service;
	bool tcp = plan.wish.tcp ? service->n_listen_tcp : !service->n_listen;

	plan.for_clients = tcp == plan.wish.tcp;
	for_each_listener(vip, service)
		if (vip.address.family == family &&
		    vip.protocol == (tcp ? IPPROTO_TCP : IPPROTO_UDP))
			plan.vips[plan.n_vips++] = vip.address;
	if (!plan.n_vips)
		return 0;
	if (!mode_rewrites(service->mode))
		return plan_unchanged(&plan, err);
	plan_rewritten(&plan);
	return 0;
}

int paths_find(const struct service *service, const struct backend *backend, struct path_wish wish,
	       struct paths *paths, struct error *err)
{
	struct plan plan = { .service = service, .backend = backend, .wish = wish, .paths = paths };
	int ret;

	*paths = (struct paths){};
	refresh_vrfs();
	ret = plan_family(plan, AF_INET, err);
	return plan_family(plan, AF_INET6, err) ?: ret;
}

struct paths paths_to_backend(const struct service *service, const struct backend *backend,
			      uint16_t port)
{
	struct paths paths = {};

	for_each(own, backend->addresses, backend->n_addresses) {
		struct address to = service->n_listen ? *own : backend_tcp_address(backend, own);

		/* In the other modes a backend's port is at most that of its tunnel. */
		if (!mode_rewrites(service->mode))
			to.port = service_listener(service, 0).address.port;
		to.port = port ?: to.port;
		append(paths.items, paths.count)->to = to;
	}
	return paths;
}
