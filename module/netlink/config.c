// SPDX-License-Identifier: GPL-2.0-only
/* config-get, begin and commit. */

#include "control/draft.h"

static int put_config(struct sk_buff *skb, const void *data)
{
	const struct qlb_config *config = data;

	return nla_put_u16(skb, QLB_A_CONFIG_ZONE_MIN, config->zone_min) ?:
	       nla_put_u16(skb, QLB_A_CONFIG_ZONE_MAX, config->zone_max) ?:
	       nla_put_u32(skb, QLB_A_CONFIG_GENERATION, config->generation) ?:
	       nla_put_string(skb, QLB_A_CONFIG_VERSION, QLB_VERSION);
}

static int get_config(struct genl_info *info, struct qlb_net *qn)
{
	return qlb_nl_reply(info, put_config, qlb_running(qn));
}

int qlb_nl_config_get_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, get_config);
}

static int set_zones(struct genl_info *info, struct qlb_config *config)
{
	if (info->attrs[QLB_A_CONFIG_ZONE_MIN])
		config->zone_min = nla_get_u16(info->attrs[QLB_A_CONFIG_ZONE_MIN]);
	if (info->attrs[QLB_A_CONFIG_ZONE_MAX])
		config->zone_max = nla_get_u16(info->attrs[QLB_A_CONFIG_ZONE_MAX]);
	if (!config->zone_min || config->zone_min > config->zone_max)
		return qlb_nl_refuse_attr(info, -ERANGE,
					  "conntrack-zones must be a range within 1-65535", NULL);
	return 0;
}

int qlb_nl_begin_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_draft_begin(skb, info, set_zones, info->attrs[QLB_A_CONFIG_REPLACE]);
}

int qlb_nl_commit_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_draft_commit(skb, info,
				(info->attrs[QLB_A_CONFIG_CHECK] ? QLB_COMMIT_CHECK : 0) |
				(info->attrs[QLB_A_CONFIG_FORCE] ? QLB_COMMIT_FORCE : 0));
}
