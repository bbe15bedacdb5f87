// SPDX-License-Identifier: GPL-2.0-only
/* config-get, begin and commit. */

#include "control/config.h"
#include "snapshot.h"
#include "transaction.h"

static int put_config(struct sk_buff *skb, const void *data)
{
	const struct qlb_config *config = data;

	return nla_put_u16(skb, QLB_A_CONFIG_ZONE_MIN, config->zone_min) ?:
	       nla_put_u16(skb, QLB_A_CONFIG_ZONE_MAX, config->zone_max) ?:
	       nla_put_u32(skb, QLB_A_CONFIG_GENERATION, config->generation) ?:
	       nla_put_string(skb, QLB_A_CONFIG_VERSION, QLB_VERSION);
}

int qlb_nl_config_get_doit(struct sk_buff *skb, struct genl_info *info)
{
	struct qlb_config *config = qlb_nl_config_get(skb);
	int err = qlb_nl_reply(info, put_config, config);

	qlb_config_put(config);
	return err;
}

static int set_zones(struct qlb_request *req, struct qlb_draft *draft)
{
	const struct nlattr *min = req->info->attrs[QLB_A_CONFIG_ZONE_MIN];
	const struct nlattr *max = req->info->attrs[QLB_A_CONFIG_ZONE_MAX];

	return qlb_draft_set_zones(draft, min ? nla_get_u16(min) : draft->zone_min,
				   max ? nla_get_u16(max) : draft->zone_max, &req->refusal);
}

int qlb_nl_begin_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_begin(skb, info, set_zones, info->attrs[QLB_A_CONFIG_REPLACE]);
}

int qlb_nl_commit_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_commit(skb, info,
			     (info->attrs[QLB_A_CONFIG_CHECK] ? QLB_COMMIT_DRY_RUN : 0) |
			     (info->attrs[QLB_A_CONFIG_FORCE] ? QLB_COMMIT_FORCE : 0));
}
