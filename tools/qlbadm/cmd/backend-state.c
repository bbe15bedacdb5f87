// SPDX-License-Identifier: GPL-2.0-only
/* backend drain, disable and enable, and waiting for their effect. */
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/model/names.h"
#include "common/util/duration.h"
#include "edit.h"
#include "qlbadm/output/changes.h"
#include "qlbadm/state-file/snapshot.h"

#define POLL_MS			200
#define LOG_PERIOD_MS		5000
#define ENABLE_TIMEOUT_MS	60000

struct wait {
	uint64_t started;
	uint64_t timeout_ms, quiet_ms;	/* NEVER if not given */
	struct error progress;
	bool stopped;			/* the service is, as far as is known */

	/* Returns 0 when the wait is over and -EINPROGRESS until then; fills in progress. */
	int (*judge)(struct wait *wait, const struct service *service,
		     const struct backend *backend);
};

static int judge_drain(struct wait *wait, const struct service *service, const struct backend *b)
{
	uint64_t quiet_ms = wait->quiet_ms == NEVER ? service->flow_timeout_ms : wait->quiet_ms;

	if (b->state == QLB_STATE_ACTIVE)
		return error_set(&wait->progress, -ECANCELED, "it was enabled again");
	if (b->idle_ms >= quiet_ms)
		return error_set(&wait->progress, 0, "drained: no packet for %s",
				 duration_text(quiet_ms).s);
	return error_set(&wait->progress, -EINPROGRESS, "quiet for %s of %s, after %s",
			 duration_rough(b->idle_ms).s, duration_text(quiet_ms).s,
			 count_text(traffic_total(&b->traffic).in_packets, "packet").s);
}

static int judge_health(struct wait *wait, const struct service *service, const struct backend *b)
{
	(void)service;
	if (b->state != QLB_STATE_ACTIVE)
		return error_set(&wait->progress, -ECANCELED, "it was set to %s again",
				 words_at(state_names, b->state));
	if (b->health_age_ms > monotonic_ms() - wait->started)
		return error_set(&wait->progress, -EINPROGRESS, "no check yet%s",
				 b->health_age_ms == NEVER || b->health_stale ?
				 "; is qlbd running?" : "");
	if (b->health == QLB_HEALTH_HEALTHY)
		return error_set(&wait->progress, 0, "passed its check");
	return error_set(&wait->progress, -EINPROGRESS, "%s%s%s", words_at(health_names, b->health),
			 b->health_detail ? ": " : "", b->health_detail ?: "");
}

/* A terminal gets one line that changes, and a log a line now and then. */
static void show_progress(const struct call *call, const struct wait *wait, uint64_t *next_log)
{
	bool terminal = isatty(STDERR_FILENO);

	if (!terminal && monotonic_ms() < *next_log)
		return;
	*next_log = monotonic_ms() + LOG_PERIOD_MS;
	fprintf(stderr, "backend %s/%s: %s%s", call->args[0], call->args[1],
		text_escape(wait->progress.text).s, terminal ? "\033[K\r" : "\n");
}

/*
 * Reads the backend afresh after a failure, which may mean a restart or a new module.
 * While the service is stopped the kernel is left alone, since to ask would load the module.
 */
static int look_again(struct call *call, struct wait *wait)
{
	struct snapshot memory;
	struct state_file file;
	int ret = 0;

	nl_close(call->nl);
	call->nl = NULL;
	state_file_open(&file);
	snapshot_read(&file, &memory);
	wait->stopped = memory.stopped && config_service(&memory.config, call->args[0]);
	if (!wait->stopped)
		ret = call_read_state(call, call->args[0], call->args[1]);
	state_file_close(&file);
	config_free(&memory.config);
	return ret;
}

static int wait_for_backend(struct call *call, struct wait *wait)
{
	const char *service = call->args[0], *name = call->args[1];
	uint64_t next_log = 0, waited;
	int ret;

	fflush(stdout);
	for (;;) {
		bool was_stopped = wait->stopped;

		ret = wait->stopped || call_read_state(call, service, name) ?
		      look_again(call, wait) : 0;
		if (ret)
			break;
		if (wait->stopped)
			ret = error_set(&wait->progress, -EINPROGRESS, "the service is stopped");
		else
			ret = wait->judge(wait, call->state.services, call->state.services->backends);
		waited = monotonic_ms() - wait->started;
		if (ret == -EINPROGRESS && waited >= wait->timeout_ms)
			ret = error_prefix(&wait->progress, -ETIMEDOUT, "timed out after %s",
					   duration_text(wait->timeout_ms).s);
		if (ret != -EINPROGRESS) {
			error_set(&call->err, ret, "backend %s/%s: %s", service, name,
				  wait->progress.text);
			break;
		}
		if (wait->stopped != was_stopped)
			next_log = 0;
		show_progress(call, wait, &next_log);
		usleep(1000 * MIN(POLL_MS, wait->timeout_ms - waited));
	}
	if (isatty(STDERR_FILENO))
		fputs("\033[K", stderr);
	if (!ret && !call->json)
		printf("backend %s/%s %s\n", service, name, wait->progress.text);
	return ret;
}

