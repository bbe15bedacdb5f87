// SPDX-License-Identifier: GPL-2.0-only
/* xdp attach: for a device that has appeared, or lost its program, since the last apply. */
#include "command.h"
#include "qlbadm/output/show-xdp.h"
#include "qlbadm/state-file/place.h"
#include "qlbadm/xdp/devices.h"

static int attach(struct call *call)
{
	unsigned int failures = 0;
	struct state_file lock;
	int ret = call_connect(call);

	if (ret)
		return ret;
	/* Or the program could be attached just after a stop. */
	state_file_open(&lock);
	ret = state_read_settings(call->nl, &call->state, &call->err);
	if (!ret && call->state.n_xdp)
		failures = xdp_follow(&call->state, true);
	state_file_close(&lock);
	if (ret)
		return ret;

	if (call->json) {
		struct json_object *report = json_object_new_object();

		json_put_xdp_devices(report, &call->state);
		json_print(report);
	} else if (call->state.n_xdp) {
		show_xdp_devices(&call->state);
	} else {
		puts("no device is listed under xdp");
	}
	call->answered = true;
	return failures ? error_set(&call->err, -EIO, "%s", "") : 0;
}

const struct command xdp_attach_command = {
	.name = "xdp attach",
	.summary = "attach XDP to the listed devices that lack it",
	.details = "apply does this too, and udev when a device appears. Exits 1 if one still lacks it.",
	.examples = "qlbadm xdp attach",
	.run = attach,
};
