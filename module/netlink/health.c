// SPDX-License-Identifier: GPL-2.0-only
/*
 * What qlbd reports: a backend's health and traits, and the state of a service's source of
 * backends.
 */

#include "control/health.h"
#include "event.h"
#include "health.h"
#include "path/sample.h"
#include "search/traits.h"

/* The policy has checked the nest. */
struct qlb_traits qlb_nl_traits(const struct nlattr *nest)
{
	const struct nlattr *len = nest ? nla_find_nested(nest, QLB_A_TRAITS_CID_LENGTH) : NULL;

	if (!len || nla_get_u8(len) > QLB_CID_MAX)
		return (struct qlb_traits){};

	return (struct qlb_traits){
		.certainty = QLB_CERTAIN,
		.cid_len = nla_get_u8(len),
		.greases = nla_find_nested(nest, QLB_A_TRAITS_GREASES),
		.stray_answer = qlb_nl_u32(nla_find_nested(nest, QLB_A_TRAITS_STRAY_ANSWER),
					   QLB_STRAY_ANSWER_UNKNOWN),
	};
}

int qlb_nl_put_traits(struct sk_buff *skb, const struct qlb_service *service,
		      const struct qlb_backend *backend)
{
	const struct qlb_traits *traits = &backend->lasting->traits;
	int len = qlb_backend_cid_len(backend);
	struct nlattr *nest;

	if ((service->searches || qlb_service_is_sampled(qlb_net(sock_net(skb->sk)), service)) &&
	    qlb_backend_is_askable(service, backend) &&
	    qlb_traits_allow_copy(service, backend, false) &&
	    nla_put_flag(skb, QLB_A_BACKEND_SEARCHABLE))
		return -EMSGSIZE;
	if (len < 0)
		return 0;

	nest = nla_nest_start(skb, QLB_A_BACKEND_TRAITS);
	if (!nest || nla_put_u8(skb, QLB_A_TRAITS_CID_LENGTH, len) ||
	    nla_put_u32(skb, QLB_A_TRAITS_STRAY_ANSWER, READ_ONCE(traits->stray_answer)) ||
	    (READ_ONCE(traits->greases) && nla_put_flag(skb, QLB_A_TRAITS_GREASES)))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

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
		.ejection = qlb_nl_u32(attrs[QLB_A_REPORT_EJECTION], QLB_EJECTION_NONE),
		.uncheckable = attrs[QLB_A_REPORT_UNCHECKABLE],
		.moves_tried = qlb_nl_u32(attrs[QLB_A_REPORT_MOVES_TRIED], QLB_UNREPORTED),
		.moves_followed = qlb_nl_u32(attrs[QLB_A_REPORT_MOVES_FOLLOWED], 0),
		.idle_timeout_ms = qlb_nl_u32(attrs[QLB_A_REPORT_IDLE_TIMEOUT_MS], 0),
		.has_idle_timeout = attrs[QLB_A_REPORT_IDLE_TIMEOUT_MS],
		.cid_limit = qlb_nl_u8(attrs[QLB_A_REPORT_CID_LIMIT]),
		.traits = qlb_nl_traits(attrs[QLB_A_REPORT_TRAITS]),
		.detail = attrs[QLB_A_REPORT_DETAIL] ? nla_data(attrs[QLB_A_REPORT_DETAIL]) : "",
	};
	return report->backend;
}

/* What a check found at an earlier address says nothing of this one. */
static bool is_outdated(const struct qlb_report *report, const struct nlattr *generation)
{
	return generation &&
	       (s32)(nla_get_u32(generation) - report->backend->verdict.address_generation) < 0;
}

static int take_reports(struct qlb_request *req, struct qlb_service *service,
			struct qlb_changes *changes)
{
	struct nlattr **attrs = req->info->attrs;
	struct qlb_checks checks = {
		.ttl_ms = qlb_nl_u32(attrs[QLB_A_CHECKS_TTL_MS], 0),
		.has_lease = attrs[QLB_A_CHECKS_LEASE_MS],
		.first_round = attrs[QLB_A_CHECKS_FIRST_ROUND],
		.lease_ms = qlb_nl_u32(attrs[QLB_A_CHECKS_LEASE_MS], 0),
	};
	const struct nlattr *nest;

	if (checks.lease_ms > QLB_TIMEOUT_MAX)
		return qlb_nl_refuse_attr(req, -ERANGE, "a lease lasts at most 24 h",
					  attrs[QLB_A_CHECKS_LEASE_MS]);

	checks.reports = kvcalloc(qlb_nl_count(req->info, QLB_A_CHECKS_REPORT),
				  sizeof(*checks.reports), GFP_KERNEL);
	if (!checks.reports)
		return -ENOMEM;

	qlb_nl_for_each(nest, req->info, QLB_A_CHECKS_REPORT) {
		struct qlb_report *report = &checks.reports[checks.count];

		checks.count += read_report(service, nest, report) &&
				!is_outdated(report, attrs[QLB_A_CHECKS_GENERATION]);
	}
	qlb_health_set(req->qn, service, &checks, changes);
	kvfree(checks.reports);
	return 0;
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
	return qlb_nl_health_locked(info, set_health);
}

static int set_discovery(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_DISCOVERY_SERVICE);
	struct nlattr **attrs = req->info->attrs;
	const struct nlattr *detail = attrs[QLB_A_DISCOVERY_DETAIL];

	if (IS_ERR(service))
		return PTR_ERR(service);
	if (!qlb_discovers(&service->set))
		return qlb_refuse(&req->refusal, -EINVAL, "the service has no discover setting",
				  .service = service->name);

	qlb_discovery_set(service, attrs[QLB_A_DISCOVERY_FAILED], detail ? nla_data(detail) : "",
			  qlb_nl_u32(attrs[QLB_A_DISCOVERY_TTL_MS], 0));
	return 0;
}

int qlb_nl_discovery_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_health_locked(info, set_discovery);
}

int qlb_nl_put_discovery(struct sk_buff *skb, const struct qlb_service *service)
{
	struct qlb_discovery last;
	bool stale;

	if (!qlb_discovers(&service->set))
		return 0;

	qlb_discovery_read(service, &last);
	stale = !last.fresh || (last.ttl && jiffies - last.answered_at > last.ttl);
	if ((last.answered && qlb_nl_put_age(skb, QLB_A_SERVICE_DISCOVERY_AGE_MS, last.answered_at,
					     QLB_A_SERVICE_PAD)) ||
	    (stale && nla_put_flag(skb, QLB_A_SERVICE_DISCOVERY_STALE)) ||
	    (*last.detail && nla_put_string(skb, QLB_A_SERVICE_DISCOVERY_DETAIL, last.detail)))
		return -EMSGSIZE;
	return 0;
}
