// SPDX-License-Identifier: GPL-2.0-only
/* Checks one backend at each interval, and turns the results into its verdicts. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "common/model/names.h"
#include "common/util/duration.h"
#include "qlbd/probe/linger.h"
#include "qlbd/search/searcher.h"
#include "target.h"

#define CHECKS_MAX 1024
#define SPARE_FILES 64
/* At a time. A check that has more steps starts one as another ends. */
#define PROBES_PER_CHECK 5
#define LINGERERS_PER_CHECK 2
#define FILES_PER_CHECK (PROBES_PER_CHECK + LINGERERS_PER_CHECK)
/* For so many checks, one more probe of each of the surveys' two kinds may run. */
#define CHECKS_PER_SURVEY 32
#define FILES_PER_SURVEY (2 * SURVEY_PROBE_FILES)
#define FILES_FOR(checks) \
	(SPARE_FILES + (checks) * FILES_PER_CHECK + \
	 howmany(checks, CHECKS_PER_SURVEY) * FILES_PER_SURVEY)
/* How many intervals pass between the handshakes that only fetch CIDs. */
#define CID_INTERVALS 15
#define CID_INTERVALS_IN_DOUBT 2

/* The kernel keeps each verdict's text, and the next qlbd looks for these words in it. */
#define PASSED_BY_ALERT "it answers with "
#define RELAPSED ", after earlier handshakes"

/* One probe of a check. */
struct check_step {
	struct target *target;
	const struct check_settings *check;	/* the service's only one, or one of its list */
	const struct probe_kind *kind;
	struct path path;
	bool any_answer;
	bool only_cids;			/* it has no say in the backend's health */
	struct probe *probe;		/* while it runs */
	struct probe_result result;	/* PROBE_RUNNING until then, and if it never starts */
};

static const struct probe_kind *const probe_kinds[] = {
	[CHECK_QUIC] = &quic_probe,
	[CHECK_HTTP3] = &http3_probe,
	[CHECK_DNS] = &dns_probe,
	[CHECK_VERSION] = &version_probe,
	[CHECK_TCP] = &tcp_probe,
	[CHECK_HTTP] = &http_probe,
	[CHECK_HTTPS] = &http_probe,
};

/* Targets that are due wait here until there are sockets and time for them. */
static TAILQ_HEAD(, target) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct event *dispatcher;
static unsigned int free_slots;

static void dispatch_soon(void)
{
	if (free_slots && !TAILQ_EMPTY(&queue))
		event_active(dispatcher, EV_TIMEOUT, 0);
}

static void report(struct target *target, bool urgent)
{
	target->unreported = true;
	target->group->report_soon(target->group, urgent);
}

static void log_change(const struct target *target, const char *verdict, const char *detail)
{
	warnx("%s/%s: %s%s%s", target->group->service->name, target->backend->name, verdict,
	      *detail ? ": " : "", detail);
}

static void complain(struct target *target, const char *why)
{
	if (!target->complained)
		log_change(target, "cannot probe", why);
	target->complained = true;
}

static bool wants_cids(const struct target *target)
{
	const struct target_group *group = target->group;

	return group->settings->verify_cids && group->service->n_listen &&
	       cid_check_applies(group->service, target->backend);
}

static enum check_kind kind_of(const struct target_group *group, const struct check_settings *check)
{
	return group->kind == CHECK_LIST ? check->kind : group->kind;
}

/* Whether the check itself makes a handshake on the port that clients use. */
static bool yields_cids(const struct target_group *group, const struct check_settings *check)
{
	enum check_kind kind = kind_of(group, check);

	return (kind == CHECK_QUIC || kind == CHECK_HTTP3 || kind == CHECK_DNS) && !check->port;
}

/* The check whose sni and alpn are the likeliest to suit the port that clients use. */
static const struct check_settings *handshake_settings(const struct target_group *group)
{
	for_each_check(check, group->settings)
		if (yields_cids(group, check))
			return check;
	return group->settings->list ?: group->settings;
}

static bool check_yields_cids(const struct target_group *group)
{
	return yields_cids(group, handshake_settings(group));
}

