// SPDX-License-Identifier: GPL-2.0-only
/* Writes the metrics. Dashboards and alerts depend on their names and labels: never rename. */
#include <inttypes.h>
#include <string.h>

#include "common/netlink/conntrack.h"
#include "metrics.h"
#include "names.h"

enum object_kind { PER_HOST, PER_SERVICE, PER_LAYOUT, PER_BACKEND };

/* The metric that is being written, and the object that its samples describe. */
struct cursor {
	FILE *out;
	const struct config *state;
	struct metrics_filter filter;
	const char *metric;
	bool skips_zeros;
	enum object_kind scope;
	size_t service_index, member_index;
	const struct service *service;
	const struct layout *layout;
	const struct backend *backend;
};

static void start(struct cursor *at, enum object_kind scope, const char *metric, const char *help)
{
	*at = (struct cursor){ at->out, at->state, at->filter, metric, at->filter.no_zeros,
			       .scope = scope };
	fprintf(at->out, "# HELP %s %s\n# TYPE %s %s\n", metric, help, metric,
		strstr(metric, "_total") ? "counter" : "gauge");
}

/* Moves to the next service, layout or backend, as the metric's scope has it. */
static bool next(struct cursor *at)
{
	for (; at->service_index < at->state->n_services; at->service_index++) {
		const struct service *s = &at->state->services[at->service_index];
		size_t i = at->member_index++;

		at->service = s;
		at->layout = at->scope == PER_LAYOUT && i < s->n_layouts ? &s->layouts[i] : NULL;
		at->backend = at->scope == PER_BACKEND && i < s->n_backends ?
			      &s->backends[i] : NULL;
		if (at->layout || at->backend || (at->scope == PER_SERVICE && !i))
			return true;
		at->member_index = 0;
	}
	return false;
}

static void put_label(FILE *out, bool *first, const char *name, const char *value)
{
	fputc(*first ? '{' : ',', out);
	fputs(name, out);
	fputs("=\"", out);
	for (const char *c = value; *c; c++) {
		if (*c == '"' || *c == '\\' || *c == '\n')
			fputc('\\', out);
		fputc(*c == '\n' ? 'n' : *c, out);
	}
	fputc('"', out);
	*first = false;
}

/* Further labels follow as names and values, up to a NULL. */
static __attribute__((__sentinel__)) void sample(const struct cursor *at, uint64_t value, ...)
{
	bool first = true;
	const char *name;
	va_list labels;

	if (!value && at->skips_zeros)
		return;
	fputs(at->metric, at->out);
	if (at->service)
		put_label(at->out, &first, "service", at->service->name);
	if (at->backend)
		put_label(at->out, &first, "backend", at->backend->name);
	if (at->layout) {
		put_label(at->out, &first, "format", words_at(format_names, at->layout->format));
		put_label(at->out, &first, "config_id", text_format("%u", at->layout->config_id).s);
	}
	va_start(labels, value);
	while ((name = va_arg(labels, const char *)))
		put_label(at->out, &first, name, va_arg(labels, const char *));
	va_end(labels);
	fprintf(at->out, "%s %" PRIu64 "\n", first ? "" : "}", value);
}

static void write_traffic(const struct cursor *at, bool bytes)
{
	const struct traffic_list *list = at->backend ? &at->backend->traffic :
							&at->service->traffic;

	for_each(part, list->items, list->count) {
		const char *protocol = part->protocol == IPPROTO_TCP ? "tcp" : "udp";
		const char *family = part->family == AF_INET ? "ipv4" : "ipv6";

		sample(at, bytes ? part->in_bytes : part->in_packets, "family", family, "protocol",
		       protocol, "direction", "in", NULL);
		sample(at, bytes ? part->out_bytes : part->out_packets, "family", family,
		       "protocol", protocol, "direction", "out", NULL);
	}
}

static void write_counters(const struct cursor *at, const char *label, const struct counters *list)
{
	for_each(counter, list->items, list->count)
		sample(at, counter->value, label, counter->name, NULL);
}

/* One sample for each word, so that a series does not vanish when the state changes. */
static void write_choice(const struct cursor *at, const char *label, const char *const *words,
			 uint32_t chosen)
{
	for (uint32_t i = 0; words[i]; i++)
		sample(at, i == chosen, label, words[i], NULL);
}

