// SPDX-License-Identifier: GPL-2.0-only
/*
 * Copies IPVS's connection table into pins, in this order, which leaves no gap:
 *
 *   takeover-begin   nothing changes yet
 *   commit           qlb gets the new connections, so IPVS's table is now complete
 *   pin-add          each older connection passes from IPVS to qlb
 *   takeover-end     IPVS gets no more packets
 */
#include <err.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>

#include "common/netlink/attr.h"
#include "common/netlink/route.h"
#include "live.h"
#include "qlbadm/output/json.h"
#include "takeover.h"

#define PINS_PER_REQUEST	400
/*
 * The kernel resumes each page of the table by position. So it skips lines if others expire, and
 * repeats lines if others are added.
 */
#define READINGS_MAX		3

/* A listener that the running configuration lacks. */
struct newcomer {
	struct ipvs_key key;
	char service[QLB_NAME_MAX + 1];
};

/* Where a backend may be found in IPVS's table. Port 0 stands for any. */
struct place {
	struct ipvs_key key;
	const struct service *service;
	const char *backend;
};

struct seed {
	struct ipvs_connection connection;
	const struct place *place;	/* NULL for a stray, until those are taken out */
};

struct takeover {
	struct nl *nl;
	bool check;
	struct config running;
	struct newcomer *newcomers;
	size_t n_newcomers;

	const struct config *config;
	struct place *places;
	size_t n_places;

	/* What one reading has found. Strays are connections to a server that is no backend. */
	struct seed *seeds;
	size_t n_seeds, n_strays;
	struct address stray_server;
};

/* Listeners do not overlap, so one that covers the key can count as equal to it. */
static int compare_to_listener(const void *left, const void *right)
{
	const struct ipvs_key *key = left, *listener = right;

	return key->protocol - listener->protocol ?:
	       address_covers(&listener->address, &key->address) ? 0 :
	       address_compare(&key->address, &listener->address);
}

static int compare_listeners(const void *left, const void *right)
{
	const struct ipvs_key *a = left, *b = right;

	return a->protocol - b->protocol ?: address_compare(&a->address, &b->address);
}

static size_t list_listeners(const struct config *config, const struct newcomer *except,
			     size_t n_except, struct newcomer **list)
{
	size_t count = 0;

	for_each(service, config->services, config->n_services) {
		for_each_listener(vip, service) {
			struct newcomer found = { .key.address = vip.address,
						  .key.protocol = vip.protocol };

			memcpy(found.service, service->name, sizeof(found.service));
			if (!search(&found, except, n_except, sizeof(found), compare_listeners))
				*append(*list, count) = found;
		}
	}
	sort(*list, count, sizeof(**list), compare_listeners);
	return count;
}

static size_t list_newcomers(const struct config *running, const struct config *config,
			     struct newcomer **list)
{
	struct newcomer *old = NULL;
	size_t n_old = list_listeners(running, NULL, 0, &old);
	size_t count = list_listeners(config, old, n_old, list);

	free(old);
	return count;
}

static const struct newcomer *newcomer_at(const struct takeover *t, const struct ipvs_key *key)
{
	return search(key, t->newcomers, t->n_newcomers, sizeof(*t->newcomers),
		      compare_to_listener);
}

/* The table is slow to read, so it is left alone where IPVS serves only other addresses. */
static bool may_have_connections(const struct takeover *t, const struct ipvs_key *services,
				 size_t count)
{
	for_each(key, services, count)
		if (key->mark || !key->address.port || newcomer_at(t, key))
			return true;
	return !count;
}

bool ipvs_may_serve(const struct ipvs_key *service, const struct ipvs_key *listener)
{
	if (service->mark)
		return true;
	return service->protocol == listener->protocol &&
	       (service->address.port ? address_covers(&listener->address, &service->address) :
					address_same_host(&listener->address, &service->address));
}

/* Nothing tells on which link the clients arrive, so any link that forwards will do. */
static bool host_forwards(int family)
{
	const char *pattern = family == AF_INET ? "/proc/sys/net/ipv4/conf/*/forwarding" :
						  "/proc/sys/net/ipv6/conf/*/force_forwarding";
	bool forwards = family == AF_INET6 &&
			*first_line("/proc/sys/net/ipv6/conf/all/forwarding").s == '1';
	glob_t links;

	if (glob(pattern, 0, NULL, &links))
		return forwards;
	for_each(path, links.gl_pathv, links.gl_pathc)
		if (!strstr(*path, "/default/") && !strstr(*path, "/lo/"))
			forwards |= *first_line(*path).s == '1';
	globfree(&links);
	return forwards;
}

