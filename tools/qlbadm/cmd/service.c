// SPDX-License-Identifier: GPL-2.0-only
/* service del. */
#include "edit.h"
#include "qlbadm/output/changes.h"
#include "qlbadm/state-file/snapshot.h"

/* A service that is stopped must not come back with its drains and backends. */
static void forget(const char *name)
{
	struct service *service;
	struct snapshot memory;
	struct state_file file;

	state_file_open(&file);
	snapshot_read(&file, &memory);
	service = config_service(&memory.config, name);
	if (service) {
		config_remove_service(&memory.config, service);
		snapshot_write(&file, &memory.config, memory.stopped || !memory.same_boot);
	}
	state_file_close(&file);
	config_free(&memory.config);
}

static int service_del(struct call *call)
{
	struct edit_scope scope = { .service = call->args[0], .without_backends = true };
	int ret = edit_prepare(call, &scope);

	if (ret == -ENOENT && call->nl) {
		forget(scope.service);
		changes_print(json_object_new_array(), call->json);
		return 0;
	}
	if (ret)
		return ret;
	nl_start(call->nl, QLB_CMD_SERVICE_DEL);
	nl_put_str(call->nl, QLB_A_SERVICE_NAME, scope.service);
	return edit_send_and_print(call, &scope);
}

const struct command service_del_command = {
	.name = "service del",
	.args = "NAME",
	.min_args = 1,
	.max_args = 1,
	.summary = "remove a service and its flows",
	.examples = "qlbadm service del web",
	.run = service_del,
};
