// SPDX-License-Identifier: GPL-2.0-only
/* show's output for people. */
#include <inttypes.h>
#include <stdio.h>

#include "changes.h"
#include "common/model/names.h"
#include "common/util/duration.h"
#include "show-xdp.h"
#include "show.h"
#include "qlbadm/file/layout-codec.h"
#include "settings.h"

enum indent { SERVICE_FIELD = 2, MEMBER_FIELD = 4 };

static void start_field(enum indent indent, const char *name)
{
	printf("%*s%s: ", indent, "", styled(STYLE_BOLD, name).s);
}

/* Frees @settings. */
static void print_settings(enum indent indent, struct json_object *settings)
{
	struct json_object_iter it;

	json_object_object_foreachC(settings, it) {
		start_field(indent, it.key);
		puts(value_text(it.val).s);
	}
	json_object_put(settings);
}

static void print_amounts(enum indent indent, const char *name, struct traffic t, const char *per)
{
	start_field(indent, name);
	printf("%s%s in (%s%s), %s%s out (%s%s)\n",
	       bytes_text(t.in_bytes).s, per, count_text(t.in_packets, "packet").s, per,
	       bytes_text(t.out_bytes).s, per, count_text(t.out_packets, "packet").s, per);
}

/* The service's own if @backend is NULL. */
static void print_traffic(const struct view *view, const struct service *service,
			  const struct backend *backend)
{
	const struct traffic_list *list = backend ? &backend->traffic : &service->traffic;
	enum indent indent = backend ? MEMBER_FIELD : SERVICE_FIELD;
	struct traffic tcp = traffic_sum(list, 0, IPPROTO_TCP), rate;

	print_amounts(indent, "traffic", traffic_total(list), "");
	if (tcp.in_packets)
		print_amounts(indent, "of which TCP", tcp, "");
	if (view_rate(view, service, backend, &rate))
		print_amounts(indent, "rate", rate, "/s");
}

static void print_list(enum indent indent, const char *name, const struct long_text *list)
{
	if (!*list->s)
		return;
	start_field(indent, name);
	puts(list->s);
}

/* Those that are not zero, but for one called @except. */
static void print_counters(const char *name, const struct counters *counters, const char *except)
{
	struct long_text list = {};

	for_each(counter, counters->items, counters->count)
		if (counter->value && strcmp(counter->name, except))
			text_add(&list, ", ", "%" PRIu64 " %s", counter->value, counter->name);
	print_list(SERVICE_FIELD, name, &list);
}

static void print_xdp(const struct service *service)
{
	uint64_t seen = counters_sum(&service->xdp);

	if (!seen)
		return;
	start_field(SERVICE_FIELD, "xdp");
	printf("served %s of %s\n", percent_text(counter_value(&service->xdp, "served"), seen).s,
	       count_text(seen, "packet").s);
	print_counters("passed up", &service->xdp, "served");
}

static void print_path(const struct service *service)
{
	start_field(SERVICE_FIELD, "path");
	if (service->fast_path_obstacle)
		printf("normal, because %s\n", text_escape(service->fast_path_obstacle).s);
	else
		puts(service_goes_fast(service) ? "fast" : "normal");
}

static void print_discovery(const struct service *service)
{
	if (!service_discovers(service))
		return;
	start_field(SERVICE_FIELD, "discovery");
	if (service->discovery.stale)
		printf("%s, ", styled(STYLE_RED, "stale").s);
	if (service->discovery.age_ms == NEVER)
		fputs("no answer yet", stdout);
	else
		printf("last answered %s ago", duration_rough(service->discovery.age_ms).s);
	if (service->discovery.detail)
		printf(" (%s)", text_escape(service->discovery.detail).s);
	putchar('\n');
}

static void print_tables(const struct service *service)
{
	struct long_text list = {};

	for_each(table, service->tables, service->n_tables)
		if (table->entries)
			text_add(&list, ", ", "%u of %u %s",
				 table->entries, table->limit, table->name);
	print_list(SERVICE_FIELD, "tables", &list);
}

static void print_layout(const struct layout *l)
{
	printf("\n  %s: %s\n", styled(STYLE_YELLOW, "layout").s, layout_text(l).s);
	start_field(MEMBER_FIELD, "lengths");
	printf("CID %u, server ID %u", l->cid_len, l->server_id_len);
	if (l->nonce_len)
		printf(", nonce %u", l->nonce_len);
	putchar('\n');

	start_field(MEMBER_FIELD, "key");
	if (l->keyed)
		printf("%s (fingerprint %s)\n", text_escape(l->key_file).s,
		       text_hex(l->fingerprint, sizeof(l->fingerprint)).s);
	else
		puts("none (plaintext)");

	start_field(MEMBER_FIELD, "decoded");
	fputs(count_text(l->packets, "packet").s, stdout);
	if (l->idle_ms != NEVER)
		printf(", the last %s ago", duration_rough(l->idle_ms).s);
	if (l->unknown_ids)
		printf("; %" PRIu64 " had an unknown ID", l->unknown_ids);
	putchar('\n');
}

