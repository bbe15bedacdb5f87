// SPDX-License-Identifier: GPL-2.0-only
/* backend drain, disable and enable, in one service or in all. */
#include "common/model/draft.h"
#include "common/util/duration.h"
#include "edit.h"
#include "qlbadm/output/changes.h"
#include "qlbadm/state-file/snapshot.h"
#include "wait.h"

/* A draft is refused if another change, such as one of qlbd's, is committed first. */
#define DRAFT_ATTEMPTS 20

static void put_state(struct nl *nl, const struct service *service, const struct wait *target)
{
	const struct backend *b = service_backend(service, target->backend);

	nl_start(nl, QLB_CMD_BACKEND_SET);
	nl_put_str(nl, QLB_A_BACKEND_SERVICE, service->name);
	nl_put_str(nl, QLB_A_BACKEND_NAME, target->backend);
	nl_put_u32(nl, QLB_A_BACKEND_STATE, target->state);

	/* qlbd ends a drain of weight 0 as its own, and may have begun one since the reading. */
	if (backend_is_discovered(b) && target->state != QLB_STATE_ACTIVE) {
		nl_put_str(nl, QLB_A_BACKEND_OWNER, b->owner);
		nl_put_u16(nl, QLB_A_BACKEND_WEIGHT, b->weight ?: 1);
	}
}

static int change_one(struct call *call, const struct wait *target, struct json_object **changes)
{
	put_state(call->nl, call->state.services, target);
	return edit_send(call, &(struct edit_scope){ target->service, .backend = target->backend },
			 changes);
}

static int send_draft(struct call *call, const struct wait *target)
{
	int ret = draft_begin(call->nl, NULL, &call->err);

	for_each(service, call->state.services, ret ? 0 : call->state.n_services) {
		put_state(call->nl, service, target);
		ret = nl_queue(call->nl, &call->err);
	}
	return ret ?: draft_commit(call->nl, 0, &call->err);
}

/*
 * The state is read under the lock, so that no other qlbadm adds the backend somewhere meanwhile.
 */
static int change_all(struct call *call, const struct wait *target, struct json_object **changes)
{
	struct state_file file;
	struct config before;
	int ret = -EAGAIN;

	state_file_open(&file);
	for (int attempt = 0; ret == -EAGAIN && attempt < DRAFT_ATTEMPTS; attempt++)
		ret = read_backend_state(call, NULL, target->backend) ?: send_draft(call, target);
	if (!ret)
		snapshot_take(&file, call->nl);
	before = call->state;
	call->state = (struct config){};
	if (!ret && read_backend_state(call, NULL, target->backend))
		ret = error_prefix(&call->err, -EIO, "the change was made, but cannot be shown");
	state_file_close(&file);
	if (!ret)
		*changes = changes_between(&before, &call->state);
	config_free(&before);
	return ret;
}

/* @wants_wait reads the flags that ask for one, and may be NULL. */
static int set_state(struct call *call, enum qlb_state state,
		     bool (*wants_wait)(const struct call *call, struct wait *wait))
{
	bool all = call_switch(call, "all");
	struct wait target = {
		.service = all ? NULL : call->args[0], .backend = call->args[!all], .state = state,
	};
	bool waits = wants_wait && wants_wait(call, &target);
	struct json_object *changes = NULL;
	int ret;

	if (all == !!call->args[1])
		return call_misuse(call, "give either SERVICE NAME or --all NAME");
	target.started = monotonic_ms();
	if (all)
		ret = call_connect(call) ?: change_all(call, &target, &changes);
	else
		ret = read_backend_state(call, target.service, target.backend) ?:
		      change_one(call, &target, &changes);
	if (ret)
		return ret;
	if (waits)
		return wait_after(call, &target, changes);
	changes_print(changes, call->json);
	return 0;
}

static int drain(struct call *call)
{
	return set_state(call, QLB_STATE_DRAINING, wait_for_drain);
}

static int disable(struct call *call)
{
	return set_state(call, QLB_STATE_DISABLED, NULL);
}

static int enable(struct call *call)
{
	return set_state(call, QLB_STATE_ACTIVE, wait_for_check);
}

#define ALL_FLAG { "all", NULL, "in every service that has NAME, as one change", false }

const struct command backend_drain_command = {
	.name = "backend drain",
	.args = "SERVICE|--all NAME",
	.min_args = 1,
	.max_args = 2,
	.summary = "send it no new connections",
	.details = "It keeps the connections that it has, and goes on draining after a timeout.\n"
		   "--wait returns once it has been sent nothing for the longer of flow-timeout and its\n"
		   "server's idle timeout, and no TCP connection is established. With --quiet-for it\n"
		   "waits only for that much silence, and says how many connections may still be open.",
	.flags = (const struct flag[]){
		ALL_FLAG,
		{ "wait", NULL, "return once its connections have ended", false },
		{ "quiet-for", "DURATION", "return after this much silence instead", false },
		{ "timeout", "DURATION", "exit 1 after this long; never by default", false },
		{}
	},
	.examples = "qlbadm backend drain web be1 --wait --timeout 10m\n"
		    "qlbadm backend drain --all be1 --quiet-for 30s",
	.run = drain,
};

const struct command backend_disable_command = {
	.name = "backend disable",
	.args = "SERVICE|--all NAME",
	.min_args = 1,
	.max_args = 2,
	.summary = "send it nothing, but keep its settings",
	.details = "Its CIDs go to other backends, which can answer with a stateless reset.",
	.flags = (const struct flag[]){ ALL_FLAG, {} },
	.examples = "qlbadm backend disable web be1",
	.run = disable,
};

const struct command backend_enable_command = {
	.name = "backend enable",
	.args = "SERVICE|--all NAME",
	.min_args = 1,
	.max_args = 2,
	.summary = "make it active again",
	.flags = (const struct flag[]){
		ALL_FLAG,
		{ "wait", NULL, "return once it has passed a check by qlbd", false },
		{ "timeout", "DURATION", "exit 1 after this long; 60s by default", false },
		{}
	},
	.examples = "qlbadm backend enable web be1 --wait\n"
		    "qlbadm backend enable --all be1",
	.run = enable,
};
