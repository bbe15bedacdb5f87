// SPDX-License-Identifier: GPL-2.0-only
/* ready: whether a service has a usable backend that this host forwards to, as an exit status. */
#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "command.h"
#include "qlbadm/doctor/doctor.h"
#include "qlbadm/output/json.h"

#define NO_CLIENTS UINT_MAX

struct link {
	int index;
	unsigned int flags;
	const char *name;
};

/* What is known of this host, and the first thing found in its clients' way. */
struct host {
	struct doctor doctor;		/* for the routes alone */
	struct link *links;
	size_t n_links;
	struct long_text obstacle;
};

/* Returns false, as the answer to whichever question found the obstacle. */
static __printf(2, 3) bool obstruct(struct host *host, const char *format, ...)
{
	if (!*host->obstacle.s)
		format_arguments(host->obstacle.s, format);
	return false;
}

/* The module hashes over the backends of the lowest rank, even if they are unhealthy. */
static unsigned int rank_of(const struct backend *b)
{
	if (b->state != QLB_STATE_ACTIVE || !b->weight)
		return NO_CLIENTS;
	return (b->health == QLB_HEALTH_UNHEALTHY ? 4 : b->waiting ? 2 : 0) + b->backup;
}

static const struct link *find_link(const struct host *host, int index)
{
	for_each(link, host->links, host->n_links)
		if (link->index == index)
			return link;
	return NULL;
}

static bool forwards_ipv4(const struct link *link)
{
	return *first_line(text_format("/proc/sys/net/ipv4/conf/%s/forwarding",
				       link->name).s).s != '0';
}

/* Whether a link has the default route. No other route covers RFC 7600's dummy address. */
static bool leads_outside(struct host *host, const struct link *link)
{
	struct address anywhere;
	struct route route;

	address_parse("192.0.0.8", &anywhere);
	route = route_to(host->doctor.routes, vrf_of_link(host->doctor.routes, &host->doctor.vrfs,
							  link->index), &anywhere);
	return !route.found || route.link == link->index;
}

/*
 * IPv4 has a switch on each link, for the packets that arrive by it. Nothing says by which link
 * clients come, so any will do. But where replies cross this host, the backend's link must
 * forward them, and it counts as the clients' only if no other link leads outside.
 */
