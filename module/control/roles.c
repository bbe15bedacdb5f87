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
	unsigned int count, range_count;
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

/* For a single port if @last is zero, and otherwise for the range from @key to there. */
static struct qlb_match *give_role(struct walk *walk, const struct qlb_endpoint *key, u16 last,
				   enum qlb_role role)
{
	struct qlb_match *match;

	if (last && !walk->counting)
		return qlb_matcher_add_range(&walk->config->matcher, key, last, role);

	walk->range_count += !!last;
	match = match_for(walk, key);
	match->roles |= role;
	return match;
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

	qlb_for_each_listener(listener, &service->set) {
		give_role(walk, listener, qlb_last_port(&service->set, listener),
			  QLB_ROLE_LISTENER)->service = service;
		add_address(walk, listener, QLB_ROLE_REASSEMBLE | QLB_ROLE_VIP);
		walk->config->needs[qlb_is_v6(listener)] |= needs_of(service, listener->protocol);
	}
}

static void add_sources(struct walk *walk)
{
	const struct qlb_endpoint *source;

	walk->config->has_source_nat |= walk->service->set.source_nat;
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

/* @only is the listener that the backend serves there, or NULL if there are several. */
static void add_sender(struct walk *walk, const struct qlb_backend *backend,
		       const struct qlb_endpoint *key, u16 last, const struct qlb_endpoint *only)
{
	enum qlb_role role = sender_role(walk->service->set.mode, key->protocol);
	struct qlb_match *match = give_role(walk, key, last, role);

	if (!match->backend) {
		match->service = walk->service;
		match->backend = backend;
		match->listener = only;
	} else if (match->listener != only) {
		match->listener = NULL;
	}
	add_address(walk, key,
		    QLB_ROLE_HIDDEN | (role == QLB_ROLE_STATELESS ? QLB_ROLE_REASSEMBLE : 0));
	if (!qlb_is_v6(key) && qlb_is_loopback(key))
		walk->config->needs[0] |= BIT(QLB_NEED_LOOPBACK_ROUTE);
}

/* The endpoints from which the backends answer the single ports of one family and protocol. */
static void add_senders(struct walk *walk, bool v6, u8 protocol)
{
	const struct qlb_service *service = walk->service;
	const struct qlb_endpoint *first = qlb_single_port_listener(&service->set, v6, protocol);
	const struct qlb_endpoint *only = qlb_only_listener(&service->set, v6, protocol);
	const struct qlb_backend *backend;
	struct qlb_endpoint key;

	if (!first)
		return;

	qlb_for_each_backend(backend, service) {
		key = qlb_backend_endpoint(&backend->set, first);
		add_sender(walk, backend, &key, 0, only);
	}
}

static void add_range_senders(struct walk *walk)
{
	const struct qlb_service *service = walk->service;
	const struct qlb_endpoint *listener;
	const struct qlb_backend *backend;
	struct qlb_endpoint key;

	qlb_for_each_listener(listener, &service->set) {
		u16 last = qlb_last_port(&service->set, listener);

		if (!last)
			continue;
		qlb_for_each_backend(backend, service) {
			key = qlb_backend_endpoint_in_range(&backend->set, listener);
			add_sender(walk, backend, &key, last, listener);
		}
	}
}

static void add_backends(struct walk *walk)
{
	u8 mode = walk->service->set.mode;
	const struct qlb_backend *backend;
	int v6;

	if (!qlb_mode_is_dsr(mode))
		add_range_senders(walk);
	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		if (!qlb_mode_is_dsr(mode)) {
			add_senders(walk, v6, IPPROTO_UDP);
			add_senders(walk, v6, IPPROTO_TCP);
		} else if (qlb_mode_is_tunnel(mode)) {
			qlb_for_each_backend(backend, walk->service)
				if (backend->set.address[v6].family)
					add_address(walk, &backend->set.address[v6],
						    QLB_ROLE_TUNNEL_END);
		} else if (qlb_first_listener(&walk->service->set, v6, IPPROTO_UDP) ||
			   qlb_first_listener(&walk->service->set, v6, IPPROTO_TCP)) {
			qlb_for_each_backend(backend, walk->service)
				if (backend->set.address[v6].family)
					add_address(walk, &backend->set.address[v6],
						    QLB_ROLE_NEIGHBOUR);
		}
	}
}

static void guard_ports(struct walk *walk, struct qlb_endpoint key, __be16 port, u16 last)
{
	struct qlb_match *match;

	key.port = port;
	match = give_role(walk, &key, last, QLB_ROLE_GUARDED);
	match->guard = match->guard ?: walk->service;
}

/*
 * Without a port of its own, the server is on the listeners'. With @ranges, it is on those anyway.
 */
