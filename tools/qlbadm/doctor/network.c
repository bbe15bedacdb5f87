// SPDX-License-Identifier: GPL-2.0-only
/* Follows a packet's way: to the VIP, on to a backend, and back. */
#include <inttypes.h>
#include <unistd.h>

#include "common/model/state.h"
#include "doctor.h"
#include "route.h"

/* A client repeats an unanswered Initial, so even one that fails sends this many. */
#define UNANSWERED_EVER 3
#define UNANSWERED_LATELY 20
#define WATCH_MS 1000

static struct traffic traffic_of_family(const struct traffic_list *list, int family)
{
	struct traffic sum = {};

	for_each(part, list->items, list->count) {
		if (part->family == family) {
			sum.in_packets += part->in_packets;
			sum.out_packets += part->out_packets;
		}
	}
	return sum;
}

static bool listens_on(const struct address *list, size_t count, const struct address *host)
{
	for_each(vip, list, count)
		if (address_same_host(vip, host))
			return true;
	return false;
}

/* A router may send the VIP here although no interface holds it; packets prove that. */
static void examine_vip(struct doctor *doctor, const struct service *service,
			const struct address *vip)
{
	struct route route = route_to(doctor->routes, vip);
	bool on_link = route.found && !route.has_gateway;

	if (route.local || traffic_of_family(&service->traffic, vip->family).in_packets)
		return;
	doctor_find(doctor, "vip-undelivered", service, NULL,
		    "no interface holds %s and no packet has come for it; %s",
		    address_host_text(vip).s,
		    on_link ? "its neighbours cannot find this host" :
			      "a router must also send it to this host");
	doctor_mend(doctor, "ip address add %s dev %s", address_host_text(vip).s,
		    on_link ? shell_word(route.device.name, "DEVICE").s : "lo");
}

static void examine_vips(struct doctor *doctor, const struct service *service)
{
	for_each(vip, service->listen, service->n_listen)
		if (!listens_on(service->listen, vip - service->listen, vip))
			examine_vip(doctor, service, vip);
	for_each(vip, service->listen_tcp, service->n_listen_tcp)
		if (!listens_on(service->listen, service->n_listen, vip) &&
		    !listens_on(service->listen_tcp, vip - service->listen_tcp, vip))
			examine_vip(doctor, service, vip);
}

static void examine_route(struct doctor *doctor, const struct service *service,
			  const struct backend *backend, const struct address *address,
			  const struct route *route)
{
	struct text host = address_host_text(address);

	if (!route->found) {
		doctor_find(doctor, "no-route", service, backend, "there is no route to %s", host.s);
		doctor_mend(doctor, "ip route replace %s via GATEWAY", host.s);
	} else if (service->mode == QLB_MODE_DIRECT && route->has_gateway) {
		doctor_find(doctor, "no-route", service, backend,
			    "%s is behind a router, and direct mode needs it on the link (ipip and gue do not)",
			    host.s);
		doctor_mend(doctor, "ip route replace %s dev DEVICE", host.s);
	}
}

/* IPv4 forwarding can also be turned on for single interfaces. */
static bool forwards(int family, const struct device *device)
{
	if (family == AF_INET6)
		return first_line("/proc/sys/net/ipv6/conf/all/forwarding").s[0] != '0';
	return first_line("/proc/sys/net/ipv4/ip_forward").s[0] != '0' ||
	       first_line(text_format("/proc/sys/net/ipv4/conf/%s/forwarding", device->name).s)
		       .s[0] == '1';
}

static bool has_family(const struct service *service, int family)
{
	for_each(vip, service->listen, service->n_listen)
		if (vip->family == family)
			return true;
	for_each(vip, service->listen_tcp, service->n_listen_tcp)
		if (vip->family == family)
			return true;
	return false;
}

