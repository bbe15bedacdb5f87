// SPDX-License-Identifier: GPL-2.0-only
/* version: the tool's, and the module's if it is loaded. */
#include <stdio.h>
#include <unistd.h>

#include "command.h"
#include "qlbadm/output/json.h"

static int version(struct call *call)
{
	const char *module = call->state.version;
	struct json_object *versions;

	/* Asking would load the module. Without an answer, only our own version is told. */
	if (!access("/sys/module/" QLB_FAMILY_NAME, F_OK) && !call_connect(call))
		state_read_settings(call->nl, &call->state, &call->err);

	if (!call->json) {
		puts("qlbadm " QLB_VERSION);
		if (*module)
			printf("module %s\n", module);
		return 0;
	}
	versions = json_object_new_object();
	json_put_text(versions, "qlbadm", QLB_VERSION);
	if (*module)
		json_put_text(versions, "module", module);
	json_print(versions);
	return 0;
}

const struct command version_command = {
	.name = "version",
	.summary = "print the tool's and the module's version",
	.examples = "qlbadm --version",
	.run = version,
};