static void print_health(const struct backend *b)
{
	const char *health = words_at(health_names, b->health);

	if (b->waiting) {
		start_field(MEMBER_FIELD, "health");
		printf("%s for its first passed check\n", styled(STYLE_YELLOW, "waiting").s);
	}
	if (b->health_age_ms == NEVER)
		return;
	start_field(MEMBER_FIELD, "health");
	fputs(styled(b->health == QLB_HEALTH_UNHEALTHY ? STYLE_RED : STYLE_GREEN, health).s,
	      stdout);
	if (b->health_detail)
		printf(" (%s)", text_escape(b->health_detail).s);
	if (b->health_stale)
		printf(", but %s: qlbd last reported %s ago", styled(STYLE_RED, "stale").s,
		       duration_rough(b->health_age_ms).s);
	putchar('\n');

	if (b->cid_check == QLB_CID_CHECK_UNCHECKED)
		return;
	start_field(MEMBER_FIELD, "cid-check");
	puts(styled(b->cid_check == QLB_CID_CHECK_OK ? STYLE_GREEN : STYLE_RED,
		    words_at(cid_check_names, b->cid_check)).s);
}

static void print_traits(const struct backend *b)
{
	if (!b->traits.known && !b->searchable)
		return;
	start_field(MEMBER_FIELD, "traits");
	if (b->traits.known)
		printf("CID length %u, stray answer %s, ", b->traits.cid_length,
		       words_at(stray_answer_names, b->traits.stray_answer));
	puts(b->searchable ? "searchable" : "not searchable");
}

static void print_moves(const char *name, unsigned int moves)
{
	struct long_text list = {};

	for (int i = 0; move_names[i]; i++)
		if (moves & 1 << i)
			text_add(&list, ", ", "%s", move_names[i]);
	print_list(MEMBER_FIELD, name, &list);
}

static void print_backend(const struct view *view, const struct service *service,
			  const struct backend *b)
{
	struct json_object *settings = settings_json(backend_settings, b, OWN_SETTINGS);
	const char *state = words_at(state_names, b->state);

	printf("\n  %s: %s\n", styled(STYLE_YELLOW, "backend").s, b->name);
	json_object_object_del(settings, "state");
	print_settings(MEMBER_FIELD, settings);
	start_field(MEMBER_FIELD, "state");
	if (b->state == QLB_STATE_ACTIVE)
		puts(state);
	else
		printf("%s for %s, quiet for %s\n", styled(STYLE_RED, state).s,
		       duration_rough(b->state_age_ms).s, duration_rough(b->idle_ms).s);
	print_health(b);
	if (b->slow_start_percent < 100) {
		start_field(MEMBER_FIELD, "slow start");
		printf("at %u%% of its weight\n", b->slow_start_percent);
	}
	if (service->placement == QLB_PLACEMENT_LEAST_CONNECTIONS) {
		start_field(MEMBER_FIELD, "connections");
		printf("%u\n", b->connections);
	}
	print_traits(b);
	print_moves("follows", b->moves.tried & b->moves.followed);
	print_moves("loses", moves_lost(b->moves));
	if (b->idle_timeout_ms) {
		start_field(MEMBER_FIELD, "idle timeout");
		puts(duration_text(b->idle_timeout_ms).s);
	}
	print_traffic(view, service, b);
	if (b->handshakes_sent) {
		start_field(MEMBER_FIELD, "handshakes");
		printf("%" PRIu64 " sent, %" PRIu64 " answered\n", b->handshakes_sent,
		       b->handshakes_answered);
	}

	for_each(usage, b->usage, b->n_usage) {
		if (!usage->packets)
			continue;
		start_field(MEMBER_FIELD, "decoded");
		printf("%s by layout %s, the last %s ago\n", count_text(usage->packets, "packet").s,
		       layout_id_text(usage->format, usage->config_id).s,
		       duration_rough(usage->idle_ms).s);
	}
}

static void print_service(const struct view *view, const struct service *service)
{
	struct json_object *settings = settings_json(service_settings, service, OWN_SETTINGS);

	printf("%s: %s\n", styled(STYLE_GREEN, "service").s, service->name);
	json_put_text(settings, "mode", words_at(mode_names, service->mode));
	print_settings(SERVICE_FIELD, settings);
	print_path(service);
	print_discovery(service);
	print_traffic(view, service, NULL);
	print_counters("routed", &service->routed, "");
	print_counters("dropped", &service->dropped, "");
	print_counters("events", &service->events, "");
	print_xdp(service);
	print_tables(service);
	for_each(layout, service->layouts, service->n_layouts)
		print_layout(layout);
	for_each(backend, service->backends, service->n_backends)
		print_backend(view, service, backend);
}

void show_text(const struct view *view)
{
	show_xdp_devices(view->state);
	if (view->state->n_xdp)
		putchar('\n');
	if (!view->state->n_services)
		puts(view->only_unhealthy ? "no unhealthy backends" : "no services");
	for_each(service, view->state->services, view->state->n_services) {
		if (service != view->state->services)
			putchar('\n');
		print_service(view, service);
	}
}
