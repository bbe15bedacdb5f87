// SPDX-License-Identifier: GPL-2.0-only
/* Decides when to make a plan, answers its questions about the host, and sends it as one change. */
#include <err.h>
#include <errno.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/model/draft.h"
#include "common/model/flows.h"
#include "common/model/setting-netlink.h"
#include "common/model/state.h"
#include "common/netlink/route.h"
#include "common/util/duration.h"
#include "keeper.h"
#include "neighbours.h"
#include "qlbd/module.h"

/* Answers that come closer together than this, or than a change takes, share one change. */
#define PASS_SPACING_MS 100
#define RETRY_MS 1000
/* The host's addresses change without a word, and an event about health can be lost. */
#define REVIEW_MS 60000
#define NEIGHBOURS_POLL_MS 200
/*
 * Each costs an attempt. After this many the other services get their turns, and then it goes on.
 */
#define REJECTIONS_PER_PASS 16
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
	bool has_news;			/* @members is not what the last plan had */
	uint64_t last_answer_ms;	/* when it last confirmed what that plan had */

	/* The last pass, which is a reading of the service and the change that it called for */
	struct status outcome;
	bool has_planned, follows_health;
	enum patience patience;
	struct absences absences;
	struct leaver *leavers;
	size_t n_leavers;
	struct rejection *rejections;
	size_t n_rejections;
	bool unfinished;		/* it has not found all that the kernel refuses */
	uint32_t generation, verdicts;
	uint64_t neighbours;		/* their version */
	uint64_t due_ms, rested_ms, review_ms;

	struct status reported, logged;
	uint64_t reported_ms, logged_ms;	/* 0 if that is to be done again */
};

/* What one pass needs to answer the questions of its plans. */
struct pass {
	struct keeper *keeper;
	struct config state;
	struct nl *routes;
	struct vrfs vrfs;
	bool *has_open_tcp;		/* for each backend; NULL until a plan asks */
	bool flows_unknown;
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
	free(keeper->leavers);
	free(keeper->rejections);
	free(keeper);
}

void keeper_take_answer(struct keeper *keeper, struct members *members)
{
	if (!members_equal(&keeper->members, members)) {
		keeper->has_news = true;
		keeper->due_ms = 0;
	}
	members_free(&keeper->members);
	keeper->members = *members;
	*members = (struct members){};
}

static enum patience choose_patience(const struct keeper *keeper)
{
	uint32_t after_ms = keeper->settings->empty_after_ms;

	if (after_ms == NO_DEADLINE || !keeper->empty_since_ms)
		return KEEP_UNLESS_UNHEALTHY;
	return keeper->answered_ms - keeper->empty_since_ms >= after_ms ?
	       KEEP_IF_HEALTHY : KEEP_ALL;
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
	if (!keeper->has_news || !keeper->has_planned)
		keeper->last_answer_ms = keeper->answered_ms;
	if (has_ready_member(&keeper->members))
		keeper->empty_since_ms = 0;
	else if (!keeper->empty_since_ms)
		keeper->empty_since_ms = keeper->answered_ms;
	if (!keeper->answering || choose_patience(keeper) != keeper->patience)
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

static int queue_edit(struct nl *nl, const char *service, const struct edit *edit,
		      struct error *err)
{
	static const char *const ours[] = {
		"address", "tcp-port", "server-id", "weight", "backup", "state"
	};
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
	int ret = draft_begin(nl, NULL, err) ?: state_read_settings(nl, &now, err);

	if (!ret && now.generation != state->generation)
		ret = error_set(err, -EAGAIN, "another change came first");
	config_free(&now);

