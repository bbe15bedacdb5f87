// SPDX-License-Identifier: GPL-2.0-only
/* Aims a probe at the address on which a backend serves its clients. */
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "path.h"

static struct address host_of(const struct sockaddr *sa)
{
	struct address address = { .family = sa ? sa->sa_family : AF_UNSPEC };

	if (address.family == AF_INET)
		address.v4 = ((const struct sockaddr_in *)sa)->sin_addr;
	if (address.family == AF_INET6)
		address.v6 = ((const struct sockaddr_in6 *)sa)->sin6_addr;
	return address;
}

/* The source that routing picks, or no address if there is no route. */
static struct address source_toward(const struct address *to)
{
	int fd = socket(to->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_storage storage;
	socklen_t len = address_to_sockaddr(to, &storage);
	struct sockaddr *sa = (struct sockaddr *)&storage;
	bool found;

	if (fd < 0)
		return (struct address){};
	found = !connect(fd, sa, len) && !getsockname(fd, sa, &len);
	close(fd);
	return host_of(found ? sa : NULL);
}

/* The backend holds the VIPs too, and would keep a reply to one for itself. */
static bool can_be_answered(const struct service *service, const struct address *source)
{
	for_each(vip, service->listen, service->n_listen)
		if (address_same_host(vip, source))
			return false;
	for_each(vip, service->listen_tcp, service->n_listen_tcp)
		if (address_same_host(vip, source))
			return false;
	return source->family && !address_is_loopback(source) &&
	       !(source->family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&source->v6));
}

/* An address of @family, if possible on the interface that holds @near. */
static struct address source_beside(const struct service *service, int family,
				    const struct address *near)
{
	struct address best = {};
	const char *device = "";
	struct ifaddrs *list;

	if (getifaddrs(&list))
		return best;
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		struct address address = host_of(entry->ifa_addr);

		if (near->family && address_same_host(&address, near))
			device = entry->ifa_name;
	}
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		struct address address = host_of(entry->ifa_addr);

		if (address.family == family && can_be_answered(service, &address) &&
		    (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
		    (!best.family || !strcmp(entry->ifa_name, device)))
			best = address;
	}
	freeifaddrs(list);
	return best;
}

/* The mark makes the module send a packet for the VIP to this one backend. */
static int aim_at_vip(const struct service *service, const struct backend *backend,
		      const struct address *vip, struct path *path, struct error *err)
{
	const struct address *own = backend_address(backend, vip->family) ?: backend->addresses;

	path->to = *vip;
	path->mark = QLB_PROBE_MARK | backend->zone;
	path->from = source_toward(own);
	if (path->from.family != vip->family || !can_be_answered(service, &path->from))
		path->from = source_beside(service, vip->family, &path->from);
	if (!path->from.family)
		return error_set(err, -EADDRNOTAVAIL,
				 "this host has no address of its own from which to reach %s",
				 address_host_text(vip).s);
	if (!source_toward(vip).family)
		return error_set(err, -ENETUNREACH, "this host has no route to %s",
				 address_host_text(vip).s);
	return 0;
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
		return aim_at_vip(service, backend, vip, path, err);

	path->to = own ? *own : backend->addresses[0];
	if (!rewrites)
		path->to.port = vip->port;
	if (wish.tcp && backend->tcp_port)
		path->to.port = backend->tcp_port;
	if (wish.port)
		path->to.port = wish.port;
	return 0;
}
