// SPDX-License-Identifier: GPL-2.0-only
/* Aims a probe at the address on which a backend serves its clients. */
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

/* Follows the clients' route to the backend, and puts the path in the VRF where that ends. */
static struct route follow_clients(const struct address *vip, const struct address *backend,
				   struct path *path)
{
	struct route route;

	if (monotonic_ms() >= vrfs_expire_ms) {
		vrfs_read(routes, &vrfs);
		vrfs_expire_ms = monotonic_ms() + VRFS_TRUSTED_MS;
	}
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

static const struct address *first_of_family(const struct address *list, size_t count, int family)
{
	for_each(address, list, count)
		if (address->family == family)
			return address;
	return NULL;
}

int path_find(const struct service *service, const struct backend *backend, struct path_wish wish,
	      struct path *path, struct error *err)
{
	bool tcp_listener = wish.tcp ? service->n_listen_tcp : !service->n_listen;
	const struct address *own = backend_address(backend, wish.family);
	bool rewrites = mode_rewrites(service->mode);
	const struct address *vip;

	*path = (struct path){};
	if (tcp_listener)
		vip = first_of_family(service->listen_tcp, service->n_listen_tcp, wish.family);
	else
		vip = first_of_family(service->listen, service->n_listen, wish.family);
	if (!vip || (rewrites && !own))
		return -ENOENT;
	if (!rewrites && wish.tcp == tcp_listener && (!wish.port || wish.port == vip->port))
		return aim_at_vip(backend, vip, path, err);

	path->to = own ? *own : backend->addresses[0];
	if (!rewrites)
		path->to.port = vip->port;
	if (wish.tcp && backend->tcp_port)
		path->to.port = backend->tcp_port;
	if (wish.port)
		path->to.port = wish.port;
	leave_for_backend(service, vip, path);
	return 0;
}
