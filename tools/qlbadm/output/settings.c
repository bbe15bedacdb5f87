// SPDX-License-Identifier: GPL-2.0-only
#include "common/model/names.h"
#include "common/util/duration.h"
#include "settings.h"

static void put_addresses(struct json_object *object, const char *key, const struct address *list,
			  size_t count)
{
	struct json_object *array = json_put_array(object, key);

	for_each(address, list, count)
		json_object_array_add(array, json_object_new_string(address_text(address).s));
}

struct json_object *config_settings(const struct config *config)
{
	struct json_object *o = json_object_new_object();

	json_put_text(o, "conntrack-zones",
		      text_format("%u-%u", config->zone_min, config->zone_max).s);
	return o;
}

struct json_object *service_settings(const struct service *s)
{
	struct json_object *o = json_object_new_object(), *part;

	put_addresses(o, "listen", s->listen, s->n_listen);
	put_addresses(o, "listen-tcp", s->listen_tcp, s->n_listen_tcp);
	json_put_text(o, "mode", words_at(mode_names, s->mode));
	json_put_bool(o, "fast-path", s->fast_path);
	json_put_text(o, "affinity", words_at(affinity_names, s->affinity));
	json_put_text(o, "unknown-id", words_at(unknown_id_names, s->unknown_id));
	json_put_text(o, "handshake-timeout", duration_text(s->handshake_timeout_ms).s);
	json_put_text(o, "flow-timeout", duration_text(s->flow_timeout_ms).s);
	if (s->flow_limit)
		json_put_uint(o, "flow-limit", s->flow_limit);
	json_put_uint(o, "pin-limit", s->pin_limit);
	if (s->cid_table.length) {
		part = json_put_object(o, "cid-table");
		json_put_uint(part, "length", s->cid_table.length);
		json_put_bool(part, "learn", s->cid_table.learn);
		json_put_uint(part, "size", s->cid_table.size);
		json_put_text(part, "ttl", duration_text(s->cid_table.ttl_ms).s);
	}
	json_put_text(o, "bypass-guard", words_at(bypass_guard_names, s->bypass_guard));
	if (s->zero_rtt.packets) {
		part = json_put_object(o, "zero-rtt-limit");
		json_put_uint(part, "packets", s->zero_rtt.packets);
		json_put_text(part, "per", duration_text(s->zero_rtt.period_ms).s);
	}
	json_put_text(o, "guard-action", words_at(guard_action_names, s->guard_action));
	return o;
}

struct json_object *layout_settings(const struct layout *l)
{
	struct json_object *o = json_object_new_object();

	json_put_text(o, "format", words_at(format_names, l->format));
	if (l->version)
		json_put_uint(o, "version", l->version);
	json_put_uint(o, "config-id", l->config_id);
	json_put_uint(o, "server-id-length", l->server_id_len);
	if (l->nonce_len)
		json_put_uint(o, "nonce-length", l->nonce_len);
	if (l->keyed)
		json_put_text(o, "key-file", l->key_file);
	else
		json_put_bool(o, "plaintext", true);
	return o;
}

void put_fingerprint(struct json_object *object, const struct layout *l)
{
	if (l->keyed)
		json_put_text(object, "fingerprint",
			      text_hex(l->fingerprint, sizeof(l->fingerprint)).s);
}

struct json_object *backend_settings(const struct backend *b)
{
	struct json_object *o = json_object_new_object(), *ids;

	put_addresses(o, "address", b->addresses, b->n_addresses);
	put_addresses(o, "preferred-address", b->preferred, b->n_preferred);
	ids = json_put_array(o, "server-id");
	for_each(id, b->server_ids, b->n_server_ids)
		json_object_array_add(ids, json_object_new_string(server_id_text(id).s));
	json_put_uint(o, "weight", b->weight);
	if (b->tcp_port)
		json_put_uint(o, "tcp-port", b->tcp_port);
	json_put_text(o, "state", words_at(state_names, b->state));
	return o;
}

/* Frees @defaults. */
static struct json_object *without(struct json_object *settings, struct json_object *defaults)
{
	struct json_object_iter it;

	json_object_object_foreachC(defaults, it)
		if (json_object_equal(json_object_object_get(settings, it.key), it.val))
			json_object_object_del(settings, it.key);
	json_object_put(defaults);
	return settings;
}

struct json_object *config_own_settings(const struct config *config)
{
	struct config defaults = { .zone_min = ZONE_MIN_DEFAULT, .zone_max = ZONE_MAX_DEFAULT };

	return without(config_settings(config), config_settings(&defaults));
}

struct json_object *service_own_settings(const struct service *service)
{
	struct json_object *own = without(service_settings(service),
					  service_settings(&service_defaults));
	struct json_object *table = json_object_object_get(own, "cid-table");

	if (!table)
		return own;
	if (!service->cid_table.learn)
		json_object_object_del(table, "learn");
	if (service->cid_table.size == service_defaults.cid_table.size)
		json_object_object_del(table, "size");
	if (service->cid_table.ttl_ms == service_defaults.cid_table.ttl_ms)
		json_object_object_del(table, "ttl");
	return own;
}

struct json_object *layout_own_settings(const struct layout *layout)
{
	struct json_object *o = layout_settings(layout);

	if (layout->format == QLB_FORMAT_QUIC_LB) {
		json_object_object_del(o, "format");
		return o;
	}
	/* The other formats fix these. */
	json_object_object_del(o, "server-id-length");
	json_object_object_del(o, "nonce-length");
	json_object_object_del(o, "plaintext");
	if (layout->format == QLB_FORMAT_MVFST || layout->format == QLB_FORMAT_MSQUIC)
		json_object_object_del(o, "config-id");
	return o;
}

struct json_object *backend_own_settings(const struct backend *backend)
{
	return without(backend_settings(backend), backend_settings(&(struct backend){ .weight = 1 }));
}
