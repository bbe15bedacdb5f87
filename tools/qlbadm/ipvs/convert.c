// SPDX-License-Identifier: GPL-2.0-only
/* Makes a service of each of IPVS's, or of a UDP one and its TCP twin. */
#include <errno.h>
#include <stdlib.h>

#include "convert.h"
#include "qlbadm/file/rules.h"

static const struct {
	const char *option;
	uint32_t mode;
} methods[IPVS_METHODS] = {
	[IPVS_DIRECT] = { "-g", QLB_MODE_DIRECT },
	[IPVS_NAT] = { "-m", QLB_MODE_NAT },
	[IPVS_IPIP] = { "-i", QLB_MODE_IPIP },
	[IPVS_GUE] = { "--tun-type gue", QLB_MODE_GUE },
	[IPVS_GRE] = { "--tun-type gre" },
};

/* @about is a service or a server. */
#define note(saved, about, format, ...) \
	warning("%s:%u: %s: " format, (saved)->name, (about)->line, ipvs_key_text(&(about)->key).s, \
		##__VA_ARGS__)

static bool uses_scheduler(const struct ipvs_service *from, const char *const *names)
{
	return words_find(names, from->scheduler) >= 0;
}

static bool hashes_source(const struct ipvs_service *from)
{
	return uses_scheduler(from, (const char *const[]){ "sh", "mh", NULL });
}

static uint32_t affinity_of(const struct ipvs_service *from)
{
	return from->persistence_s || (hashes_source(from) && !from->hashes_port) ?
	       QLB_AFFINITY_ADDRESS : QLB_AFFINITY_TUPLE;
}

static bool is_port_for_quic(uint16_t port)
{
	return port == 443 || port == 853;
}

static bool is_port_for_other_udp(uint16_t port)
{
	return port < IPPORT_RESERVED && port != 80 && !is_port_for_quic(port);
}

/* The one that most of its servers have. */
static enum ipvs_method method_of(const struct ipvs_service *from)
{
	enum ipvs_method most = IPVS_NAT;
	size_t count[IPVS_METHODS] = {};

	for_each(server, from->servers, from->n_servers)
		count[server->method]++;
	for (enum ipvs_method method = 0; method < IPVS_METHODS; method++)
		if (count[method] > count[most])
			most = method;
	return most;
}

static const char *why_no_equivalent(const struct ipvs_service *from)
{
	if (from->key.mark)
		return "qlb matches no marks; write a service that listens on the marked addresses and ports";
	if (from->key.protocol == IPPROTO_SCTP)
		return "qlb does not balance SCTP";
	if (!from->key.address.port)
		return "qlb has no listener for every port; write a service with a range of ports";
	if (from->key.protocol == IPPROTO_UDP && is_port_for_other_udp(from->key.address.port))
		return "qlb balances no UDP but QUIC, and this port is another protocol's";
	if (method_of(from) == IPVS_GRE)
		return "qlb has no GRE tunnels, only ipip and gue";
	return NULL;
}

static struct address backend_address_of(const struct ipvs_server *server)
{
	struct address address = server->address;

	if (server->method != IPVS_NAT)
		address.port = server->method == IPVS_GUE ? server->tunnel_port : 0;
	return address;
}

static void add_listener(struct service *service, const struct ipvs_key *key)
{
	const char *name = key->protocol == IPPROTO_UDP ? "listen" : "listen-tcp";

	*(struct address *)setting_add(setting_named(service_settings, name), service) = key->address;
}

/* Names come from addresses, so that every balancer gets the same ones, and so hashes alike. */
static struct service *add_service(struct config *config, const struct ipvs_service *from)
{
	struct service *service = append(config->services, config->n_services);

	settings_init(service_settings, service);
	snprintf(service->name, sizeof(service->name), "%s-%.46s-%u",
		 from->key.protocol == IPPROTO_UDP ? "quic" : "tcp",
		 address_host_text(&from->key.address).s, from->key.address.port);
	service->line = from->line;
	service->mode = methods[method_of(from)].mode;
	service->affinity = affinity_of(from);
	add_listener(service, &from->key);
	return service;
}

static struct backend *add_backend(struct service *service, const struct ipvs_server *server,
				   bool shares_host)
{
	struct backend *backend = append(service->backends, service->n_backends);

	settings_init(backend_settings, backend);
	snprintf(backend->name, sizeof(backend->name), "be-%.46s%.6s",
		 address_host_text(&server->address).s,
		 shares_host ? text_format("-%u", server->address.port).s : "");
	backend->line = server->line;
	backend->addresses[backend->n_addresses++] = backend_address_of(server);
	return backend;
}

static int check_rules(const struct ipvs_saved *saved, struct config *config, struct error *err)
{
	struct document doc = { .name = saved->name, .err = err };

	rules_check(&doc, config);
	document_free(&doc);
	return doc.failed ? -EINVAL : 0;
}

/* Asks the module's rules about a service with one server, or with none. */
static bool passes_rules(const struct ipvs_saved *saved, const struct ipvs_service *from,
			 struct ipvs_server *server)
{
	struct ipvs_service alone = *from;
	struct config trial = {};
	struct service *service;
	struct error err;
	int ret;

	alone.servers = server;
	alone.n_servers = !!server;
	settings_init(config_settings, &trial);
	service = add_service(&trial, &alone);
	if (server)
		add_backend(service, server, false);
	ret = check_rules(saved, &trial, &err);
	if (ret)
		warning("%s; it is left out", err.text);
	config_free(&trial);
	return !ret;
}

static bool keeps_service(const struct ipvs_saved *saved, const struct ipvs_service *from)
{
	const char *why = why_no_equivalent(from);

	if (why)
		note(saved, from, "left out: %s", why);
	return !why && passes_rules(saved, from, NULL);
}

static struct ipvs_service *service_at(const struct ipvs_saved *saved, struct address address,
				       uint8_t protocol)
{
	return search(&(struct ipvs_key){ .address = address, .protocol = protocol }, saved->services,
		      saved->n_services, sizeof(*saved->services), ipvs_key_compare);
}

static bool keeps_server(const struct ipvs_saved *saved, const struct ipvs_service *from,
			 struct ipvs_server *server, enum ipvs_method method)
{
	struct text name = address_text(&server->address);

	if (server->method != method) {
		note(saved, server, "server %s is left out: a service has one mode, and it has %s, not %s",
		     name.s, methods[server->method].option, methods[method].option);
		return false;
	}
	if (service_at(saved, backend_address_of(server),
		       method == IPVS_GUE ? IPPROTO_UDP : from->key.protocol)) {
		note(saved, server, "server %s is left out: a backend's address cannot be a listener", name.s);
		return false;
	}
	if (server->thresholds)
		note(saved, server, "server %s: connection thresholds (-x, -y) have no equivalent", name.s);
	if (server->tunnel_checksum)
		note(saved, server, "server %s: the tunnel's checksum option has no equivalent", name.s);
	return passes_rules(saved, from, server);
}

/* Tells whether the service is still worth having. */
static bool sift_servers(const struct ipvs_saved *saved, struct ipvs_service *from)
{
	enum ipvs_method method = method_of(from);
	size_t had = from->n_servers;

	from->n_servers = 0;
	for_each(server, from->servers, had)
		if (keeps_server(saved, from, server, method))
			from->servers[from->n_servers++] = *server;
	if (!had)
		note(saved, from, "it has no real server, so its mode is a guess");
	else if (!from->n_servers)
		note(saved, from, "left out: none of its servers is left");
	return from->n_servers || !had;
}

static void fit_weights(const struct ipvs_saved *saved, struct ipvs_service *from)
{
	uint32_t most = 0, least = UINT32_MAX;

	for_each(server, from->servers, from->n_servers) {
		if (server->weight > most)
			most = server->weight;
		if (server->weight && server->weight < least)
			least = server->weight;
	}
	if (least < most && uses_scheduler(from, (const char *const[]){ "rr", "lc", "dh", NULL }))
		note(saved, from, "scheduler %s ignores the servers' unequal weights, and qlb follows them",
		     from->scheduler);
	if (most <= UINT16_MAX)
		return;

	note(saved, from, "weights are scaled down to at most %u", UINT16_MAX);
	for_each(server, from->servers, from->n_servers)
		if (server->weight)
			server->weight = (uint64_t)server->weight * UINT16_MAX / most ?: 1;
}

static void note_options(const struct ipvs_saved *saved, const struct ipvs_service *from)
{
	if (from->key.protocol == IPPROTO_UDP && !is_port_for_quic(from->key.address.port))
		note(saved, from, "qlb takes all UDP for QUIC; remove this service if it is not");
	if (uses_scheduler(from, (const char *const[]){ "fo", "ovf", NULL }))
		note(saved, from,
		     "scheduler %s has no equivalent: all servers get connections, unless you mark some \"backup: true\"",
		     from->scheduler);
	else if (!hashes_source(from))
		note(saved, from, "scheduler %s has no equivalent: a weighted hash places new connections",
		     from->scheduler);
	if (from->persistence_s)
		note(saved, from,
		     "persistence becomes \"affinity: address\", which is a hash; its timeout of %u s has no equivalent",
		     from->persistence_s);
	if (from->masked)
		note(saved, from, "the persistence netmask (-M) has no equivalent: the whole address is hashed");
	if (from->has_engine)
		note(saved, from, "the persistence engine (--pe) has no equivalent");
	if (from->one_packet)
		note(saved, from, "one-packet scheduling (-o) has no equivalent: a connection keeps its backend");
}

/* Leaves only what qlb can serve. */
static void sift(struct ipvs_saved *saved)
{
	struct ipvs_service *kept = xcalloc(saved->n_services, sizeof(*kept));
	size_t count = 0;

	for_each(from, saved->services, saved->n_services) {
		if (!keeps_service(saved, from) || !sift_servers(saved, from))
			continue;
		note_options(saved, from);
		fit_weights(saved, from);
		kept[count++] = *from;
	}
	free(saved->services);
	saved->services = kept;
	saved->n_services = count;
}

/* What keeps two from being one service, in which only a server's port may differ. */
static const char *difference(const struct ipvs_service *udp, const struct ipvs_service *tcp)
{
	if (udp->n_servers != tcp->n_servers)
		return "servers";
	for (size_t i = 0; i < udp->n_servers; i++) {
		const struct ipvs_server *a = &udp->servers[i], *b = &tcp->servers[i];

		if (!address_same_host(&a->address, &b->address))
			return "servers";
		if (a->method != b->method || a->tunnel_port != b->tunnel_port)
			return "forwarding methods";
		if (a->weight != b->weight)
			return "weights";
	}
	return affinity_of(udp) != affinity_of(tcp) ? "affinities" : NULL;
}

static bool shares_host(const struct ipvs_service *from, size_t i)
{
	const struct ipvs_server *s = &from->servers[i];

	return (i && address_same_host(&s[-1].address, &s->address)) ||
	       (i + 1 < from->n_servers && address_same_host(&s[1].address, &s->address));
}

static void convert_service(struct config *config, const struct ipvs_service *from,
			    const struct ipvs_service *tcp)
{
	struct service *service = add_service(config, from);

	if (tcp)
		add_listener(service, &tcp->key);
	for (size_t i = 0; i < from->n_servers; i++) {
		const struct ipvs_server *server = &from->servers[i];
		struct backend *backend = add_backend(service, server, shares_host(from, i));

		backend->weight = server->weight;
		if (tcp && tcp->servers[i].address.port != server->address.port)
			backend->tcp_port = tcp->servers[i].address.port;
	}
}

int ipvs_convert(struct ipvs_saved *saved, struct config *config, struct error *err)
{
	size_t n_backends = 0;

	*config = (struct config){};
	settings_init(config_settings, config);
	if (!saved->n_services)
		return error_set(err, -ENODATA, "%s: has no service", saved->name);
	sift(saved);

	for_each(from, saved->services, saved->n_services) {
		bool is_udp = from->key.protocol == IPPROTO_UDP;
		const struct ipvs_service *twin = service_at(saved, from->key.address,
							     is_udp ? IPPROTO_TCP : IPPROTO_UDP);
		const char *differs = twin ? difference(from, twin) : NULL;

		if (differs && !is_udp)
			note(saved, from, "it stays apart from the UDP service on line %u, as their %s differ",
			     twin->line, differs);
		if (is_udp || !twin || differs) {
			convert_service(config, from, differs ? NULL : twin);
			n_backends += from->n_servers;
		}
	}
	/* An empty file would remove whatever is running. */
	if (!config->n_services)
		return error_set(err, -ENODATA, "%s: no service has an equivalent", saved->name);
	if (config->n_services > QLB_SERVICES_MAX || n_backends > QLB_BACKENDS_MAX)
		return error_set(err, -E2BIG, "%s: more than the limit of %d services or %d backends",
				 saved->name, QLB_SERVICES_MAX, QLB_BACKENDS_MAX);
	return check_rules(saved, config, err);
}
