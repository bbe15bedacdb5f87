// SPDX-License-Identifier: GPL-2.0-only
/* Decides when an answer is believed, and sends what follows from it as one change. */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/model/setting-netlink.h"
#include "common/model/state.h"
#include "common/util/duration.h"
#include "keeper.h"
#include "plan.h"
#include "qlbd/module.h"

/* Answers that come closer together than this, or than a change takes, share one change. */
#define PASS_SPACING_MS 100
#define RETRY_MS 1000
/* What the kernel refuses may depend on other services, whose changes are not followed. */
#define REJECTED_RETRY_MS 30000
#define REJECTIONS_MAX 16
#define REPORT_SPACING_MS 900
#define LOG_SPACING_MS 60000
#define LOGGED_EDITS_MAX 20

struct status {
	bool failed;
	char detail[QLB_TEXT_MAX + 1];
};

struct keeper {
	const struct question *question;
	const struct discover_settings *settings;
	struct nl *nl;

	/* The source */
	struct members members;
	bool answering;
	struct status failure;
	uint64_t answered_ms, empty_since_ms;	/* 0 for never */
	uint32_t ttl_ms;

	/* The last pass, which is a reading of the service and the change that it called for */
	struct status outcome;
	bool doubting;			/* it left an empty answer aside */
	bool has_planned;
	struct absences absences;
	uint32_t generation;
	uint64_t due_ms, rested_ms;

	struct status reported, logged;
	uint64_t reported_ms, logged_ms;	/* 0 if that is to be done again */
};

/* A change is refused if another came since its service was read, so the keepers take turns. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

__printf(3, 4) static void set_status(struct status *status, bool failed, const char *format, ...)
{
	struct long_text text;
	size_t len;

	format_arguments(text.s, format);
	text = text_escape(text.s);
	len = strnlen(text.s, QLB_TEXT_MAX);
	while (len && (text.s[len] & 0xc0) == 0x80)
		len--;
	*status = (struct status){ .failed = failed };
	memcpy(status->detail, text.s, len);
}

struct keeper *keeper_new(const struct question *question, const struct discover_settings *settings)
{
	struct keeper *keeper = xcalloc(1, sizeof(*keeper));

	keeper->question = question;
	keeper->settings = settings;
	return keeper;
}

void keeper_free(struct keeper *keeper)
{
	nl_close(keeper->nl);
	members_free(&keeper->members);
	free(keeper->absences.items);
	free(keeper);
}

void keeper_take_answer(struct keeper *keeper, struct members *members)
{
	if (!members_equal(&keeper->members, members))
		keeper->due_ms = 0;
	members_free(&keeper->members);
	keeper->members = *members;
	*members = (struct members){};
}

static bool believes_emptiness(const struct keeper *keeper)
{
	return !question_has_source(keeper->question) ||
	       keeper->answered_ms - keeper->empty_since_ms >= keeper->settings->empty_after_ms;
}

static bool has_ready_member(const struct members *members)
{
	for_each(member, members->items, members->count)
		if (member->standing == MEMBER_READY)
			return true;
	return false;
}

void keeper_confirm(struct keeper *keeper, uint32_t ttl_ms)
{
	keeper->answered_ms = monotonic_ms();
	keeper->ttl_ms = ttl_ms;
	if (has_ready_member(&keeper->members))
		keeper->empty_since_ms = 0;
	else if (!keeper->empty_since_ms)
		keeper->empty_since_ms = keeper->answered_ms;
	if (!keeper->answering || (keeper->doubting && believes_emptiness(keeper)))
		keeper->due_ms = 0;
	keeper->answering = true;
}

void keeper_fail(struct keeper *keeper, const struct error *why)
{
	keeper->answering = false;
	keeper->empty_since_ms = 0;
	set_status(&keeper->failure, true, "%s", why->text);
}

static void disconnect(struct keeper *keeper)
{
	nl_close(keeper->nl);
	keeper->nl = NULL;
}

static int connect_to_module(struct keeper *keeper, struct error *err)
{
	return keeper->nl ? 0 : module_open(&keeper->nl, err);
}

static int queue_edit(struct nl *nl, const char *service, const struct edit *edit, struct error *err)
{
	static const char *const ours[] = { "address", "server-id", "weight", "backup", "state" };
	uint64_t rows = 0;

	nl_start(nl, edit->cmd);
	nl_put_str(nl, QLB_A_BACKEND_SERVICE, service);
	nl_put_str(nl, QLB_A_BACKEND_NAME, edit->backend.name);
	if (edit->cmd == QLB_CMD_BACKEND_DEL) {
		nl_put_str(nl, QLB_A_BACKEND_OWNER, edit->backend.owner);
		return nl_queue(nl, err);
	}
	for_each(name, ours, ARRAY_SIZE(ours))
		rows |= setting_bit(backend_settings, setting_named(backend_settings, *name));
	settings_put(nl, backend_settings, &edit->backend, rows);
	/* A server ID goes only with its address, its layout or the setting, and so on purpose. */
	if (edit->cmd == QLB_CMD_BACKEND_SET)
		nl_put_flag(nl, QLB_A_BACKEND_FORCE);
	return nl_queue(nl, err);
}