static void judge_cids(struct target *target)
{
	struct cid_check *check = &target->cid_check;
	enum qlb_cid_check before = check->verdict.result;
	struct target_group *group = target->group;
	struct id *cids = xcalloc(2 * target->n_steps + 1, sizeof(*cids));
	struct cid_sample sample = {
		group->service, target->backend, cids, 0, &group->good_lengths
	};

	for_each(step, target->steps, target->n_steps) {
		const struct probe_result *result = &step->result;

		if (!result->n_cids || !(step->only_cids || yields_cids(group, step->check)))
			continue;
		/* Each listener may have its own server, and a drain waits for the most patient. */
		if (!sample.n_cids || result->idle_timeout_ms > target->idle_timeout_ms)
			target->idle_timeout_ms = result->idle_timeout_ms;
		target->idle_timeout_known = true;
		for_each(cid, result->cids, result->n_cids)
			cids[sample.n_cids++] = *cid;
		target->spare_cid_seen |= result->n_cids > 1;
		target->migration_forbidden = result->migration_forbidden;
	}

	if (!wants_cids(target))
		*check = (struct cid_check){};
	else if (sample.n_cids)
		cid_check_judge(check, group->nl, &sample);
	free(cids);

	if (check->verdict.result != before &&
	    (before != QLB_CID_CHECK_UNCHECKED || check->verdict.result != QLB_CID_CHECK_OK))
		log_change(target, text_format("CIDs %s", cid_check_names[check->verdict.result]).s,
			   check->verdict.detail);
}

static bool shook_hands_at(const struct target *target, const struct address *address)
{
	for_each(known, target->shook_hands, target->n_shook_hands)
		if (!address_compare(known, address))
			return true;
	return false;
}

static void note_handshakes(struct target *target)
{
	for_each(step, target->steps, target->n_steps) {
		if (step->only_cids || step->result.outcome != PROBE_PASSED || !step->result.n_cids)
			continue;
		target->shook_hands_before = false;
		if (!shook_hands_at(target, &step->path.to))
			*append(target->shook_hands, target->n_shook_hands) = step->path.to;
	}
}

/*
 * An alert from a server that has lost its certificate looks like one from a server that insists
 * on a name. Only the past tells them apart, so a new qlbd reads it from the kernel's verdict.
 * That has the server's idle timeout only if a handshake on the clients' port was complete.
 */
static void recall_handshakes(struct target *target)
{
	const char *detail = target->failure, *end = strstr(detail, ": ");
	struct address address;

	if (end && strstr(end, RELAPSED) &&
	    !address_parse(text_format("%.*s", (int)(end - detail), detail).s, &address))
		*append(target->shook_hands, target->n_shook_hands) = address;
	target->shook_hands_before = target->backend->idle_timeout_ms &&
				     !handshake_settings(target->group)->port &&
				     !strstr(detail, PASSED_BY_ALERT);
}

static bool kind_is_tcp(enum check_kind kind)
{
	return kind == CHECK_TCP || kind == CHECK_HTTP || kind == CHECK_HTTPS;
}

/* Says which probe has failed, where the address alone does not. */
static struct text step_label(const struct check_step *step)
{
	const struct target_group *group = step->target->group;
	enum check_kind kind = kind_of(group, step->check);
	bool gets = step->kind == &http_probe || step->kind == &http3_probe;

	if (step->kind == &tcp_probe && !kind_is_tcp(kind))
		return text_format(" (TCP)");
	if (kind == CHECK_COMMAND)
		return text_format(" (%.30s)", text_escape(basename(step->check->command)).s);
	if (gets && group->kind == CHECK_LIST)
		return text_format(" (%s %.24s)", check_kind_names[kind], step->check->path);
	return text_format("%s", "");
}

/* One listener that fails is enough: its clients would fail too. */
static enum probe_outcome combine_outcomes(struct target *target)
{
	enum probe_outcome outcome = PROBE_NOT_MADE;

	note_handshakes(target);
	target->alert[0] = 0;
	for_each(step, target->steps, target->n_steps) {
		enum probe_outcome own = step->result.outcome;
		/* A server that used to accept this very handshake has lost something. */
		bool relapsed = own == PROBE_ALERTED && (target->shook_hands_before ||
							 shook_hands_at(target, &step->path.to));

		if (step->only_cids || own == PROBE_RUNNING)
			continue;
		if (own == PROBE_FAILED || relapsed) {
			snprintf(target->failure, sizeof(target->failure), "%.47s%.33s: %.144s%s",
				 address_text(&step->path.to).s, step_label(step).s,
				 step->result.detail, relapsed ? RELAPSED : "");
			return PROBE_FAILED;
		}
		if (own == PROBE_ALERTED)
			memcpy(target->alert, step->result.detail, sizeof(target->alert));
		if (own == PROBE_NOT_MADE)
			complain(target, step->result.detail);
		else
			outcome = PROBE_PASSED;
	}
	return outcome;
}

