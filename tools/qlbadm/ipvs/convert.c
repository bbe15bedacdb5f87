// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes a service of each of IPVS's, or of a UDP one and its TCP twin. A service is imported
 * with all of its servers, or else it is left out and stays with IPVS.
 */
#include <errno.h>
#include <stdlib.h>

#include "common/model/check-limits.h"
#include "convert.h"
#include "qlbadm/file/rules.h"

#define FTP_PORT	21
/* A server with shorter CIDs is learned at its own length. A prefix could fit several servers. */
#define LEARNED_CID_LEN	20

static const uint32_t modes[IPVS_METHODS] = {
	[IPVS_DIRECT] = QLB_MODE_DIRECT,
	[IPVS_NAT] = QLB_MODE_NAT,
	[IPVS_IPIP] = QLB_MODE_IPIP,
	[IPVS_GUE] = QLB_MODE_GUE,
};

enum scheduler_trait {
	IGNORES_WEIGHTS = 1 << 0,	/* except that a server of weight 0 gets nothing */
	COUNTS_CONNECTIONS = 1 << 1,
	HASHES_SOURCE = 1 << 2,
	FAILS_OVER = 1 << 3,		/* the server with the highest weight gets everything */
	/* it does not simply take the fewest connections for the weight */
	COUNTS_DIFFERENTLY = 1 << 4,
};

/*
 * The schedulers whose shares qlb can reproduce. The others cannot be imported: dh, lblc and lblcr
 * go by the destination address, and ovf fills one server after another.
 */
static const struct scheduler {
	const char *name;
	unsigned int traits;
} schedulers[] = {
	{ "rr", IGNORES_WEIGHTS },
	{ "wrr", 0 },
	{ "lc", IGNORES_WEIGHTS | COUNTS_CONNECTIONS },
	{ "wlc", COUNTS_CONNECTIONS },
	{ "sed", COUNTS_CONNECTIONS | COUNTS_DIFFERENTLY },
	{ "nq", COUNTS_CONNECTIONS | COUNTS_DIFFERENTLY },
	{ "twos", COUNTS_CONNECTIONS | COUNTS_DIFFERENTLY },
	{ "sh", HASHES_SOURCE },
	{ "mh", HASHES_SOURCE },
	{ "fo", FAILS_OVER },
};

/* @about is a service or a server. */
#define note(about, format, ...) \
	warning("%s:%u: %s: " format, (about)->file, (about)->line, \
		ipvs_key_text(&(about)->key).s, ##__VA_ARGS__)

#define leave_out(service, about, format, ...) ({		\
	note(about, "left out: " format, ##__VA_ARGS__);	\
	(service)->left_out = true;				\
})

static const struct scheduler *scheduler_of(const struct ipvs_service *from)
{
	for_each(scheduler, schedulers, ARRAY_SIZE(schedulers))
		if (!strcmp(scheduler->name, from->scheduler))
			return scheduler;
	return NULL;
}

static bool scheduler_has(const struct ipvs_service *from, enum scheduler_trait trait)
{
	return scheduler_of(from)->traits & trait;
}

static uint32_t affinity_of(const struct ipvs_service *from)
{
	return from->persistence_s || (scheduler_has(from, HASHES_SOURCE) && !from->hashes_port) ?
	       QLB_AFFINITY_ADDRESS : QLB_AFFINITY_TUPLE;
}

/* A hash of the client's address leaves nothing to choose, so persistence wins over counting. */
static uint32_t placement_of(const struct ipvs_service *from)
{
	return scheduler_has(from, COUNTS_CONNECTIONS) && affinity_of(from) == QLB_AFFINITY_TUPLE ?
	       QLB_PLACEMENT_LEAST_CONNECTIONS : QLB_PLACEMENT_HASH;
}

/*
 * Whether it is a server on the director that gets its packets unchanged, whatever its method.
 * Such a server listens on the VIP, even if its rule names a loopback address.
 */
