// SPDX-License-Identifier: GPL-2.0-only
#include <stdio.h>
#include <string.h>

#include "common/model/names.h"
#include "layout-codec.h"
#include "libqlb/server-id.h"
#include "reader.h"
#include "rules.h"

#define CID_TABLE_LENGTH_MIN	4
#define ZERO_RTT_PACKETS_MAX	65534

static const char *const top_keys[] = { "services", "conntrack-zones", NULL };
static const char *const cid_table_keys[] = { "length", "learn", "size", "ttl", NULL };
static const char *const zero_rtt_keys[] = { "packets", "per", NULL };

static const char *const service_keys[] = {
	"listen", "listen-tcp", "mode", "fast-path", "affinity", "unknown-id",
	"handshake-timeout", "flow-timeout", "flow-limit", "pin-limit", "cid-layouts",
	"cid-table", "bypass-guard", "zero-rtt-limit", "guard-action", "backends", NULL
};

static const char *const layout_keys[] = {
	"format", "version", "config-id", "server-id-length", "nonce-length", "key-file",
	"plaintext", NULL
};

static const char *const backend_keys[] = {
	"address", "preferred-address", "server-id", "weight", "tcp-port", "state", NULL
};

const char *name_problem(const char *name)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:@-";

	if (!*name || strlen(name) > QLB_NAME_MAX)
		return "a name has 1 to 63 characters";
	if (name[strspn(name, allowed)] || *name == '-')
		return "a name has only letters, digits and _.:@-, and does not start with -";
	return NULL;
}

static void read_name(const struct node *item, char name[QLB_NAME_MAX + 1])
{
	const char *problem = name_problem(item->key);

	if (problem)
		document_fail(item->doc, item->line, "\"%.80s\": %s", item->key, problem);
	snprintf(name, QLB_NAME_MAX + 1, "%s", item->key);
}

/* The items of a list that has a limit. The word "none" is an empty list. */
static size_t read_items(const struct node *node, size_t max, const struct node **items)
{
	size_t count = node_items(node, items);

	if (count == 1 && (*items)->kind == NODE_SCALAR && !strcasecmp((*items)->text, "none"))
		return 0;
	if (count <= max)
		return count;
	node_fail(node, "%zu are more than the limit of %zu", count, max);
	return 0;
}

static struct address read_unicast(const struct node *node)
{
	struct address address = node_address(node);

	if (address.family && !address_is_unicast(&address))
		node_fail(node, "%s is not the address of one host", node->text);
	return address;
}

static size_t read_address_pair(const struct node *node, struct address pair[2])
{
	const struct node *items;
	size_t count = read_items(node, 2, &items);

	for (size_t i = 0; i < count; i++)
		pair[i] = read_unicast(&items[i]);
	if (count == 2 && pair[0].family == pair[1].family)
		node_fail(&items[1], "a backend has at most one address of each family");
	return count;
}

struct id read_server_id(const struct node *node)
{
	const char *text = node_text(node, NULL), *problem;
	struct qlb_server_id parsed;
	struct id id = {};

	if (!text)
		return id;
	problem = qlb_server_id_parse(text, &parsed);
	if (problem) {
		node_fail(node, "\"%.64s\": %s", text, problem);
		return id;
	}
	id.len = qlb_server_id_len(&parsed);
	memcpy(id.bytes, parsed.bytes, id.len);
	return id;
}

void read_backend(const struct node *map, struct backend *b)
{
	const struct node *address = node_get(map, "address"), *ids;
	size_t n_ids = read_items(node_get(map, "server-id"), QLB_SERVER_IDS_MAX, &ids);

	b->line = map->line;
	b->n_addresses = read_address_pair(address, b->addresses);
	if (address && !b->n_addresses)
		node_fail(address, "a backend needs one");
	b->n_preferred = read_address_pair(node_get(map, "preferred-address"), b->preferred);
	backend_sort_addresses(b);
	for_each(id, ids, n_ids)
		*append(b->server_ids, b->n_server_ids) = read_server_id(id);
	b->weight = node_uint(node_get(map, "weight"), 0, UINT16_MAX, 1);
	b->tcp_port = node_uint(node_get(map, "tcp-port"), 0, UINT16_MAX, 0);
	b->has_state = node_get(map, "state");
	b->state = node_word(node_get(map, "state"), state_names, QLB_STATE_ACTIVE);
}

/* The port that all listeners of a family share, or of either family if it has none; else 0. */
static uint16_t shared_port(const struct service *service, int family)
{
	const struct address *list = service->n_listen ? service->listen : service->listen_tcp;
	uint16_t port = 0;

	for_each(listener, list, service->n_listen ?: service->n_listen_tcp) {
		if (family && listener->family != family)
			continue;
		if (port && port != listener->port)
			return 0;
		port = listener->port;
	}
	return port || !family ? port : shared_port(service, 0);
}