static void write_usage(struct cursor *at)
{
	for_each(layout, at->service->layouts, at->service->n_layouts) {
		uint64_t count = 0;

		for_each(usage, at->backend->usage, at->backend->n_usage)
			if (usage->format == layout->format &&
			    usage->config_id == layout->config_id)
				count = usage->packets;
		at->layout = layout;
		sample(at, count, NULL);
	}
}

static void write_services(struct cursor *at)
{
	start(at, PER_SERVICE, "qlb_service_info", "The service's forwarding mode.");
	while (next(at))
		sample(at, 1, "mode", words_at(mode_names, at->service->mode), NULL);

	start(at, PER_SERVICE, "qlb_service_packets_total",
	      "Packets forwarded from clients (in) and to them (out).");
	while (next(at))
		write_traffic(at, false);

	start(at, PER_SERVICE, "qlb_service_bytes_total",
	      "Bytes of whole IP packets forwarded from clients (in) and to them (out).");
	while (next(at))
		write_traffic(at, true);

	start(at, PER_SERVICE, "qlb_service_usable_backends",
	      "Backends that are active, have a weight and are neither unhealthy nor waiting.");
	at->skips_zeros = false;
	while (next(at)) {
		uint64_t count = 0;

		for_each(backend, at->service->backends, at->service->n_backends)
			count += backend_is_usable(backend);
		sample(at, count, NULL);
	}

	start(at, PER_SERVICE, "qlb_routed_packets_total",
	      "QUIC packets, by the rule that chose their backend.");
	while (next(at))
		write_counters(at, "rule", &at->service->routed);

	start(at, PER_SERVICE, "qlb_dropped_packets_total", "Packets dropped, by reason.");
	while (next(at))
		write_counters(at, "reason", &at->service->dropped);

	start(at, PER_SERVICE, "qlb_events_total",
	      "What else happened to packets, such as a table miss or a split batch.");
	while (next(at))
		write_counters(at, "event", &at->service->events);

	start(at, PER_SERVICE, "qlb_table_entries", "Entries in a table.");
	while (next(at))
		for_each(table, at->service->tables, at->service->n_tables)
			sample(at, table->entries, "table", table->name, NULL);

	start(at, PER_SERVICE, "qlb_table_capacity", "The most entries that a table may hold.");
	while (next(at))
		for_each(table, at->service->tables, at->service->n_tables)
			sample(at, table->limit, "table", table->name, NULL);
}

static void write_xdp(struct cursor *at)
{
	start(at, PER_SERVICE, "qlb_xdp_packets_total",
	      "Packets that XDP saw: served, or else the reason for which they were passed up.");
	while (next(at))
		write_counters(at, "outcome", &at->service->xdp);
}

static void write_discovery(struct cursor *at)
{
	start(at, PER_SERVICE, "qlb_discovery_stale",
	      "1 if the source of a service's discovered backends has stopped answering.");
	while (next(at))
		if (service_discovers(at->service))
			sample(at, at->service->discovery.stale, NULL);

	start(at, PER_SERVICE, "qlb_discovery_age_seconds",
	      "Time since that source last answered.");
	at->skips_zeros = false;
	while (next(at))
		if (service_discovers(at->service) && at->service->discovery.age_ms != NEVER)
			sample(at, at->service->discovery.age_ms / 1000, NULL);
}

static void write_layouts(struct cursor *at)
{
	start(at, PER_LAYOUT, "qlb_layout_info",
	      "The fingerprint of a CID layout's key; empty if it is plaintext.");
	while (next(at))
		sample(at, 1, "fingerprint",
		       text_hex(at->layout->fingerprint,
				at->layout->keyed ? sizeof(at->layout->fingerprint) : 0).s, NULL);

	start(at, PER_LAYOUT, "qlb_layout_packets_total",
	      "Packets that a CID layout decoded to a backend.");
	while (next(at))
		sample(at, at->layout->packets, NULL);

	start(at, PER_LAYOUT, "qlb_layout_unknown_id_packets_total",
	      "Short-header packets that fitted a CID layout but named no backend.");
	while (next(at))
		sample(at, at->layout->unknown_ids, NULL);
}