static bool is_directors_own(const struct ipvs_server *server)
{
	return !address_compare(&server->address, &server->key.address) ||
	       (server->method != IPVS_NAT && address_is_loopback(&server->address));
}

/* The method of the first server whose method matters. */
static enum ipvs_method method_of(const struct ipvs_service *from)
{
	for_each(server, from->servers, from->n_servers)
		if (!is_directors_own(server))
			return server->method;
	return IPVS_DIRECT;
}

static struct address backend_address_of(const struct ipvs_server *server)
{
	bool own = is_directors_own(server);
	struct address address = own ? server->key.address : server->address;

	if (own || server->method != IPVS_NAT)
		address.port = !own && server->method == IPVS_GUE ? server->tunnel_port : 0;
	return address;
}

static void add_listener(struct service *service, const struct ipvs_key *key)
{
	const char *name = key->protocol == IPPROTO_UDP ? "listen" : "listen-tcp";

	*(struct address *)setting_add(setting_named(service_settings, name), service) =
		key->address;
}

/* Names come from addresses, so that every balancer gets the same ones, and so hashes alike. */
static struct service *add_service(struct config *config, const struct ipvs_service *from)
{
	struct service *service = append(config->services, config->n_services);

	settings_init(service_settings, service);
	snprintf(service->name, sizeof(service->name), "%s-%.46s-%u",
		 from->key.protocol == IPPROTO_UDP ? "quic" : "tcp",
		 address_host_text(&from->key.address).s, from->key.address.port);
	service->file = checked(strdup(from->file));
	service->line = from->line;
	service->mode = modes[method_of(from)];
	service->affinity = affinity_of(from);
	service->placement = placement_of(from);
	add_listener(service, &from->key);

	/*
	 * IPVS kept a QUIC client on its server when a NAT changed its port. The hash of its
	 * address may name another server, after the cut-over or a change of the pool. In nat mode
	 * an owner search then finds the right one, and in the other modes its CID has to.
	 */
	if (from->key.protocol == IPPROTO_UDP && service->affinity == QLB_AFFINITY_ADDRESS &&
	    service->mode != QLB_MODE_NAT) {
		service->cid_table.length = LEARNED_CID_LEN;
		service->cid_table.learn = true;
	}
	return service;
}

static bool shares_host(const struct ipvs_service *from, size_t i)
{
	const struct ipvs_server *s = &from->servers[i];

	return (i && address_same_host(&s[-1].address, &s->address)) ||
	       (i + 1 < from->n_servers && address_same_host(&s[1].address, &s->address));
}

/* @tcp is the twin that joins @from, or NULL. */
static void convert_service(struct config *config, const struct ipvs_service *from,
			    const struct ipvs_service *tcp)
{
	struct service *service = add_service(config, from);

	if (tcp)
		add_listener(service, &tcp->key);
	for (size_t i = 0; i < from->n_servers; i++) {
		struct backend *backend = append(service->backends, service->n_backends);
		const struct ipvs_server *server = &from->servers[i];

		settings_init(backend_settings, backend);
		snprintf(backend->name, sizeof(backend->name), "be-%.46s%.6s",
			 address_host_text(&server->address).s,
			 shares_host(from, i) ? text_format("-%u", server->address.port).s : "");
		backend->line = server->file == from->file ? server->line : from->line;
		backend->addresses[backend->n_addresses++] = backend_address_of(server);
		backend->weight = server->weight;
		backend->backup = server->standby;
		if (tcp && tcp->servers[i].address.port != server->address.port)
			backend->tcp_port = tcp->servers[i].address.port;
	}
}

