// SPDX-License-Identifier: GPL-2.0-only
/* discovery-set, and its part of service-get. */

#include "control/health.h"
#include "discovery.h"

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