/* EAGAIN if anything has changed since @state was read: it may have been an operator's drain. */
static int send_edits(struct nl *nl, const struct config *state, const struct plan *plan,
		      struct error *err)
{
	struct config now = {};
	int ret;

	nl_start(nl, QLB_CMD_BEGIN);
	ret = nl_call(nl, NULL, NULL, err) ?: state_read_settings(nl, &now, err);
	if (!ret && now.generation != state->generation)
		ret = error_set(err, -EAGAIN, "another change came first");
	config_free(&now);

	/* Removals go first, since they free names. */
	for (int removing = 1; removing >= 0; removing--)
		for_each(edit, plan->edits, plan->n_edits)
			if (!ret && (edit->cmd == QLB_CMD_BACKEND_DEL) == removing)
				ret = queue_edit(nl, state->services->name, edit, err);
	ret = ret ?: nl_flush(nl, err);
	if (ret)
		return ret;
	nl_start(nl, QLB_CMD_COMMIT);
	return nl_call(nl, NULL, NULL, err);
}

static void log_edits(const char *service, const struct plan *plan)
{
	for_each(edit, plan->edits, MIN(plan->n_edits, LOGGED_EDITS_MAX))
		warnx("%s/%s: %s", service, edit->backend.name, edit->deed);
	if (plan->n_edits > LOGGED_EDITS_MAX)
		warnx("%s: and %zu more backends", service, plan->n_edits - LOGGED_EDITS_MAX);
}

/* Sets the outcome, and returns whether to carry the plan out. */
static bool judge_plan(struct keeper *keeper, const struct plan *plan)
{
	bool useless = plan->offered && !plan->accepted;

	keeper->doubting = !plan->offered && plan->serving && !believes_emptiness(keeper);
	if (keeper->doubting)
		set_status(&keeper->outcome, true,
			   "the source lists no ready backend, which is believed after %s",
			   duration_text(keeper->settings->empty_after_ms).s);
	else if (plan->left_out)
		set_status(&keeper->outcome, useless, "left out %s%s", plan->left_out == 1 ? "" :
			   text_format("%zu, such as ", plan->left_out).s, plan->first_left_out.text);
	else
		set_status(&keeper->outcome, false, "%s",
			   plan->offered ? "" : "the source lists no ready backend");
	return !keeper->doubting && !useless;
}

/* Finds the edit that the kernel's refusal blames, as either party to a conflict. */
static const char *find_culprit(const struct culprit *at, const char *service, const struct plan *plan)
{
	const char *other_service = *at->other_service ? at->other_service : at->service;

	for_each(edit, plan->edits, plan->n_edits) {
		const char *name = edit->backend.name;

		if (edit->cmd != QLB_CMD_BACKEND_DEL &&
		    ((!strcmp(at->service, service) && !strcmp(at->backend, name)) ||
		     (!strcmp(other_service, service) && !strcmp(at->other_backend, name))))
			return name;
	}
	return NULL;
}

static void adopt_plan(struct keeper *keeper, struct plan *plan)
{
	log_edits(keeper->question->service, plan);
	keeper->generation += !!plan->n_edits;
	free(keeper->absences.items);
	keeper->absences = plan->absences;
	plan->absences = (struct absences){};
	keeper->has_planned = true;
	/* The change may have freed what a member was left out for. */
	if (plan->n_edits && plan->left_out)
		keeper->due_ms = monotonic_ms();
	else if (plan->due_in_ms != NEVER)
		keeper->due_ms = monotonic_ms() + plan->due_in_ms;
}

/* A member that the kernel refuses must not keep the others out, so it is planned without. */
static int follow_answer(struct keeper *keeper, const struct config *state, struct error *err)
{
	struct rejection rejections[REJECTIONS_MAX];
	struct plan_input input = {
		.service = state->services,
		.question = keeper->question,
		.members = &keeper->members,
		.absences = keeper->has_planned ? &keeper->absences : NULL,
		.rejections = rejections,
		.drain_timeout_ms = keeper->settings->drain_timeout_ms,
		.now_ms = monotonic_ms(),
	};
	const char *culprit;
	int ret;

	do {
		struct plan plan;
		bool believed;

		plan_make(&input, &plan);
		believed = judge_plan(keeper, &plan);
		ret = believed && plan.n_edits ? send_edits(keeper->nl, state, &plan, err) : 0;
		if (believed && !ret)
			adopt_plan(keeper, &plan);
		culprit = ret && input.n_rejections < REJECTIONS_MAX ?
			  find_culprit(nl_culprit(keeper->nl), input.service->name, &plan) : NULL;
		if (culprit) {
			memcpy(rejections[input.n_rejections].name, culprit, QLB_NAME_MAX + 1);
			rejections[input.n_rejections++].why = *err;
		}
		plan_free(&plan);
	} while (culprit);

	/* Closing the socket discards a draft that was not committed. */
	if (input.n_rejections) {
		disconnect(keeper);
		keeper->due_ms = MIN(keeper->due_ms, monotonic_ms() + REJECTED_RETRY_MS);
	}
	return ret;
}

