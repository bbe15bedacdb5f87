// SPDX-License-Identifier: GPL-2.0-only
/* health-set. */

#include "control/health.h"
#include "event.h"

/* The policy has checked the nest. Fails if the backend has gone. */
static bool read_report(const struct qlb_service *service, const struct nlattr *nest,
			struct qlb_report *report)
{
	struct nlattr *attrs[QLB_A_REPORT_MAX + 1];

	if (nla_parse_nested(attrs, QLB_A_REPORT_MAX, nest, qlb_report_nl_policy, NULL) ||
	    !attrs[QLB_A_REPORT_BACKEND])
		return false;

	*report = (struct qlb_report){
		.backend = qlb_backend_by_name(service, nla_data(attrs[QLB_A_REPORT_BACKEND])),
		.health = qlb_nl_u32(attrs[QLB_A_REPORT_HEALTH], QLB_UNREPORTED),
		.cid_check = qlb_nl_u32(attrs[QLB_A_REPORT_CID_CHECK], QLB_UNREPORTED),
		.detail = attrs[QLB_A_REPORT_DETAIL] ? nla_data(attrs[QLB_A_REPORT_DETAIL]) : "",
	};
	return report->backend;
}

static int take_reports(struct qlb_request *req, struct qlb_service *service,
			struct qlb_changes *changes)
{
	u32 ttl_ms = qlb_nl_u32(req->info->attrs[QLB_A_CHECKS_TTL_MS], 0);
	struct qlb_report *reports;
	const struct nlattr *nest;
	unsigned int count = 0;
	int err;

	reports = kvcalloc(qlb_nl_count(req->info, QLB_A_CHECKS_REPORT), sizeof(*reports),
			   GFP_KERNEL);
	if (!reports)
		return -ENOMEM;

	qlb_nl_for_each(nest, req->info, QLB_A_CHECKS_REPORT)
		count += read_report(service, nest, &reports[count]);
	err = qlb_health_set(req->qn, service, reports, count, ttl_ms, changes);
	kvfree(reports);
	return err;
}

static int set_health(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_CHECKS_SERVICE);
	struct qlb_nl_event *event;
	int err;

	if (IS_ERR(service))
		return PTR_ERR(service);
	event = qlb_nl_event_new();
	if (!event)
		return -ENOMEM;

	err = take_reports(req, service, &event->changes);
	if (event->changes.count)
		qlb_nl_event_send(event, req->qn);
	qlb_nl_event_free(event);
	return err;
}

int qlb_nl_health_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, set_health);
}
