// SPDX-License-Identifier: GPL-2.0-only
/* backend add, set and del. */
#include <stdio.h>

#include "common/util/duration.h"
#include "edit.h"
#include "qlbadm/file/advice.h"
#include "qlbadm/file/reader.h"
#include "qlbadm/file/rules.h"
#include "qlbadm/output/changes.h"
#include "wait.h"

static int send_backend(struct call *call, uint8_t cmd, struct backend *backend)
{
	bool move = call_switch(call, "move"), force = call_switch(call, "force");
	struct edit_scope scope = { call->args[0], .backend = move ? NULL : backend->name };
	struct wait wait = { scope.service, backend->name, .started = monotonic_ms() };
	bool waits = wait_for_check(call, &wait);
	struct json_object *changes = NULL;
	const struct service *service;
	const char *problem;
	bool exists;
	int ret;

	if (move)
		node_require(&call->flags.root, "server-id");
	ret = edit_prepare(call, &scope);
	if (ret)
		return ret;
	service = call->state.services;
	exists = service_backend(service, backend->name);
	if (cmd == QLB_CMD_BACKEND_SET && !exists)
		return error_set(&call->err, -ENOENT, "service %s has no backend \"%s\"",
				 service->name, backend->name);
	problem = backend_default_ports(backend, service);
	if (problem)
		return error_set(&call->err, -EINVAL, "backend %s: %s", backend->name, problem);

	edit_backend(call->nl, cmd, service->name, backend);
	if (move)
		nl_put_flag(call->nl, QLB_A_BACKEND_TAKE_IDS);
	if (force)
		nl_put_flag(call->nl, QLB_A_BACKEND_FORCE);
	ret = edit_send(call, &scope, &changes);
	if (ret == -EEXIST && exists && cmd == QLB_CMD_BACKEND_NEW)
		return error_set(&call->err, ret, "%s; \"backend set\" changes a backend",
				 call->err.text);
	if (ret)
		return ret;
	advise_on_backend(service, backend);
	wait.state = backend->state;
	if (waits)
		return wait_after(call, &wait, changes);
	changes_print(changes, call->json);
	return 0;
}

static const char *read_owner(const struct call *call)
{
	const struct node *flag = call_flag(call, "owner");
	const char *owner = node_text(flag, NULL), *problem = owner ? qlb_name_fault(owner) : NULL;

	if (problem)
		node_fail(flag, "%s", problem);
	return owner;
}

static int edit_from_flags(struct call *call, uint8_t cmd)
{
	const char *problem = qlb_name_fault(call->args[1]);
	struct backend backend = {};
	int ret;

	if (problem)
		return call_misuse(call, "\"%s\": %s", call->args[1], problem);
	snprintf(backend.name, sizeof(backend.name), "%s", call->args[1]);
	read_owner(call);
	read_backend(&call->flags.root, &backend);
	ret = send_backend(call, cmd, &backend);
	backend_free(&backend);
	return ret;
}

static int backend_add(struct call *call)
{
	node_require(&call->flags.root, "address");
	return edit_from_flags(call, QLB_CMD_BACKEND_NEW);
}

static int backend_set(struct call *call)
{
	if (call->flags.root.count ==
	    0U + !!call_flag(call, "json") + !!call_flag(call, "owner") +
	    !!call_flag(call, "force"))
		return call_misuse(call, "nothing to set: give a flag such as --weight");
	return edit_from_flags(call, QLB_CMD_BACKEND_SET);
}

static int backend_del(struct call *call)
{
	struct edit_scope scope = { call->args[0], .backend = call->args[1] };
	const char *owner = read_owner(call);
	int ret = edit_prepare(call, &scope);

	if (ret)
		return ret;
	nl_start(call->nl, QLB_CMD_BACKEND_DEL);
	nl_put_str(call->nl, QLB_A_BACKEND_SERVICE, scope.service);
	nl_put_str(call->nl, QLB_A_BACKEND_NAME, scope.backend);
	if (owner)
		nl_put_str(call->nl, QLB_A_BACKEND_OWNER, owner);
	return edit_send_and_print(call, &scope);
}

#define MOVE_FLAG { "move", NULL, "take the server IDs from their holders", false }

const struct command backend_add_command = {
	.name = "backend add",
	.args = "SERVICE NAME",
	.min_args = 2,
	.max_args = 2,
	.summary = "add a backend",
	.details = "An address without a port gets that of the service's listeners.\n"
		   "With --owner, applying the file leaves the backend alone.",
	.settings = backend_settings,
	.flags = (const struct flag[]){
		MOVE_FLAG,
		{ "wait", NULL, "return once it has passed a check by qlbd", false },
		{ "timeout", "DURATION", "exit 1, and keep it, after this long; 60s by default",
		  false },
		{}
	},
	.examples = "qlbadm backend add web be3 --address 10.0.0.13:8443 --server-id 0x5c1e0003 --wait",
	.run = backend_add,
};

const struct command backend_set_command = {
	.name = "backend set",
	.args = "SERVICE NAME",
	.min_args = 2,
	.max_args = 2,
	.summary = "change a backend's settings",
	.details = "Settings that are left out stay as they are. A list is replaced whole.",
	.settings = backend_settings,
	.flags = (const struct flag[]){
		MOVE_FLAG,
		{ "force", NULL, "drop a server ID that is in use", false },
		{}
	},
	.examples = "qlbadm backend set web be1 --weight 3\n"
		    "qlbadm backend set web be2 --server-id 0x5c1e0002,0x5c1e0001 --move",
	.run = backend_set,
};

const struct command backend_del_command = {
	.name = "backend del",
	.args = "SERVICE NAME",
	.min_args = 2,
	.max_args = 2,
	.summary = "remove a backend at once",
	.details = "Its connections break, so drain it first.",
	.flags = (const struct flag[]){
		{ "owner", "NAME", "whose backend it is; the file's by default", false },
		{}
	},
	.examples = "qlbadm backend drain web be1 --wait && qlbadm backend del web be1",
	.run = backend_del,
};
