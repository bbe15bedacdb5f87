// SPDX-License-Identifier: GPL-2.0-only
/* show: reads the running state, once or at an interval. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "command.h"
#include "common/util/duration.h"
#include "qlbadm/output/show.h"

static bool is_unhealthy(const struct backend *backend)
{
	return backend->health == QLB_HEALTH_UNHEALTHY;
}

static int read_frame(struct call *call)
{
	bool only_unhealthy = call_switch(call, "unhealthy");
	int ret = call_read_state(call, call->args[0], call->args[1]);

	if (ret || !only_unhealthy)
		return ret;
	for_each(service, call->state.services, call->state.n_services)
		service_keep_backends(service, is_unhealthy);
	config_remove_empty_services(&call->state);
	return 0;
}

static void print_text(const struct call *call, const struct view *view)
{
	if (call_switch(call, "table"))
		show_table(view);
	else
		show_text(view);
}

static int print_frame(struct call *call, const struct view *view)
{
	if (call->json) {
		show_json(view, false);
	} else {
		fputs(isatty(STDOUT_FILENO) ? "\033[H\033[2J" : view->earlier ? "\n" : "", stdout);
		print_text(call, view);
	}
	return output_flush(&call->err);
}

static int watch(struct call *call, struct view view, uint32_t interval_ms, uint32_t frames)
{
	struct timespec interval = { interval_ms / 1000, interval_ms % 1000 * 1000000 };
	uint64_t read_at = monotonic_ms();
	struct config earlier = {};
	int ret = print_frame(call, &view);

	view.earlier = &earlier;
	while (!ret && (!frames || --frames)) {
		nanosleep(&interval, NULL);
		earlier = call->state;
		call->state = (struct config){};
		ret = read_frame(call);
		view.elapsed_ms = monotonic_ms() - read_at;
		read_at += view.elapsed_ms;
		ret = ret ?: print_frame(call, &view);
		config_free(&earlier);
	}
	return ret;
}

static int show(struct call *call)
{
	uint32_t interval_ms = node_duration(call_flag(call, "interval"),
					     100, QLB_TIMEOUT_MAX, 1000);
	uint32_t frames = node_uint(call_flag(call, "count"), 1, UINT32_MAX, 0);
	bool watching = call_switch(call, "watch") || call_flag(call, "interval") || frames;
	struct view view = { &call->state, .only_unhealthy = call_switch(call, "unhealthy") };
	int ret;

	if (call_switch(call, "table") && call->json)
		return call_misuse(call, "--table and --json exclude each other");
	ret = read_frame(call);
	if (ret)
		return ret;
	if (watching)
		return watch(call, view, interval_ms, frames);
	if (call->json)
		show_json(&view, isatty(STDOUT_FILENO));
	else
		print_text(call, &view);
	return 0;
}

const struct command show_command = {
	.name = "show",
	.args = "[SERVICE [BACKEND]]",
	.max_args = 2,
	.summary = "services, backends, state and counters",
	.details = "This is what qlbadm does without a command. Defaults and counters at zero are left\n"
		   "out, except with --json.",
	.flags = (const struct flag[]){
		{ "table", NULL, "one line for each backend", false },
		{ "unhealthy", NULL, "only the backends that fail their check", false },
		{ "watch", NULL, "repeat, with rates", false },
		{ "interval", "DURATION", "how often; 1s by default", false },
		{ "count", "N", "stop after this many times", false },
		{}
	},
	.examples = "qlbadm\n"
		    "qlbadm show --table --unhealthy\n"
		    "qlbadm show web be1 --watch\n"
		    "qlbadm show --json | jq '.services.web.backends[].state'",
	.run = show,
};
