// SPDX-License-Identifier: GPL-2.0-only
/* What to do about a backend whose replies do not come: all of them, or those to handshakes. */
#include "doctor.h"

#include <ifaddrs.h>
#include <inttypes.h>

/* A routing table that a backend is unlikely to have. */
#define RETURN_TABLE 7163
/* Fewer say nothing about a backend, nor about its peers. */
#define HANDSHAKES_MIN 10

static struct address address_of(const struct sockaddr *sa)
{
	struct address address = { .family = sa ? sa->sa_family : AF_UNSPEC };

	if (address.family == AF_INET)
		address.v4 = ((const struct sockaddr_in *)sa)->sin_addr;
	else if (address.family == AF_INET6)
		address.v6 = ((const struct sockaddr_in6 *)sa)->sin6_addr;
	return address;
}

static bool is_vip(const struct service *service, const struct address *address)
{
	for_each_listener(vip, service)
		if (address_same_host(&vip.address, address))
			return true;
	return false;
}

/* Whether clients come in by the backend's link: it holds the VIP, or there is no other. */
static bool is_one_armed(const struct service *service, int family, int link)
{
	bool holds_vip = false, has_other = false;
	struct ifaddrs *list;

	if (getifaddrs(&list))
		return false;
	for (struct ifaddrs *it = list; it; it = it->ifa_next) {
		struct address address = address_of(it->ifa_addr);
		/* An IPv4 address may have a label, such as eth0:1. */
		struct text device = text_format("%.*s",
						 (int)strcspn(it->ifa_name, ":"), it->ifa_name);

		if (address.family != family || (it->ifa_flags & IFF_LOOPBACK) ||
		    (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6)))
			continue;
		if (!strcmp(device.s, link_name(link).s))
			holds_vip |= is_vip(service, &address);
		else
			has_other |= !is_vip(service, &address);
	}
	freeifaddrs(list);
	return holds_vip || !has_other;
}

static void advise_source_nat(struct doctor *doctor, const struct service *service)
{
	doctor_mend(doctor,
		    "qlbadm save --json | jq '.services.\"%s\" += {%s\"source-nat\": true}' | qlbadm apply -  # and in qlb.yaml",
		    service->name, service->mode == QLB_MODE_NAT ? "" : "\"mode\": \"nat\", ");
}

/* For the server's ports alone: a new default route would cut off whoever is logged in there. */
static void advise_return_route(struct doctor *doctor, const struct service *service,
				const struct backend *backend, const struct address *address,
				const struct route *route)
{
	const char *ip = address->family == AF_INET ? "ip" : "ip -6";
	struct long_text mend = {};
	bool has_rule[2] = {};

	text_add(&mend, "", "%s route replace default via %s table %d", ip,
		 route->source.family ? address_host_text(&route->source).s :
					"NEXT_HOP_TO_THIS_HOST",
		 RETURN_TABLE);
	for_each_listener(vip, service) {
		bool tcp = vip.protocol == IPPROTO_TCP;
		struct text ports =
			text_format("%u", tcp ? backend_tcp_address(backend, address).port :
						address->port);

		if (vip.address.family != address->family ||
		    (has_rule[tcp] && !vip.address.last_port))
			continue;
		if (vip.address.last_port)
			ports = text_format("%u-%u", vip.address.port, vip.address.last_port);
		else
			has_rule[tcp] = true;
		text_add(&mend, " && ", "%s rule add ipproto %s sport %s table %d", ip,
			 tcp ? "tcp" : "udp", ports.s, RETURN_TABLE);
	}
	doctor_mend(doctor, "%s  # on %s", mend.s, backend->name);
}

static const struct address *unheld_source(struct doctor *doctor, const struct service *service,
					   int family)
{
	for_each(source, service->source_nat.addresses, service->source_nat.n_addresses) {
		int vrf = vrf_of_address(doctor->routes, &doctor->vrfs, source);

		if (source->family == family && !route_to(doctor->routes, vrf, source).local)
			return source;
	}
	return NULL;
}

static void report_under_source_nat(struct doctor *doctor, const struct service *service,
				    const struct backend *backend, const struct address *address,
				    const struct route *route, const char *symptom)
{
	const struct address *source = unheld_source(doctor, service, address->family);
	struct text device = shell_word(link_name(route->link).s, "DEVICE");

	if (source) {
		doctor_find(doctor, "replies-bypass", service, backend,
			    "%s; no interface holds the source-nat address %s", symptom,
			    address_host_text(source).s);
		advise_holding(doctor, source, route->link);
		return;
	}
	doctor_find(doctor, "replies-bypass", service, backend,
		    "%s; under source-nat they need no route, so its server or a firewall drops them",
		    symptom);
	doctor_mend(doctor, "timeout 10 tcpdump -ni %s host %s  # and the same on %s", device.s,
		    address_host_text(address).s, backend->name);
}

