// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps a target for each backend of a service, and reports their verdicts. Each report
 * also renews a lease, during which the kernel makes new backends wait for their verdict.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/util/duration.h"
#include "pool.h"

/* How long a verdict waits for others to share its request, and so its change of the pool. */
#define REPORT_DELAY_MS 100
#define REQUEST_BYTES (NL_REQUEST_MAX - 1024)
#define REPORT_OVERHEAD 104

/* Long enough to outlast a restart of qlbd. */
#define LEASE_MS 10000
#define RENEWAL_MS (LEASE_MS / 4)

/* A small pool need not wait a whole interval for its first verdicts. */
#define SPACING_MAX_MS 10

/* A backend that has begun to fail is not reported until it falls. */
static uint32_t report_ttl_ms(const struct check_settings *settings)
{
	uint32_t timeout_ms = 0;

	for_each_check(check, settings)
		timeout_ms = MAX(timeout_ms, check->timeout_ms);
	return (settings->fall + 1) * settings->interval_ms + timeout_ms + REPORT_DELAY_MS;
}

static size_t target_count(const struct pool *pool)
{
	return pool->group.service ? pool->group.service->n_backends : 0;
}

/* Each report has them, so that a module or service that is new gets them too. */
static void put_survey(struct nl *nl, const struct survey *survey)
{
	traits_put(nl, QLB_A_REPORT_TRAITS, &survey->traits);
	nl_put_u32(nl, QLB_A_REPORT_MOVES_TRIED, survey->moves.tried);
	nl_put_u32(nl, QLB_A_REPORT_MOVES_FOLLOWED, survey->moves.followed);
}

/*
 * An upgrade restarts qlbd but leaves the old module loaded, and that refuses a whole report for
 * one attribute that it does not know. So what the previous release lacks is put here, and can be
 * left out.
 */
static void put_newer(struct nl *nl, const struct target *target, bool ejected)
{
	nl_put_u8(nl, QLB_A_REPORT_CID_LIMIT, target->survey.cid_limit);
	if (ejected)
		nl_put_u32(nl, QLB_A_REPORT_EJECTION, target->clients.ejection);
}

/* Returns at least the bytes that it took. */
static size_t put_report(const struct pool *pool, const struct target *target)
{
	struct nl *nl = pool->group.nl;
	struct nlattr *nest = nl_nest(nl, QLB_A_CHECKS_REPORT);
	bool ejected = target->clients.ejection && target->health == QLB_HEALTH_HEALTHY;
	char detail[QLB_TEXT_MAX + 1];

	if (ejected)
		memcpy(detail, target->clients.reason, sizeof(detail));
	else
		target_describe(target, detail);
	nl_put_str(nl, QLB_A_REPORT_BACKEND, target->backend->name);
	nl_put_u32(nl, QLB_A_REPORT_HEALTH, ejected ? QLB_HEALTH_UNHEALTHY : target->health);
	if (!pool->module_is_older)
		put_newer(nl, target, ejected);
	nl_put_u32(nl, QLB_A_REPORT_CID_CHECK, target->cid_check.verdict.result);
	if (*detail)
		nl_put_str(nl, QLB_A_REPORT_DETAIL, detail);
	if (target_is_uncheckable(target))
		nl_put_flag(nl, QLB_A_REPORT_UNCHECKABLE);
	put_survey(nl, &target->survey);
	searcher_note(pool->searcher, target->backend, &target->survey.traits,
		      target->cid_check.verdict.result);
	if (target->idle_timeout_known)
		nl_put_u32(nl, QLB_A_REPORT_IDLE_TIMEOUT_MS, target->idle_timeout_ms);
	nl_nest_end(nl, nest);
	return REPORT_OVERHEAD + strlen(target->backend->name) + strlen(detail);
}

static void put_lease(const struct pool *pool, bool more_to_come)
{
	struct nl *nl = pool->group.nl;

	nl_put_u32(nl, QLB_A_CHECKS_GENERATION, pool->state.generation);
	nl_put_u32(nl, QLB_A_CHECKS_LEASE_MS, pool->group.kind == CHECK_NONE ? 0 : LEASE_MS);
	if (pool->group.untried || more_to_come)
		nl_put_flag(nl, QLB_A_CHECKS_FIRST_ROUND);
}

/*
 * Reports on the targets from @first on, as many as fit, and returns where it stopped.
 * A report that is lost is made again after the next check.
 */
static size_t send_request(struct pool *pool, size_t first)
{
	const struct service *service = pool->group.service;
	struct nl *nl = pool->group.nl;
	size_t next = first;
	struct error err;
	int ret;

	nl_start(nl, QLB_CMD_HEALTH_SET);
	nl_put_str(nl, QLB_A_CHECKS_SERVICE, service->name);
	nl_put_u32(nl, QLB_A_CHECKS_TTL_MS, report_ttl_ms(&pool->settings));
	for (size_t bytes = 0; next < target_count(pool) && bytes < REQUEST_BYTES; next++)
		if (pool->targets[next]->unreported)
			bytes += put_report(pool, pool->targets[next]);
	put_lease(pool, next < target_count(pool));

	ret = nl_call(nl, NULL, NULL, &err);
	if (ret == -EOPNOTSUPP && !pool->module_is_older) {
		pool->module_is_older = true;
		return send_request(pool, first);
	}
	while (first < next)
		pool->targets[first++]->unreported = false;
	if (ret && ret != -ENOENT)
		warning("cannot report on %s: %s", service->name, err.text);
	return next;
}

