// SPDX-License-Identifier: GPL-2.0-only
/*
 * A checker's verdicts, and the pool that follows from them.
 *
 * A checker holds a lease on a service. While that lasts, a backend without a verdict
 * waits for one, from the very commit that adds it. When the lease runs out, it is as
 * if nobody had ever promised to check.
 *
 * Verdicts have a mutex of their own, which a commit takes only to make a pool and to
 * change over. So a report never waits for the rest of a commit.
 */

#include <linux/slab.h>

#include "core/place/place.h"
#include "core/pool.h"
#include "health.h"
#include "search/traits.h"

#define KEEPER_PERIOD	HZ

/*
 * The pool has the open backends of the best standing that any has. If every check fails,
 * the checker is the likelier culprit, so even the unhealthy serve when there is nobody else.
 * A backup stands just below the others that are in the same condition.
 */
enum standing { GOOD, GOOD_BACKUP, WAITING, WAITING_BACKUP, UNHEALTHY, UNHEALTHY_BACKUP, CLOSED };

bool qlb_health_is_waiting(const struct qlb_service *service, const struct qlb_verdict *verdict)
{
	return READ_ONCE(service->lasting->checker.checking) != QLB_CHECKING_NONE &&
	       READ_ONCE(verdict->health) == QLB_HEALTH_UNCHECKED &&
	       !READ_ONCE(verdict->uncheckable);
}

static enum standing standing_of(const struct qlb_service *service,
				 const struct qlb_backend *backend)
{
	bool backup = backend->set.backup;

	if (!qlb_backend_is_open(backend))
		return CLOSED;
	if (qlb_backend_is_unhealthy(backend))
		return backup ? UNHEALTHY_BACKUP : UNHEALTHY;
	/* In the first round, the first backend to pass would get every client. */
	if (service->lasting->checker.checking == QLB_CHECKING_STEADY &&
	    qlb_health_is_waiting(service, &backend->verdict))
		return backup ? WAITING_BACKUP : WAITING;
	return backup ? GOOD_BACKUP : GOOD;
}

static struct qlb_pool *pool_of(const struct qlb_net *qn, const struct qlb_service *service)
{
	return rcu_dereference_protected(service->pool, lockdep_is_held(&qn->health_lock));
}

static struct qlb_pool *make_pool(const struct qlb_service *service, enum standing standing,
				  const struct qlb_pool *previous)
{
	struct qlb_pool_member *members;
	const struct qlb_backend *backend;
	unsigned int count = 0;
	struct qlb_pool *pool;

	members = kvmalloc_array(service->backend_count, sizeof(*members), GFP_KERNEL);
	if (!members)
		return NULL;

	qlb_for_each_backend(backend, service)
		if (standing_of(service, backend) == standing)
			members[count++] = (struct qlb_pool_member){
				backend->name, backend->set.weight, backend
			};
	pool = qlb_pool_new(members, count, previous);
	kvfree(members);
	return pool;
}

/* Replaces the pool if it has the wrong members. A service without open backends has none. */
static int update_pool(struct qlb_net *qn, struct qlb_service *service,
		       const struct qlb_pool *previous)
{
	enum standing best = CLOSED;
	struct qlb_backend *backend;
	struct qlb_pool *pool;
	bool differs = false;

	qlb_for_each_backend(backend, service)
		best = min(best, standing_of(service, backend));
	qlb_for_each_backend(backend, service)
		differs |= backend->in_pool != (standing_of(service, backend) == best);
	if (best == CLOSED || !differs)
		return 0;

	pool = make_pool(service, best, previous);
	if (!pool)
		return -ENOMEM;

	qlb_for_each_backend(backend, service) {
		if (backend->in_pool)
			WRITE_ONCE(backend->lasting->last_in_pool, jiffies);
		WRITE_ONCE(backend->in_pool, standing_of(service, backend) == best);
	}
	qlb_pool_retire(rcu_replace_pointer(service->pool, pool,
					    lockdep_is_held(&qn->health_lock)));
	return 0;
}

static void call_keeper_if_needed(struct qlb_net *qn, const struct qlb_checker *checker)
{
	if (checker->checking != QLB_CHECKING_NONE || checker->pool_outdated)
		queue_delayed_work(qlb_workqueue, &qn->health_keeper, KEEPER_PERIOD);
}

