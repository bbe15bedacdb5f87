// SPDX-License-Identifier: GPL-2.0-only
/* Asks the routing tables about a packet's way: to the VIP, and on to a backend. */
#include <errno.h>

#include "doctor.h"
#include "forward-hook.h"
#include "qlbadm/forward/control.h"

/* Without "preferred_lft 0", the host might send its own IPv6 traffic from the VIP. */
void advise_holding(struct doctor *doctor, const struct address *address, int link)
{
	doctor_mend(doctor, "ip address add %s dev %s%s", address_host_text(address).s,
		    link ? shell_word(link_name(link).s, "DEVICE").s : "lo",
		    address->family == AF_INET6 ? " preferred_lft 0" : "");
}

/* qlb takes only its listeners' ports. The host forwards the rest, to a router that returns it. */
static void examine_loop(struct doctor *doctor, const struct service *service,
			 const struct address *vip, int vrf)
{
	struct text host = address_host_text(vip);
	struct forward_hook hook = {};

	forward_hook_open(&hook);
	if (!*hook.chains.s) {
		doctor_find(doctor, "vip-loops", service, NULL,
			    "%s is routed here and no interface holds it, so a packet for another of its ports goes back to the router, and bounces until its TTL runs out",
			    host.s);
		advise_holding(doctor, vip, vrf);
	} else if (!strstr(hook.chains.s,
			   vip->family == AF_INET ? "ip qlb-forward " : "ip6 qlb-forward ")) {
		doctor_note(doctor,
			    "no interface holds %s, so a packet for another of its ports bounces between this host and the router, unless the firewall drops it",
			    host.s);
	}
	forward_hook_close(&hook);
}

/* A router may send the VIP here although no interface holds it; packets prove that. */
static void examine_vip(struct doctor *doctor, const struct service *service,
			const struct address *vip)
{
	int vrf = vrf_of_address(doctor->routes, &doctor->vrfs, vip);
	struct route route = route_to(doctor->routes, vrf, vip);
	bool on_link = route.found && !route.has_gateway;

	if (route.local)
		return;
	if (traffic_sum(&service->traffic, vip->family, 0).in_packets) {
		if (route.has_gateway && route_forwards(vip->family, route.link))
			examine_loop(doctor, service, vip, vrf);
		return;
	}
	doctor_find(doctor, "vip-undelivered", service, NULL,
		    "no interface holds %s and no packet has come for it; %s",
		    address_host_text(vip).s,
		    on_link ? "its neighbours cannot find this host" :
			      "a router must also send it to this host");
	/* Taking a neighbour's address cuts this host off from it, and it may be the router. */
	if (on_link && neighbour_is_known(doctor->routes, route.link, vip))
		doctor_mend(doctor,
			    "ip neighbour show %s  # another host holds it: this one is a standby, or the listener is wrong",
			    address_host_text(vip).s);
	else
		advise_holding(doctor, vip, on_link ? route.link : vrf);
}

/* How an ip route command ends, so that it applies where the service's packets are routed. */
static struct text in_vrf(struct doctor *doctor, const struct service *service)
{
	struct address vip = service_listener(service, 0).address;
	int vrf = vrf_of_address(doctor->routes, &doctor->vrfs, &vip);

	return vrf ? text_format(" vrf %s", shell_word(link_name(vrf).s, "VRF").s) :
		     (struct text){};
}

static void examine_route(struct doctor *doctor, const struct service *service,
			  const struct backend *backend, const struct address *address,
			  const struct route *route)
{
	struct text host = address_host_text(address);

	if (!route->found) {
		doctor_find(doctor, "no-route", service, backend, "there is no route to %s",
			    host.s);
		doctor_mend(doctor, "ip route replace %s via GATEWAY%s",
			    host.s, in_vrf(doctor, service).s);
	} else if (service->mode == QLB_MODE_DIRECT && route->has_gateway) {
		doctor_find(doctor, "no-route", service, backend,
			    "%s is behind a router, and direct mode needs it on the link (ipip and gue do not)",
			    host.s);
		doctor_mend(doctor, "ip route replace %s dev DEVICE%s  # if it is on that link",
			    host.s, in_vrf(doctor, service).s);
	}
}

static bool has_family(const struct service *service, int family)
{
	for_each_listener(vip, service)
		if (vip.address.family == family)
			return true;
	return false;
}

static void examine_family(struct doctor *doctor, int family)
{
	const char *name = family == AF_INET ? "ipv4" : "ipv6";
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
			route = clients_route(doctor, service, own ?: backend->addresses);
			if (own || !has_family(service, backend->addresses->family))
				examine_route(doctor, service, backend, own ?: backend->addresses,
					      &route);
			off = off ||
			      (route.found && !route.local && !route_forwards(family, route.link));
		}
	}
	if (!off)
		return;
	doctor_find(doctor, "forwarding-off", NULL, NULL,
		    "IPv%d forwarding is off, so no packet reaches a backend on another host",
		    family == AF_INET ? 4 : 6);
	doctor_mend(doctor, "qlb-forward %s  # and for each boot: systemctl enable qlb-forward@%s",
		    name, name);
}

static void examine_guard(struct doctor *doctor, int family)
{
	const char *name = family == AF_INET ? "ipv4" : "ipv6";
	struct error err;
	int ret;

	if (!guard_owns_forwarding(name) || !route_forwards(family, 0))
		return;
	ret = guard_ask(name, GUARD_CATCH_UP, "", &err);
	if (!ret || ret == -EACCES)
		return;
	doctor_find(doctor, "forwarding-unguarded", NULL, NULL,
		    "qlb-forward turned forwarding on, but %s", err.text);
	doctor_mend(doctor, "qlb-forward %s", name);
}

void examine_network(struct doctor *doctor)
{
	vrfs_read(doctor->routes, &doctor->vrfs);
	for_each(service, doctor->state.services, doctor->state.n_services)
		for_each_listener(vip, service)
			if (listener_is_first_of_host(&vip))
				examine_vip(doctor, service, &vip.address);
	examine_family(doctor, AF_INET);
	examine_family(doctor, AF_INET6);
	examine_guard(doctor, AF_INET);
	examine_guard(doctor, AF_INET6);
}