	/* Removals go first, since they free names. */
	for (int removing = 1; removing >= 0; removing--)
		for_each(edit, plan->edits, plan->n_edits)
			if (!ret && (edit->cmd == QLB_CMD_BACKEND_DEL) == removing)
				ret = queue_edit(nl, state->services->name, edit, err);
	return ret ?: draft_commit(nl, 0, err);
}

static void log_edits(const char *service, const struct plan *plan)
{
	for_each(edit, plan->edits, MIN(plan->n_edits, LOGGED_EDITS_MAX))
		warnx("%s/%s: %s", service, edit->backend.name, edit->deed);
	if (plan->n_edits > LOGGED_EDITS_MAX)
		warnx("%s: and %zu more backends", service, plan->n_edits - LOGGED_EDITS_MAX);
}

static void describe_outcome(struct keeper *keeper, const struct plan *plan)
{
	static const char empty[] = "the source lists no ready backend";
	struct status *outcome = &keeper->outcome;

	if (plan->left_out)
		set_status(outcome, plan_is_useless(plan), "left out %s%s",
			   plan->left_out == 1 ? "" :
						 text_format("%zu, such as ", plan->left_out).s,
			   plan->first_left_out.text);
	else if (plan->last_resorts)
		set_status(outcome, false, "%s, so terminating ones serve", empty);
	else if (plan->kept && keeper->patience == KEEP_ALL)
		set_status(outcome, true, "%s, which is believed after %s", empty,
			   duration_text(keeper->settings->empty_after_ms).s);
	else if (plan->kept)
		set_status(outcome, true, "%s, so the last ones serve until they fail their checks",
			   empty);
	else
		set_status(outcome, false, "%s", plan->offered ? "" : empty);
}

static bool is_link_local(const struct address *address)
{
	return address->family == AF_INET && address->bytes[0] == 169 && address->bytes[1] == 254;
}

/*
 * Whoever writes a record must not be able to put the balancer's private ports on a VIP. Those
 * of 169.254.0.0/16 count too, since clouds answer there with the host's credentials.
 */
static bool forbids(void *arg, const struct address *address)
{
	struct pass *pass = arg;
	struct listener listener = service_listener(pass->state.services, 0);

	if (pass->keeper->settings->allow_local)
		return false;
	return address_is_loopback(address) || is_link_local(address) ||
	       route_to_backend(pass->routes, &pass->vrfs, &listener.address, address).local;
}

static bool has_passed_on(void *arg, const struct leaver *leaver)
{
	struct pass *pass = arg;

	return neighbours_have_taken(pass->keeper->question->service, leaver);
}

static void note_flow(const struct flow *flow, void *arg)
{
	struct pass *pass = arg;

	pass->has_open_tcp[flow->backend - flow->service->backends] |= flow_is_open_tcp(flow);
}

static bool has_open_tcp(void *arg, const struct backend *backend)
{
	struct pass *pass = arg;
	const struct service *service = pass->state.services;
	struct error err;

	if (!pass->has_open_tcp) {
		pass->has_open_tcp = xcalloc(service->n_backends, sizeof(bool));
		pass->flows_unknown =
			flows_walk_pins(pass->keeper->nl, &pass->state, note_flow, pass, &err) ?:
			flows_walk_conntrack(&pass->state, note_flow, pass, &err);
	}
	return pass->flows_unknown || pass->has_open_tcp[backend - service->backends];
}

static void name_rival(struct rival *rival, const char *service, const char *backend)
{
	memccpy(rival->service, service, 0, sizeof(rival->service));
	memccpy(rival->backend, backend, 0, sizeof(rival->backend));
}

static bool is_rejected(const struct keeper *keeper, const char *name)
{
	for_each(rejection, keeper->rejections, keeper->n_rejections)
		if (!strcmp(rejection->name, name))
			return true;
	return false;
}

/*
 * Notes the edit that the kernel's refusal blames, as either party to a conflict, if there is one.
 */
static bool reject_culprit(struct keeper *keeper, const struct plan *plan, const struct error *why)
{
	const struct culprit *at = nl_culprit(keeper->nl);
	const char *other_service = *at->other_service ? at->other_service : at->service;
	const char *service = keeper->question->service;

	for_each(edit, plan->edits, plan->n_edits) {
		const char *name = edit->backend.name;
		bool first = !strcmp(at->service, service) && !strcmp(at->backend, name);
		bool second = !strcmp(other_service, service) && !strcmp(at->other_backend, name);
		struct rejection *rejection;

		if (edit->cmd == QLB_CMD_BACKEND_DEL || (!first && !second) ||
		    is_rejected(keeper, name))
			continue;
		rejection = append(keeper->rejections, keeper->n_rejections);
		memcpy(rejection->name, name, sizeof(rejection->name));
		rejection->why = *why;
		if (edit->backend.state == QLB_STATE_ACTIVE && strcmp(at->service, other_service))
			name_rival(&rejection->rival, first ? other_service : at->service,
				   first ? at->other_backend : at->backend);
		return true;
	}
	return false;
}

static void adopt_plan(struct keeper *keeper, struct plan *plan)
{
	log_edits(keeper->question->service, plan);
	describe_outcome(keeper, plan);
	neighbours_demand(keeper->question->service, keeper->rejections, keeper->n_rejections);
	keeper->generation += !!plan->n_edits;
	free(keeper->absences.items);
	keeper->absences = plan->absences;
	plan->absences = (struct absences){};
	free(keeper->leavers);
	keeper->leavers = plan->leavers;
	keeper->n_leavers = plan->n_leavers;
	plan->leavers = NULL;
	keeper->follows_health = plan->follows_health;
	keeper->has_planned = true;
	keeper->has_news = false;
	keeper->last_answer_ms = keeper->answered_ms;
	/* The change may have freed what a member was left out for. */
	if (plan->n_edits && plan->left_out)
		keeper->due_ms = monotonic_ms();
	else if (plan->due_in_ms != NEVER)
		keeper->due_ms = monotonic_ms() + plan->due_in_ms;
}

/* A member that the kernel refuses must not keep the others out, so it is planned without. */
static int follow_answer(struct pass *pass, struct error *err)
{
	struct keeper *keeper = pass->keeper;
	struct plan_input input = {
		.service = pass->state.services,
		.question = keeper->question,
		.members = &keeper->members,
		.absences = keeper->has_planned ? &keeper->absences : NULL,
		.surroundings = { forbids, has_passed_on, has_open_tcp, pass },
		.rechecks_addresses = monotonic_ms() >= keeper->review_ms,
		.source_fails = !keeper->answering,
		.patience = keeper->patience,
		.drain_timeout_ms = keeper->settings->drain_timeout_ms,
		.now_ms = monotonic_ms(),
		.last_answer_ms = keeper->last_answer_ms,
	};
	int attempts = 0, ret;

	do {
		struct plan plan;

		input.rejections = keeper->rejections;
		input.n_rejections = keeper->n_rejections;
		plan_make(&input, &plan);
		ret = plan.n_edits ? send_edits(keeper->nl, &pass->state, &plan, err) : 0;
		if (!ret)
			adopt_plan(keeper, &plan);
		keeper->unfinished = ret == -EAGAIN || (ret && reject_culprit(keeper, &plan, err));
		plan_free(&plan);
	} while (keeper->unfinished && ret != -EAGAIN && ++attempts < REJECTIONS_PER_PASS);

	if (!ret && input.rechecks_addresses)
		keeper->review_ms = input.now_ms + REVIEW_MS;
	/* Closing the socket discards a draft that was not committed. */
	if (attempts)
		disconnect(keeper);
	return keeper->unfinished ? -EAGAIN : ret;
}

static int read_and_follow(struct keeper *keeper, struct error *err)
{
	struct pass pass = { .keeper = keeper };
	struct question current;
	int ret = connect_to_module(keeper, err) ?:
		  state_read(keeper->nl, keeper->question->service, NULL, &pass.state, err);

	if (ret)
		return ret;
	keeper->generation = pass.state.generation;
	/* A service that has been stopped and started knows of no report. */
	keeper->reported_ms = 0;
	question_of(pass.state.services, &current);
	/* If the question is another by now, so is the keeper about to be. */
	if (memcmp(&current, keeper->question, sizeof(current)))
		ret = error_set(err, -EAGAIN, "the service has changed");
	ret = ret ?: nl_open_raw(&pass.routes, NETLINK_ROUTE, err);
	if (!ret) {
		vrfs_read(pass.routes, &pass.vrfs);
		ret = follow_answer(&pass, err);
	}
	nl_close(pass.routes);
	free(pass.vrfs.indexes);
	free(pass.has_open_tcp);
	config_free(&pass.state);
	return ret;
}

static void make_pass(struct keeper *keeper)
{
	uint64_t began_ms, now;
	struct error err;
	int ret;

	keeper->due_ms = NEVER;
	keeper->patience = choose_patience(keeper);
	pthread_mutex_lock(&turn);
	/* What was refused may be taken by now. */
	if (!keeper->unfinished) {
		keeper->n_rejections = 0;
		keeper->neighbours = neighbours_version(keeper->question->service);
	}
	began_ms = monotonic_ms();
	ret = read_and_follow(keeper, &err);
	pthread_mutex_unlock(&turn);
	now = monotonic_ms();
	keeper->rested_ms = now + MAX(now - began_ms, PASS_SPACING_MS);
	if (!ret) {
		keeper->due_ms = MIN(keeper->due_ms, keeper->review_ms);
		return;
	}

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

/* Whether another service has taken an address of ours, or may have freed one that we want. */
static bool has_news_of_neighbours(struct keeper *keeper)
{
	const char *service = keeper->question->service;
	uint64_t version = neighbours_version(service);

	if (version == keeper->neighbours || keeper->unfinished)
		return false;
	keeper->neighbours = version;
	for_each(leaver, keeper->leavers, keeper->n_leavers)
		if (neighbours_have_taken(service, leaver))
			return true;
	return keeper->n_rejections;
}

/* While the source fails, its last answer is followed: health and other services still change. */
uint64_t keeper_work(struct keeper *keeper, uint32_t generation, uint32_t verdicts)
{
	uint64_t next_ms, now;

	if ((int32_t)(generation - keeper->generation) > 0) {
		keeper->generation = generation;
		keeper->due_ms = 0;
		keeper->reported_ms = 0;
	}
	if ((keeper->follows_health && verdicts != keeper->verdicts) ||
	    has_news_of_neighbours(keeper))
		keeper->due_ms = MIN(keeper->due_ms, monotonic_ms());
	if (keeper->answered_ms && monotonic_ms() >= MAX(keeper->due_ms, keeper->rested_ms)) {
		keeper->verdicts = verdicts;
		make_pass(keeper);
	}
	/* Until a plan has been made, it is not known what an answer comes to. */
	if (!keeper->answering || (keeper->due_ms && !keeper->unfinished))
		report(keeper);

	now = monotonic_ms();
	next_ms = keeper->answered_ms ? MAX(keeper->due_ms, keeper->rested_ms) : NEVER;
	if (keeper->n_leavers || keeper->n_rejections)
		next_ms = MIN(next_ms, now + NEIGHBOURS_POLL_MS);
	return next_ms > now ? next_ms - now : 0;
}
