// SPDX-License-Identifier: GPL-2.0-only
/* Works out what each endpoint is to qlb, across all services, and refuses contradictions. */

#include "commit.h"

#define MATCHES_MAX	BIT(20)
#define BACKEND_ROLES	(QLB_ROLE_TRACKED | QLB_ROLE_STATELESS | QLB_ROLE_HANDOFF)

/* The walk is made twice: first to size the table, and then to fill it. */
struct walk {
	struct genl_info *info;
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

static void add_address(struct walk *walk, const struct qlb_endpoint *endpoint, enum qlb_role role)
{
	struct qlb_endpoint key = { .addr = endpoint->addr, .family = endpoint->family };

	match_for(walk, &key)->roles |= role;
}

static unsigned long needs_of(const struct qlb_service *service, u8 protocol)
{
	if (qlb_service_tracks(service, protocol))
		return BIT(QLB_NEED_CONNTRACK) | BIT(QLB_NEED_NAT) | BIT(QLB_NEED_POSTROUTING);
	return service->set.mode == QLB_MODE_STATELESS_NAT ? BIT(QLB_NEED_POSTROUTING) : 0;
}

static int add_listeners(struct walk *walk)
{
	const struct qlb_service *service = walk->service;
	const struct qlb_endpoint *listener;
	struct qlb_match *match;

	qlb_for_each_listener(listener, service) {
		match = match_for(walk, listener);
		if (match->roles)
			return qlb_refuse(walk->info, -EADDRINUSE, "duplicate listener", service,
					  .address = listener, .other_service = match->service);

		match->roles = QLB_ROLE_LISTENER;
		match->service = service;
		add_address(walk, listener, QLB_ROLE_REASSEMBLE);
		walk->config->needs[qlb_is_v6(listener)] |= needs_of(service, listener->protocol);
	}
	return 0;
}

static const char *conflict_of(const struct qlb_match *match, enum qlb_role role,
			       const struct qlb_endpoint *listener)
{
	if (match->roles & QLB_ROLE_LISTENER)
		return "a backend's address cannot be a listener";
	if ((match->roles | role) & QLB_ROLE_STATELESS &&
	    (!listener || (match->backend && match->listener != listener)))
		return "in stateless-nat mode a backend address serves one listener, since a reply must tell which";
	if (match->roles & BACKEND_ROLES & ~role)
		return "a backend address cannot serve both nat and handoff mode";
	return NULL;
}

/* @listener is NULL if the endpoint serves several of the service's. */
static int add_sender(struct walk *walk, const struct qlb_backend *backend,
		      const struct qlb_endpoint *key, const struct qlb_endpoint *listener)
{
	const struct qlb_service *service = walk->service;
	struct qlb_match *match = match_for(walk, key);
	enum qlb_role role = QLB_ROLE_STATELESS;
	const char *conflict;

	if (qlb_service_tracks(service, key->protocol))
		role = QLB_ROLE_TRACKED;
	else if (service->set.mode == QLB_MODE_HANDOFF)
		role = QLB_ROLE_HANDOFF;

	conflict = conflict_of(match, role, listener);
	if (conflict)
		return qlb_refuse(walk->info, -EADDRINUSE, conflict, service, backend, .address = key,
				  .other_service = match->service, .other_backend = match->backend);

	match->roles |= role;
	if (!match->backend) {
		match->service = service;
		match->backend = backend;
		match->listener = listener;
	} else if (match->listener != listener) {
		match->listener = NULL;
	}
	if (role == QLB_ROLE_STATELESS)
		add_address(walk, key, QLB_ROLE_REASSEMBLE);
	return 0;
}

static int add_senders(struct walk *walk, bool v6, u8 protocol)
{
	const struct qlb_endpoint *first = qlb_service_listener(walk->service, v6, protocol);
	const struct qlb_endpoint *listener, *only = first;
	const struct qlb_backend *backend;
	struct qlb_endpoint key;
	int err;

	if (!first)
		return 0;

	qlb_for_each_listener(listener, walk->service)
		if (listener != first && listener->family == first->family &&
		    listener->protocol == protocol)
			only = NULL;

	qlb_for_each_backend(backend, walk->service) {
		key = qlb_backend_endpoint(backend, first);
		err = add_sender(walk, backend, &key, only);
		if (err)
			return err;
	}
	return 0;
}

static int add_tunnel_end(struct walk *walk, const struct qlb_backend *backend, bool v6)
{
	struct qlb_endpoint end = backend->set.address[v6];
	const struct qlb_match *match;

	if (!end.family)
		return 0;

	add_address(walk, &end, QLB_ROLE_TUNNEL_END);
	if (walk->counting || walk->service->set.mode != QLB_MODE_GUE)
		return 0;

	end.port = qlb_gue_port(&end);
	match = qlb_matcher_find(&walk->config->matcher, &end, QLB_ROLE_LISTENER);
	return match ? qlb_refuse(walk->info, -EADDRINUSE, conflict_of(match, 0, NULL), walk->service,
				  backend, .address = &end, .other_service = match->service) : 0;
}

static int add_backends(struct walk *walk)
{
	const struct qlb_backend *backend;
	int err;

	if (!qlb_service_is_dsr(walk->service))
		return add_senders(walk, false, IPPROTO_UDP) ?: add_senders(walk, true, IPPROTO_UDP) ?:
		       add_senders(walk, false, IPPROTO_TCP) ?: add_senders(walk, true, IPPROTO_TCP);
	if (!qlb_service_is_tunnel(walk->service))
		return 0;

	qlb_for_each_backend(backend, walk->service) {
		err = add_tunnel_end(walk, backend, false) ?: add_tunnel_end(walk, backend, true);
		if (err)
			return err;
	}
	return 0;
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
	qlb_for_each_listener(listener, walk->service) {
		if (listener->protocol == IPPROTO_UDP && listener->port != last)
			guard_port(walk, *endpoint, listener->port);
		last = listener->port;
	}
}

static int add_guards(struct walk *walk)
{
	const struct qlb_service *service = walk->service;
	const struct qlb_backend *backend;
	int v6;

	if (!service->set.bypass_guard && !service->set.zero_rtt_packets)
		return 0;

	qlb_for_each_backend(backend, service) {
		for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
			const struct qlb_endpoint *address = &backend->set.address[v6];

			guard_address(walk, address, qlb_service_is_dsr(service) ? 0 : address->port);
			guard_address(walk, &backend->set.preferred[v6],
				      backend->set.preferred[v6].port);
		}
		cond_resched();
	}
	return 0;
}

static int each_service(struct walk *walk, int (*add)(struct walk *walk))
{
	unsigned int i;
	int err = 0;

	for (i = 0; !err && i < walk->config->service_count; i++) {
		walk->service = walk->config->services[i];
		err = add(walk);
		cond_resched();
	}
	return err;
}

static int add_all(struct walk *walk)
{
	return each_service(walk, add_listeners) ?: each_service(walk, add_backends) ?:
	       each_service(walk, add_guards);
}

int qlb_assign_roles(struct genl_info *info, struct qlb_config *config)
{
	struct walk walk = { info, config, .counting = true };
	int err = add_all(&walk);

	if (err)
		return err;
	if (walk.count > MATCHES_MAX)
		return qlb_nl_refuse_attr(info, -ENOSPC,
					  "there are over a million addresses and ports to watch", NULL);

	walk.counting = false;
	return qlb_matcher_init(&config->matcher, walk.count) ?: add_all(&walk);
}