/* A verdict is not lost for want of memory: the old pool serves until the keeper succeeds. */
static void follow_verdicts(struct qlb_net *qn, struct qlb_service *service)
{
	service->lasting->checker.pool_outdated = update_pool(qn, service, pool_of(qn, service));
	qlb_note_pool(service);
	call_keeper_if_needed(qn, &service->lasting->checker);
}

/* Ends the leases that have run out, and replaces outdated pools. */
static void keep_house(struct work_struct *work)
{
	struct qlb_net *qn = container_of(work, struct qlb_net, health_keeper.work);
	const struct qlb_config *config;
	unsigned int i;

	mutex_lock(&qn->health_lock);
	config = qlb_running(qn);
	for (i = 0; i < config->service_count; i++) {
		struct qlb_checker *checker = &config->services[i]->lasting->checker;
		bool lapsed = checker->checking != QLB_CHECKING_NONE &&
			      time_after(jiffies, checker->lease_end);

		if (lapsed)
			WRITE_ONCE(checker->checking, QLB_CHECKING_NONE);
		if (lapsed || checker->pool_outdated)
			follow_verdicts(qn, config->services[i]);
		else
			call_keeper_if_needed(qn, checker);
		cond_resched();
	}
	mutex_unlock(&qn->health_lock);
}

/* A checker that restarts within its lease has no second first round. */
static void renew_lease(struct qlb_checker *checker, const struct qlb_checks *checks)
{
	u8 checking = QLB_CHECKING_STEADY;

	if (!checks->lease_ms)
		checking = QLB_CHECKING_NONE;
	else if (checks->first_round && checker->checking != QLB_CHECKING_STEADY)
		checking = QLB_CHECKING_FIRST_ROUND;
	WRITE_ONCE(checker->checking, checking);
	checker->lease_end = jiffies + msecs_to_jiffies(checks->lease_ms);
}

/* Gives what the report changed, as a mask of enum qlb_changed. */
static u8 record(struct qlb_verdict *verdict, const struct qlb_report *report, unsigned long ttl)
{
	u8 what = 0;

	if (report->health != QLB_UNREPORTED && report->health != verdict->health) {
		if (report->health == QLB_HEALTH_UNHEALTHY)
			WRITE_ONCE(verdict->unhealthy_since, jiffies);
		WRITE_ONCE(verdict->health, report->health);
		what |= QLB_CHANGED_HEALTH;
	}
	if (report->cid_check != QLB_UNREPORTED && report->cid_check != verdict->cid_check) {
		WRITE_ONCE(verdict->cid_check, report->cid_check);
		what |= QLB_CHANGED_CID_CHECK;
	}
	if (report->moves_tried != QLB_UNREPORTED) {
		verdict->moves_tried = report->moves_tried;
		verdict->moves_followed = report->moves_followed & report->moves_tried;
	}
	if (report->cid_limit)
		verdict->cid_limit = report->cid_limit;
	if (report->has_idle_timeout) {
		verdict->idle_timeout_ms = report->idle_timeout_ms;
		WRITE_ONCE(verdict->idle_timeout,
			   msecs_to_jiffies(min_t(u32, report->idle_timeout_ms, QLB_TIMEOUT_MAX)));
	}
	WRITE_ONCE(verdict->uncheckable, report->uncheckable);
	verdict->ejection = verdict->health == QLB_HEALTH_UNHEALTHY ? report->ejection :
								      QLB_EJECTION_NONE;
	verdict->reported_at = jiffies;
	verdict->ttl = ttl;
	strscpy(verdict->detail, report->detail, sizeof(verdict->detail));
	return what;
}