static bool ipv4_is_forwarded(struct host *host, const struct service *service,
			      const struct link *way)
{
	bool replies = mode_sees_replies(service->mode) || service_tracks(service, IPPROTO_TCP);
	bool way_forwards = forwards_ipv4(way);

	if (way_forwards && (!replies || leads_outside(host, way)))
		return true;
	for_each(link, host->links, host->n_links)
		if (link != way && (link->flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
		    forwards_ipv4(link))
			return way_forwards || !replies ||
			       obstruct(host, "IPv4 forwarding is off on %s", way->name);
	return obstruct(host, "IPv4 forwarding is off");
}

static bool is_forwarded(struct host *host, const struct service *service, int family,
			 const struct link *way)
{
	if (family == AF_INET)
		return ipv4_is_forwarded(host, service, way);
	return *first_line("/proc/sys/net/ipv6/conf/all/forwarding").s != '0' ||
	       obstruct(host, "IPv6 forwarding is off");
}

/*
 * A backend without a route is like a dead one, which the checks take out, so one that has a
 * route is enough. The checks need no forwarding, so it must be on for every backend in use.
 */
static void examine_family(struct host *host, const struct service *service, int family,
			   unsigned int rank)
{
	const struct link *forwarded = NULL;
	struct long_text dead_end = {};
	bool reached = false;

	for_each(b, service->backends, service->n_backends) {
		const struct address *address = backend_address(b, family) ?: b->addresses;
		const struct link *way;
		struct route route;

		if (rank_of(b) != rank)
			continue;
		route = clients_route(&host->doctor, service, address);
		way = route.found ? find_link(host, route.link) : NULL;
		if (route.local) {
			reached = true;
		} else if (!way || (service->mode == QLB_MODE_DIRECT && route.has_gateway)) {
			snprintf(dead_end.s, sizeof(dead_end.s), "there is no route to %s%s",
				 address_host_text(address).s, way ? " but through a router" : "");
		} else if (!(way->flags & IFF_RUNNING)) {
			snprintf(dead_end.s, sizeof(dead_end.s), "%s is down", way->name);
		} else if (way == forwarded || is_forwarded(host, service, family, way)) {
			forwarded = way;
			reached = true;
		} else {
			return;
		}
	}
	if (!reached)
		obstruct(host, "%s", dead_end.s);
}

static bool has_listener(const struct service *service, int family)
{
	for_each_listener(vip, service)
		if (vip.address.family == family)
			return true;
	return false;
}

/* Leaves @obstacle empty if this host would forward new clients to the backends of @rank. */
static int find_obstacle(const struct service *service, unsigned int rank,
			 struct long_text *obstacle, struct error *err)
{
	struct ifaddrs *interfaces;
	struct host host = {};
	int ret;

	if (getifaddrs(&interfaces))
		return error_set(err, -errno, "cannot list the links: %s", strerror(errno));
	for (struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
		if (!entry->ifa_addr || entry->ifa_addr->sa_family == AF_PACKET)
			*append(host.links, host.n_links) = (struct link){
				if_nametoindex(entry->ifa_name), entry->ifa_flags, entry->ifa_name
			};

	ret = nl_open_raw(&host.doctor.routes, NETLINK_ROUTE, err);
	if (!ret) {
		vrfs_read(host.doctor.routes, &host.doctor.vrfs);
		if (has_listener(service, AF_INET))
			examine_family(&host, service, AF_INET, rank);
		if (has_listener(service, AF_INET6))
			examine_family(&host, service, AF_INET6, rank);
	}
	*obstacle = host.obstacle;
	doctor_forget_routes(&host.doctor);
	free(host.links);
	freeifaddrs(interfaces);
	return ret;
}

/* Each address once, whatever its ports and protocols. */
static void put_vips(struct json_object *list, const struct service *service)
{
	for_each_listener(vip, service)
		if (listener_is_first_of_host(&vip))
			json_object_array_add(list, json_text(address_host_text(&vip.address).s));
}

static int report_readiness(struct call *call)
{
	bool ask_serving = call_switch(call, "serving");
	int ret = call_read_state(call, call->args[0], NULL);
	const struct service *service = call->state.services;
	struct json_object *report;
	struct long_text obstacle = {};
	unsigned int rank = NO_CLIENTS;
	bool ready, serving;
	size_t usable = 0, waiting = 0;

	if (ret)
		return ret;
	for_each(b, service->backends, service->n_backends) {
		usable += backend_is_usable(b);
		waiting += b->waiting;
		rank = MIN(rank, rank_of(b));
	}
	ret = rank == NO_CLIENTS ? 0 : find_obstacle(service, rank, &obstacle, &call->err);
	if (ret)
		return ret;
	serving = rank != NO_CLIENTS && !*obstacle.s;
	ready = serving && usable;

	if (call->json) {
		report = json_object_new_object();
		json_put_text(report, "service", service->name);
		json_put_bool(report, "ready", ready);
		json_put_uint(report, "usable", usable);
		json_put_uint(report, "waiting", waiting);
		json_put_uint(report, "backends", service->n_backends);
		if (*obstacle.s)
			json_put_text(report, "obstacle", obstacle.s);
		if (ask_serving) {
			json_put_bool(report, "serving", serving);
			put_vips(json_put_array(report, "vips"), service);
		}
		json_print(report);
	} else {
		printf("%s is %s: %zu of %s usable%s%s%s\n", service->name,
		       ready ? "ready" : !ask_serving ? "not ready" :
		       serving ? "serving, but not ready" : "not serving",
		       usable, count_text(service->n_backends, "backend").s,
		       waiting ? text_format(", %zu waiting for a passed check", waiting).s : "",
		       *obstacle.s ? ", but " : "", text_escape(obstacle.s).s);
	}
	call->answered = true;
	return (ask_serving ? serving : ready) ? 0 : error_set(&call->err, -EHOSTDOWN, "%s", "");
}

static const struct flag ready_flags[] = {
	{ .name = "serving",
	  .help = "exit 0 if a client would be forwarded, even to an unhealthy backend" },
	{}
};

const struct command ready_command = {
	.name = "ready",
	.args = "SERVICE",
	.min_args = 1,
	.max_args = 1,
	.summary = "exit 0 if its clients would reach a usable backend",
	.details = "A backend is usable if it is active, has a weight, and is not unhealthy.\n"
		   "While qlbd checks the service, it must also have passed a check.\n"
		   "This host must have a route to it, and forward each listener's family.",
	.flags = ready_flags,
	.examples = "qlbadm ready web\nqlbadm ready web --serving",
	.run = report_readiness,
};