static void judge_health(struct target *target, bool passed)
{
	enum qlb_health seen = passed ? QLB_HEALTH_HEALTHY : QLB_HEALTH_UNHEALTHY;
	const struct check_settings *settings = target->group->settings;
	bool first_pass = passed && target->health == QLB_HEALTH_UNCHECKED;
	bool turns;

	target->streak = seen == target->health ? 0 : target->streak + 1;
	turns = first_pass || target->streak >= (passed ? settings->rise : settings->fall);
	if (turns) {
		target->health = seen;
		target->streak = 0;
		if (!first_pass)
			log_change(target, health_names[seen], passed ? "" : target->failure);
	}
	/* "backend enable --wait" takes each report of health to mean a passed check. */
	if (passed || target->health == QLB_HEALTH_UNHEALTHY)
		report(target, turns);
}

/* Only a handshake on the clients' port says anything of the server that they reach. */
static void advance_survey(struct target *target, bool passed)
{
	if (!passed && target->health == QLB_HEALTH_UNHEALTHY)
		survey_doubt(&target->survey);
	else if (!passed)
		survey_stop(&target->survey);
	if (!passed || !check_yields_cids(target->group))
		return;

	for_each(step, target->steps, target->n_steps) {
		if (step->result.traits.known && yields_cids(target->group, step->check)) {
			survey_note_handshake(&target->survey, step->check, &step->path,
					      &step->result);
			return;
		}
	}
}

bool target_is_uncheckable(const struct target *target)
{
	return target->missed >= target->group->settings->fall;
}

/* A backend that this host cannot probe must not wait for its first pass for good. */
static void note_missed_check(struct target *target)
{
	if (!target_is_uncheckable(target))
		target->missed++;
	if (target_is_uncheckable(target) && target->health == QLB_HEALTH_UNCHECKED)
		report(target, false);
}

void target_describe(const struct target *target, char detail[QLB_TEXT_MAX + 1])
{
	const struct cid_verdict *cids = &target->cid_check.verdict;
	size_t size = QLB_TEXT_MAX + 1;

	if (target->health == QLB_HEALTH_UNHEALTHY)
		snprintf(detail, size, "%s", target->failure);
	else if (target->alert[0] && wants_cids(target))
		snprintf(detail, size,
			 PASSED_BY_ALERT "%s; its CIDs are checked once sni and alpn fit",
			 target->alert);
	else if (target->alert[0])
		snprintf(detail, size, PASSED_BY_ALERT "%s", target->alert);
	else if (cids->result == QLB_CID_CHECK_UNCHECKED || target->spare_cid_seen)
		snprintf(detail, size, "%s", cids->detail);
	else
		snprintf(detail, size, "%s%sonly one CID was seen%s", cids->detail,
			 cids->detail[0] ? "; " : "",
			 target->migration_forbidden ? ", as it forbids migration" : "");
}

static void set_untried(struct target *target, bool untried)
{
	target->group->untried += untried - target->untried;
	target->untried = untried;
}

static void release_probes(struct target *target)
{
	for_each(step, target->steps, target->n_steps)
		probe_free(step->probe);
	free(target->steps);
	target->steps = NULL;
	target->n_steps = 0;
	target->next_step = 0;
	target->running = 0;
	free_slots++;
	dispatch_soon();
}

static uint32_t next_interval_ms(const struct target *target, enum probe_outcome outcome)
{
	const struct check_settings *settings = target->group->settings;
	bool in_doubt = outcome == PROBE_FAILED && target->health != QLB_HEALTH_UNHEALTHY;

	return (in_doubt ? settings->retry_interval_ms : 0) ?: settings->interval_ms;
}

static void end_check(struct target *target)
{
	enum probe_outcome outcome = combine_outcomes(target);
	uint64_t now = monotonic_ms();

	judge_cids(target);
	if (outcome == PROBE_NOT_MADE) {
		note_missed_check(target);
	} else {
		target->missed = 0;
		judge_health(target, outcome == PROBE_PASSED);
		advance_survey(target, outcome == PROBE_PASSED);
	}
	if (target->untried && target->group->untried == 1)
		target->group->report_soon(target->group, true);
	set_untried(target, false);
	release_probes(target);

	/* Counting from when it was due keeps the checks spread out. */
	target->due_ms = MAX(target->due_ms + next_interval_ms(target, outcome), now);
	loop_arm(target->timer, target->due_ms - now);
}