static int read_and_follow(struct keeper *keeper, struct error *err)
{
	struct question current;
	struct config state = {};
	int ret = connect_to_module(keeper, err) ?:
		  state_read(keeper->nl, keeper->question->service, NULL, &state, err);

	if (ret)
		return ret;
	keeper->generation = state.generation;
	/* A service that has been stopped and started knows of no report. */
	keeper->reported_ms = 0;
	question_of(state.services, &current);
	/* If the question is another by now, so is the keeper about to be. */
	if (memcmp(&current, keeper->question, sizeof(current)))
		ret = error_set(err, -EAGAIN, "the service has changed");
	else
		ret = follow_answer(keeper, &state, err);
	config_free(&state);
	return ret;
}

static void make_pass(struct keeper *keeper)
{
	uint64_t began_ms, now;
	struct error err;
	int ret;

	keeper->due_ms = NEVER;
	pthread_mutex_lock(&turn);
	began_ms = monotonic_ms();
	ret = read_and_follow(keeper, &err);
	pthread_mutex_unlock(&turn);
	now = monotonic_ms();
	keeper->rested_ms = now + MAX(now - began_ms, PASS_SPACING_MS);
	if (!ret)
		return;

	disconnect(keeper);
	if (ret == -EAGAIN || ret == -ENOENT) {
		keeper->due_ms = ret == -EAGAIN ? now : now + RETRY_MS;
		return;
	}
	set_status(&keeper->outcome, true, "the kernel refuses the change: %s", err.text);
	keeper->due_ms = MIN(keeper->due_ms, now + MAX(RETRY_MS, 10 * (now - began_ms)));
}

/* The words of one failure may differ from try to try, so those are logged only now and then. */
static void log_status(struct keeper *keeper, const struct status *status, uint64_t now)
{
	if (!memcmp(status, &keeper->logged, sizeof(*status)) ||
	    (status->failed && keeper->logged.failed && now < keeper->logged_ms + LOG_SPACING_MS))
		return;
	if (*status->detail)
		warning("%s: discovery%s: %s", keeper->question->service,
			status->failed ? " is stale" : "", status->detail);
	else
		warnx("%s: discovery is in order again", keeper->question->service);
	keeper->logged = *status;
	keeper->logged_ms = now;
}

static int send_report(struct keeper *keeper, const struct status *status, uint64_t now)
{
	struct error err;
	int ret = connect_to_module(keeper, &err);

	if (ret)
		return ret;
	nl_start(keeper->nl, QLB_CMD_DISCOVERY_SET);
	nl_put_str(keeper->nl, QLB_A_DISCOVERY_SERVICE, keeper->question->service);
	if (*status->detail)
		nl_put_str(keeper->nl, QLB_A_DISCOVERY_DETAIL, status->detail);
	if (status->failed)
		nl_put_flag(keeper->nl, QLB_A_DISCOVERY_FAILED);
	else
		nl_put_u32(keeper->nl, QLB_A_DISCOVERY_TTL_MS,
			   keeper->ttl_ms - MIN(now - keeper->answered_ms, keeper->ttl_ms - 1));
	return nl_call(keeper->nl, NULL, NULL, &err);
}

static void report(struct keeper *keeper)
{
	const struct status *status = keeper->answering ? &keeper->outcome : &keeper->failure;
	uint64_t now = monotonic_ms();

	if (!question_has_source(keeper->question) || (!keeper->answering && !status->failed))
		return;
	log_status(keeper, status, now);
	if (keeper->reported_ms && !memcmp(status, &keeper->reported, sizeof(*status)) &&
	    keeper->answered_ms < keeper->reported_ms + REPORT_SPACING_MS)
		return;
	keeper->reported = *status;
	keeper->reported_ms = now;
	if (send_report(keeper, status, now)) {
		disconnect(keeper);
		keeper->reported_ms = 0;
	}
}

uint64_t keeper_work(struct keeper *keeper, uint32_t generation)
{
	uint64_t next_ms, now;

	if ((int32_t)(generation - keeper->generation) > 0) {
		keeper->generation = generation;
		keeper->due_ms = 0;
		keeper->reported_ms = 0;
	}
	if (keeper->answering && monotonic_ms() >= MAX(keeper->due_ms, keeper->rested_ms))
		make_pass(keeper);
	/* Until a pass has been made, it is not known what an answer comes to. */
	if (!keeper->answering || keeper->due_ms)
		report(keeper);

	next_ms = keeper->answering ? MAX(keeper->due_ms, keeper->rested_ms) : NEVER;
	now = monotonic_ms();
	return next_ms > now ? next_ms - now : 0;
}
