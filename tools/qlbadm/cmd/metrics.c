// SPDX-License-Identifier: GPL-2.0-only
/* metrics: prints what qlbd serves. */
#include "command.h"
#include "common/model/metrics.h"

static int metrics(struct call *call)
{
	struct metrics_filter filter = {
		.no_backends = call_switch(call, "no-backends"),
		.no_zeros = call_switch(call, "no-zeros"),
	};
	int ret;

	if (call->json && (filter.no_backends || filter.no_zeros))
		return call_misuse(call, "--json prints everything, as for show");
	if (call->json)
		return show_command.run(call);
	ret = call_read_state(call, NULL, NULL);
	if (!ret)
		metrics_write(stdout, &call->state, filter);
	return ret;
}

const struct command metrics_command = {
	.name = "metrics",
	.summary = "print counters and health for Prometheus",
	.details = "This is the text that qlbd serves at /metrics; --json is as for show.",
	.flags = (const struct flag[]){
		{ "no-backends", NULL, "leave out each backend's series", false },
		{ "no-zeros", NULL, "leave out series that are zero", false },
		{}
	},
	.examples = "qlbadm metrics | grep qlb_dropped",
	.run = metrics,
};
