// SPDX-License-Identifier: GPL-2.0-only
/* ready: whether a service has a usable backend, as an exit status. */
#include <stdio.h>

#include "command.h"
#include "qlbadm/output/json.h"

/* Each address once, whatever its ports and protocols. */
static void put_vips(struct json_object *list, const struct service *service)
{
	for_each_listener(vip, service)
		if (listener_is_first_of_host(&vip))
			json_object_array_add(list, json_text(address_host_text(&vip.address).s));
}

static int report_readiness(struct call *call)
{
	bool ask_serving = call_switch(call, "serving");
	int ret = call_read_state(call, call->args[0], NULL);
	const struct service *service = call->state.services;
	struct json_object *report;
	bool serving = false;
	size_t usable = 0, waiting = 0;

	if (ret)
		return ret;
	for_each(b, service->backends, service->n_backends) {
		usable += backend_is_usable(b);
		waiting += b->waiting;
		/* With none healthy, the kernel hashes over these. */
		serving |= b->state == QLB_STATE_ACTIVE && b->weight;
	}

	if (call->json) {
		report = json_object_new_object();
		json_put_text(report, "service", service->name);
		json_put_bool(report, "ready", usable);
		json_put_uint(report, "usable", usable);
		json_put_uint(report, "waiting", waiting);
		json_put_uint(report, "backends", service->n_backends);
		if (ask_serving) {
			json_put_bool(report, "serving", serving);
			put_vips(json_put_array(report, "vips"), service);
		}
		json_print(report);
	} else {
		printf("%s is %s: %zu of %s usable%s\n", service->name,
		       usable ? "ready" : !ask_serving ? "not ready" :
		       serving ? "serving, but not ready" : "not serving",
		       usable, count_text(service->n_backends, "backend").s,
		       waiting ? text_format(", %zu waiting for a passed check", waiting).s : "");
	}
	call->answered = true;
	return (ask_serving ? serving : usable) ? 0 : error_set(&call->err, -EHOSTDOWN, "%s", "");
}

static const struct flag ready_flags[] = {
	{ .name = "serving", .help = "exit 0 if a client would be forwarded, even to an unhealthy backend" },
	{}
};

const struct command ready_command = {
	.name = "ready",
	.args = "SERVICE",
	.min_args = 1,
	.max_args = 1,
	.summary = "exit 0 if it has a usable backend",
	.details = "A backend is usable if it is active, has a weight, and is not unhealthy.\n"
		   "While qlbd checks the service, it must also have passed a check.",
	.flags = ready_flags,
	.examples = "qlbadm ready web\nqlbadm ready web --serving",
	.run = report_readiness,
};
