// SPDX-License-Identifier: GPL-2.0-only
/* metrics: prints what qlbd serves. */
#include "command.h"
#include "common/model/metrics.h"

static int metrics(struct call *call)
{
	int ret;

	if (call->json)
		return show_command.run(call);
	ret = call_read_state(call, NULL, NULL);
	if (!ret)
		metrics_write(stdout, &call->state);
	return ret;
}

const struct command metrics_command = {
	.name = "metrics",
	.summary = "print counters and health for Prometheus",
	.details = "This is the text that qlbd serves at /metrics; --json is as for show.",
	.examples = "qlbadm metrics | grep qlb_dropped",
	.run = metrics,
};
