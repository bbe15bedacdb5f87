// SPDX-License-Identifier: GPL-2.0-only
/* qlbadm configures and observes the module. This runs one command and reports failure. */
#include <stdio.h>
#include <stdlib.h>

#include "qlbadm/cmd/arguments.h"
#include "qlbadm/cmd/help.h"
#include "qlbadm/output/json.h"

static void report_failure(const struct call *call, const struct request *request)
{
	const char *topic = request->command ? request->command->name : request->group;

	if (call->json && !call->answered) {
		struct json_object *failure = json_object_new_object();

		json_put_text(failure, "error", call->err.text);
		json_print(failure);
	}
	fflush(stdout);
	if (*call->err.text)
		error_print(&call->err);
	if (call->flags.failed)
		fprintf(stderr, "Try \"qlbadm %s%s--help\".\n", topic ?: "", topic ? " " : "");
}

static int run(struct call *call, const struct request *request)
{
	if (call->flags.failed)
		return -EINVAL;
	if (!request->help)
		return request->command->run(call) ?: output_flush(&call->err);

	if (request->command)
		help_command(request->command);
	else
		help_overview(request->group);
	return output_flush(&call->err);
}

int main(int argc, char **argv)
{
	struct call call = {};
	struct request request = arguments_parse(&call, argc, argv);

	if (run(&call, &request)) {
		report_failure(&call, &request);
		call.status = call.flags.failed ? EXIT_USAGE : EXIT_FAILURE;
	}
	nl_close(call.nl);
	config_free(&call.state);
	document_free(&call.flags);
	return call.status;
}
