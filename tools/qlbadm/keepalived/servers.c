// SPDX-License-Identifier: GPL-2.0-only
/*
 * Works out which services keepalived would give to IPVS if all its real servers were up.
 * ipvs/convert.c then decides what becomes of them, as it does for ipvsadm's rules.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "checks.h"
#include "qlbadm/ipvs/text-file.h"
#include "servers.h"

#define DEFAULT_PERSISTENCE_S	360
/* A group with both families is walked by a virtual server of each. */
#define LISTENERS_WALKED_MAX	(4 * IPVS_SERVICES_MAX)

static const struct ipvs_terms keepalived_terms = {
	.one_packet = "ops",
	.netmask = "persistence_granularity",
	.engine = "persistence_engine",
	.thresholds = "uthreshold, lthreshold",
	.methods = { "DR", "NAT", "TUN", "TUN type gue", "TUN type gre" },
};

/* A virtual_server block. With a group, it stands for a service at each of the group's entries. */
struct virtual_server {
	const struct statement *block;
	struct ipvs_service service;	/* what those services have in common */
	struct real_server *reals;
	size_t n_reals;
	struct real_server sorry;	/* without a block if there is none */
	/* of the listeners that its servers can serve, or 0 for both */
	int family;
	struct checks checks;
	bool noted;
};

struct reading {
	struct keepalived *keepalived;
	struct error *err;
	const struct statement **groups;	/* sorted by name */
	size_t n_groups;
	size_t listeners_walked;
};

#define refuse(reading, at, ...) origin_refuse((at)->origin, (reading)->err, __VA_ARGS__)

static int read_host(struct reading *reading, const struct statement *at, const char *text,
		     struct address *address)
{
	if (address_parse(text, address))
		return refuse(reading, at, "\"%.64s\" is not an IP address", text);
	if (address->port)
		return refuse(reading, at,
			      "\"%.64s\": a space comes between the address and the port", text);
	return 0;
}

static int read_port(struct reading *reading, const struct statement *at, const char *text,
		     uint16_t *port)
{
	uint64_t number = 0;

	if (text && !text_to_uint(text, UINT16_MAX, &number))
		return refuse(reading, at, "\"%.64s\" is not a port from 0 to 65535", text);
	*port = number;
	return 0;
}

/* "ADDRESS [PORT]" */
static int read_address(struct reading *reading, const struct statement *at,
			struct address *address)
{
	return read_host(reading, at, at->values[0], address) ?:
	       read_port(reading, at, at->values[1], &address->port);
}

/* "NAT", "DR" or "TUN [type ipip|gue|gre] [port NUMBER] [nocsum|csum|remcsum]" */
static int read_method(struct reading *reading, const struct statement *at,
		       struct ipvs_server *server)
{
	static const char *const methods[] = { "DR", "NAT", "TUN", NULL };
	static const char *const tunnels[] = { "ipip", "gue", "gre", NULL };
	const char *name = statement_word(at, "NAT");
	int method = words_find(methods, name), ret = 0;

	/* keepalived would ignore "dr" and use NAT, which is unlikely to be what runs. */
	if (method < 0 || strcmp(methods[method], name))
		return refuse(reading, at, "the method \"%.64s\" is not %s",
			      name, words_join(methods).s);
	server->method = IPVS_DIRECT + method;
	if (server->method != IPVS_IPIP)
		return 0;

	for (char **word = at->values + 1; *word && !ret; word++) {
		if (!strcmp(*word, "type") && word[1] && words_find(tunnels, word[1]) >= 0)
			server->method = IPVS_IPIP + words_find(tunnels, *++word);
		else if (!strcmp(*word, "port") && word[1])
			ret = read_port(reading, at, *++word, &server->tunnel_port);
		else if (!strcmp(*word, "csum") || !strcmp(*word, "remcsum"))
			server->tunnel_checksum = true;
		else if (strcmp(*word, "nocsum"))
			ret = refuse(reading, at, "unexpected \"%.64s\"; a tunnel is written as TUN type gue port 6080",
				     *word);
	}
	if (!ret && (server->method == IPVS_GUE) != !!server->tunnel_port)
		return refuse(reading, at, "a gue tunnel needs a port, and no other can have one");
	return ret;
}

