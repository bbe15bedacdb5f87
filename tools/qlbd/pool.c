// SPDX-License-Identifier: GPL-2.0-only
/* Keeps a target for each backend of a service, and reports their verdicts. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "pool.h"

#define REPORTS_PER_REQUEST 128
/* A small pool need not wait a whole interval for its first verdicts. */
#define SPACING_MAX_MS 10

/* A backend that has begun to fail is not reported until it falls. */
static uint32_t report_ttl_ms(const struct check_settings *settings)
{
	return (settings->fall + 1) * settings->interval_ms + settings->timeout_ms +
	       REPORT_DELAY_MS;
}

static void put_report(struct nl *nl, const struct target *target)
{
	const struct cid_verdict *cids = &target->cid_check.verdict;
	const char *detail = target->health == QLB_HEALTH_UNHEALTHY ? target->failure : cids->detail;
	struct nlattr *nest = nl_nest(nl, QLB_A_CHECKS_REPORT);

	nl_put_str(nl, QLB_A_REPORT_BACKEND, target->backend->name);
	nl_put_u32(nl, QLB_A_REPORT_HEALTH, target->health);
	nl_put_u32(nl, QLB_A_REPORT_CID_CHECK, cids->result);
	if (*detail)
		nl_put_str(nl, QLB_A_REPORT_DETAIL, detail);
	nl_nest_end(nl, nest);
}

/* A report that is lost is made again after the next check. */
static void send_request(struct pool *pool)
{
	struct error err;
	int ret = nl_call(pool->group.nl, NULL, NULL, &err);

	if (ret && ret != -ENOENT)
		warning("cannot report on %s: %s", pool->group.service->name, err.text);
}

static void send_reports(int fd, short what, void *arg)
{
	struct pool *pool = arg;
	unsigned int count = 0;

	for_each(target, pool->targets, pool->group.service->n_backends) {
		if (!(*target)->unreported)
			continue;
		if (!count) {
			nl_start(pool->group.nl, QLB_CMD_HEALTH_SET);
			nl_put_str(pool->group.nl, QLB_A_CHECKS_SERVICE, pool->group.service->name);
			nl_put_u32(pool->group.nl, QLB_A_CHECKS_TTL_MS,
				   report_ttl_ms(pool->group.settings));
		}
		put_report(pool->group.nl, *target);
		(*target)->unreported = false;
		count = (count + 1) % REPORTS_PER_REQUEST;
		if (!count)
			send_request(pool);
	}
	if (count)
		send_request(pool);
}

struct pool *pool_new(const struct check_settings *settings, struct nl *nl)
{
	struct pool *pool = xcalloc(1, sizeof(*pool));

	pool->group.settings = settings;
	pool->group.nl = nl;
	pool->group.reporter = loop_timer(LOOP_DEADLINE, send_reports, pool);
	return pool;
}

static void free_targets(struct pool *pool)
{
	for_each(target, pool->targets, pool->group.service->n_backends)
		target_free(*target);
	free(pool->targets);
}

/* Results from another address say nothing about this one. */
static struct target *take_target(struct pool *pool, const struct backend *backend)
{
	const struct service *before = pool->group.service;
	const struct backend *old = before ? service_backend(before, backend->name) : NULL;
	struct target **slot, *target;

	if (!old || old->zone != backend->zone ||
	    memcmp(old->addresses, backend->addresses, sizeof(old->addresses)))
		return NULL;
	slot = &pool->targets[old - before->backends];
	target = *slot;
	*slot = NULL;
	target->backend = backend;
	return target;
}

void pool_follow(struct pool *pool, const struct service *service, struct stagger *stagger)
{
	struct target **targets = xcalloc(service->n_backends, sizeof(*targets));
	const struct check_settings *settings = pool->group.settings;

	pool->group.kind = settings->kind;
	if (pool->group.kind == CHECK_BY_LISTENERS)
		pool->group.kind = service->n_listen ? CHECK_QUIC : CHECK_TCP;
	pool->group.good_lengths = 0;

	for (size_t i = 0; i < service->n_backends; i++) {
		uint64_t phase = stagger->next % stagger->count;
		uint64_t round_ms = MIN(settings->interval_ms, stagger->count * SPACING_MAX_MS);

		targets[i] = take_target(pool, &service->backends[i]);
		if (targets[i])
			continue;
		targets[i] = target_new(&pool->group, &service->backends[i],
					phase * round_ms / stagger->count);
		stagger->next++;
	}
	free_targets(pool);
	pool->targets = targets;
	pool->group.service = service;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	free_targets(pool);
	loop_forget(pool->group.reporter);
	free(pool);
}
