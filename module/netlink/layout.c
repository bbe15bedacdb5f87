// SPDX-License-Identifier: GPL-2.0-only
/* layout-set, layout-del and layout-get. */

#include "control/in-use.h"
#include "transaction.h"

static unsigned int commit_flags(const struct genl_info *info)
{
	return info->attrs[QLB_A_LAYOUT_FORCE] ? QLB_COMMIT_FORCE : 0;
}

static int set_layout(struct qlb_request *req, struct qlb_draft *draft)
{
	struct qlb_draft_service *service = qlb_nl_draft_service(req, draft, QLB_A_LAYOUT_SERVICE);
	struct nlattr **attrs = req->info->attrs;
	const struct nlattr *key = attrs[QLB_A_LAYOUT_KEY],
			    *key_file = attrs[QLB_A_LAYOUT_KEY_FILE];
	const struct qlb_cid_spec spec = {
		.format = qlb_nl_u32(attrs[QLB_A_LAYOUT_FORMAT], QLB_FORMAT_QUIC_LB),
		.config_id = qlb_nl_u8(attrs[QLB_A_LAYOUT_CONFIG_ID]),
		.version = qlb_nl_u8(attrs[QLB_A_LAYOUT_VERSION]),
		.server_id_len = qlb_nl_u8(attrs[QLB_A_LAYOUT_SERVER_ID_LENGTH]),
		.nonce_len = qlb_nl_u8(attrs[QLB_A_LAYOUT_NONCE_LENGTH]),
		.keyed = key,
	};
	struct qlb_layout *layout;

	if (IS_ERR(service))
		return PTR_ERR(service);

	layout = qlb_draft_set_layout(service, &spec, key ? nla_data(key) : NULL,
				      key ? nla_len(key) : 0,
				      key && key_file ? nla_data(key_file) : "", &req->refusal);
	if (IS_ERR(layout))
		return PTR_ERR(layout);

	layout->used_earlier = qlb_nl_time(attrs[QLB_A_LAYOUT_IDLE_MS]);
	if (attrs[QLB_A_LAYOUT_UNNAMED])
		service->unnamed_layouts |= BIT(layout->index);
	return 0;
}

int qlb_nl_layout_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	int err = qlb_nl_edit(skb, info, set_layout, commit_flags(info));
	const struct nlattr *key;

	/* The request is freed as it is, and quoted in an error. */
	qlb_nl_for_each(key, info, QLB_A_LAYOUT_KEY)
		memzero_explicit(nla_data(key), nla_len(key));
	return err;
}

static int delete_layout(struct qlb_request *req, struct qlb_draft *draft)
{
	struct qlb_draft_service *service = qlb_nl_draft_service(req, draft, QLB_A_LAYOUT_SERVICE);
	struct nlattr **attrs = req->info->attrs;

	return PTR_ERR_OR_ZERO(service) ?:
	       qlb_draft_remove_layout(service, qlb_nl_u8(attrs[QLB_A_LAYOUT_CONFIG_ID]),
				       qlb_nl_u32(attrs[QLB_A_LAYOUT_FORMAT], -1), &req->refusal);
}

int qlb_nl_layout_del_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_edit(skb, info, delete_layout, commit_flags(info));
}

static int put_key(struct sk_buff *skb, const struct qlb_layout *layout, const char *key_file)
{
	u8 fingerprint[QLB_FINGERPRINT_LEN];

	qlb_key_fingerprint(layout->key, layout->codec.key_len, fingerprint);
	return nla_put_string(skb, QLB_A_LAYOUT_KEY_FILE, key_file) ?:
	       nla_put(skb, QLB_A_LAYOUT_FINGERPRINT, sizeof(fingerprint), fingerprint);
}

static int put_layout(struct sk_buff *skb, const void *data)
{
	const struct qlb_cursor *cursor = data;
	const struct qlb_layout *layout = cursor->service->layouts[cursor->item];
	const struct qlb_cid_spec *spec = &layout->codec.spec;
	struct qlb_use use = qlb_sum_use(&layout->stats->use);
	unsigned long used = qlb_layout_last_used(layout);

	if (nla_put_string(skb, QLB_A_LAYOUT_SERVICE, cursor->service->name) ||
	    nla_put_u32(skb, QLB_A_LAYOUT_FORMAT, spec->format) ||
	    nla_put_u8(skb, QLB_A_LAYOUT_CONFIG_ID, spec->config_id) ||
	    (spec->version && nla_put_u8(skb, QLB_A_LAYOUT_VERSION, spec->version)) ||
	    nla_put_u8(skb, QLB_A_LAYOUT_SERVER_ID_LENGTH, spec->server_id_len) ||
	    (spec->nonce_len && nla_put_u8(skb, QLB_A_LAYOUT_NONCE_LENGTH, spec->nonce_len)) ||
	    (spec->keyed && put_key(skb, layout, cursor->service->key_files[cursor->item])) ||
	    nla_put_u8(skb, QLB_A_LAYOUT_CID_LENGTH, layout->codec.min_len) ||
	    nla_put_u64_64bit(skb, QLB_A_LAYOUT_PACKETS, use.packets, QLB_A_LAYOUT_PAD) ||
	    nla_put_u64_64bit(skb, QLB_A_LAYOUT_UNKNOWN_IDS, qlb_sum(&layout->stats->unknown_ids),
			      QLB_A_LAYOUT_PAD) ||
	    (used && qlb_nl_put_age(skb, QLB_A_LAYOUT_IDLE_MS, used, QLB_A_LAYOUT_PAD)) ||
	    (!READ_ONCE(layout->named) && nla_put_flag(skb, QLB_A_LAYOUT_UNNAMED)))
		return -EMSGSIZE;
	return 0;
}

static int list_layouts(struct sk_buff *skb, struct netlink_callback *cb, struct qlb_cursor *cursor)
{
	for (; cursor->item < QLB_CID_SLOTS; cursor->item++)
		if (cursor->service->layouts[cursor->item] &&
		    qlb_nl_dump_message(skb, cb, put_layout, cursor))
			return -EMSGSIZE;
	return 0;
}

int qlb_nl_layout_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return qlb_nl_dump(skb, cb, QLB_A_LAYOUT_SERVICE, list_layouts);
}