static int read_server(struct reading *reading, const struct statement *block,
		       const struct statement *method, struct real_server *real)
{
	real->block = block;
	real->server.file = block->origin.file;
	real->server.line = block->origin.line;
	return read_address(reading, block, &real->address) ?:
	       read_method(reading, method, &real->server);
}

static int read_servers(struct reading *reading, struct virtual_server *vs)
{
	const struct statement *sorry = statement_get(vs->block, "sorry_server");

	for_each_item(block, vs->block) {
		struct real_server *real = append(vs->reals, vs->n_reals);

		if (vs->n_reals > IPVS_SERVERS_MAX)
			return refuse(reading, block, "more real servers than the limit of %d",
				      IPVS_SERVERS_MAX);
		if (read_server(reading, block, statement_inherit(block, "lvs_method"), real))
			return -EINVAL;
		real->server.weight = statement_number(statement_inherit(block, "weight"), 1);
		real->server.thresholds = statement_number(statement_get(block, "uthreshold"), 0) ||
					  statement_number(statement_get(block, "lthreshold"), 0);
	}
	/* keepalived ignores a virtual server that has only a sorry server. */
	if (!sorry || !vs->n_reals)
		return 0;
	vs->sorry.server = (struct ipvs_server){ .weight = 1, .sorry = true };
	return read_server(reading, sorry, statement_get(vs->block, "sorry_server_lvs_method") ?:
			   statement_get(vs->block, "lvs_method"), &vs->sorry);
}

static int read_protocol(struct reading *reading, const struct statement *block, uint8_t *protocol)
{
	static const char *const names[] = { "TCP", "UDP", "SCTP", NULL };
	static const uint8_t numbers[] = { IPPROTO_TCP, IPPROTO_UDP, IPPROTO_SCTP };
	const struct statement *given = statement_get(block, "protocol");
	int found = words_find(names, statement_word(given, "UDP"));

	if (found < 0)
		return refuse(reading, given, "protocol \"%.64s\" is not %s", given->values[0],
			      words_join(names).s);
	if (!given && strcmp(block->values[0], "fwmark"))
		origin_warn(block->origin, "it has no protocol, which to keepalived means UDP");
	*protocol = numbers[found];
	return 0;
}

static int read_options(struct reading *reading, struct virtual_server *vs)
{
	const struct statement *block = vs->block, *scheduler = statement_get(block, "lvs_sched");
	const struct statement *persistence = statement_get(block, "persistence_timeout");
	const char *mask = statement_word(statement_get(block, "persistence_granularity"), NULL);
	const char *name = statement_word(scheduler, "wlc");
	struct ipvs_service *service = &vs->service;

	if (!ipvs_is_scheduler_name(name))
		return refuse(reading, scheduler, "\"%.64s\" is not a scheduler's name", name);
	*service = (struct ipvs_service){
		.file = block->origin.file,
		.line = block->origin.line,
		.hashes_port = statement_get(block, "flag-2") ||
			       statement_get(block, text_format("%s-port", name).s),
		.persistence_s = statement_number(persistence, 0),
		.masked = mask && ipvs_mask_joins_clients(mask),
		.has_engine = statement_get(block, "persistence_engine"),
		.source = vs,
	};
	snprintf(service->scheduler, sizeof(service->scheduler), "%s", name);
	if (!service->persistence_s && (mask || (persistence && !persistence->values[0])))
		service->persistence_s = DEFAULT_PERSISTENCE_S;
	if (read_protocol(reading, block, &service->key.protocol))
		return -EINVAL;
	service->one_packet = statement_get(block, "ops") && service->key.protocol == IPPROTO_UDP;
	return 0;
}

/* Without a sorry server, a lost quorum only runs a script. */
static struct ipvs_obstacle quorum_obstacle(const struct virtual_server *vs)
{
	const struct statement *quorum = statement_get(vs->block, "quorum");
	uint32_t needed = statement_number(quorum, 1) +
			  statement_number(statement_get(vs->block, "hysteresis"), 0);

