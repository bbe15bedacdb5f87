// SPDX-License-Identifier: GPL-2.0-only
/* Works out what each endpoint is to qlb, across all services, and which hooks that needs. */

#include <linux/slab.h>

#include "roles.h"

#define MATCHES_MAX	BIT(20)
#define DEPARTURES_MAX	(4 * QLB_BACKENDS_MAX)
#define TRANSLATED	(QLB_ROLE_TRACKED | QLB_ROLE_STATELESS)

/* The walk is made twice: first to size the table, and then to fill it. */
struct walk {
	struct qlb_config *config;
	const struct qlb_service *service;
	bool counting;
	unsigned int count;
	struct qlb_match scratch;
};

static struct qlb_match *match_for(struct walk *walk, const struct qlb_endpoint *key)
{
	walk->config->needs[qlb_is_v6(key)] |= BIT(QLB_NEED_HOOKS);
	if (!walk->counting)
		return qlb_matcher_add(&walk->config->matcher, key);

	walk->count++;
	walk->scratch = (struct qlb_match){};
	return &walk->scratch;
}

static void add_address(struct walk *walk, const struct qlb_endpoint *endpoint, u32 roles)
{
	struct qlb_endpoint key = { .addr = endpoint->addr, .family = endpoint->family };
	struct qlb_match *match = match_for(walk, &key);

	/* The service in which a withheld redirect is counted. */
	if (roles & ~match->roles & QLB_ROLE_HIDDEN)
		match->service = walk->service;
	match->roles |= roles;
}

static unsigned long needs_of(const struct qlb_service *service, u8 protocol)
{
	if (qlb_mode_uses_conntrack(service->set.mode, protocol))
		return BIT(QLB_NEED_CONNTRACK) | BIT(QLB_NEED_NAT) | BIT(QLB_NEED_INPUT) |
		       BIT(QLB_NEED_POSTROUTING);
	return service->set.mode == QLB_MODE_STATELESS_NAT ? BIT(QLB_NEED_POSTROUTING) : 0;
}

static void add_listeners(struct walk *walk)
{
	const struct qlb_service *service = walk->service;
	const struct qlb_endpoint *listener;
	struct qlb_match *match;

	qlb_for_each_listener(listener, &service->set) {
		match = match_for(walk, listener);
		match->roles |= QLB_ROLE_LISTENER;
		match->service = service;
		add_address(walk, listener, QLB_ROLE_REASSEMBLE | QLB_ROLE_VIP);
		walk->config->needs[qlb_is_v6(listener)] |= needs_of(service, listener->protocol);
	}
}

static void add_sources(struct walk *walk)
{
	const struct qlb_endpoint *source;

	qlb_for_each_source(source, &walk->service->set)
		if (qlb_first_listener(&walk->service->set, qlb_is_v6(source), IPPROTO_UDP) ||
		    qlb_first_listener(&walk->service->set, qlb_is_v6(source), IPPROTO_TCP))
			add_address(walk, source, QLB_ROLE_SOURCE);
}

static enum qlb_role sender_role(u8 mode, u8 protocol)
{
	if (qlb_mode_uses_conntrack(mode, protocol))
		return QLB_ROLE_TRACKED;
	return mode == QLB_MODE_HANDOFF ? QLB_ROLE_HANDOFF : QLB_ROLE_STATELESS;
}

/* The endpoints from which the backends answer one family and protocol. */
static void add_senders(struct walk *walk, bool v6, u8 protocol)
{
	const struct qlb_service *service = walk->service;
	const struct qlb_endpoint *first = qlb_first_listener(&service->set, v6, protocol);
	const struct qlb_endpoint *only = qlb_only_listener(&service->set, v6, protocol);
	enum qlb_role role = sender_role(service->set.mode, protocol);
	const struct qlb_backend *backend;

	if (!first)
		return;

	qlb_for_each_backend(backend, service) {
		struct qlb_endpoint key = qlb_backend_endpoint(&backend->set, first);
		struct qlb_match *match = match_for(walk, &key);

		match->roles |= role;
		if (!match->backend) {
			match->service = service;
			match->backend = backend;
			match->listener = only;
		} else if (match->listener != only) {
			match->listener = NULL;
		}
		add_address(walk, &key,
			    QLB_ROLE_HIDDEN | (role == QLB_ROLE_STATELESS ? QLB_ROLE_REASSEMBLE : 0));
		if (!v6 && qlb_is_loopback(&key))
			walk->config->needs[0] |= BIT(QLB_NEED_LOOPBACK_ROUTE);
	}
}

static void add_backends(struct walk *walk)
{
	u8 mode = walk->service->set.mode;
	const struct qlb_backend *backend;
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		if (!qlb_mode_is_dsr(mode)) {
			add_senders(walk, v6, IPPROTO_UDP);
			add_senders(walk, v6, IPPROTO_TCP);
		} else if (qlb_mode_is_tunnel(mode)) {
			qlb_for_each_backend(backend, walk->service)
				if (backend->set.address[v6].family)
					add_address(walk, &backend->set.address[v6],
						    QLB_ROLE_TUNNEL_END);
		}
	}
}

