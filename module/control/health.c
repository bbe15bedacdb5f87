// SPDX-License-Identifier: GPL-2.0-only
/* A checker's verdicts, and the pool that follows from them. */

#include <linux/netdevice.h>

#include "core/pool.h"
#include "health.h"
#include "lookups.h"

/* Tells whether the pool has to change. */
static bool set_health(struct qlb_backend *backend, u8 health)
{
	bool was_unhealthy = qlb_backend_is_unhealthy(backend);

	if (health == QLB_HEALTH_UNHEALTHY && !was_unhealthy)
		WRITE_ONCE(backend->verdict.unhealthy_since, jiffies);
	WRITE_ONCE(backend->verdict.health, health);
	return qlb_backend_is_open(backend) && was_unhealthy != qlb_backend_is_unhealthy(backend);
}

static int replace_pool(struct qlb_net *qn, struct qlb_service *service)
{
	struct qlb_pool *pool;
	int err = qlb_build_pool(service, &pool);

	if (err)
		return err;

	pool = rcu_replace_pointer(service->pool, pool, lockdep_is_held(&qn->lock));
	synchronize_net();
	qlb_pool_free(pool);
	return 0;
}

/* Records the rest of a report, and gives what it changed as a mask of enum qlb_changed. */
static u8 record(const struct qlb_report *report, u32 ttl_ms)
{
	struct qlb_verdict *verdict = &report->backend->verdict;
	u8 what = verdict->health != report->previous_health ? QLB_CHANGED_HEALTH : 0;

	if (report->cid_check != QLB_UNREPORTED && report->cid_check != verdict->cid_check) {
		verdict->cid_check = report->cid_check;
		what |= QLB_CHANGED_CID_CHECK;
	}
	verdict->reported_at = jiffies;
	verdict->ttl = msecs_to_jiffies(ttl_ms);
	strscpy(verdict->detail, report->detail, sizeof(verdict->detail));
	return what;
}

int qlb_health_set(struct qlb_net *qn, struct qlb_service *service, struct qlb_report *reports,
		   unsigned int count, u32 ttl_ms, struct qlb_changes *changes)
{
	bool pool_changes = false;
	unsigned int i;
	int err;

	for (i = 0; i < count; i++) {
		reports[i].previous_health = reports[i].backend->verdict.health;
		if (reports[i].health != QLB_UNREPORTED)
			pool_changes |= set_health(reports[i].backend, reports[i].health);
	}

	err = pool_changes ? replace_pool(qn, service) : 0;
	if (err) {
		while (count--)
			set_health(reports[count].backend, reports[count].previous_health);
		return err;
	}

	for (i = 0; i < count; i++) {
		u8 what = record(&reports[i], ttl_ms);

		if (what)
			qlb_changes_add_backend(changes, QLB_ACTION_CHANGED, service,
						reports[i].backend, what);
	}
	return 0;
}