/* A backend that is yet to be added or discovered is taken to be on another host. */
static bool stays_on_host(const struct service *service)
{
	bool local = service->n_backends && !service_discovers(service);
	struct error ignored;
	struct nl *routes;

	if (nl_open_raw(&routes, NETLINK_ROUTE, &ignored))
		return false;
	for_each(backend, service->backends, service->n_backends)
		for_each(address, backend->addresses, backend->n_addresses)
			local = local && route_to(routes, 0, address).local;
	nl_close(routes);
	return local;
}

int takeover_require_forwarding(const struct config *running, const struct config *config,
				struct error *err)
{
	struct newcomer *newcomers = NULL;
	struct ipvs_key *services;
	size_t count = ipvs_list_services(&services);
	size_t n_newcomers = count ? list_newcomers(running, config, &newcomers) : 0;
	bool forwards_v4 = n_newcomers && host_forwards(AF_INET);
	bool forwards_v6 = n_newcomers && host_forwards(AF_INET6);
	int ret = 0;

	for_each(newcomer, newcomers, ret ? 0 : n_newcomers) {
		int version = newcomer->key.address.family == AF_INET ? 4 : 6;
		bool at_risk = false;

		if (version == 4 ? forwards_v4 : forwards_v6)
			continue;
		for_each(service, services, count)
			at_risk |= ipvs_may_serve(service, &newcomer->key);
		if (at_risk && !stays_on_host(config_service(config, newcomer->service)))
			ret = error_set(err, -ENETDOWN,
					"%s cannot be taken over from IPVS: qlb needs IPv%d forwarding, which is off; start qlb-forward@ipv%d first",
					ipvs_key_text(&newcomer->key).s, version, version);
	}
	free(newcomers);
	free(services);
	return ret;
}

static void takeover_free(struct takeover *t)
{
	config_free(&t->running);
	free(t->newcomers);
	free(t->places);
	free(t->seeds);
	free(t);
}

int takeover_begin(struct takeover **takeover, struct nl *nl, const struct config *config,
		   bool check, struct error *err)
{
	struct ipvs_key *services;
	size_t count = ipvs_list_services(&services);
	struct takeover *t;
	bool needed;
	int ret;

	*takeover = NULL;
	if (!count && !ipvs_has_connections())
		return 0;

	t = xcalloc(1, sizeof(*t));
	*t = (struct takeover){ .nl = nl, .check = check };
	ret = state_read(nl, NULL, NULL, &t->running, err);
	t->n_newcomers = list_newcomers(&t->running, config, &t->newcomers);
	needed = !ret && t->n_newcomers && may_have_connections(t, services, count);
	free(services);
	if (needed && !check) {
		nl_start(nl, QLB_CMD_TAKEOVER_BEGIN);
		ret = nl_call(nl, NULL, NULL, err);
	}
	if (needed && !ret)
		*takeover = t;
	else
		takeover_free(t);
	return ret;
}

static int compare_places(const void *left, const void *right)
{
	const struct place *a = left, *b = right;

	return (a->service > b->service) - (a->service < b->service) ?: ipvs_key_compare(a, b);
}

static void add_places(struct takeover *t, const struct service *service,
		       const struct backend *backend)
{
	for_each(address, backend->addresses, backend->n_addresses) {
		struct ipvs_key keys[] = {
			{ .address = *address, .protocol = IPPROTO_UDP },
			{ .address = backend_tcp_address(backend, address),
			  .protocol = IPPROTO_TCP },
			{ .address = *address },
		};

		keys[2].address.port = 0;
		for_each(key, keys, backend->state == QLB_STATE_DISABLED ? 0 : ARRAY_SIZE(keys))
			*append(t->places, t->n_places) =
				(struct place){ *key, service, backend->name };
	}
}

static void list_places(struct takeover *t)
{
	for_each(service, t->config->services, t->config->n_services) {
		const struct service *old = config_service(&t->running, service->name);

		for_each(backend, service->backends, service->n_backends)
			add_places(t, service, backend);
		for (size_t i = 0; old && i < old->n_backends; i++)
			if (!backend_is_files(&old->backends[i]))
				add_places(t, service, &old->backends[i]);
	}
	sort(t->places, t->n_places, sizeof(*t->places), compare_places);
}

/* The port tells backends on one host apart. It differs from IPVS's in a tunnel or a range. */
static const struct place *place_of(const struct takeover *t, const struct service *service,
				    const struct ipvs_connection *c)
{
	struct place exact = { { .address = c->server, .protocol = c->protocol }, service, NULL };
	struct place host = { { .address = c->server }, service, NULL };

	/* Without NAT, a loopback server is the director's own, which an import puts at the VIP. */
	if (!mode_rewrites(service->mode) && address_is_loopback(&c->server))
		host.key.address = c->listener;
	host.key.address.port = 0;
	return search(&exact, t->places, t->n_places, sizeof(exact), compare_places) ?:
	       search(&host, t->places, t->n_places, sizeof(host), compare_places);
}

