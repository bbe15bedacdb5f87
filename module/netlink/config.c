// SPDX-License-Identifier: GPL-2.0-only
/* config-get, begin and commit. */

#include "control/config.h"
#include "snapshot.h"
#include "transaction.h"

static int put_config(struct sk_buff *skb, const void *data)
{
	const struct qlb_config *config = data;
	unsigned int i;

	for (i = 0; i < config->xdp_devices.count; i++)
		if (nla_put_string(skb, QLB_A_CONFIG_XDP, config->xdp_devices.names[i]))
			return -EMSGSIZE;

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

static int set_xdp_devices(struct qlb_request *req, struct qlb_draft *draft)
{
	char name[QLB_DEVICE_NAME_MAX + 1];
	const struct nlattr *attr;
	int err;

	if (req->info->attrs[QLB_A_CONFIG_XDP])
		memset(&draft->xdp_devices, 0, sizeof(draft->xdp_devices));

	qlb_nl_for_each(attr, req->info, QLB_A_CONFIG_XDP) {
		nla_strscpy(name, attr, sizeof(name));
		err = *name ? qlb_draft_add_xdp_device(draft, name, &req->refusal) : 0;
		if (err)
			return err;
	}
	return 0;
}

static int set_config(struct qlb_request *req, struct qlb_draft *draft)
{
	return set_zones(req, draft) ?: set_xdp_devices(req, draft);
}

int qlb_nl_begin_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_begin(skb, info, set_config, info->attrs[QLB_A_CONFIG_REPLACE]);
}

int qlb_nl_commit_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_commit(skb, info,
			     (info->attrs[QLB_A_CONFIG_CHECK] ? QLB_COMMIT_DRY_RUN : 0) |
			     (info->attrs[QLB_A_CONFIG_FORCE] ? QLB_COMMIT_FORCE : 0));
}