	for_each(real, vs->reals, quorum && vs->sorry.block ? vs->n_reals : 0)
		if (real->server.weight && real->server.weight < needed)
			return (struct ipvs_obstacle){
				"qlb has no quorum, and uses a backup only when no other backend is left",
				quorum->origin.file, quorum->origin.line
			};
	return (struct ipvs_obstacle){};
}

static struct ipvs_server server_for(const struct real_server *real, const struct ipvs_key *key)
{
	struct ipvs_server server = real->server;

	server.key = *key;
	server.address = real->address;
	return server;
}

static bool is_also_real(const struct virtual_server *vs, const struct real_server *sorry)
{
	for_each(real, vs->reals, vs->n_reals)
		if (address_same_host(&real->address, &sorry->address) &&
		    (real->server.method != IPVS_NAT ||
		     (real->address.port ?: vs->service.key.address.port) ==
		     (sorry->address.port ?: vs->service.key.address.port)))
			return true;
	return false;
}

static bool has_backup(const struct virtual_server *vs)
{
	return vs->sorry.block && !is_also_real(vs, &vs->sorry);
}

static int add_service(struct reading *reading, const struct virtual_server *vs,
		       struct ipvs_key key)
{
	struct ipvs_saved *saved = &reading->keepalived->saved;
	struct ipvs_service service = vs->service;
	int ret;

	service.key = key;
	ret = ipvs_saved_add_service(saved, service, reading->err);
	for_each(real, vs->reals, ret ? 0 : vs->n_reals)
		ret = ipvs_saved_add_server(saved, server_for(real, &key), reading->err);
	if (!ret && has_backup(vs))
		ret = ipvs_saved_add_server(saved, server_for(&vs->sorry, &key), reading->err);
	return ret ? error_prefix(reading->err, ret, "%s:%u", service.file, service.line) : 0;
}

/* Only a tunnel can lead from one family to the other. Returns 0 if all the servers have one. */
static int family_of(const struct virtual_server *vs)
{
	const char *given = statement_word(statement_get(vs->block, "ip_family"), NULL);

	for_each(real, vs->reals, vs->n_reals)
		if (real->server.method == IPVS_DIRECT || real->server.method == IPVS_NAT)
			return real->address.family;
	return !given ? 0 : strcmp(given, "inet6") ? AF_INET : AF_INET6;
}

static int count_listener(struct reading *reading, const struct statement *at)
{
	if (++reading->listeners_walked <= LISTENERS_WALKED_MAX)
		return 0;
	return refuse(reading, at, "more services than the limit of %d", IPVS_SERVICES_MAX);
}

/* "fwmark NUMBER [inet|inet6]" */
static int add_mark(struct reading *reading, const struct virtual_server *vs,
		    const struct statement *at)
{
	struct ipvs_key key = { .address.family = vs->family };
	uint64_t mark;

	if (!at->values[1] || !text_to_uint(at->values[1], UINT32_MAX, &mark) || !mark)
		return refuse(reading, at, "fwmark needs a number from 1 to %u", UINT32_MAX);
	key.mark = mark;
	if (at->values[2]) {
		int family = strcmp(at->values[2], "inet6") ? AF_INET : AF_INET6;

		if (key.address.family && key.address.family != family)
			return 0;
		key.address.family = family;
	}
	if (!key.address.family)
		key.address.family = vs->n_reals ? vs->reals->address.family : AF_INET;
	return add_service(reading, vs, key);
}