void report_silence(struct doctor *doctor, const struct service *service,
		    const struct backend *backend, const struct address *address,
		    const struct route *route, uint64_t packets)
{
	bool needs_source_nat = route->has_gateway ||
				is_one_armed(service, address->family, route->link);
	struct error symptom;

	error_set(&symptom, 0,
		  "%s was sent %" PRIu64 " packets and no reply came through this host",
		  address_text(address).s, packets);
	if (service->source_nat.on) {
		report_under_source_nat(doctor, service, backend, address, route, symptom.text);
		return;
	}
	doctor_find(doctor, "replies-bypass", service, backend, "%s; %s; %s", symptom.text,
		    backend->health == QLB_HEALTH_HEALTHY ?
			    "it passes its check, so they probably take another way" :
			    "they take another way, or its server is down",
		    needs_source_nat ?
			    "this host is not its gateway, so use source-nat, under which it sees this host's address in place of the client's" :
			    "route them through this host, or else set \"source-nat: true\" in mode nat");
	if (needs_source_nat)
		advise_source_nat(doctor, service);
	else
		advise_return_route(doctor, service, backend, address, route);
}

struct handshakes {
	uint64_t sent, answered;
};

/* Since @earlier, or without it since the backend was added. */
static struct handshakes handshakes_of(const struct backend *b, const struct service *earlier)
{
	const struct backend *was = earlier ? service_backend(earlier, b->name) : NULL;

	if (!was || was->handshakes_sent > b->handshakes_sent)
		return (struct handshakes){ b->handshakes_sent, b->handshakes_answered };
	return (struct handshakes){ b->handshakes_sent - was->handshakes_sent,
				    b->handshakes_answered - was->handshakes_answered };
}

static struct handshakes handshakes_in(const struct service *service, const struct service *earlier)
{
	struct handshakes all = {};

	for_each(backend, service->backends, service->n_backends) {
		all.sent += handshakes_of(backend, earlier).sent;
		all.answered += handshakes_of(backend, earlier).answered;
	}
	return all;
}

static struct handshakes without(struct handshakes all, struct handshakes own)
{
	return (struct handshakes){ all.sent - own.sent, all.answered - own.answered };
}

/* Junk goes unanswered everywhere, so a backend is judged only against its peers. */
static bool lags(struct handshakes own, struct handshakes peers)
{
	return 2.0 * own.answered * peers.sent < 1.0 * peers.answered * own.sent;
}

static bool are_enough(struct handshakes own, struct handshakes peers)
{
	return own.sent >= HANDSHAKES_MIN && peers.answered >= HANDSHAKES_MIN;
}

static void examine_pool(struct doctor *doctor, const struct service *now,
			 const struct service *earlier)
{
	struct handshakes ever = handshakes_in(now, NULL), lately = handshakes_in(now, earlier);

	for_each(backend, now->backends, now->n_backends) {
		struct handshakes own = handshakes_of(backend, earlier),
				  peers = without(lately, own);
		bool is_recent = are_enough(own, peers);

		/* The totals may be of a fault that has been mended. */
		if (!backend_is_usable(backend) || (own.answered && !lags(own, ever)))
			continue;
		if (!is_recent) {
			own = handshakes_of(backend, NULL);
			peers = without(ever, own);
		}
		if (!are_enough(own, peers) || !lags(own, peers))
			continue;
		doctor_find(doctor, "unanswered-handshakes", now, backend,
			    "it answered %" PRIu64 " of %" PRIu64 " clients' handshakes %s, and its peers %s of theirs%s",
			    own.answered, own.sent,
			    is_recent ? "while doctor watched" : "since it was added",
			    percent_text(peers.answered, peers.sent).s,
			    backend->health == QLB_HEALTH_HEALTHY ?
			    ", though it passes its check" : "");
		doctor_mend(doctor, "qlbadm backend drain %s %s  # until its server is set right",
			    now->name, backend->name);
	}
}

void examine_handshakes(struct doctor *doctor)
{
	for_each(service, doctor->state.services, doctor->state.n_services)
		examine_pool(doctor, service_after_watch(doctor, service), service);
}
