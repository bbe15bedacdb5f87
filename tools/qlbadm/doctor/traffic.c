// SPDX-License-Identifier: GPL-2.0-only
/*
 * Watches the services' packets for a second, to find where they get lost: in
 * the host's forward chains, or on the way back from a backend.
 */
#include "doctor.h"

#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/model/state.h"
#include "forward-hook.h"

#define WATCH_MS 1000
/* Each costs the kernel two counters for every CPU. */
#define TALLIES_MAX 16384
/* A client repeats an unanswered Initial, so even one that fails sends this many. */
#define UNANSWERED_EVER 3
#define UNANSWERED_LATELY 20

struct watch {
	struct forward_hook hook;
	size_t judged;			/* how many of its tallies */
	struct config start, end;	/* qlb's own counters; empty if they were not read */
};

/* What the forward hook saw of a service or of one backend. */
struct crossing {
	uint64_t entered, left;
	const struct tally *loss;	/* one that lost packets, or NULL */
};

static void add_tally(struct forward_hook *hook, const struct service *service, struct tally tally)
{
	if (hook->n_tallies >= TALLIES_MAX)
		return;
	*append(hook->tallies, hook->n_tallies) = tally;
	tally.reply = true;
	if (mode_sees_replies(service->mode))
		*append(hook->tallies, hook->n_tallies) = tally;
}

/* Where packets keep the VIP, all backends look alike, and the first stands for them. */
static void choose_tallies(struct forward_hook *hook, const struct service *service)
{
	if (!mode_rewrites(service->mode) && service->n_backends) {
		for_each_listener(vip, service)
			add_tally(hook, service, (struct tally){
				vip.address, vip.protocol, .backend = service->backends });
		return;
	}
	for_each(backend, service->backends, service->n_backends) {
		for_each(address, backend->addresses, backend->n_addresses) {
			struct address tcp = backend_tcp_address(backend, address);

			add_tally(hook, service,
				  (struct tally){ *address, IPPROTO_UDP, .backend = backend });
			if (service->n_listen_tcp)
				add_tally(hook, service,
					  (struct tally){ tcp, IPPROTO_TCP, .backend = backend });
		}
	}
}

static bool has_traffic_now(const struct config *state)
{
	for_each(service, state->services, state->n_services)
		for_each(backend, service->backends, service->n_backends)
			if (backend->idle_ms < WATCH_MS &&
			    traffic_total(&backend->traffic).in_packets)
				return true;
	return false;
}

static bool has_lacked_ports(const struct config *state)
{
	for_each(service, state->services, state->n_services)
		if (counter_value(&service->dropped, "no-source-port"))
			return true;
	return false;
}

static void watch_traffic(struct doctor *doctor, struct watch *watch)
{
	struct error err;

	for_each(service, doctor->state.services, doctor->state.n_services)
		choose_tallies(&watch->hook, service);
	forward_hook_start_counting(&watch->hook);
	state_read(doctor->qlb, NULL, NULL, &watch->start, &err);
	usleep(WATCH_MS * 1000);
	state_read(doctor->qlb, NULL, NULL, &watch->end, &err);
	forward_hook_read_counts(&watch->hook);
}

/* At most how many packets qlb sent toward the forward hook during the watch. */
static uint64_t packets_sent(const struct watch *watch, const struct service *service,
			     const struct tally *tally)
{
	const struct config *states[] = { &watch->start, &watch->end };
	uint64_t sent[2], slow[2];

	for (int i = 0; i < 2; i++) {
		const struct service *then = config_service(states[i], service->name);
		const struct backend *own =
			then ? service_backend(then, tally->backend->name) : NULL;

		if (!own)
			return 0;
		sent[i] = traffic_sum(mode_rewrites(service->mode) ? &own->traffic : &then->traffic,
				      tally->address.family, 0).in_packets;
		slow[i] = counter_value(&then->events, "slow-path");
	}
	/*
	 * The chains that count the packets put "auto" on the normal path. In nat, new flows and
	 * TCP take that path without being counted as slow.
	 */
	if (service->fast_path_switch != SWITCH_ON || service->mode == QLB_MODE_NAT)
		return sent[1] - sent[0];
	return MIN(sent[1] - sent[0], slow[1] - slow[0]);
}

/* Tallies are in the order of the backends, so call this for each backend in turn. */
static struct crossing next_crossing(struct watch *watch, const struct service *service,
				     const struct backend *backend)
{
	const struct forward_hook *hook = &watch->hook;
	struct crossing crossing = {};

	while (!*hook->error.s && watch->judged < hook->n_tallies &&
	       hook->tallies[watch->judged].backend == backend) {
		const struct tally *tally = &hook->tallies[watch->judged++];
		/* The firewall may well drop what strangers send straight to a backend. */
		uint64_t entered = tally->reply ? tally->entered :
				   MIN(tally->entered, packets_sent(watch, service, tally));

		crossing.entered += entered;
		crossing.left += MIN(tally->left, entered);
		if (tally->left < entered)
			crossing.loss = tally;
	}
	return crossing;
}

