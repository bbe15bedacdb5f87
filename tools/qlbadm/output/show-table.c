// SPDX-License-Identifier: GPL-2.0-only
/* show's table, with a line for each backend. Only the last column may hold spaces. */
#include <inttypes.h>
#include <libsmartcols.h>

#include "../../../module/rules/settings.h"
#include "common/model/names.h"
#include "show.h"

enum column {
	SERVICE, BACKEND, ADDRESS, STATE, HEALTH, WEIGHT, BACKUP, PACKETS_IN, PACKETS_OUT, ANSWERED,
	QUIET, OWNER, DETAIL, COLUMNS
};

static const struct {
	const char *name;
	int flags;
} columns[COLUMNS] = {
	[SERVICE]	= { "SERVICE", 0 },
	[BACKEND]	= { "BACKEND", 0 },
	[ADDRESS]	= { "ADDRESS", 0 },
	[STATE]		= { "STATE", 0 },
	[HEALTH]	= { "HEALTH", 0 },
	[WEIGHT]	= { "WEIGHT", SCOLS_FL_RIGHT },
	[BACKUP]	= { "BACKUP", 0 },
	[PACKETS_IN]	= { "IN", SCOLS_FL_RIGHT },
	[PACKETS_OUT]	= { "OUT", SCOLS_FL_RIGHT },
	[ANSWERED]	= { "ANSWERED", SCOLS_FL_RIGHT },
	[QUIET]		= { "QUIET", SCOLS_FL_RIGHT },
	[OWNER]		= { "OWNER", 0 },
	[DETAIL]	= { "DETAIL", 0 },
};

__printf(3, 4) static void put(struct libscols_line *line, enum column column,
			       const char *format, ...)
{
	struct long_text cell;

	format_arguments(cell.s, format);
	scols_line_set_data(line, column, *cell.s ? cell.s : "-");
}

static const char *health_word(const struct backend *b)
{
	return b->waiting && b->health != QLB_HEALTH_UNHEALTHY ? "waiting" :
								 words_at(health_names, b->health);
}

static void put_backend(struct libscols_line *line, const struct view *view,
			const struct service *service, const struct backend *b)
{
	struct traffic traffic = traffic_total(&b->traffic);
	const char *per = view_rate(view, service, b, &traffic) ? "/s" : "";
	struct long_text addresses = {};

	for_each(address, b->addresses, b->n_addresses)
		text_add(&addresses, ",", "%s", address_text(address).s);
	put(line, SERVICE, "%s", service->name);
	put(line, BACKEND, "%s", b->name);
	put(line, ADDRESS, "%s", addresses.s);
	put(line, STATE, "%s", words_at(state_names, b->state));
	put(line, HEALTH, "%s%s", health_word(b), b->health_stale ? ",stale" : "");
	put(line, WEIGHT, "%u", b->weight);
	put(line, BACKUP, "%s", b->backup ? "yes" : "no");
	put(line, PACKETS_IN, "%" PRIu64 "%s", traffic.in_packets, per);
	put(line, PACKETS_OUT, "%" PRIu64 "%s", traffic.out_packets, per);
	put(line, ANSWERED, "%s",
	    b->handshakes_sent ? percent_text(b->handshakes_answered, b->handshakes_sent).s : "");
	put(line, QUIET, "%s", b->used ? text_format("%" PRIu64 "s", b->idle_ms / 1000).s : "");
	put(line, OWNER, "%s", backend_is_files(b) ? QLB_FILE_OWNER : b->owner);
	put(line, DETAIL, "%s", text_escape(b->health_detail ?: "").s);
}

void show_table(const struct view *view)
{
	struct libscols_table *table = checked(scols_new_table());

	/* The cells are escaped already, and none is cut to fit a terminal. */
	scols_table_enable_noencoding(table, true);
	scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER);
	for_each(column, columns, COLUMNS)
		checked(scols_table_new_column(table, column->name, 0, column->flags));
	for_each(service, view->state->services, view->state->n_services)
		for_each(backend, service->backends, service->n_backends)
			put_backend(checked(scols_table_new_line(table, NULL)), view, service,
				    backend);
	if (scols_table_is_empty(table))
		puts(view->only_unhealthy ? "no unhealthy backends" : "no backends");
	else
		scols_print_table(table);
	scols_unref_table(table);
}