/* A refusal names the file of the service at fault, which may be one that was included. */
static int check_rules(const struct ipvs_saved *saved, struct config *config, struct error *err)
{
	struct document doc = { .name = saved->name, .err = err };
	struct document *parts = xcalloc(config->n_services, sizeof(*parts));

	for (size_t i = 0; i < config->n_services; i++) {
		parts[i] = (struct document){ .name = config->services[i].file, .err = err,
					      .parent = &doc };
		*append(doc.included, doc.n_included) = &parts[i];
	}
	rules_check(&doc, config);
	doc.n_included = 0;
	document_free(&doc);
	free(parts);
	return doc.failed ? -EINVAL : 0;
}

/* HTTP/3 and DNS over QUIC have ports of their own. Any other port is more often something else. */
static bool is_quic(uint16_t port, const struct ipvs_import *import)
{
	for_each(named, import->quic_ports, import->n_quic_ports)
		if (*named == port)
			return true;
	return port == 443 || port == 853;
}

/* qlb has one level of standbys, and shares connections among all backends of a level. */
static bool is_one_active_and_one_standby(const struct ipvs_service *from)
{
	uint32_t first = 0;
	size_t count = 0;

	for_each(server, from->servers, from->n_servers) {
		if (!server->weight)
			continue;
		if (++count > 2 || server->weight == first || server->sorry)
			return false;
		first = server->weight;
	}
	return true;
}

/* This and the next return true if they have left the service out. */
static bool sift_by_options(const struct ipvs_saved *saved, struct ipvs_service *from,
			    const struct ipvs_import *import)
{
	const struct ipvs_terms *terms = saved->terms;
	uint16_t port = from->key.address.port;
	const struct {
		bool applies;
		const char *why, *term;
	} obstacles[] = {
		{ from->key.mark,
		  "qlb matches no marks; write a service that listens on the marked addresses and ports",
		  NULL },
		{ from->key.protocol == IPPROTO_SCTP, "qlb does not balance SCTP", NULL },
		{ !port,
		  "qlb has no listener for every port; write a service with a range of ports",
		  NULL },
		{ from->key.protocol == IPPROTO_TCP && port == FTP_PORT,
		  "IPVS also steers FTP's data connections, and qlb has no FTP helper", NULL },
		{ from->one_packet, "qlb has no one-packet scheduling", terms->one_packet },
		{ from->persistence_s && from->masked,
		  "qlb hashes a client's whole address, and has no persistence netmask",
		  terms->netmask },
		{ from->has_engine, "qlb has no persistence engine", terms->engine },
		{ !from->n_servers, "it has no real server, so its forwarding method is unknown",
		  NULL },
	};

	for_each(obstacle, obstacles, ARRAY_SIZE(obstacles))
		if (obstacle->applies)
			return leave_out(from, from, "%s%s", obstacle->why,
					 obstacle->term ?
					 text_format(" (%s)", obstacle->term).s : "");
	if (from->key.protocol == IPPROTO_UDP && !is_quic(port, import))
		return leave_out(from, from,
				 "qlb balances no UDP but QUIC; if this is QUIC, add --quic-port %u",
				 port);
	if (!scheduler_of(from))
		return leave_out(from, from, "qlb has nothing like the scheduler \"%s\"",
				 from->scheduler);
	if (scheduler_has(from, FAILS_OVER) && !is_one_active_and_one_standby(from))
		return leave_out(from, from,
				 "scheduler fo uses one server at a time, which qlb can do only for two servers of different weights");
	if (from->obstacle.why) {
		struct ipvs_service at = {
			.key = from->key, .file = from->obstacle.file, .line = from->obstacle.line
		};

		return leave_out(from, &at, "%s", from->obstacle.why);
	}
	return false;
}