static void note_connection(const struct ipvs_connection *c, void *arg)
{
	struct ipvs_key listener = { .address = c->listener, .protocol = c->protocol };
	struct takeover *t = arg;
	const struct newcomer *newcomer = newcomer_at(t, &listener);
	const struct service *service =
		newcomer ? config_service(t->config, newcomer->service) : NULL;

	/* Where it sees no replies, IPVS leaves every finished connection in FIN_WAIT. */
	if (!service || (c->fin_wait && !mode_rewrites(service->mode)))
		return;

	*append(t->seeds, t->n_seeds) = (struct seed){ *c, place_of(t, service, c) };
}

static int compare_seeds(const void *left, const void *right)
{
	const struct seed *a = left, *b = right;

	return (a->place > b->place) - (a->place < b->place) ?:
	       a->connection.protocol - b->connection.protocol ?:
	       address_compare(&a->connection.client, &b->connection.client) ?:
	       address_compare(&a->connection.listener, &b->connection.listener);
}

static void count_added(const struct nlmsghdr *msg, void *added)
{
	const struct nlattr *attr;

	attr_for_each(attr, msg)
		if (mnl_attr_get_type(attr) == QLB_A_PINS_ADDED)
			*(size_t *)added += attr_uint(attr);
}

static void put_seed(struct nl *nl, const struct seed *seed)
{
	struct nlattr *pin = nl_nest(nl, QLB_A_PINS_PIN);

	nl_put_address(nl, QLB_A_PIN_CLIENT, &seed->connection.client);
	nl_put_address(nl, QLB_A_PIN_LISTENER, &seed->connection.listener);
	nl_put_u8(nl, QLB_A_PIN_PROTOCOL, seed->connection.protocol);
	nl_put_str(nl, QLB_A_PIN_BACKEND, seed->place->backend);
	nl_put_u32(nl, QLB_A_PIN_LIFETIME_MS, seed->connection.expires_ms);
	nl_nest_end(nl, pin);
}

static int send_seeds(struct takeover *t, size_t *added, struct error *err)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < t->n_seeds;) {
		const struct service *service = t->seeds[i].place->service;
		size_t end = i + PINS_PER_REQUEST;

		nl_start(t->nl, QLB_CMD_PIN_ADD);
		nl_put_str(t->nl, QLB_A_PINS_SERVICE, service->name);
		while (i < end && i < t->n_seeds && t->seeds[i].place->service == service)
			put_seed(t->nl, &t->seeds[i++]);
		ret = nl_call(t->nl, count_added, added, err);
	}
	return ret;
}

/* Leaves each seed once, and those of one service together. Strays are only counted. */
static int read_table(struct takeover *t, struct error *err)
{
	struct seed last = {};
	size_t distinct = 0;
	int ret;

	t->n_seeds = 0;
	t->n_strays = 0;
	ret = ipvs_walk_connections(note_connection, t, err);

	sort(t->seeds, t->n_seeds, sizeof(*t->seeds), compare_seeds);
	for_each(seed, t->seeds, t->n_seeds) {
		if (!compare_seeds(&last, seed))
			continue;

		last = *seed;
		if (seed->place)
			t->seeds[distinct++] = *seed;
		else if (!t->n_strays++)
			t->stray_server = seed->connection.server;
	}
	t->n_seeds = distinct;
	return ret;
}

static int pin_connections(struct takeover *t, size_t *added, struct error *err)
{
	size_t before;
	int readings = 0, ret;

	do {
		before = *added;
		ret = read_table(t, err) ?: send_seeds(t, added, err);
	} while (!ret && *added > before && ++readings < READINGS_MAX);
	return ret;
}

static void report(const struct takeover *t, size_t kept)
{
	if (kept)
		warnx("%s %s from IPVS", t->check ? "would take over" : "took over",
		      count_text(kept, "connection").s);
	if (kept < t->n_seeds)
		warning("%zu of IPVS's connections got no pin: their ports are in use again, or pin-limit is too low",
			t->n_seeds - kept);
	if (t->n_strays)
		warning("IPVS has %s to servers that are not backends, such as %s; those cannot be kept",
			count_text(t->n_strays, "connection").s, address_text(&t->stray_server).s);
}

void takeover_finish(struct takeover *t, const struct config *config, bool accepted)
{
	struct error err;
	size_t added = 0;

	if (!t)
		return;
	if (accepted) {
		t->config = config;
		list_places(t);
		if (t->check ? read_table(t, &err) : pin_connections(t, &added, &err))
			warning("not all of IPVS's connections are kept: %s", err.text);
		else
			report(t, t->check ? t->n_seeds : added);
	}
	/* If this fails, closing the socket does the same. */
	if (!t->check) {
		nl_start(t->nl, QLB_CMD_TAKEOVER_END);
		nl_call(t->nl, NULL, NULL, &err);
	}
	takeover_free(t);
}