static void write_backends(struct cursor *at)
{
	start(at, PER_BACKEND, "qlb_backend_packets_total",
	      "Packets forwarded to a backend (in) and from it (out).");
	while (next(at))
		write_traffic(at, false);

	start(at, PER_BACKEND, "qlb_backend_bytes_total",
	      "Bytes of whole IP packets forwarded to a backend (in) and from it (out).");
	while (next(at))
		write_traffic(at, true);

	start(at, PER_BACKEND, "qlb_backend_layout_packets_total",
	      "Packets that a CID layout decoded to this backend.");
	while (next(at))
		write_usage(at);

	start(at, PER_BACKEND, "qlb_backend_weight", "A backend's share of new connections.");
	while (next(at))
		sample(at, at->backend->weight, NULL);

	start(at, PER_BACKEND, "qlb_backend_state", "1 for the state that the operator has set.");
	while (next(at))
		write_choice(at, "state", state_names, at->backend->state);

	start(at, PER_BACKEND, "qlb_backend_health", "1 for the verdict of the health checks.");
	while (next(at))
		write_choice(at, "health", health_names, at->backend->health);

	start(at, PER_BACKEND, "qlb_backend_health_stale",
	      "1 if the health checks have stopped reporting.");
	while (next(at))
		sample(at, at->backend->health_stale, NULL);

	start(at, PER_BACKEND, "qlb_backend_cid_check",
	      "1 for what the check of a backend's CIDs found.");
	while (next(at))
		write_choice(at, "result", cid_check_names, at->backend->cid_check);
}

static void write_moves(struct cursor *at)
{
	start(at, PER_BACKEND, "qlb_backend_follows_move",
	      "1 if a backend followed qlbd's client through a kind of move, and 0 if it did not.");
	/* A move that has not been tried has no series, so a zero is never left out. */
	at->skips_zeros = false;
	while (next(at))
		for (unsigned int i = 0; move_names[i]; i++)
			if (at->backend->moves.tried & 1 << i)
				sample(at, at->backend->moves.followed >> i & 1, "move",
				       move_names[i], NULL);
}

static void write_handshakes(struct cursor *at)
{
	start(at, PER_BACKEND, "qlb_backend_handshakes_sent_total",
	      "Clients' handshakes that a backend was sent, where its replies cross this host.");
	while (next(at))
		sample(at, at->backend->handshakes_sent, NULL);

	start(at, PER_BACKEND, "qlb_backend_handshakes_answered_total",
	      "Those to which the backend replied.");
	/* A backend that answers none is the one to notice, so its zero is never left out. */
	at->skips_zeros = false;
	while (next(at))
		if (at->backend->handshakes_sent || !at->filter.no_zeros)
			sample(at, at->backend->handshakes_answered, NULL);
}

static void write_placement(struct cursor *at)
{
	start(at, PER_BACKEND, "qlb_backend_ejected",
	      "1 for the reason for which qlbd has ejected a backend that passes its checks.");
	while (next(at))
		for (uint32_t i = QLB_EJECTION_NONE + 1; ejection_names[i]; i++)
			sample(at, i == at->backend->ejection, "reason", ejection_names[i], NULL);

	start(at, PER_BACKEND, "qlb_backend_connections",
	      "A backend's connections, where least-connections counts them.");
	while (next(at))
		if (at->service->placement == QLB_PLACEMENT_LEAST_CONNECTIONS)
			sample(at, at->backend->connections, NULL);

	start(at, PER_BACKEND, "qlb_backend_slow_start_percent",
	      "How much of a backend's weight applies, in a service that has slow-start.");
	at->skips_zeros = false;
	while (next(at))
		if (at->service->slow_start_ms)
			sample(at, at->backend->slow_start_percent, NULL);
}

void metrics_write(FILE *out, const struct config *state, struct metrics_filter filter)
{
	struct cursor at = { .out = out, .state = state, .filter = filter };

	start(&at, PER_HOST, "qlb_module_info", "The kernel module's version.");
	sample(&at, 1, "version", state->version, NULL);
	start(&at, PER_HOST, "qlb_config_generation",
	      "Rises with each change of the configuration.");
	sample(&at, state->generation, NULL);
	start(&at, PER_HOST, "qlb_conntrack_max", "The host's nf_conntrack_max, which qlb shares.");
	sample(&at, conntrack_setting("max"), NULL);
	write_services(&at);
	write_xdp(&at);
	write_discovery(&at);
	write_layouts(&at);
	if (filter.no_backends)
		return;
	write_backends(&at);
	write_moves(&at);
	write_handshakes(&at);
	write_placement(&at);
}
