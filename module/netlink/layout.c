// SPDX-License-Identifier: GPL-2.0-only
/* layout-set, layout-del and layout-get. */

#include "control/draft.h"

static unsigned int commit_flags(const struct genl_info *info)
{
	return info->attrs[QLB_A_LAYOUT_FORCE] ? QLB_COMMIT_FORCE : 0;
}

static const char *read_codec(struct nlattr **attrs, struct qlb_cid_spec *spec,
			      struct qlb_cid_layout *codec)
{
	const struct nlattr *key = attrs[QLB_A_LAYOUT_KEY];
	const char *fault;

	*spec = (struct qlb_cid_spec){
		.format = qlb_nl_u32(attrs[QLB_A_LAYOUT_FORMAT], QLB_FORMAT_QUIC_LB),
		.config_id = qlb_nl_u8(attrs[QLB_A_LAYOUT_CONFIG_ID]),
		.version = qlb_nl_u8(attrs[QLB_A_LAYOUT_VERSION]),
		.server_id_len = qlb_nl_u8(attrs[QLB_A_LAYOUT_SERVER_ID_LENGTH]),
		.nonce_len = qlb_nl_u8(attrs[QLB_A_LAYOUT_NONCE_LENGTH]),
		.keyed = key,
	};
	fault = qlb_cid_layout_init(codec, spec);
	if (fault || !key || nla_len(key) == codec->key_len)
		return fault;
	return codec->key_len == QLB_AES_KEY_LEN ? "the key must be 16 bytes long" :
						   "the key must be 32 bytes long";
}

static bool overlaps_another(const struct qlb_service *service, const struct qlb_cid_layout *codec)
{
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *other = service->layouts[i];

		if (other && other->codec.slots & codec->slots &&
		    (other->codec.spec.format != codec->spec.format ||
		     other->codec.spec.config_id != codec->spec.config_id))
			return true;
	}
	return false;
}

static int set_layout(struct genl_info *info, struct qlb_config *config)
{
	struct qlb_service *service = qlb_nl_service_to_edit(info, config, QLB_A_LAYOUT_SERVICE);
	const struct nlattr *key_file = info->attrs[QLB_A_LAYOUT_KEY_FILE];
	const struct nlattr *key = info->attrs[QLB_A_LAYOUT_KEY];
	struct qlb_cid_layout codec;
	struct qlb_layout *layout;
	struct qlb_cid_spec spec;
	const char *fault;

	if (IS_ERR(service))
		return PTR_ERR(service);

	fault = read_codec(info->attrs, &spec, &codec);
	if (fault)
		return qlb_refuse(info, -EINVAL, fault, service, .layout = &spec);
	if (overlaps_another(service, &codec))
		return qlb_refuse(info, -EEXIST,
				  "it overlaps another layout: a CID's first byte must select only one",
				  service, .layout = &codec.spec);

	layout = qlb_layout_new(&codec, key ? nla_data(key) : NULL);
	if (layout == ERR_PTR(-ENOENT))
		return qlb_refuse(info, -EOPNOTSUPP, "the kernel lacks the layout's cipher", service,
				  .layout = &codec.spec);
	if (IS_ERR(layout))
		return PTR_ERR(layout);

	qlb_service_set_layout(service, layout->index, layout,
			       key && key_file ? nla_data(key_file) : "");
	return 0;
}

int qlb_nl_layout_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	int err = qlb_draft_edit(skb, info, set_layout, commit_flags(info));
	const struct nlattr *key;

	/* The request is freed as it is, and quoted in an error. */
	qlb_nl_for_each(key, info, QLB_A_LAYOUT_KEY)
		memzero_explicit(nla_data(key), nla_len(key));
	return err;
}

static int delete_layout(struct genl_info *info, struct qlb_config *config)
{
	struct qlb_service *service = qlb_nl_service_to_edit(info, config, QLB_A_LAYOUT_SERVICE);
	u8 config_id = qlb_nl_u8(info->attrs[QLB_A_LAYOUT_CONFIG_ID]);
	const struct nlattr *format = info->attrs[QLB_A_LAYOUT_FORMAT];
	const struct qlb_layout *found = NULL;
	unsigned int i;

	if (IS_ERR(service))
		return PTR_ERR(service);

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *layout = service->layouts[i];

		if (!layout || layout->codec.spec.config_id != config_id ||
		    (format && layout->codec.spec.format != nla_get_u32(format)))
			continue;
		if (found)
			return qlb_refuse(info, -EINVAL,
					  "two layouts have this config-id; give the format too",
					  service, .layout = &layout->codec.spec);
		found = layout;
	}
	if (found)
		qlb_service_set_layout(service, found->index, NULL, "");
	return 0;
}

int qlb_nl_layout_del_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_draft_edit(skb, info, delete_layout, commit_flags(info));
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
	    (use.packets && qlb_nl_put_age(skb, QLB_A_LAYOUT_IDLE_MS, use.last, QLB_A_LAYOUT_PAD)))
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