static void examine_family(struct doctor *doctor, int family)
{
	struct device checked = {};
	bool off = false;

	for_each(service, doctor->state.services, doctor->state.n_services) {
		bool tunnels = service->mode == QLB_MODE_IPIP || service->mode == QLB_MODE_GUE;

		if (!has_family(service, family))
			continue;
		for_each(backend, service->backends, service->n_backends) {
			const struct address *own = backend_address(backend, family);
			struct route route;

			if (backend->state == QLB_STATE_DISABLED || (!own && !tunnels))
				continue;
			route = route_to(doctor->routes, own ?: backend->addresses);
			if (own || !has_family(service, backend->addresses->family))
				examine_route(doctor, service, backend, own ?: backend->addresses,
					      &route);
			if (route.found && !route.local && route.device.index != checked.index) {
				checked = route.device;
				off |= !forwards(family, &checked);
			}
		}
	}
	if (!off)
		return;
	doctor_find(doctor, "forwarding-off", NULL, NULL,
		    "IPv%d forwarding is off, so no packet reaches a backend on another host",
		    family == AF_INET ? 4 : 6);
	doctor_mend(doctor, "sysctl -w %s=1",
		    family == AF_INET ? "net.ipv4.ip_forward" : "net.ipv6.conf.all.forwarding");
}

static void examine_replies(struct doctor *doctor, const struct service *service,
			    const struct backend *backend, const struct backend *later,
			    const struct address *address)
{
	struct traffic ever = traffic_of_family(&later->traffic, address->family);
	struct traffic before = traffic_of_family(&backend->traffic, address->family);
	uint64_t unanswered = 0;
	struct route route;

	if (!ever.out_packets && ever.in_packets >= UNANSWERED_EVER)
		unanswered = ever.in_packets;
	else if (ever.out_packets == before.out_packets &&
		 ever.in_packets >= before.in_packets + UNANSWERED_LATELY)
		unanswered = ever.in_packets - before.in_packets;
	if (!unanswered || later->health == QLB_HEALTH_UNHEALTHY)
		return;
	route = route_to(doctor->routes, address);
	if (!route.found || route.local || !forwards(address->family, &route.device))
		return;

	doctor_find(doctor, "replies-bypass", service, backend,
		    "%s was sent %" PRIu64 " packets and no reply came through this host; %s",
		    address_text(address).s, unanswered,
		    later->health == QLB_HEALTH_HEALTHY ?
			    "it passes its check, so they take another way" :
			    "they take another way, or its server is down");
	doctor_mend(doctor, "ip route replace default via %s  # on %s",
		    route.has_gateway ? "NEXT_HOP_TO_THIS_HOST" :
					address_host_text(&route.source).s,
		    backend->name);
}

static bool has_traffic_now(const struct config *state)
{
	for_each(service, state->services, state->n_services)
		for_each(backend, service->backends, service->n_backends)
			if (sees_replies(service) && backend->idle_ms < WATCH_MS &&
			    traffic_total(&backend->traffic).in_packets)
				return true;
	return false;
}

/* A second look at the counters shows a return path that broke after it had worked. */
static void examine_return_paths(struct doctor *doctor)
{
	struct config later = {};
	struct error err;

	if (has_traffic_now(&doctor->state)) {
		usleep(WATCH_MS * 1000);
		if (state_read(doctor->qlb, NULL, NULL, &later, &err))
			later = (struct config){};
	}
	for_each(service, doctor->state.services, doctor->state.n_services) {
		const struct service *again = config_service(&later, service->name) ?: service;

		if (!sees_replies(service))
			continue;
		for_each(backend, service->backends, service->n_backends)
			for_each(address, backend->addresses, backend->n_addresses)
				examine_replies(doctor, service, backend,
						service_backend(again, backend->name) ?: backend,
						address);
	}
	config_free(&later);
}

void examine_network(struct doctor *doctor)
{
	for_each(service, doctor->state.services, doctor->state.n_services)
		examine_vips(doctor, service);
	examine_family(doctor, AF_INET);
	examine_family(doctor, AF_INET6);
	examine_return_paths(doctor);
}