static bool sift_by_servers(const struct ipvs_saved *saved, struct ipvs_service *from)
{
	enum ipvs_method method = method_of(from);

	if (method == IPVS_GRE)
		return leave_out(from, from, "qlb has no GRE tunnels, only ipip and gue");
	for_each(server, from->servers, from->n_servers) {
		struct text name = address_text(&server->address);
		bool own = is_directors_own(server);

		if (server->thresholds)
			return leave_out(from, server,
					 "server %s has connection thresholds (%s), which qlb lacks",
					 name.s, saved->terms->thresholds);
		if (own && method == IPVS_NAT)
			return leave_out(from, server,
					 "server %s listens on the VIP itself, which qlb's nat mode does not allow",
					 name.s);
		if (!own && server->method != method)
			return leave_out(from, server,
					 "a service has one mode, and server %s has %s while another has %s",
					 name.s, saved->terms->methods[server->method],
					 saved->terms->methods[method]);
		if (backend_address_of(server).port &&
		    ipvs_saved_find(saved, backend_address_of(server),
				    method == IPVS_GUE ? IPPROTO_UDP : from->key.protocol))
			return leave_out(from, server,
					 "server %s is another service's address, and a backend cannot be a listener",
					 name.s);
	}
	return false;
}

static void sift_by_modules_rules(const struct ipvs_saved *saved, struct ipvs_service *from)
{
	struct config trial = {};
	struct error err;

	settings_init(config_settings, &trial);
	convert_service(&trial, from, NULL);
	if (check_rules(saved, &trial, &err))
		leave_out(from, from, "%s", err.text);
	config_free(&trial);
}

/* Lists where the left-out services masquerade to. Port 0 or protocol 0 stands for any. */
static size_t list_servers_left(const struct ipvs_saved *saved, struct ipvs_key **list)
{
	size_t count = 0;

	for_each(from, saved->services, saved->n_services)
		for_each(server, from->servers, from->left_out ? from->n_servers : 0)
			if (server->method == IPVS_NAT)
				*append(*list, count) = (struct ipvs_key){
					.address = server->address,
					.protocol = from->key.protocol
				};
	sort(*list, count, sizeof(**list), ipvs_key_compare);
	return count;
}

static bool is_listed(const struct ipvs_server *server, const struct ipvs_key *list, size_t count)
{
	const uint16_t ports[] = { server->address.port, 0 };
	const uint8_t protocols[] = { server->key.protocol, 0 };

	for_each(port, ports, ARRAY_SIZE(ports)) {
		for_each(protocol, protocols, ARRAY_SIZE(protocols)) {
			struct ipvs_key key = { .address = server->address, .protocol = *protocol };

			key.address.port = *port;
			if (search(&key, list, count, sizeof(key), ipvs_key_compare))
				return true;
		}
	}
	return false;
}

/*
 * In nat mode qlb takes what a backend sends from its port, before IPVS sees it. That would break
 * a service that stays with IPVS and masquerades to the same server, so both have to stay.
 * Returns true if it has left a service out, whose servers may be shared in turn.
 */
static bool sift_by_shared_servers(const struct ipvs_saved *saved)
{
	struct ipvs_key *left = NULL;
	size_t count = list_servers_left(saved, &left);
	bool changed = false;

	for_each(from, saved->services, saved->n_services)
		for_each(server, from->servers, from->n_servers)
			if (!from->left_out && server->method == IPVS_NAT &&
			    is_listed(server, left, count))
				changed = leave_out(from, server,
						    "server %s also answers a service that stays with IPVS, and qlb would take those replies",
						    address_text(&server->address).s);
	free(left);
	return changed;
}

/* Gives the servers the weights with which qlb shares connections as the scheduler did. */
static void fit_weights(struct ipvs_service *from)
{
	uint32_t most = 0;

	for_each(server, from->servers, from->n_servers) {
		if (server->weight && scheduler_has(from, IGNORES_WEIGHTS))
			server->weight = 1;
		if (server->weight > most)
			most = server->weight;
	}
	for_each(server, from->servers, from->n_servers)
		server->standby = server->sorry ||
				  (scheduler_has(from, FAILS_OVER) && server->weight < most);
	if (most <= UINT16_MAX)
		return;

	note(from, "weights are scaled down to at most %u", UINT16_MAX);
	for_each(server, from->servers, from->n_servers)
		if (server->weight)
			server->weight = (uint64_t)server->weight * UINT16_MAX / most ?: 1;
}

