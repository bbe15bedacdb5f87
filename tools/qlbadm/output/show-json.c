// SPDX-License-Identifier: GPL-2.0-only
/* show's output for scripts, which rely on these fields: add to them, never rename. */
#include "../../../module/rules/settings.h"
#include "common/model/names.h"
#include "show-xdp.h"
#include "show.h"
#include "settings.h"

static void put_amounts(struct json_object *o, struct traffic traffic)
{
	json_put_uint(o, "in-packets", traffic.in_packets);
	json_put_uint(o, "in-bytes", traffic.in_bytes);
	json_put_uint(o, "out-packets", traffic.out_packets);
	json_put_uint(o, "out-bytes", traffic.out_bytes);
}

/* The service's own if @backend is NULL. */
static void put_traffic(struct json_object *o, const struct view *view,
			const struct service *service, const struct backend *backend)
{
	const struct traffic_list *list = backend ? &backend->traffic : &service->traffic;
	struct json_object *traffic = json_put_object(o, "traffic"), *parts;
	struct traffic rate;

	put_amounts(traffic, traffic_total(list));
	parts = json_put_array(traffic, "parts");
	for_each(part, list->items, list->count) {
		struct json_object *item = json_append_object(parts);

		json_put_text(item, "family", part->family == AF_INET ? "ipv4" : "ipv6");
		json_put_text(item, "protocol", part->protocol == IPPROTO_TCP ? "tcp" : "udp");
		put_amounts(item, *part);
	}
	if (view_rate(view, service, backend, &rate))
		put_amounts(json_put_object(o, "rate"), rate);
}

static void put_counters(struct json_object *o, const char *key, const struct counters *counters)
{
	struct json_object *values = json_put_object(o, key);

	for_each(counter, counters->items, counters->count)
		json_put_uint(values, counter->name, counter->value);
}

static struct json_object *layout_json(const struct layout *layout)
{
	struct json_object *o = layout_with_key_json(layout);

	json_put_uint(o, "cid-length", layout->cid_len);
	json_put_uint(o, "packets", layout->packets);
	json_put_uint(o, "unknown-ids", layout->unknown_ids);
	if (layout->idle_ms != NEVER)
		json_put_uint(o, "idle-ms", layout->idle_ms);
	return o;
}

/* Each move that was tried, with whether the server followed it. */
static void put_moves(struct json_object *o, struct moves moves)
{
	struct json_object *follows = json_put_object(o, "follows");

	for (int i = 0; move_names[i]; i++)
		if (moves.tried & 1 << i)
			json_put_bool(follows, move_names[i], moves.followed & 1 << i);
}

static struct json_object *backend_json(const struct view *view, const struct service *service,
					const struct backend *b)
{
	struct json_object *o = settings_json(backend_settings, b, ALL_SETTINGS), *usages;

	json_put_text(o, "owner", backend_is_files(b) ? QLB_FILE_OWNER : b->owner);
	json_put_uint(o, "zone", b->zone);
	json_put_uint(o, "state-age-ms", b->state_age_ms);
	json_put_uint(o, "idle-ms", b->idle_ms);
	json_put_text(o, "health", words_at(health_names, b->health));
	json_put_bool(o, "health-stale", b->health_stale);
	json_put_bool(o, "waiting", b->waiting);
	if (b->health_age_ms != NEVER)
		json_put_uint(o, "health-age-ms", b->health_age_ms);
	json_put_text(o, "health-detail", b->health_detail);
	json_put_bool(o, "ejected", b->ejection);
	if (b->ejection)
		json_put_text(o, "ejection", words_at(ejection_names, b->ejection));
	if (service->slow_start_ms)
		json_put_uint(o, "slow-start-percent", b->slow_start_percent);
	if (service->placement == QLB_PLACEMENT_LEAST_CONNECTIONS)
		json_put_uint(o, "connections", b->connections);
	json_put_text(o, "cid-check", words_at(cid_check_names, b->cid_check));
	json_put_traits(o, &b->traits);
	json_put_bool(o, "searchable", b->searchable);
	put_moves(o, b->moves);
	if (b->cid_limit)
		json_put_uint(o, "cid-limit", b->cid_limit);
	if (b->idle_timeout_ms)
		json_put_uint(o, "idle-timeout-ms", b->idle_timeout_ms);
	json_put_uint(o, "handshakes-sent", b->handshakes_sent);
	json_put_uint(o, "handshakes-answered", b->handshakes_answered);
	put_traffic(o, view, service, b);
	usages = json_put_array(o, "usage");
	for_each(usage, b->usage, b->n_usage) {
		struct json_object *item = json_append_object(usages);

		json_put_text(item, "format", words_at(format_names, usage->format));
		json_put_uint(item, "config-id", usage->config_id);
		json_put_uint(item, "packets", usage->packets);
		json_put_uint(item, "idle-ms", usage->idle_ms);
	}
	return o;
}

static void put_discovery(struct json_object *o, const struct service *s)
{
	json_put_bool(o, "stale", s->discovery.stale);
	if (s->discovery.age_ms != NEVER)
		json_put_uint(o, "age-ms", s->discovery.age_ms);
	json_put_text(o, "detail", s->discovery.detail);
}

static void put_xdp(struct json_object *o, const struct service *s)
{
	uint64_t seen = counters_sum(&s->xdp), served = counter_value(&s->xdp, "served");

	put_counters(o, "xdp", &s->xdp);
	if (seen)
		json_object_object_add(o, "xdp-share",
				       json_object_new_double((double)served / seen));
}

/* Without its backends. */
static struct json_object *service_json(const struct view *view, const struct service *s)
{
	struct json_object *o = service_settings_json(s, ALL_SETTINGS);
	struct json_object *tables, *layouts;

	json_put_text(o, "path", service_goes_fast(s) ? "fast" : "normal");
	json_put_text(o, "fast-path-obstacle", s->fast_path_obstacle);
	put_traffic(o, view, s, NULL);
	put_counters(o, "routed", &s->routed);
	put_counters(o, "dropped", &s->dropped);
	put_counters(o, "events", &s->events);
	put_xdp(o, s);
	if (service_discovers(s))
		put_discovery(json_put_object(o, "discovery"), s);
	tables = json_put_object(o, "tables");
	for_each(table, s->tables, s->n_tables) {
		struct json_object *item = json_put_object(tables, table->name);

		json_put_uint(item, "entries", table->entries);
		json_put_uint(item, "limit", table->limit);
	}
	layouts = json_put_array(o, "cid-layouts");
	for_each(layout, s->layouts, s->n_layouts)
		json_object_array_add(layouts, layout_json(layout));
	return o;
}

/* As a tree, the state would take over ten times its own memory. */
void show_json(const struct view *view, bool indented)
{
	const struct config *state = view->state;
	struct json_object *root = settings_json(config_settings, state, ALL_SETTINGS);
	struct json_stream out = { .indented = indented };

	json_put_text(root, "version", state->version);
	json_put_uint(root, "generation", state->generation);
	json_put_xdp_devices(root, state);
	json_stream_open(&out, NULL, root);
	json_stream_open(&out, "services", json_object_new_object());
	for_each(s, state->services, state->n_services) {
		json_stream_open(&out, s->name, service_json(view, s));
		json_stream_open(&out, "backends", json_object_new_object());
		for_each(backend, s->backends, s->n_backends)
			json_stream_put(&out, backend->name, backend_json(view, s, backend));
		json_stream_close(&out);
		json_stream_close(&out);
	}
	json_stream_close(&out);
	json_stream_close(&out);
}