static size_t address_bytes(const struct address *address)
{
	return address->family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

static bool read_prefix_end(const char *text, struct address *last)
{
	size_t bits = address_bytes(last) * NBBY;
	uint64_t length;

	if (!text_to_uint(text, bits, &length) || !length)
		return false;
	for (; length < bits; length++) {
		uint8_t *byte = &last->bytes[length / NBBY], bit = 0x80 >> length % NBBY;

		if (*byte & bit)
			return false;
		*byte |= bit;
	}
	return true;
}

/* The end is a whole address, or only what follows the last dot or colon of one. */
static bool read_range_end(const char *first_text, const char *text, struct address *last)
{
	const char *separator = strrchr(first_text, last->family == AF_INET ? '.' : ':');
	int kept = strpbrk(text, ".:") ? 0 : separator + 1 - first_text;
	struct address first = *last;

	return *text && !address_parse(text_format("%.*s%s", kept, first_text, text).s, last) &&
	       !last->port && last->family == first.family && address_compare(&first, last) <= 0;
}

static void step_to_next_host(struct address *address)
{
	for (size_t i = address_bytes(address); i-- && !++address->bytes[i];)
		;
}

/* "ADDRESS [PORT]", where the address may also be "FIRST-LAST" or "NETWORK/LENGTH". */
static int add_range(struct reading *reading, const struct virtual_server *vs,
		     const struct statement *entry)
{
	const char *text = entry->values[0], *rest = text + strcspn(text, "-/");
	struct text first = text_format("%.*s", (int)(rest - text), text);
	struct ipvs_key key = { .protocol = vs->service.key.protocol };
	struct address last;
	int ret;

	if (read_host(reading, entry, first.s, &key.address))
		return -EINVAL;
	last = key.address;
	if (*rest && !(*rest == '/' ? read_prefix_end(rest + 1, &last) :
				      read_range_end(first.s, rest + 1, &last)))
		return refuse(reading, entry, "\"%.64s\" is not a rising range or a network, such as 192.0.2.1-10 or 192.0.2.8/29",
			      text);
	if (entry->values[1] && entry->values[2])
		return refuse(reading, entry, "unexpected \"%.64s\"; a line holds one entry",
			      entry->values[2]);
	ret = read_port(reading, entry, entry->values[1], &key.address.port);
	if (ret || (vs->family && vs->family != key.address.family))
		return ret;

	for (;; step_to_next_host(&key.address)) {
		ret = add_service(reading, vs, key);
		if (ret || address_same_host(&key.address, &last))
			return ret;
	}
}

static int compare_groups(const void *left, const void *right)
{
	const struct statement *const *a = left, *const *b = right;

	return strcmp((*a)->values[0], (*b)->values[0]);
}

static int list_groups(struct reading *reading, const struct statement *root)
{
	for_each_item(block, root)
		if (statement_is(block, "virtual_server_group"))
			*append(reading->groups, reading->n_groups) = block;
	sort(reading->groups, reading->n_groups, sizeof(*reading->groups), compare_groups);
	for_each(group, reading->groups, reading->n_groups)
		if (group > reading->groups && !compare_groups(group - 1, group))
			return refuse(reading, *group, "the group \"%.64s\" is also at %s:%u",
				      (*group)->values[0], group[-1]->origin.file,
				      group[-1]->origin.line);
	return 0;
}

static int add_group(struct reading *reading, const struct virtual_server *vs)
{
	const struct statement *wanted = &(struct statement){ .values = vs->block->values + 1 },
			       **group;
	size_t before = reading->keepalived->saved.n_services;

	if (!wanted->values[0])
		return refuse(reading, vs->block, "group needs a name");
	group = search(&wanted, reading->groups, reading->n_groups, sizeof(*group), compare_groups);
	if (!group)
		return refuse(reading, vs->block, "there is no virtual_server_group \"%.64s\"",
			      wanted->values[0]);

	for_each_item(entry, *group) {
		int ret = count_listener(reading, vs->block) ?:
			  (strcmp(entry->values[0], "fwmark") ?
			   add_range : add_mark)(reading, vs, entry);

		if (ret)
			return ret;
	}
	if (reading->keepalived->saved.n_services == before)
		return refuse(reading, vs->block,
			      "the group \"%.64s\" has no entry in the real servers' family",
			      wanted->values[0]);
	return 0;
}

static int read_virtual_server(struct reading *reading, const struct statement *block)
{
	bool by_group = !strcmp(block->values[0], "group"),
	     by_mark = !strcmp(block->values[0], "fwmark");
	struct keepalived *keepalived = reading->keepalived;
	struct virtual_server *vs = xcalloc(1, sizeof(*vs));
	struct ipvs_key *key = &vs->service.key;
	int ret;

	*append(keepalived->virtuals, keepalived->n_virtuals) = vs;
	vs->block = block;
	ret = read_options(reading, vs);
	if (!ret && !by_group && !by_mark)
		ret = read_address(reading, block, &key->address);
	ret = ret ?: read_servers(reading, vs) ?:
	      checks_read(&keepalived->doc, key, vs->reals, vs->n_reals, &vs->checks);
	if (ret)
		return ret;

	vs->family = family_of(vs);
	vs->service.obstacle = vs->checks.obstacle.why ? vs->checks.obstacle : quorum_obstacle(vs);
	vs->service.n_checks = vs->checks.list ? json_object_array_length(vs->checks.list) : 0;
	if (by_group)
		return add_group(reading, vs);
	return by_mark ? add_mark(reading, vs, block) : add_service(reading, vs, *key);
}

int keepalived_read(const char *path, const char *config_id, struct keepalived *keepalived,
		    struct error *err)
{
	struct reading reading = { .keepalived = keepalived, .err = err };
	const struct statement *namespace;
	struct statement *root;
	int ret;

	*keepalived = (struct keepalived){
		.saved = { .name = text_file_name(path), .terms = &keepalived_terms },
		.doc.err = err,
	};
	root = document_keep(&keepalived->doc, xcalloc(1, sizeof(*root)));
	ret = syntax_read(&keepalived->doc, path, config_id, root) ?: list_groups(&reading, root);
	for_each_item(block, root)
		if (!ret && statement_is(block, "virtual_server"))
			ret = read_virtual_server(&reading, block);
	free(reading.groups);
	if (ret)
		return ret;

	namespace = statement_get(root, "net_namespace_ipvs") ?:
		    statement_get(root, "net_namespace");
	if (namespace && namespace->values[0])
		origin_warn(namespace->origin,
			    "run qlb and qlbd in the network namespace \"%.64s\" too",
			    namespace->values[0]);
	if (!keepalived->n_virtuals)
		return error_set(err, -ENODATA, "%s: has no virtual_server",
				 keepalived->saved.name);
	return ipvs_saved_finish(&keepalived->saved, err);
}

void keepalived_free(struct keepalived *keepalived)
{
	for_each(vs, keepalived->virtuals, keepalived->n_virtuals) {
		json_object_put((*vs)->checks.list);
		free((*vs)->reals);
		free(*vs);
	}
	free(keepalived->virtuals);
	ipvs_saved_free(&keepalived->saved);
	document_free(&keepalived->doc);
}

static void note_differences(struct virtual_server *vs)
{
	const struct statement *script = statement_get(vs->block, "quorum_up") ?:
					 statement_get(vs->block, "quorum_down");

	if (vs->noted)
		return;
	vs->noted = true;
	checks_note(&vs->checks);
	for_each(real, vs->reals, vs->n_reals)
		script = script ?: statement_get(real->block, "notify_up") ?:
			 statement_get(real->block, "notify_down");
	if (script)
		origin_warn(script->origin, "%s is dropped, with this service's other notifications; qlb runs no script when health changes",
			    script->keyword);
	if (vs->sorry.block && !has_backup(vs))
		origin_warn(vs->sorry.block->origin,
			    "the sorry server is a real server too; when all of those fail their checks, qlb uses them all");
}

static struct virtual_server *source_of(const struct keepalived *keepalived,
					const struct address *address, uint8_t protocol)
{
	return address ? ipvs_saved_find(&keepalived->saved, *address, protocol)->source : NULL;
}

struct json_object *keepalived_checks(struct keepalived *keepalived, const struct config *config)
{
	struct json_object *root = json_object_new_object();
	struct json_object *services = json_put_object(root, "services");

	for_each(service, config->services, config->n_services) {
		struct virtual_server *udp = source_of(keepalived, service->listen, IPPROTO_UDP);
		struct virtual_server *tcp = source_of(keepalived, service->listen_tcp,
						       IPPROTO_TCP);
		struct virtual_server *vs = udp ?: tcp, *twin = udp ? tcp : NULL;
		struct json_object *keys = checks_json(&vs->checks, twin ? &twin->checks : NULL);

		/*
		 * keepalived does not check a sorry server, which often answers every request with
		 * 503.
		 */
		if (has_backup(vs))
			json_put_bool(keys, "check-backups", false);
		json_object_object_add(services, service->name, keys);
		note_differences(vs);
		if (twin)
			note_differences(twin);
	}
	return root;
}