/* @wait is NULL to return at once. */
static int set_state(struct call *call, enum qlb_state state, struct wait *wait)
{
	struct edit_scope scope = { call->args[0], .backend = call->args[1] };
	int ret = call_read_state(call, scope.service, scope.backend);
	struct json_object *changes;

	if (ret)
		return ret;
	nl_start(call->nl, QLB_CMD_BACKEND_SET);
	nl_put_str(call->nl, QLB_A_BACKEND_SERVICE, scope.service);
	nl_put_str(call->nl, QLB_A_BACKEND_NAME, scope.backend);
	nl_put_u32(call->nl, QLB_A_BACKEND_STATE, state);
	if (!wait)
		return edit_send_and_print(call, &scope);

	wait->started = monotonic_ms();
	ret = edit_send(call, &scope, &changes);
	if (ret)
		return ret;
	if (!call->json) {
		changes_print(changes, false);
		return wait_for_backend(call, wait);
	}
	/* JSON is one document, so it comes when the outcome is known. */
	ret = wait_for_backend(call, wait);
	if (ret)
		json_object_put(changes);
	else
		changes_print(changes, true);
	return ret;
}

static uint64_t read_duration(const struct call *call, const char *name, uint64_t fallback)
{
	const struct node *flag = call_flag(call, name);

	return flag ? node_duration(flag, 0, 30U * QLB_TIMEOUT_MAX, 0) : fallback;
}

static bool wants_to_wait(const struct call *call)
{
	return call_switch(call, "wait") || call_flag(call, "timeout") ||
	       call_flag(call, "quiet-for");
}

static int drain(struct call *call)
{
	struct wait wait = {
		.timeout_ms = read_duration(call, "timeout", NEVER),
		.quiet_ms = read_duration(call, "quiet-for", NEVER),
		.judge = judge_drain,
	};

	return set_state(call, QLB_STATE_DRAINING, wants_to_wait(call) ? &wait : NULL);
}

static int disable(struct call *call)
{
	return set_state(call, QLB_STATE_DISABLED, NULL);
}

static int enable(struct call *call)
{
	struct wait wait = {
		.timeout_ms = read_duration(call, "timeout", ENABLE_TIMEOUT_MS),
		.judge = judge_health,
	};

	return set_state(call, QLB_STATE_ACTIVE, wants_to_wait(call) ? &wait : NULL);
}

const struct command backend_drain_command = {
	.name = "backend drain",
	.args = "SERVICE NAME",
	.min_args = 2,
	.max_args = 2,
	.summary = "send it no new connections",
	.details = "It keeps the connections that it has, and goes on draining after a timeout.",
	.flags = (const struct flag[]){
		{ "wait", NULL, "return once it has gone quiet", false },
		{ "quiet-for", "DURATION", "how long that is; flow-timeout by default", false },
		{ "timeout", "DURATION", "exit 1 after this long; never by default", false },
		{}
	},
	.examples = "qlbadm backend drain web be1 --wait --quiet-for 30s --timeout 10m",
	.run = drain,
};

const struct command backend_disable_command = {
	.name = "backend disable",
	.args = "SERVICE NAME",
	.min_args = 2,
	.max_args = 2,
	.summary = "send it nothing, but keep its settings",
	.details = "Its CIDs go to other backends, which can answer with a stateless reset.",
	.examples = "qlbadm backend disable web be1",
	.run = disable,
};

const struct command backend_enable_command = {
	.name = "backend enable",
	.args = "SERVICE NAME",
	.min_args = 2,
	.max_args = 2,
	.summary = "make it active again",
	.flags = (const struct flag[]){
		{ "wait", NULL, "return once it has passed a check by qlbd", false },
		{ "timeout", "DURATION", "exit 1 after this long; 60s by default", false },
		{}
	},
	.examples = "qlbadm backend enable web be1 --wait",
	.run = enable,
};
