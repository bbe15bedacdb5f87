// SPDX-License-Identifier: GPL-2.0-only
#include <stdio.h>

#include "command.h"
#include "qlbadm/output/json.h"

static int ready(struct call *call)
{
	int ret = call_read_state(call, call->args[0], NULL);
	const struct service *service = call->state.services;
	struct json_object *report;
	size_t usable = 0;

	if (ret)
		return ret;
	for_each(b, service->backends, service->n_backends)
		usable += backend_is_usable(b);

	if (call->json) {
		report = json_object_new_object();
		json_put_text(report, "service", service->name);
		json_put_bool(report, "ready", usable);
		json_put_uint(report, "usable", usable);
		json_put_uint(report, "backends", service->n_backends);
		json_print(report);
	} else {
		printf("%s is %sready: %zu of %s usable\n", service->name, usable ? "" : "not ",
		       usable, count_text(service->n_backends, "backend").s);
	}
	call->answered = true;
	return usable ? 0 : error_set(&call->err, -EHOSTDOWN, "%s", "");
}

const struct command ready_command = {
	.name = "ready",
	.args = "SERVICE",
	.min_args = 1,
	.max_args = 1,
	.summary = "exit 0 if it has a usable backend",
	.details = "A backend is usable if it is active, has a weight, and is not unhealthy.",
	.examples = "qlbadm ready web && birdc enable vip",
	.run = ready,
};
