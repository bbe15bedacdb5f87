// SPDX-License-Identifier: GPL-2.0-only
/* health-set. Health is no part of the configuration: it replaces only the pool. */

#include "core/pool.h"
#include "event.h"

/* The policy has checked the nest. Gives NULL if the backend has gone. */
static struct qlb_backend *read_report(const struct qlb_service *service, const struct nlattr *nest,
				       struct nlattr **attrs)
{
	if (nla_parse_nested(attrs, QLB_A_REPORT_MAX, nest, qlb_report_nl_policy, NULL) ||
	    !attrs[QLB_A_REPORT_BACKEND])
		return NULL;
	return qlb_service_find(service, nla_data(attrs[QLB_A_REPORT_BACKEND]));
}

/* Tells whether the pool has to change. */
static bool propose(struct genl_info *info, const struct qlb_service *service)
{
	struct nlattr *attrs[QLB_A_REPORT_MAX + 1];
	struct qlb_backend *backend;
	const struct nlattr *nest;
	bool matters = false;

	qlb_nl_for_each(nest, info, QLB_A_CHECKS_REPORT) {
		backend = read_report(service, nest, attrs);
		if (!backend)
			continue;

		backend->next_health = qlb_nl_u32(attrs[QLB_A_REPORT_HEALTH], backend->next_health);
		matters |= qlb_backend_is_open(backend) && qlb_backend_is_unhealthy(backend) !=
			   (backend->next_health == QLB_HEALTH_UNHEALTHY);
	}
	return matters;
}

static void retract(const struct qlb_service *service)
{
	struct qlb_backend *backend;

	qlb_for_each_backend(backend, service)
		backend->next_health = backend->record->health;
}

static void record_report(struct nlattr **attrs, u32 ttl_ms, struct qlb_change *change)
{
	struct qlb_backend_record *record = change->backend->record;
	u8 cid_check = qlb_nl_u32(attrs[QLB_A_REPORT_CID_CHECK], record->cid_check);
	const struct nlattr *detail = attrs[QLB_A_REPORT_DETAIL];
	u8 health = change->backend->next_health;

	change->health = health != record->health;
	change->cid_check = cid_check != record->cid_check;
	if (change->health && health == QLB_HEALTH_UNHEALTHY)
		WRITE_ONCE(record->unhealthy_since, jiffies);
	WRITE_ONCE(record->health, health);
	record->cid_check = cid_check;
	record->reported_at = jiffies;
	record->report_ttl = msecs_to_jiffies(ttl_ms);
	strscpy(record->detail, detail ? nla_data(detail) : "", sizeof(record->detail));
}

static void record_reports(struct genl_info *info, const struct qlb_service *service,
			   struct qlb_nl_event *event)
{
	struct qlb_change change = { QLB_ACTION_CHANGED, service };
	u32 ttl_ms = qlb_nl_u32(info->attrs[QLB_A_CHECKS_TTL_MS], 0);
	struct nlattr *attrs[QLB_A_REPORT_MAX + 1];
	const struct nlattr *nest;

	qlb_nl_for_each(nest, info, QLB_A_CHECKS_REPORT) {
		change.backend = read_report(service, nest, attrs);
		if (!change.backend)
			continue;

		record_report(attrs, ttl_ms, &change);
		if (change.health || change.cid_check)
			qlb_nl_event_add(event, &change);
	}
}

static int replace_pool(struct qlb_net *qn, struct qlb_service *service)
{
	struct qlb_pool *pool;
	int err = qlb_service_build_pool(service, &pool);

	if (err)
		return err;

	pool = rcu_replace_pointer(service->pool, pool, lockdep_is_held(&qn->lock));
	synchronize_net();
	qlb_pool_free(pool);
	return 0;
}

static int set_health(struct genl_info *info, struct qlb_net *qn)
{
	struct qlb_service *service = qlb_nl_service(info, qlb_running(qn), QLB_A_CHECKS_SERVICE);
	struct qlb_nl_event event;
	int err;

	err = PTR_ERR_OR_ZERO(service) ?: qlb_nl_event_start(&event, qlb_running(qn)->generation);
	if (err)
		return err;

	if (propose(info, service))
		err = replace_pool(qn, service);
	if (err)
		retract(service);
	else
		record_reports(info, service, &event);

	if (event.changes)
		qlb_nl_event_send(&event, qn->net);
	else
		qlb_nl_event_cancel(&event);
	return err;
}

int qlb_nl_health_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, set_health);
}
