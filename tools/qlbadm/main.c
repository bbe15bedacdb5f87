// SPDX-License-Identifier: GPL-2.0-only
#include <stdio.h>
#include <stdlib.h>

#include "qlbadm/cmd/arguments.h"
#include "qlbadm/cmd/help.h"
#include "qlbadm/output/json.h"

const struct command *const commands[] = {
	&show_command,
	&apply_command,
	&save_command,
	&service_del_command,
	&backend_add_command,
	&backend_set_command,
	&backend_del_command,
	&backend_drain_command,
	&backend_disable_command,
	&backend_enable_command,
	&layout_add_command,
	&layout_del_command,
	&key_gen_command,
	&key_fingerprint_command,
	&cid_encode_command,
	&cid_decode_command,
	&cid_publish_command,
	&cid_withdraw_command,
	&explain_command,
	&ready_command,
	&flows_command,
	&monitor_command,
	&metrics_command,
	&doctor_command,
	&version_command,
	NULL
};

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
	struct request request = arguments_parse(&call, argv + !!argc);
	int status = EXIT_SUCCESS;

	if (run(&call, &request)) {
		report_failure(&call, &request);
		status = call.flags.failed ? EXIT_USAGE : EXIT_FAILURE;
	}
	nl_close(call.nl);
	config_free(&call.state);
	document_free(&call.flags);
	return status;
}