void qlb_health_set(struct qlb_net *qn, struct qlb_service *service,
		    const struct qlb_checks *checks, struct qlb_changes *changes)
{
	struct qlb_checker *checker = &service->lasting->checker;
	unsigned long ttl = msecs_to_jiffies(checks->ttl_ms);
	u8 checking = checker->checking;
	bool moved = false;
	unsigned int i;

	for (i = 0; i < checks->count; i++) {
		struct qlb_backend *backend = checks->reports[i].backend;
		enum standing before = standing_of(service, backend);
		u8 what;

		spin_lock(&checker->lock);
		what = record(&backend->verdict, &checks->reports[i], ttl);
		spin_unlock(&checker->lock);
		if (backend->verdict.cid_check > QLB_CID_CHECK_OK)
			WRITE_ONCE(service->lasting->has_undecoded_backend, true);
		if (checks->reports[i].traits.certainty != QLB_UNSEEN)
			qlb_traits_report(service, backend, &checks->reports[i].traits);
		if (what)
			qlb_changes_add_backend(changes, QLB_ACTION_CHANGED, service, backend,
						what);
		moved |= standing_of(service, backend) != before;
	}
	if (checks->has_lease)
		renew_lease(checker, checks);
	if (moved || checker->checking != checking)
		follow_verdicts(qn, service);
}

void qlb_health_read(const struct qlb_service *service, const struct qlb_backend *backend,
		     struct qlb_verdict *verdict)
{
	spin_lock(&service->lasting->checker.lock);
	*verdict = backend->verdict;
	spin_unlock(&service->lasting->checker.lock);
}

void qlb_discovery_set(struct qlb_service *service, bool failed, const char *detail, u32 ttl_ms)
{
	struct qlb_discovery *discovery = &service->lasting->discovery;

	spin_lock(&service->lasting->checker.lock);
	discovery->fresh = !failed;
	if (!failed) {
		discovery->answered = true;
		discovery->answered_at = jiffies;
		discovery->ttl = msecs_to_jiffies(ttl_ms);
	}
	strscpy(discovery->detail, detail, sizeof(discovery->detail));
	spin_unlock(&service->lasting->checker.lock);
}

void qlb_discovery_read(const struct qlb_service *service, struct qlb_discovery *discovery)
{
	spin_lock(&service->lasting->checker.lock);
	*discovery = service->lasting->discovery;
	spin_unlock(&service->lasting->checker.lock);
}

/* What one source answered says nothing of another. */
static void forget_former_source(struct qlb_service *service, const struct qlb_service *running)
{
	const struct qlb_service_labels *now = &service->set.labels, *then = &running->set.labels;

	if (!strcmp(now->discover_dns, then->discover_dns) &&
	    !strcmp(now->discover_kubernetes, then->discover_kubernetes))
		return;

	spin_lock(&service->lasting->checker.lock);
	service->lasting->discovery = (struct qlb_discovery){};
	spin_unlock(&service->lasting->checker.lock);
}

static void copy_verdicts(struct qlb_service *service)
{
	struct qlb_backend *backend;

	qlb_for_each_backend(backend, service)
		if (backend->verdict_source)
			backend->verdict = backend->verdict_source->verdict;
}

int qlb_health_prepare(struct qlb_net *qn, struct qlb_service *service,
		       const struct qlb_service *running)
{
	int err;

	mutex_lock(&qn->health_lock);
	copy_verdicts(service);
	err = update_pool(qn, service, running ? pool_of(qn, running) : NULL);
	mutex_unlock(&qn->health_lock);
	return err;
}

void qlb_health_catch_up(struct qlb_net *qn, struct qlb_config *config)
{
	struct qlb_backend *backend;
	unsigned int i;

	for (i = 0; i < config->service_count; i++) {
		struct qlb_service *service = config->services[i];
		const struct qlb_service *running =
			qlb_service_by_name(qlb_running(qn), service->name);

		if (service == running)
			continue;
		if (running)
			forget_former_source(service, running);

		copy_verdicts(service);
		qlb_for_each_backend(backend, service) {
			/* Reports go by name, so those under way were for another server. */
			if (!backend->verdict_source ||
			    strcmp(backend->name, backend->verdict_source->name))
				backend->verdict.address_generation = config->generation;
			if (!backend->verdict_source && backend->predecessor)
				qlb_traits_forget(backend);
			backend->verdict_source = NULL;
		}
		follow_verdicts(qn, service);
		cond_resched();
	}
}

void qlb_health_init(struct qlb_net *qn)
{
	mutex_init(&qn->health_lock);
	INIT_DELAYED_WORK(&qn->health_keeper, keep_house);
}

void qlb_health_stop(struct qlb_net *qn)
{
	cancel_delayed_work_sync(&qn->health_keeper);
}