const char *backend_default_ports(struct backend *b, const struct service *service)
{
	for_each(address, b->addresses, mode_rewrites(service->mode) ? b->n_addresses : 0) {
		address->port = address->port ?: shared_port(service, address->family);
		if (!address->port)
			return "its address needs a port, since the listeners' ports differ";
	}
	for_each(address, b->preferred, b->n_preferred) {
		address->port = address->port ?: shared_port(service, address->family);
		if (!address->port)
			return "its preferred-address needs a port, since the listeners' ports differ";
	}
	return NULL;
}

void read_layout(const struct node *map, struct layout *l)
{
	const struct node *key_file = node_get(map, "key-file");
	bool plaintext = node_bool(node_get(map, "plaintext"), false);
	const char *path = node_text(key_file, ""), *problem;
	struct qlb_cid_layout codec;

	l->line = map->line;
	l->format = node_word(node_get(map, "format"), format_names, QLB_FORMAT_QUIC_LB);
	l->version = node_uint(node_get(map, "version"), 1, 3, 0);
	l->config_id = node_uint(node_get(map, "config-id"), 0, 6, 0);
	l->server_id_len = node_uint(node_get(map, "server-id-length"), 1, QLB_SERVER_ID_MAX, 0);
	l->nonce_len = node_uint(node_get(map, "nonce-length"), 4, QLB_CID_MAX - 2, 0);
	l->keyed = key_file;
	l->key_line = key_file ? key_file->line : 0;
	if (key_file && (!*path || strlen(path) > QLB_TEXT_MAX))
		node_fail(key_file, "a path has 1 to %d bytes", QLB_TEXT_MAX);
	snprintf(l->key_file, sizeof(l->key_file), "%s", path);

	if (l->keyed && plaintext)
		node_fail(map, "a layout has either a key-file or plaintext, not both");
	if (l->format == QLB_FORMAT_QUIC_LB) {
		node_require(map, "server-id-length");
		node_require(map, "nonce-length");
		if (!l->keyed && !plaintext)
			node_fail(map, "a quic-lb layout needs %s", map->line ?
				  "key-file or \"plaintext: true\"" : "--key-file or --plaintext");
	}

	problem = layout_codec_init(&codec, l);
	if (problem) {
		node_fail(map, "%s", problem);
		return;
	}
	l->config_id = codec.spec.config_id;
	l->server_id_len = codec.spec.server_id_len;
	l->nonce_len = codec.spec.nonce_len;
	l->cid_len = codec.min_len;
}

static void read_listeners(const struct node *node, struct address **list, size_t *count)
{
	const struct node *items;
	size_t n_items = read_items(node, QLB_LISTENERS_MAX, &items);

	for_each(item, items, n_items) {
		struct address address = read_unicast(item);

		if (address.family && !address.port)
			node_fail(item, "%s needs a port, as in %s", item->text,
				  address.family == AF_INET ? "192.0.2.1:443" : "[2001:db8::1]:443");
		*append(*list, *count) = address;
	}
}

static uint32_t read_timeout(const struct node *map, const char *key, uint32_t fallback)
{
	return node_duration(node_get(map, key), 1, QLB_TIMEOUT_MAX, fallback);
}

static uint32_t read_size(const struct node *map, const char *key, uint32_t fallback)
{
	return node_uint(node_get(map, key), 1, QLB_TABLE_MAX, fallback);
}

static void read_cid_table(const struct node *map, struct service *s)
{
	if (!node_check_keys(map, cid_table_keys))
		return;
	s->cid_table.length = node_uint(node_require(map, "length"), CID_TABLE_LENGTH_MIN,
					QLB_CID_MAX, 0);
	s->cid_table.learn = node_bool(node_get(map, "learn"), false);
	s->cid_table.size = read_size(map, "size", s->cid_table.size);
	s->cid_table.ttl_ms = read_timeout(map, "ttl", s->cid_table.ttl_ms);
}

static void read_zero_rtt_limit(const struct node *map, struct service *s)
{
	if (!node_check_keys(map, zero_rtt_keys))
		return;
	s->zero_rtt.packets = node_uint(node_require(map, "packets"), 1, ZERO_RTT_PACKETS_MAX, 0);
	s->zero_rtt.period_ms = read_timeout(map, "per", s->zero_rtt.period_ms);
}

static void read_layouts(const struct node *node, struct service *s)
{
	const struct node *items;
	size_t count = read_items(node, QLB_CID_SLOTS, &items);

	for_each(item, items, count)
		if (node_check_keys(item, layout_keys))
			read_layout(item, append(s->layouts, s->n_layouts));
}