static void send_reports(int fd, short what, void *arg)
{
	struct pool *pool = arg;
	size_t next = 0;

	event_del(pool->reporter);
	do {
		next = send_request(pool, next);
	} while (next < target_count(pool));
	if (pool->group.kind != CHECK_NONE)
		loop_arm(pool->renewer, RENEWAL_MS);
}

/* A lone change goes at once. Those that follow it closely go together. */
static void report_soon(struct target_group *group, bool urgent)
{
	struct pool *pool = (struct pool *)group;

	if (urgent && monotonic_ms() >= pool->hurried_ms + REPORT_DELAY_MS) {
		pool->hurried_ms = monotonic_ms();
		event_active(pool->reporter, EV_TIMEOUT, 0);
	} else if (!evtimer_pending(pool->reporter, NULL)) {
		loop_arm(pool->reporter, REPORT_DELAY_MS);
	}
}

struct pool *pool_new(const struct choices *choices, struct nl *nl)
{
	struct pool *pool = xcalloc(1, sizeof(*pool));

	settings_copy_check(&pool->settings, &choices->check);
	pool->discover = choices->discover;
	pool->group.settings = &pool->settings;
	pool->group.nl = nl;
	pool->group.report_soon = report_soon;
	pool->reporter = loop_timer(LOOP_DEADLINE, send_reports, pool);
	pool->renewer = loop_timer(LOOP_DEADLINE, send_reports, pool);
	pool->outliers = outliers_new(&pool->group, &choices->outliers);
	return pool;
}

static void free_targets(struct pool *pool)
{
	for_each(target, pool->targets, target_count(pool))
		target_free(*target);
	free(pool->targets);
	config_free(&pool->state);
}

/* Results from another address say nothing about this one, nor do those of a namesake. */
static struct target *take_target(struct pool *pool, const struct backend *backend)
{
	const struct service *before = pool->group.service;
	const struct backend *old = before ? service_backend(before, backend->name) : NULL;
	struct target **slot, *target;

	if (!old || old->zone != backend->zone ||
	    old->address_generation != backend->address_generation ||
	    memcmp(old->addresses, backend->addresses, sizeof(old->addresses)))
		return NULL;
	slot = &pool->targets[old - before->backends];
	target = *slot;
	*slot = NULL;
	target->backend = backend;
	return target;
}

static void start_in_turn(struct pool *pool, struct target *target, struct stagger *stagger)
{
	uint64_t round_ms = MIN(pool->settings.interval_ms, stagger->count * SPACING_MAX_MS);

	target_start(target, stagger->next++ % stagger->count * round_ms / stagger->count);
}

static void choose_kind(struct pool *pool, const struct service *service)
{
	pool->group.kind = pool->settings.kind;
	if (pool->group.kind == CHECK_BY_LISTENERS)
		pool->group.kind = service->n_listen ? CHECK_QUIC : CHECK_TCP;
}

static void follow_source(struct pool *pool)
{
	pool->discovery = discovery_follow(pool->discovery, pool->group.service,
					   pool->state.generation, &pool->discover);
}

void pool_follow(struct pool *pool, struct service *source, uint32_t generation,
		 struct stagger *stagger)
{
	struct target **targets = xcalloc(source->n_backends, sizeof(*targets));
	struct service *service = xcalloc(1, sizeof(*service));
	struct pool before;

	*service = *source;
	*source = (struct service){};
	choose_kind(pool, service);
	pool->group.good_lengths = 0;
	pool->module_is_older = false;

	for (size_t i = 0; i < service->n_backends; i++) {
		targets[i] = take_target(pool, &service->backends[i]);
		if (targets[i])
			continue;
		targets[i] = target_new(&pool->group, &service->backends[i]);
		start_in_turn(pool, targets[i], stagger);
	}
	pool->searcher = searcher_follow(pool->searcher, service);
	before = *pool;
	pool->targets = targets;
	pool->state = (struct config){ .services = service, .n_services = 1,
				       .generation = generation };
	pool->group.service = service;
	outliers_follow(pool->outliers, targets);
	free_targets(&before);

	/* The lease begins now, and not with the first verdict. */
	send_reports(-1, 0, pool);
	follow_source(pool);
}

void pool_configure(struct pool *pool, const struct choices *choices, struct stagger *stagger)
{
	const struct check_settings *settings = &choices->check;
	bool same_question = settings_ask_the_same(&pool->settings, settings);

	pool->discover = choices->discover;
	follow_source(pool);
	outliers_configure(pool->outliers, &choices->outliers);
	if (settings_are_equal(&pool->settings, settings))
		return;

	for_each(target, pool->targets, target_count(pool))
		target_stop(*target, !same_question);
	settings_copy_check(&pool->settings, settings);
	choose_kind(pool, pool->group.service);
	for_each(target, pool->targets, target_count(pool))
		start_in_turn(pool, *target, stagger);
	send_reports(-1, 0, pool);
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	discovery_forget(pool->discovery, pool->group.service);
	searcher_free(pool->searcher);
	outliers_free(pool->outliers);
	free_targets(pool);
	loop_forget(pool->reporter);
	loop_forget(pool->renewer);
	free(pool->settings.list);
	free(pool);
}