static void report_loss(struct doctor *doctor, const struct watch *watch,
			const struct service *service, const struct crossing *crossing)
{
	const struct tally *loss = crossing->loss;
	char end = loss->reply ? 's' : 'd';

	doctor_find(doctor, "forward-policy", service, NULL,
		    "the firewall dropped %" PRIu64 " of %" PRIu64 " forwarded packets, such as those %s %s; the forward chains are: %s",
		    crossing->entered - crossing->left, crossing->entered,
		    loss->reply ? "from" : "to", address_text(&loss->address).s,
		    *watch->hook.chains.s ? watch->hook.chains.s :
					    "none of nftables' or iptables'");
	doctor_mend(doctor,
		    "nft 'table inet qlb-trace { chain first { type filter hook forward priority -1000; %s %caddr %s %s %cport %u limit rate 5/second meta nftrace set 1; }; }'; timeout 3 nft monitor trace; nft delete table inet qlb-trace  # shows the rule to change",
		    loss->address.family == AF_INET ? "ip" : "ip6", end,
		    address_host_text(&loss->address).s,
		    loss->protocol == IPPROTO_TCP ? "tcp" : "udp", end, loss->address.port);
}

static bool needs_forward_hook(struct doctor *doctor, const struct service *service)
{
	if (service->fast_path_switch == SWITCH_ON)
		return false;
	for_each(backend, service->backends, service->n_backends)
		if (!clients_route(doctor, service, backend->addresses).local)
			return true;
	return false;
}

/* @later is the backend after the watch, which shows a return path that broke after it worked. */
static void examine_replies(struct doctor *doctor, const struct service *service,
			    const struct backend *backend, const struct backend *later,
			    const struct address *address)
{
	struct traffic ever = traffic_sum(&later->traffic, address->family, 0);
	struct traffic before = traffic_sum(&backend->traffic, address->family, 0);
	uint64_t unanswered = 0;
	struct route route;

	if (!ever.out_packets && ever.in_packets >= UNANSWERED_EVER)
		unanswered = ever.in_packets;
	else if (ever.out_packets == before.out_packets &&
		 ever.in_packets >= before.in_packets + UNANSWERED_LATELY)
		unanswered = ever.in_packets - before.in_packets;
	if (!unanswered || later->health == QLB_HEALTH_UNHEALTHY)
		return;
	route = clients_route(doctor, service, address);
	if (!route.found || route.local || !route_forwards(address->family, route.link))
		return;
	report_silence(doctor, service, later, address, &route, unanswered);
}

/* Returns false if the firewall may have caused a loss that was not seen. */
static bool examine_service(struct doctor *doctor, struct watch *watch,
			    const struct service *service)
{
	const struct service *later = config_service(&watch->end, service->name) ?: service;
	bool has_firewall = *watch->hook.chains.s;
	struct crossing all = {};

	for_each(backend, service->backends, service->n_backends) {
		struct crossing own = next_crossing(watch, service, backend);

		all = (struct crossing){ all.entered + own.entered, all.left + own.left,
					 own.loss ?: all.loss };
		/* Silence says something of a backend only if its packets are known to leave. */
		if (!mode_sees_replies(service->mode) || own.loss ||
		    (has_firewall && !own.left && service->fast_path_switch != SWITCH_ON))
			continue;
		for_each(address, backend->addresses, backend->n_addresses)
			examine_replies(doctor, service, backend,
					service_backend(later, backend->name) ?: backend, address);
	}
	if (all.loss)
		report_loss(doctor, watch, service, &all);
	return all.entered || !has_firewall || !needs_forward_hook(doctor, service);
}

void examine_traffic(struct doctor *doctor)
{
	struct watch watch = {};
	const struct service *unseen = NULL;
	size_t n_unseen = 0;

	forward_hook_open(&watch.hook);
	if (*watch.hook.chains.s || has_traffic_now(&doctor->state) ||
	    has_lacked_ports(&doctor->state))
		watch_traffic(doctor, &watch);
	for_each(service, doctor->state.services, doctor->state.n_services)
		if (!examine_service(doctor, &watch, service) && !n_unseen++)
			unseen = service;
	if (unseen)
		doctor_note(doctor,
			    "cannot tell whether the firewall lets service %s%s through: %s%s; the forward chains are: %s",
			    unseen->name,
			    n_unseen > 1 ? text_format(" and %zu more", n_unseen - 1).s : "",
			    *watch.hook.error.s ? "nftables would not count packets: " :
				"no packet was seen, so run doctor again while a client connects",
			    watch.hook.error.s, watch.hook.chains.s);
	forward_hook_close(&watch.hook);
	config_free(&watch.start);
	doctor->later = watch.end;
}
