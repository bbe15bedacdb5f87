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
#include "target.h"

#define CHECKS_MAX 1024
#define SPARE_FILES 64
#define LINGERERS_PER_CHECK 2
#define FILES_PER_CHECK (TARGET_PROBES + LINGERERS_PER_CHECK)
#define FILES_MIN (SPARE_FILES + FILES_PER_CHECK)
#define CID_PROBE (TARGET_PROBES - 1)
/* How many intervals pass between the handshakes that only fetch CIDs. */
#define CID_INTERVALS 15
#define CID_INTERVALS_IN_DOUBT 2

static const struct probe_kind *const probe_kinds[] = {
	[CHECK_QUIC] = &quic_probe,
	[CHECK_HTTP3] = &http3_probe,
	[CHECK_VERSION] = &version_probe,
	[CHECK_TCP] = &tcp_probe,
	[CHECK_HTTP] = &http_probe,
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
	struct event *reporter = target->group->reporter;

	target->unreported = true;
	if (urgent)
		event_active(reporter, EV_TIMEOUT, 0);
	else if (!evtimer_pending(reporter, NULL))
		loop_arm(reporter, REPORT_DELAY_MS);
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

/* Whether the check itself makes a handshake on the port that clients use. */
static bool check_yields_cids(const struct target_group *group)
{
	return (group->kind == CHECK_QUIC || group->kind == CHECK_HTTP3) && !group->settings->port;
}

static void judge_cids(struct target *target)
{
	struct cid_check *check = &target->cid_check;
	enum qlb_cid_check before = check->verdict.result;
	struct target_group *group = target->group;
	struct id cids[2 * TARGET_PROBES];
	struct cid_sample sample = {
		group->service, target->backend, cids, 0, &group->good_lengths
	};

	for (int i = check_yields_cids(group) ? 0 : CID_PROBE; i < TARGET_PROBES; i++)
		if (target->probes[i])
			for_each(cid, target->probes[i]->result.cids,
				 target->probes[i]->result.n_cids)
				cids[sample.n_cids++] = *cid;

	if (!wants_cids(target))
		*check = (struct cid_check){};
	else if (sample.n_cids)
		cid_check_judge(check, group->nl, &sample);

	if (check->verdict.result != before &&
	    (before != QLB_CID_CHECK_UNCHECKED || check->verdict.result != QLB_CID_CHECK_OK))
		log_change(target, text_format("CIDs %s", cid_check_names[check->verdict.result]).s,
			   check->verdict.detail);
}

/* One family that fails is enough: its clients would fail too. */
static enum probe_outcome combine_outcomes(struct target *target)
{
	enum probe_outcome outcome = PROBE_NOT_MADE;

	for (int i = 0; i < CID_PROBE; i++) {
		const struct probe *probe = target->probes[i];

		if (!probe)
			continue;
		if (probe->result.outcome == PROBE_FAILED) {
			snprintf(target->failure, sizeof(target->failure), "%s: %s",
				 address_text(&probe->path.to).s, probe->result.detail);
			return PROBE_FAILED;
		}
		if (probe->result.outcome == PROBE_PASSED)
			outcome = PROBE_PASSED;
		else
			complain(target, probe->result.detail);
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
		report(target, turns && !first_pass);
}

static void release_probes(struct target *target)
{
	for (int i = 0; i < TARGET_PROBES; i++) {
		probe_free(target->probes[i]);
		target->probes[i] = NULL;
	}
	target->running = 0;
	free_slots++;
	dispatch_soon();
}

static void end_check(struct target *target)
{
	enum probe_outcome outcome = combine_outcomes(target);
	uint64_t now = monotonic_ms();

	judge_cids(target);
	if (outcome != PROBE_NOT_MADE)
		judge_health(target, outcome == PROBE_PASSED);
	release_probes(target);

	/* Counting from when it was due keeps the checks spread out. */
	target->due_ms = MAX(target->due_ms + target->group->settings->interval_ms, now);
	loop_arm(target->timer, target->due_ms - now);
}

static void probe_done(void *owner)
{
	struct target *target = owner;

	if (!--target->running)
		end_check(target);
}

static bool add_probe(struct target *target, int slot, const struct probe_kind *kind,
		      struct path_wish wish)
{
	const struct target_group *group = target->group;
	struct error err;
	struct path path;
	int ret = path_find(group->service, target->backend, wish, &path, &err);

	if (ret && ret != -ENOENT)
		complain(target, err.text);
	if (ret)
		return false;
	target->probes[slot] = probe_start(kind, group->settings, &path, probe_done, target);
	target->running++;
	return true;
}

static void add_cid_probe(struct target *target)
{
	uint64_t intervals = cid_check_in_doubt(&target->cid_check) ? CID_INTERVALS_IN_DOUBT :
								      CID_INTERVALS;
	struct path_wish wish = { .family = AF_INET };

	if (target->cids_fetched_ms &&
	    target->due_ms < target->cids_fetched_ms +
			     intervals * target->group->settings->interval_ms)
		return;
	target->cids_fetched_ms = target->due_ms;
	if (add_probe(target, CID_PROBE, &quic_probe, wish))
		return;
	wish.family = AF_INET6;
	add_probe(target, CID_PROBE, &quic_probe, wish);
}

static void begin_check(struct target *target)
{
	const struct target_group *group = target->group;
	struct path_wish wish = {
		.family = AF_INET,
		.tcp = group->kind == CHECK_TCP || group->kind == CHECK_HTTP,
		.port = group->settings->port,
	};

	free_slots--;
	add_probe(target, 0, probe_kinds[group->kind], wish);
	wish.family = AF_INET6;
	add_probe(target, 1, probe_kinds[group->kind], wish);
	if (wants_cids(target) && !check_yields_cids(group))
		add_cid_probe(target);
	if (!target->running)
		end_check(target);
}

static void leave_queue(struct target *target)
{
	TAILQ_REMOVE(&queue, target, in_queue);
	target->queued = false;
}

static void dispatch(int fd, short what, void *arg)
{
	struct target *target = TAILQ_FIRST(&queue);

	if (!target || !free_slots)
		return;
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

void targets_init(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) || files.rlim_max < FILES_MIN)
		errx(1, "the limit on open files must be at least %d", FILES_MIN);
	files.rlim_cur = MIN(files.rlim_max, SPARE_FILES + CHECKS_MAX * FILES_PER_CHECK);
	if (setrlimit(RLIMIT_NOFILE, &files))
		err(1, "cannot set the limit on open files");
	free_slots = (files.rlim_cur - SPARE_FILES) / FILES_PER_CHECK;
	linger_init(free_slots * LINGERERS_PER_CHECK);
	dispatcher = loop_timer(LOOP_NEW_WORK, dispatch, NULL);
}

struct target *target_new(struct target_group *group, const struct backend *backend,
			  uint64_t delay_ms)
{
	struct target *target = xcalloc(1, sizeof(*target));

	target->group = group;
	target->backend = backend;
	if (group->kind == CHECK_NONE) {
		if (backend->health || backend->cid_check)
			report(target, false);
		return target;
	}

	target->health = backend->health;
	snprintf(target->failure, sizeof(target->failure), "%s", backend->health_detail ?: "");
	target->timer = loop_timer(LOOP_NEW_WORK, join_queue, target);
	target->due_ms = monotonic_ms() + delay_ms;
	loop_arm(target->timer, delay_ms);
	return target;
}

void target_free(struct target *target)
{
	if (!target)
		return;
	if (target->queued)
		leave_queue(target);
	if (target->running)
		release_probes(target);
	loop_forget(target->timer);
	free(target);
}