static void guard_address(struct walk *walk, const struct qlb_endpoint *endpoint, __be16 port,
			  bool ranges)
{
	const struct qlb_service_settings *set = &walk->service->set;
	const struct qlb_endpoint *listener;
	__be16 previous = 0;

	if (!endpoint->family)
		return;

	add_address(walk, endpoint, QLB_ROLE_REASSEMBLE);
	if (port)
		guard_ports(walk, *endpoint, port, 0);
	if (port && !ranges)
		return;

	qlb_for_each_listener(listener, set) {
		u16 last = qlb_last_port(set, listener);

		if (listener->protocol == IPPROTO_UDP &&
		    (last || (!port && listener->port != previous)))
			guard_ports(walk, *endpoint, listener->port, last);
		previous = last ? 0 : listener->port;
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
				      qlb_mode_is_dsr(service->set.mode) ? 0 : address->port,
				      service->has_ranges);
			guard_address(walk, &backend->set.preferred[v6],
				      backend->set.preferred[v6].port, false);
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

static bool is_still_in_use(const struct qlb_matcher *matcher, const struct qlb_match *old)
{
	const struct qlb_span *range;

	if (!old->last_port)
		return qlb_matcher_find(matcher, &old->key,
					TRANSLATED | QLB_ROLE_HANDOFF | QLB_ROLE_LISTENER);

	range = qlb_span_at(&matcher->ranges, &old->key);
	return range && range->last >= old->last_port;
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

	if (is_still_in_use(&config->matcher, old) || (!old->departure && !has_had_traffic(old)))
		return;

	departure = &config->departures[config->departure_count++];
	departure->until = old->departure ? old->departure->until :
			   jiffies + max(QLB_DEPARTURE_TIME, old->service->flow_timeout);

	match = give_role(walk, &old->key, old->last_port, QLB_ROLE_DEPARTED);
	match->departure = departure;
	/* Of a range that conntrack translated, only the flows on record are taken for clients'. */
	if (old->listener && !(old->last_port && old->roles & QLB_ROLE_TRACKED)) {
		departure->listener = *old->listener;
		match->listener = &departure->listener;
	}
	match->service = old->service ? qlb_service_by_name(config, old->service->name) : NULL;
	add_address(walk, &old->key, QLB_ROLE_REASSEMBLE);
	config->needs[qlb_is_v6(&old->key)] |= BIT(QLB_NEED_POSTROUTING);
}

static unsigned long *end_of(struct qlb_config *config, const struct qlb_span *range)
{
	const struct qlb_match *match = range->object;

	return &config->departures[match->departure - config->departures].until;
}

/*
 * A port is found in only one of the ranges that hold it, so those that overlap must end together.
 */
static void finish_departed_ranges(struct qlb_config *config)
{
	struct qlb_spans *ranges = &config->matcher.departed_ranges;
	const struct qlb_span *other;
	unsigned long *own, *its;
	unsigned int i;

	qlb_spans_sort(ranges);
	for (i = 0; i < ranges->count; i++) {
		other = qlb_span_overlapped(ranges, &ranges->list[i]);
		if (!other)
			continue;

		own = end_of(config, &ranges->list[i]);
		its = end_of(config, other);
		if (time_after(*own, *its))
			*its = *own;
		else
			*own = *its;
	}
}

int qlb_assign_roles(struct qlb_config *config, const struct qlb_config *old,
		     struct qlb_refusal *refusal)
{
	struct walk walk = { .config = config, .counting = true };
	unsigned int i, room = 0;

	add_all(&walk);
	if (walk.range_count > 2 * QLB_SPANS_MAX)
		return qlb_refuse(refusal, -ENOSPC, "there are too many ranges of ports to guard");
	if (walk.count > MATCHES_MAX)
		return qlb_refuse(refusal, -ENOSPC,
				  "there are over a million addresses and ports to watch");

	for (i = 0; i < old->matcher.count && room < DEPARTURES_MAX; i++)
		room += may_have_departed(config, &old->matcher.matches[i]);
	config->departures = kvcalloc(room, sizeof(*config->departures), GFP_KERNEL);
	if (!config->departures ||
	    qlb_matcher_init(&config->matcher, walk.count + walk.range_count + 2 * room) ||
	    qlb_matcher_init_ranges(&config->matcher, walk.range_count,
				    old->matcher.has_ranges ? room : 0))
		return -ENOMEM;

	walk.counting = false;
	add_all(&walk);
	qlb_matcher_finish_ranges(&config->matcher);
	/* Earlier departures come last in the old matcher, and so are the first to be left out. */
	for (i = 0; i < old->matcher.count && config->departure_count < room; i++) {
		if (may_have_departed(config, &old->matcher.matches[i]))
			add_departure(&walk, &old->matcher.matches[i]);
		cond_resched();
	}
	finish_departed_ranges(config);
	return 0;
}
