// SPDX-License-Identifier: GPL-2.0-only
/* Reads a file, or a command's flags, by the table of settings. */
#include <stdio.h>
#include <string.h>

#include "layout-codec.h"
#include "libqlb/server-id.h"
#include "reader.h"
#include "rules.h"

void read_name(const struct node *item, char name[QLB_NAME_MAX + 1])
{
	const char *problem = qlb_name_fault(item->key);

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

static uint32_t read_switch(const struct node *node, const struct setting *s)
{
	if (node_is_bool(node))
		return node_bool(node, false) ? SWITCH_ON : SWITCH_OFF;
	return node_word(node, s->words, s->initial);
}

static void read_text(const struct node *node, const struct setting *s, char *item)
{
	const char *text = node_text(node, ""), *problem = s->fault ? s->fault(text) : NULL;

	if (!*text || snprintf(item, s->size, "%s", text) >= (int)s->size)
		node_fail(node, "must have 1 to %zu bytes", s->size - 1);
	else if (problem)
		node_fail(node, "\"%.64s\" %s", text, problem);
}

static void read_item(const struct node *node, const struct setting *s, void *item)
{
	switch (s->type) {
	case SETTING_FLAG:
	case SETTING_BOOL:
		*(bool *)item = node_bool(node, s->initial);
		break;
	case SETTING_DURATION:
		number_store(item, s->size, node_duration(node, s->min, s->max, s->initial));
		break;
	case SETTING_SWITCH:
		number_store(item, s->size, read_switch(node, s));
		break;
	case SETTING_WORD:
		number_store(item, s->size, node_word(node, s->words, s->initial));
		break;
	case SETTING_TEXT:
		read_text(node, s, item);
		break;
	case SETTING_ADDRESS:
		*(struct address *)item = s->traits & SETTING_PORT_RANGE ?
					  node_address_range(node) : node_address(node);
		break;
	case SETTING_SERVER_ID:
		*(struct id *)item = read_server_id(node);
		break;
	default:
		number_store(item, s->size, node_uint(node, s->min, s->max, s->initial));
	}
}

/* One number is a range too. */
static void read_range(const struct node *node, const struct setting ends[2], void *object)
{
	const char *text = node_text(node, "");
	struct text range = text_format("%s", text);
	char *last = range.s, *first = strsep(&last, "-");
	uint64_t min = 0, max = 0;

	if (!text_to_uint(first, ends[0].max, &min) ||
	    !text_to_uint(last ?: first, ends[1].max, &max))
		node_fail(node, "\"%.64s\" is not a range within %u-%u, such as %u-%u", text,
			  ends[0].min, ends[1].max, ends[0].initial, ends[1].initial);
	number_store(object + ends[0].offset, ends[0].size, min);
	number_store(object + ends[1].offset, ends[1].size, max);
}

static void read_values(const struct node *node, const struct setting *s, void *object)
{
	const struct node *items = node;
	size_t count = s->max_items ? read_items(node, s->max_items, &items) : 1;

	for_each(item, items, count)
		read_item(item, s, setting_add(s, object));
}

static void read_flag_or_list(const struct node *node, const struct setting *members, void *object)
{
	const struct setting *flag = &members[0], *list = &members[1];
	const char *text = node->kind == NODE_SCALAR ? node->text : NULL;

	if (node_is_bool(node)) {
		read_values(node, flag, object);
	} else if (text ? !strpbrk(text, ".:") && strcasecmp(text, "none") : !node->count) {
		node_fail(node, "must be true, false, or one or more %s", list->name);
	} else {
		read_values(node, list, object);
		*(bool *)setting_item(flag, object, 0) = setting_count(list, object);
	}
}

static bool check_keys(const struct node *map, const struct setting *table)
{
	const char *keys[SETTINGS_MAX + 1] = {}, **next = keys;

	for_each_setting(s, table)
		if (!(s->traits & SETTING_NO_KEY))
			*next++ = s->name;
	return node_check_keys(map, keys);
}

uint64_t read_settings(const struct node *map, const struct setting *table, void *object)
{
	uint64_t given = 0;

	settings_init(table, object);
	for_each_setting(s, table) {
		const struct node *node = s->traits & SETTING_REQUIRED ?
					  node_require(map, s->name) : node_get(map, s->name);

		if (!node || s->type == SETTING_CHILDREN)
			continue;
		given |= setting_bit(table, s);
		if (s->type == SETTING_RANGE) {
			read_range(node, s->members, object);
		} else if (s->type == SETTING_GROUP) {
			if (check_keys(node, s->members))
				read_settings(node, s->members, object);
		} else if (s->type == SETTING_FLAG_OR_LIST) {
			read_flag_or_list(node, s->members, object);
		} else {
			read_values(node, s, object);
		}
	}
	return given;
}

/* The module keeps a backend's addresses by family, so it could not hold two of one. */
static void check_pair(const struct node *node, const struct address pair[2])
{
	if (pair[1].family && pair[0].family == pair[1].family)
		node_fail(node, "a backend has at most one address of each family");
}

void read_backend(const struct node *map, struct backend *b)
{
	b->line = map->line;
	b->given = read_settings(map, backend_settings, b);
	check_pair(node_get(map, "address"), b->addresses);
	check_pair(node_get(map, "preferred-address"), b->preferred);
	backend_sort_addresses(b);
}

/* A listener without a port is at fault itself, and the rules will say so. */
static bool default_port(struct address *address, const struct service *service)
{
	address->port = address->port ?: service_default_port(service, address->family);
	for_each_listener(listener, service)
		if (!listener.address.port)
			return true;
	return address->port || !service_listener(service, 0).protocol;
}

const char *backend_default_ports(struct backend *b, const struct service *service)
{
	for_each(address, b->addresses, mode_rewrites(service->mode) ? b->n_addresses : 0)
		if (!default_port(address, service))
			return "its address needs a port, since the listeners' ports differ";
	for_each(address, b->preferred, b->n_preferred)
		if (!default_port(address, service))
			return "its preferred-address needs a port, since the listeners' ports differ";
	return NULL;
}

void read_layout(const struct node *map, struct layout *l)
{
	const struct node *key_file = node_get(map, "key-file");
	struct qlb_cid_layout codec;
	const char *problem;

	read_settings(map, layout_settings, l);
	l->line = map->line;
	l->keyed = key_file;
	l->key_line = key_file ? key_file->line : 0;

	if (l->keyed && l->plaintext)
		node_fail(map, "a layout has either a key-file or plaintext, not both");
	if (l->format == QLB_FORMAT_QUIC_LB) {
		node_require(map, "server-id-length");
		node_require(map, "nonce-length");
		if (!l->keyed && !l->plaintext)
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
	l->plaintext = !l->keyed;
}

static void read_layouts(const struct node *node, struct service *s)
{
	const struct node *items;
	size_t count = read_items(node, QLB_CID_SLOTS, &items);

	for_each(item, items, count)
		if (check_keys(item, layout_settings))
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

		if (map->doc->failed || !check_keys(item, backend_settings))
			return;
		b = append(s->backends, s->n_backends);
		read_name(item, b->name);
		read_backend(item, b);
		problem = backend_default_ports(b, s);
		if (problem)
			node_fail(item, "%s", problem);
	}
}

static void check_discover(const struct node *map, const struct service *s)
{
	if (!map)
		return;
	if (!*s->discover.dns == !*s->discover.kubernetes)
		node_fail(map, "needs either dns or kubernetes");
	else if (*s->discover.dns && s->discover.port[strspn(s->discover.port, "0123456789")])
		node_fail(node_get(map, "port"), "must be a number for dns");
	else if (*s->discover.dns &&
		 s->discover.tcp_port[strspn(s->discover.tcp_port, "0123456789")])
		node_fail(node_get(map, "tcp-port"), "must be a number for dns");
	else if (*s->discover.kubernetes && s->discover.type)
		node_fail(node_get(map, "type"), "is only for dns");
	else if (s->unknown_id == QLB_UNKNOWN_ID_DROP && !s->discover.server_id)
		node_fail(map, "needs \"server-id: from-address\" under unknown-id: drop");
}

static void check_source_nat(const struct node *list, const struct service *s)
{
	for_each(address, s->source_nat.addresses, s->source_nat.n_addresses)
		if (address->port)
			node_fail(list, "%s takes no port", address_text(address).s);
}

static void check_xdp(const struct node *list)
{
	const struct node *items;
	size_t count = !list || list->doc->failed ? 0 : node_items(list, &items);

	if (node_is_bool(list))
		node_fail(list, "takes the names of devices, such as [eth0]");
	for (size_t i = 0; i < count; i++)
		for_each(earlier, items, i)
			if (!strcmp(earlier->text, items[i].text))
				node_fail(&items[i], "%s is given twice", earlier->text);
}

static unsigned int blank_line(const struct node *node)
{
	return node && node->kind == NODE_NULL ? node->line : 0;
}

/* Within one file, the document has refused a repeated name already. */
static void check_unique(const struct node *item, const struct service *others, size_t count)
{
	for_each(other, others, count)
		if (!strcmp(other->name, item->key))
			document_fail(item->doc, item->line,
				      "duplicate service \"%s\"; the first is on line %u of %s",
				      other->name, other->line,
				      other->file ?: item->doc->parent->name);
}

static void read_services(const struct node *map, struct config *config, size_t *n_backends)
{
	size_t n_earlier = config->n_services;

	if (!node_is_map(map))
		return;
	/* A file that was cut short must not remove everything. */
	if (map->kind == NODE_NULL)
		node_fail(map, "is empty; write \"services: {}\" to remove them all");
	if (n_earlier + map->count > QLB_SERVICES_MAX)
		node_fail(map, "more than the limit of %d", QLB_SERVICES_MAX);
	for_each(item, map->items, map->count) {
		struct service *service;

		if (map->doc->failed || !check_keys(item, service_settings))
			return;
		check_unique(item, config->services, n_earlier);
		service = append(config->services, config->n_services);
		if (map->doc->parent) {
			service->file = xstrndup(map->doc->name, strlen(map->doc->name));
			snprintf(service->included_by, sizeof(service->included_by), "%s",
				 map->doc->short_name);
		}
		service->line = item->line;
		read_name(item, service->name);
		read_settings(item, service_settings, service);
		check_discover(node_get(item, "discover"), service);
		check_source_nat(node_get(item, "source-nat"), service);
		read_layouts(node_get(item, "cid-layouts"), service);
		read_backends(node_get(item, "backends"), service, n_backends);
		service->blank_layouts_line = blank_line(node_get(item, "cid-layouts"));
		service->blank_backends_line = blank_line(node_get(item, "backends"));
	}
}

static bool check_root(struct document *doc)
{
	if (doc->root.kind == NODE_NULL)
		document_fail(doc, 0,
			      "the file is empty; write \"services: {}\" to remove them all");
	return !doc->failed && check_keys(&doc->root, config_settings);
}

static void read_included(struct document *doc, struct config *config, size_t *n_backends)
{
	if (doc->parent->failed || !check_root(doc))
		return;
	for_each(item, doc->root.items, doc->root.count)
		if (strcmp(item->key, "services"))
			node_fail(item,
				  "belongs in the main file; an included one has only services");
	*append(config->included, config->n_included) = xstrndup(doc->short_name, QLB_TEXT_MAX);
	read_services(node_require(&doc->root, "services"), config, n_backends);
}

void read_config(struct document *doc, struct config *config)
{
	size_t n_backends = 0;
	const char *problem;

	*config = (struct config){};
	if (!check_root(doc))
		return;
	read_settings(&doc->root, config_settings, config);
	check_xdp(node_get(&doc->root, "xdp"));
	problem = qlb_zones_fault(config->zone_min, config->zone_max);
	if (problem)
		document_fail(doc, node_get(&doc->root, "conntrack-zones")->line, "%s", problem);
	if (!node_get(&doc->root, "include"))
		node_require(&doc->root, "services");
	read_services(node_get(&doc->root, "services"), config, &n_backends);
	for_each(part, doc->included, doc->n_included)
		read_included(*part, config, &n_backends);
	if (!doc->failed)
		rules_check(doc, config);
}