static void step_done(void *owner);

static void advance_check(struct target *target)
{
	while (target->running < PROBES_PER_CHECK && target->next_step < target->n_steps) {
		struct check_step *step = &target->steps[target->next_step++];
		struct probe_question question = { .any_answer = step->any_answer };

		memcpy(question.service, target->group->service->name, sizeof(question.service));
		memcpy(question.backend, target->backend->name, sizeof(question.backend));
		step->probe = probe_start(step->kind, question, step->check, &step->path, step_done,
					  step);
		target->running++;
	}
	if (!target->running)
		end_check(target);
}

static void step_done(void *owner)
{
	struct check_step *step = owner;
	struct target *target = step->target;

	step->result = step->probe->result;
	probe_free(step->probe);
	step->probe = NULL;
	target->running--;
	/* The rest could not change the verdict, and each might take a whole timeout. */
	if (step->result.outcome == PROBE_FAILED && !step->only_cids)
		target->next_step = target->n_steps;
	advance_check(target);
}

static struct paths find_paths(struct target *target, struct path_wish wish)
{
	struct paths paths;
	struct error err;

	if (paths_find(target->group->service, target->backend, wish, &paths, &err))
		complain(target, err.text);
	return paths;
}

static struct check_step *add_step(struct target *target, const struct check_settings *check,
				   const struct probe_kind *kind, const struct path *path)
{
	struct check_step *step = append(target->steps, target->n_steps);

	*step = (struct check_step){ .target = target, .check = check, .kind = kind,
				     .path = *path };
	return step;
}

static void add_cid_step(struct target *target)
{
	uint64_t intervals = cid_check_in_doubt(&target->cid_check) ? CID_INTERVALS_IN_DOUBT :
								      CID_INTERVALS;
	struct paths paths;

	if (target->cids_fetched_ms &&
	    target->due_ms < target->cids_fetched_ms +
			     intervals * target->group->settings->interval_ms)
		return;
	target->cids_fetched_ms = target->due_ms;
	paths = find_paths(target, (struct path_wish){});
	if (paths.count)
		add_step(target, handshake_settings(target->group), &quic_probe,
			 paths.items)->only_cids = true;
	free(paths.items);
}

/* Several checks of a list may each want the same listener to answer. Once is enough. */
static void add_any_answer_step(struct target *target, const struct check_settings *check,
				const struct probe_kind *kind, const struct path *path)
{
	for_each(step, target->steps, target->n_steps)
		if (step->any_answer && step->kind == kind && step->path.vrf == path->vrf &&
		    !address_compare(&step->path.to, &path->to))
			return;
	add_step(target, check, kind, path)->any_answer = true;
}

/*
 * The settings describe the first listener's port. Any other may speak something else, as DNS
 * does beside HTTP/3, so it only has to accept a TCP connection or to answer a QUIC handshake.
 */
static void add_steps(struct target *target, const struct check_settings *check, bool tcp)
{
	struct paths paths = find_paths(target, (struct path_wish){ tcp, check->port });
	enum check_kind kind = kind_of(target->group, check);

	for_each(path, paths.items, paths.count) {
		bool described = tcp == kind_is_tcp(kind) && !path->other_port;

		if (described || (!tcp && kind == CHECK_VERSION))
			add_step(target, check, probe_kinds[kind], path);
		else
			add_any_answer_step(target, check, tcp ? &tcp_probe : &quic_probe, path);
	}
	free(paths.items);
}

static void add_command_steps(struct target *target, const struct check_settings *check)
{
	struct paths paths = paths_to_backend(target->group->service, target->backend, check->port);

	for_each(path, paths.items, paths.count)
		add_step(target, check, &command_probe, path);
	free(paths.items);
}

/*
 * An operator who names a port, or one of the two protocols, wants nothing else asked. Nor is
 * the other protocol added where the list has a check of its own for those listeners.
 */
static bool checks_both_protocols(const struct target_group *group,
				  const struct check_settings *check)
{
	for_each(other, group->settings->list, group->settings->n_list)
		if (other->kind != CHECK_COMMAND && !other->port &&
		    kind_is_tcp(other->kind) != kind_is_tcp(check->kind))
			return false;
	return check->kind != CHECK_QUIC && check->kind != CHECK_TCP && !check->port &&
	       group->service->n_listen && group->service->n_listen_tcp;
}