static void read_backends(const struct node *map, struct service *s, size_t *total)
{
	if (!node_is_map(map))
		return;
	*total += map->count;
	if (*total > QLB_BACKENDS_MAX)
		node_fail(map, "more than the limit of %d in all services", QLB_BACKENDS_MAX);
	for_each(item, map->items, map->count) {
		const char *problem;
		struct backend *b;

		if (map->doc->failed || !node_check_keys(item, backend_keys))
			return;
		b = append(s->backends, s->n_backends);
		read_name(item, b->name);
		node_require(item, "address");
		read_backend(item, b);
		problem = backend_default_ports(b, s);
		if (problem)
			node_fail(item, "%s", problem);
	}
}

static void read_service(const struct node *map, struct service *s)
{
	*s = service_defaults;
	s->line = map->line;
	read_name(map, s->name);
	read_listeners(node_get(map, "listen"), &s->listen, &s->n_listen);
	read_listeners(node_get(map, "listen-tcp"), &s->listen_tcp, &s->n_listen_tcp);
	if (!s->n_listen && !s->n_listen_tcp)
		node_fail(map, "\"listen\" is missing or empty");
	if (s->n_listen + s->n_listen_tcp > QLB_LISTENERS_MAX)
		node_fail(map, "more than the limit of %d listeners", QLB_LISTENERS_MAX);
	s->mode = node_word(node_get(map, "mode"), mode_names, s->mode);
	s->fast_path = node_bool(node_get(map, "fast-path"), false);
	if (s->fast_path && s->mode == QLB_MODE_NAT)
		node_fail(node_get(map, "fast-path"), "needs a mode other than nat");
	s->affinity = node_word(node_get(map, "affinity"), affinity_names, s->affinity);
	s->unknown_id = node_word(node_get(map, "unknown-id"), unknown_id_names, s->unknown_id);
	s->handshake_timeout_ms = read_timeout(map, "handshake-timeout", s->handshake_timeout_ms);
	s->flow_timeout_ms = read_timeout(map, "flow-timeout", s->flow_timeout_ms);
	s->flow_limit = read_size(map, "flow-limit", s->flow_limit);
	s->pin_limit = read_size(map, "pin-limit", s->pin_limit);
	s->bypass_guard = node_word(node_get(map, "bypass-guard"), bypass_guard_names,
				    s->bypass_guard);
	s->guard_action = node_word(node_get(map, "guard-action"), guard_action_names,
				    s->guard_action);
	read_cid_table(node_get(map, "cid-table"), s);
	read_zero_rtt_limit(node_get(map, "zero-rtt-limit"), s);
	read_layouts(node_get(map, "cid-layouts"), s);
}

static void read_services(const struct node *map, struct config *config)
{
	size_t n_backends = 0;

	if (!node_is_map(map))
		return;
	/* A file that was cut short must not remove everything. */
	if (map->kind == NODE_NULL)
		node_fail(map, "is empty; write \"services: {}\" to remove them all");
	if (map->count > QLB_SERVICES_MAX)
		node_fail(map, "more than the limit of %d", QLB_SERVICES_MAX);
	for_each(item, map->items, map->count) {
		struct service *service;

		if (map->doc->failed || !node_check_keys(item, service_keys))
			return;
		service = append(config->services, config->n_services);
		read_service(item, service);
		read_backends(node_get(item, "backends"), service, &n_backends);
	}
}

static void read_zones(const struct node *node, struct config *config)
{
	const char *text = node_text(node, NULL);
	struct text range = text_format("%s", text ?: "");
	char *last = range.s, *first = strsep(&last, "-");
	uint64_t min, max;

	config->zone_min = ZONE_MIN_DEFAULT;
	config->zone_max = ZONE_MAX_DEFAULT;
	if (!text)
		return;
	if (!text_to_uint(first, UINT16_MAX, &min) || !text_to_uint(last ?: first, UINT16_MAX, &max) ||
	    !min || min > max) {
		node_fail(node, "\"%.64s\" is not a range within 1-65535, such as %d-%d", text,
			  ZONE_MIN_DEFAULT, ZONE_MAX_DEFAULT);
		return;
	}
	config->zone_min = min;
	config->zone_max = max;
}

void read_config(struct document *doc, struct config *config)
{
	*config = (struct config){};
	if (doc->root.kind == NODE_NULL)
		document_fail(doc, 0, "the file is empty; write \"services: {}\" to remove them all");
	if (doc->failed || !node_check_keys(&doc->root, top_keys))
		return;
	read_zones(node_get(&doc->root, "conntrack-zones"), config);
	read_services(node_require(&doc->root, "services"), config);
	if (!doc->failed)
		rules_check(doc, config);
	config_sort(config);
}
