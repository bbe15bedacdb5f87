// SPDX-License-Identifier: GPL-2.0-only
/* Writes the metrics. Dashboards and alerts depend on their names and labels: never rename. */
#include <inttypes.h>
#include <stdarg.h>

#include "metrics.h"
#include "names.h"

/* The metric that is being written, and the object that its samples describe. */
struct cursor {
	FILE *out;
	const char *metric;
	const struct config *state;
	const struct service *service;
	const struct layout *layout;
	const struct backend *backend;
};

enum scope { PER_HOST, PER_SERVICE, PER_LAYOUT, PER_BACKEND };

struct metric {
	const char *name;
	const char *type;
	enum scope scope;
	void (*write)(const struct cursor *at);
	const char *help;
};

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

static void packets(const struct cursor *at)
{
	write_traffic(at, false);
}

static void bytes(const struct cursor *at)
{
	write_traffic(at, true);
}

static void module_info(const struct cursor *at)
{
	sample(at, 1, "version", at->state->version, NULL);
}

static void generation(const struct cursor *at)
{
	sample(at, at->state->generation, NULL);
}

static void service_info(const struct cursor *at)
{
	sample(at, 1, "mode", words_at(mode_names, at->service->mode), NULL);
}

static void usable_backends(const struct cursor *at)
{
	uint64_t count = 0;

	for_each(backend, at->service->backends, at->service->n_backends)
		count += backend_is_usable(backend);
	sample(at, count, NULL);
}

static void routed(const struct cursor *at)
{
	write_counters(at, "rule", &at->service->routed);
}

static void dropped(const struct cursor *at)
{
	write_counters(at, "reason", &at->service->dropped);
}

static void events(const struct cursor *at)
{
	write_counters(at, "event", &at->service->events);
}

static void table_entries(const struct cursor *at)
{
	for_each(table, at->service->tables, at->service->n_tables)
		sample(at, table->entries, "table", table->name, NULL);
}

static void table_capacity(const struct cursor *at)
{
	for_each(table, at->service->tables, at->service->n_tables)
		sample(at, table->limit, "table", table->name, NULL);
}

static void layout_info(const struct cursor *at)
{
	const struct layout *layout = at->layout;

	sample(at, 1, "fingerprint",
	       text_hex(layout->fingerprint, layout->keyed ? sizeof(layout->fingerprint) : 0).s,
	       NULL);
}

static void layout_packets(const struct cursor *at)
{
	sample(at, at->layout->packets, NULL);
}

static void unknown_ids(const struct cursor *at)
{
	sample(at, at->layout->unknown_ids, NULL);
}

static void layout_usage(const struct cursor *backend)
{
	struct cursor at = *backend;

	for_each(layout, at.service->layouts, at.service->n_layouts) {
		uint64_t count = 0;

		for_each(usage, at.backend->usage, at.backend->n_usage)
			if (usage->format == layout->format &&
			    usage->config_id == layout->config_id)
				count = usage->packets;
		at.layout = layout;
		sample(&at, count, NULL);
	}
}

static void weight(const struct cursor *at)
{
	sample(at, at->backend->weight, NULL);
}

static void backend_state(const struct cursor *at)
{
	write_choice(at, "state", state_names, at->backend->state);
}

static void health(const struct cursor *at)
{
	write_choice(at, "health", health_names, at->backend->health);
}

static void health_stale(const struct cursor *at)
{
	sample(at, at->backend->health_stale, NULL);
}

static void cid_check(const struct cursor *at)
{
	write_choice(at, "result", cid_check_names, at->backend->cid_check);
}

static const struct metric metrics[] = {
	{ "qlb_module_info", "gauge", PER_HOST, module_info,
	  "The kernel module's version." },
	{ "qlb_config_generation", "gauge", PER_HOST, generation,
	  "Rises with each change of the configuration." },
	{ "qlb_service_info", "gauge", PER_SERVICE, service_info,
	  "The service's forwarding mode." },
	{ "qlb_service_packets_total", "counter", PER_SERVICE, packets,
	  "Packets forwarded from clients (in) and to them (out)." },
	{ "qlb_service_bytes_total", "counter", PER_SERVICE, bytes,
	  "Bytes of whole IP packets forwarded from clients (in) and to them (out)." },
	{ "qlb_service_usable_backends", "gauge", PER_SERVICE, usable_backends,
	  "Backends that are active, have a weight and are not unhealthy." },
	{ "qlb_routed_packets_total", "counter", PER_SERVICE, routed,
	  "QUIC packets, by the rule that chose their backend." },
	{ "qlb_dropped_packets_total", "counter", PER_SERVICE, dropped,
	  "Packets dropped, by reason." },
	{ "qlb_events_total", "counter", PER_SERVICE, events,
	  "What else happened to packets, such as a table miss or a split batch." },
	{ "qlb_table_entries", "gauge", PER_SERVICE, table_entries,
	  "Entries in a table." },
	{ "qlb_table_capacity", "gauge", PER_SERVICE, table_capacity,
	  "The most entries that a table may hold." },
	{ "qlb_layout_info", "gauge", PER_LAYOUT, layout_info,
	  "The fingerprint of a CID layout's key; empty if it is plaintext." },
	{ "qlb_layout_packets_total", "counter", PER_LAYOUT, layout_packets,
	  "Packets that a CID layout decoded to a backend." },
	{ "qlb_layout_unknown_id_packets_total", "counter", PER_LAYOUT, unknown_ids,
	  "Short-header packets that fitted a CID layout but named no backend." },
	{ "qlb_backend_packets_total", "counter", PER_BACKEND, packets,
	  "Packets forwarded to a backend (in) and from it (out)." },
	{ "qlb_backend_bytes_total", "counter", PER_BACKEND, bytes,
	  "Bytes of whole IP packets forwarded to a backend (in) and from it (out)." },
	{ "qlb_backend_layout_packets_total", "counter", PER_BACKEND, layout_usage,
	  "Packets that a CID layout decoded to this backend." },
	{ "qlb_backend_weight", "gauge", PER_BACKEND, weight,
	  "A backend's share of new connections." },
	{ "qlb_backend_state", "gauge", PER_BACKEND, backend_state,
	  "1 for the state that the operator has set." },
	{ "qlb_backend_health", "gauge", PER_BACKEND, health,
	  "1 for the verdict of the health checks." },
	{ "qlb_backend_health_stale", "gauge", PER_BACKEND, health_stale,
	  "1 if the health checks have stopped reporting." },
	{ "qlb_backend_cid_check", "gauge", PER_BACKEND, cid_check,
	  "1 for what the check of a backend's CIDs found." },
};

static void write_service(const struct metric *metric, struct cursor at)
{
	const struct service *service = at.service;

	if (metric->scope == PER_LAYOUT) {
		for_each(layout, service->layouts, service->n_layouts) {
			at.layout = layout;
			metric->write(&at);
		}
	} else if (metric->scope == PER_BACKEND) {
		for_each(backend, service->backends, service->n_backends) {
			at.backend = backend;
			metric->write(&at);
		}
	} else {
		metric->write(&at);
	}
}

void metrics_write(FILE *out, const struct config *state)
{
	for (const struct metric *m = metrics; m < metrics + ARRAY_SIZE(metrics); m++) {
		struct cursor at = { .out = out, .metric = m->name, .state = state };

		fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", m->name, m->help, m->name, m->type);
		if (m->scope == PER_HOST) {
			m->write(&at);
			continue;
		}
		for_each(service, state->services, state->n_services) {
			at.service = service;
			write_service(m, at);
		}
	}
}