static void plan_check(struct target *target)
{
	const struct target_group *group = target->group;

	if (wants_cids(target) && !check_yields_cids(group))
		add_cid_step(target);
	for_each_check(check, group->settings) {
		bool tcp = kind_is_tcp(kind_of(group, check));

		if (check->kind == CHECK_COMMAND) {
			add_command_steps(target, check);
			continue;
		}
		add_steps(target, check, tcp);
		if (checks_both_protocols(group, check))
			add_steps(target, check, !tcp);
	}
}

/* The kernel does not make a backend wait for its first pass if it is said to be uncheckable. */
static void exempt(struct target *target)
{
	survey_stop(&target->survey);
	target->health = QLB_HEALTH_UNCHECKED;
	target->streak = 0;
	target->missed = target->group->settings->fall;
	target->cid_check = (struct cid_check){};
}

static void begin_check(struct target *target)
{
	free_slots--;
	if (target->backend->backup && !target->group->settings->check_backups)
		exempt(target);
	else
		plan_check(target);
	advance_check(target);
}

static void leave_queue(struct target *target)
{
	TAILQ_REMOVE(&queue, target, in_queue);
	target->queued = false;
}

static void dispatch(int fd, short what, void *arg)
{
	struct target *target = TAILQ_FIRST(&queue);
	uint64_t rest_ms;

	if (!target || !free_slots)
		return;
	/* A late check costs little, but a client that has moved is lost without a search. */
	rest_ms = searchers_exist() ? loop_rest_ms() : 0;
	if (rest_ms) {
		loop_arm(dispatcher, rest_ms);
		return;
	}
	leave_queue(target);
	begin_check(target);
	dispatch_soon();
}

static void join_queue(int fd, short what, void *arg)
{
	struct target *target = arg;

	TAILQ_INSERT_TAIL(&queue, target, in_queue);
	target->queued = true;
	dispatch_soon();
}

void targets_init(unsigned int other_files)
{
	unsigned int search_files;
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) || files.rlim_max < FILES_FOR(1))
		errx(1, "the limit on open files must be at least %d", FILES_FOR(1));
	search_files = searchers_init(files.rlim_max);
	free_slots = CHECKS_MAX;
	while (FILES_FOR(free_slots) + search_files > files.rlim_max)
		free_slots--;
	files.rlim_cur = MIN(FILES_FOR(free_slots) + search_files + other_files, files.rlim_max);
	if (setrlimit(RLIMIT_NOFILE, &files))
		err(1, "cannot set the limit on open files");
	paths_init();
	surveys_init(howmany(free_slots, CHECKS_PER_SURVEY));
	linger_init(free_slots * LINGERERS_PER_CHECK);
	dispatcher = loop_timer(LOOP_NEW_WORK, dispatch, NULL);
}

void target_start(struct target *target, uint64_t delay_ms)
{
	if (!check_yields_cids(target->group) || !target->group->settings->verify_moves)
		target->survey.moves = (struct moves){};
	if (target->group->kind == CHECK_NONE) {
		if (target->health || target->backend->cid_check ||
		    target->cid_check.verdict.result)
			report(target, false);
		target->health = QLB_HEALTH_UNCHECKED;
		target->cid_check = (struct cid_check){};
		return;
	}
	set_untried(target, true);
	target->due_ms = monotonic_ms() + delay_ms;
	loop_arm(target->timer, delay_ms);
}

void target_stop(struct target *target, bool forget_handshakes)
{
	if (target->queued)
		leave_queue(target);
	if (target->running)
		release_probes(target);
	survey_doubt(&target->survey);
	event_del(target->timer);
	set_untried(target, false);
	target->streak = 0;
	target->missed = 0;
	target->cids_fetched_ms = 0;
	target->alert[0] = 0;
	if (forget_handshakes) {
		free(target->shook_hands);
		target->shook_hands = NULL;
		target->n_shook_hands = 0;
		target->shook_hands_before = false;
	}
}

struct target *target_new(struct target_group *group, const struct backend *backend)
{
	struct target *target = xcalloc(1, sizeof(*target));

	target->group = group;
	target->backend = backend;
	target->health = backend->health;
	target->survey.moves = backend->moves;
	snprintf(target->failure, sizeof(target->failure), "%s", backend->health_detail ?: "");
	recall_handshakes(target);
	target->timer = loop_timer(LOOP_NEW_WORK, join_queue, target);
	return target;
}

void target_free(struct target *target)
{
	if (!target)
		return;
	target_stop(target, true);
	loop_forget(target->timer);
	free(target);
}