static void guard_port(struct walk *walk, struct qlb_endpoint key, __be16 port)
{
	struct qlb_match *match;

	key.port = port;
	match = match_for(walk, &key);
	match->roles |= QLB_ROLE_GUARDED;
	match->guard = match->guard ?: walk->service;
}

/* Without a port of its own, the server is on the listeners'. */
static void guard_address(struct walk *walk, const struct qlb_endpoint *endpoint, __be16 port)
{
	const struct qlb_endpoint *listener;
	__be16 last = 0;

	if (!endpoint->family)
		return;

	add_address(walk, endpoint, QLB_ROLE_REASSEMBLE);
	if (port) {
		guard_port(walk, *endpoint, port);
		return;
	}
	qlb_for_each_listener(listener, &walk->service->set) {
		if (listener->protocol == IPPROTO_UDP && listener->port != last)
			guard_port(walk, *endpoint, listener->port);
		last = listener->port;
	}
}

static void add_guards(struct walk *walk)
{
	const struct qlb_service *service = walk->service;
	const struct qlb_backend *backend;
	int v6;

	if (!service->set.bypass_guard && !service->set.zero_rtt_packets)
		return;

	qlb_for_each_backend(backend, service) {
		for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
			const struct qlb_endpoint *address = &backend->set.address[v6];

			guard_address(walk, address,
				      qlb_mode_is_dsr(service->set.mode) ? 0 : address->port);
			guard_address(walk, &backend->set.preferred[v6],
				      backend->set.preferred[v6].port);
		}
		cond_resched();
	}
}

static void add_all(struct walk *walk)
{
	unsigned int i;

	for (i = 0; i < walk->config->service_count; i++) {
		walk->service = walk->config->services[i];
		add_listeners(walk);
		add_sources(walk);
		add_backends(walk);
		add_guards(walk);
		cond_resched();
	}
}

static bool has_had_traffic(const struct qlb_match *match)
{
	const struct qlb_volume __percpu *volumes;

	volumes = match->service->stats->traffic.of[qlb_is_v6(&match->key)]
						   [match->key.protocol == IPPROTO_TCP];
	return qlb_sum(&volumes[QLB_IN].packets) || qlb_sum(&volumes[QLB_OUT].packets);
}

/* Whether @config may lack an endpoint of the configuration before it, that clients know. */
static bool may_have_departed(const struct qlb_config *config, const struct qlb_match *match)
{
	if (match->departure)
		return time_before(jiffies, match->departure->until);
	return match->roles & TRANSLATED &&
	       qlb_service_by_name(config, match->service->name) != match->service;
}

/*
 * A server that is removed still has connections to close. Its address must not reach
 * their clients, so its packets go on being translated for a while.
 */
static void add_departure(struct walk *walk, const struct qlb_match *old)
{
	struct qlb_config *config = walk->config;
	struct qlb_departure *departure;
	struct qlb_match *match;

	if (qlb_matcher_find(&config->matcher, &old->key,
			     TRANSLATED | QLB_ROLE_HANDOFF | QLB_ROLE_LISTENER) ||
	    (!old->departure && !has_had_traffic(old)))
		return;

	departure = &config->departures[config->departure_count++];
	if (old->listener)
		departure->listener = *old->listener;
	departure->until = old->departure ? old->departure->until :
			   jiffies + max(QLB_DEPARTURE_TIME, old->service->flow_timeout);

	match = match_for(walk, &old->key);
	match->roles |= QLB_ROLE_DEPARTED;
	match->departure = departure;
	match->listener = old->listener ? &departure->listener : NULL;
	match->service = old->service ? qlb_service_by_name(config, old->service->name) : NULL;
	add_address(walk, &old->key, QLB_ROLE_REASSEMBLE);
	config->needs[qlb_is_v6(&old->key)] |= BIT(QLB_NEED_POSTROUTING);
}

int qlb_assign_roles(struct qlb_config *config, const struct qlb_config *old,
		     struct qlb_refusal *refusal)
{
	struct walk walk = { .config = config, .counting = true };
	unsigned int i, room = 0;

	add_all(&walk);
	if (walk.count > MATCHES_MAX)
		return qlb_refuse(refusal, -ENOSPC,
				  "there are over a million addresses and ports to watch");

	for (i = 0; i < old->matcher.count && room < DEPARTURES_MAX; i++)
		room += may_have_departed(config, &old->matcher.matches[i]);
	config->departures = kvcalloc(room, sizeof(*config->departures), GFP_KERNEL);
	if (!config->departures || qlb_matcher_init(&config->matcher, walk.count + 2 * room))
		return -ENOMEM;

	walk.counting = false;
	add_all(&walk);
	/* Earlier departures come last in the old matcher, and so are the first to be left out. */
	for (i = 0; i < old->matcher.count && config->departure_count < room; i++) {
		if (may_have_departed(config, &old->matcher.matches[i]))
			add_departure(&walk, &old->matcher.matches[i]);
		cond_resched();
	}
	return 0;
}