/* Tells of what qlb achieves by other means. */
static void note_differences(const struct ipvs_service *from)
{
	if (scheduler_has(from, COUNTS_CONNECTIONS) && placement_of(from) == QLB_PLACEMENT_HASH)
		note(from,
		     "scheduler %s counts connections; with persistence a hash places clients, in the same shares",
		     from->scheduler);
	else if (scheduler_has(from, COUNTS_DIFFERENTLY))
		note(from, "scheduler %s becomes \"placement: least-connections\", which chooses as wlc does",
		     from->scheduler);
	if (from->persistence_s)
		note(from,
		     "persistence becomes \"affinity: address\", which is a hash and does not end after %u s",
		     from->persistence_s);
	for_each(server, from->servers, from->n_servers)
		if (server->tunnel_checksum)
			note(server, "server %s: qlb gives GUE a UDP checksum over IPv6, and none over IPv4",
			     address_text(&server->address).s);
}

/* Removes the services that qlb cannot serve as IPVS did, and counts them. */
static void sift(struct ipvs_saved *saved, struct ipvs_import *import)
{
	size_t kept = 0;

	for_each(from, saved->services, saved->n_services)
		if (!sift_by_options(saved, from, import) && !sift_by_servers(saved, from))
			sift_by_modules_rules(saved, from);
	while (sift_by_shared_servers(saved))
		;

	for_each(from, saved->services, saved->n_services) {
		if (from->left_out)
			continue;
		note_differences(from);
		fit_weights(from);
		saved->services[kept++] = *from;
	}
	import->n_left_out = saved->n_services - kept;
	saved->n_services = kept;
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
		if (a->weight != b->weight || a->standby != b->standby || a->sorry != b->sorry)
			return "weights";
	}
	/* One service could not have all of their checks. */
	if (udp->n_checks + tcp->n_checks > CHECK_LIST_MAX)
		return "checks";
	if (affinity_of(udp) != affinity_of(tcp))
		return "affinities";
	return placement_of(udp) != placement_of(tcp) ? "schedulers" : NULL;
}

int ipvs_convert(struct ipvs_saved *saved, struct ipvs_import *import, struct error *err)
{
	struct config *config = &import->config;
	size_t n_backends = 0;

	settings_init(config_settings, config);
	if (!saved->n_services)
		return error_set(err, -ENODATA, "%s: has no service", saved->name);
	sift(saved, import);

	for_each(from, saved->services, saved->n_services) {
		bool is_udp = from->key.protocol == IPPROTO_UDP;
		const struct ipvs_service *twin =
			ipvs_saved_find(saved, from->key.address,
					is_udp ? IPPROTO_TCP : IPPROTO_UDP);
		const char *differs = twin ? difference(from, twin) : NULL;

		if (differs && !is_udp)
			note(from, "it stays apart from the UDP service on line %u%s%s, as their %s differ",
			     twin->line, twin->file == from->file ? "" : " of ",
			     twin->file == from->file ? "" : twin->file, differs);
		if (is_udp || !twin || differs) {
			convert_service(config, from, differs ? NULL : twin);
			n_backends += from->n_servers;
		}
	}
	/* An empty file would remove whatever is running. */
	if (!config->n_services)
		return error_set(err, -ENODATA, "%s: no service has an equivalent", saved->name);
	if (config->n_services > QLB_SERVICES_MAX || n_backends > QLB_BACKENDS_MAX)
		return error_set(err, -E2BIG,
				 "%s: more than the limit of %d services or %d backends",
				 saved->name, QLB_SERVICES_MAX, QLB_BACKENDS_MAX);
	return check_rules(saved, config, err);
}
