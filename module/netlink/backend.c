// SPDX-License-Identifier: GPL-2.0-only
/* backend-new, backend-set, backend-del and backend-get. */

#include "control/draft.h"

/* Each of these leaves a setting alone if the request does not have it. */
static int read_addresses(struct genl_info *info, int type,
			  struct qlb_endpoint addresses[QLB_FAMILIES])
{
	struct qlb_endpoint address;
	const struct nlattr *attr;
	int err;

	if (info->attrs[type])
		memset(addresses, 0, QLB_FAMILIES * sizeof(address));

	qlb_nl_for_each(attr, info, type) {
		if (!nla_len(attr))
			continue;

		err = qlb_nl_endpoint(info, attr, IPPROTO_UDP, &address);
		if (err)
			return err;
		if (addresses[qlb_is_v6(&address)].family)
			return qlb_nl_refuse_attr(info, -EINVAL, "at most one for each family", attr);
		addresses[qlb_is_v6(&address)] = address;
	}
	return 0;
}

static int read_server_ids(struct genl_info *info, struct qlb_backend_settings *set)
{
	const struct nlattr *attr;

	if (info->attrs[QLB_A_BACKEND_SERVER_ID]) {
		memset(set->ids, 0, sizeof(set->ids));
		set->id_count = 0;
	}
	qlb_nl_for_each(attr, info, QLB_A_BACKEND_SERVER_ID) {
		if (!nla_len(attr))
			continue;
		if (nla_len(attr) > QLB_SERVER_ID_MAX)
			return qlb_nl_refuse_attr(info, -ERANGE,
						  "at most " __stringify(QLB_SERVER_ID_MAX) " bytes",
						  attr);
		if (set->id_count == QLB_SERVER_IDS_MAX)
			return qlb_nl_refuse_attr(info, -ENOSPC, "at most "
						  __stringify(QLB_SERVER_IDS_MAX) " for each backend",
						  attr);
		qlb_server_id_set(&set->ids[set->id_count++], nla_data(attr), nla_len(attr));
	}
	return 0;
}

static int read_settings(struct genl_info *info, struct qlb_backend_settings *set)
{
	struct nlattr **attrs = info->attrs;

	if (attrs[QLB_A_BACKEND_WEIGHT])
		set->weight = nla_get_u16(attrs[QLB_A_BACKEND_WEIGHT]);
	if (attrs[QLB_A_BACKEND_TCP_PORT])
		set->tcp_port = nla_get_be16(attrs[QLB_A_BACKEND_TCP_PORT]);
	set->state = qlb_nl_u32(attrs[QLB_A_BACKEND_STATE], set->state);
	return read_addresses(info, QLB_A_BACKEND_ADDRESS, set->address) ?:
	       read_addresses(info, QLB_A_BACKEND_PREFERRED_ADDRESS, set->preferred) ?:
	       read_server_ids(info, set);
}

static void take_ids(const struct qlb_service *service, const struct qlb_backend *taker)
{
	struct qlb_backend *backend;
	unsigned int i;

	qlb_for_each_backend(backend, service)
		for (i = 0; backend != taker && i < taker->set.id_count; i++)
			qlb_backend_drop_id(backend, &taker->set.ids[i]);
}

static struct qlb_backend *add_backend(struct genl_info *info, struct qlb_config *config,
				       struct qlb_service *service, const char *name)
{
	struct qlb_backend *backend = qlb_service_find(service, name);
	struct qlb_backend_settings set;
	int err;

	memset(&set, 0, sizeof(set));
	set.weight = 1;
	set.state = backend ? backend->set.state : QLB_STATE_UNSET;
	err = read_settings(info, &set);
	if (err)
		return ERR_PTR(err);

	if (backend && memcmp(&set, &backend->set, sizeof(set)))
		return ERR_PTR(qlb_refuse(info, -EEXIST, "it exists, with other settings", service,
					  backend));
	if (backend)
		return backend;
	if (config->backend_count == QLB_BACKENDS_MAX)
		return ERR_PTR(qlb_refuse(info, -ENOSPC, "at most " __stringify(QLB_BACKENDS_MAX)
					  " backends in all", service));

	backend = qlb_backend_new(name, &set);
	if (!backend)
		return ERR_PTR(-ENOMEM);

	qlb_service_add(service, backend);
	config->backend_count++;
	return backend;
}

static struct qlb_backend *change_backend(struct genl_info *info, struct qlb_service *service,
					  const char *name)
{
	struct qlb_backend *backend = qlb_service_find(service, name);
	int err = backend ? read_settings(info, &backend->set) :
			    qlb_refuse(info, -ENOENT, "no such backend", service);

	return err ? ERR_PTR(err) : backend;
}

static int edit_backend(struct genl_info *info, struct qlb_config *config)
{
	const char *name = qlb_nl_name(info, QLB_A_BACKEND_NAME);
	struct qlb_service *service;
	struct qlb_backend *backend;

	if (IS_ERR(name))
		return PTR_ERR(name);
	service = qlb_nl_service_to_edit(info, config, QLB_A_BACKEND_SERVICE);
	if (IS_ERR(service))
		return PTR_ERR(service);

	if (info->genlhdr->cmd == QLB_CMD_BACKEND_DEL) {
		backend = qlb_service_find(service, name);
		if (backend) {
			qlb_service_remove(service, backend);
			config->backend_count--;
		}
		return 0;
	}

	backend = info->genlhdr->cmd == QLB_CMD_BACKEND_NEW ?
		  add_backend(info, config, service, name) : change_backend(info, service, name);
	if (!IS_ERR(backend) && info->attrs[QLB_A_BACKEND_TAKE_IDS])
		take_ids(service, backend);
	return PTR_ERR_OR_ZERO(backend);
}

int qlb_nl_backend_new_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_draft_edit(skb, info, edit_backend, 0);
}

int qlb_nl_backend_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_draft_edit(skb, info, edit_backend, 0);
}

int qlb_nl_backend_del_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_draft_edit(skb, info, edit_backend, 0);
}

static int put_addresses(struct sk_buff *skb, int type,
			 const struct qlb_endpoint addresses[QLB_FAMILIES])
{
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++)
		if (addresses[v6].family && qlb_nl_put_endpoint(skb, type, &addresses[v6]))
			return -EMSGSIZE;
	return 0;
}

static int put_settings(struct sk_buff *skb, const struct qlb_backend_settings *set)
{
	unsigned int i;

	for (i = 0; i < set->id_count; i++)
		if (qlb_nl_put_server_id(skb, QLB_A_BACKEND_SERVER_ID, &set->ids[i]))
			return -EMSGSIZE;

	if (put_addresses(skb, QLB_A_BACKEND_ADDRESS, set->address) ||
	    put_addresses(skb, QLB_A_BACKEND_PREFERRED_ADDRESS, set->preferred) ||
	    nla_put_u16(skb, QLB_A_BACKEND_WEIGHT, set->weight) ||
	    (set->tcp_port && nla_put_be16(skb, QLB_A_BACKEND_TCP_PORT, set->tcp_port)) ||
	    nla_put_u32(skb, QLB_A_BACKEND_STATE, set->state))
		return -EMSGSIZE;
	return 0;
}

static int put_health(struct sk_buff *skb, const struct qlb_backend_record *record)
{
	bool checked = record->health != QLB_HEALTH_UNCHECKED;
	bool stale = checked && record->report_ttl &&
		     jiffies - record->reported_at > record->report_ttl;

	if (nla_put_u32(skb, QLB_A_BACKEND_HEALTH, record->health) ||
	    (checked && qlb_nl_put_age(skb, QLB_A_BACKEND_HEALTH_AGE_MS, record->reported_at,
				       QLB_A_BACKEND_PAD)) ||
	    (stale && nla_put_flag(skb, QLB_A_BACKEND_HEALTH_STALE)) ||
	    (*record->detail && nla_put_string(skb, QLB_A_BACKEND_HEALTH_DETAIL, record->detail)) ||
	    nla_put_u32(skb, QLB_A_BACKEND_CID_CHECK, record->cid_check))
		return -EMSGSIZE;
	return 0;
}

static int put_usage(struct sk_buff *skb, const struct qlb_backend *backend,
		     const struct qlb_layout *layout)
{
	struct qlb_use use = qlb_sum_use(&backend->cpu->usage[layout->index]);
	struct nlattr *nest = nla_nest_start(skb, QLB_A_BACKEND_USAGE);

	if (!nest || nla_put_u32(skb, QLB_A_USAGE_FORMAT, layout->codec.spec.format) ||
	    nla_put_u8(skb, QLB_A_USAGE_CONFIG_ID, layout->codec.spec.config_id) ||
	    nla_put_u64_64bit(skb, QLB_A_USAGE_PACKETS, use.packets, QLB_A_USAGE_PAD) ||
	    (use.packets && qlb_nl_put_age(skb, QLB_A_USAGE_IDLE_MS, use.last, QLB_A_USAGE_PAD)))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

struct item {
	const struct qlb_cursor *cursor;
	const struct qlb_backend *backend;
};

static int put_backend(struct sk_buff *skb, const void *data)
{
	const struct item *item = data;
	const struct qlb_service *service = item->cursor->service;
	const struct qlb_backend *backend = item->backend;
	unsigned int i;

	if (nla_put_string(skb, QLB_A_BACKEND_SERVICE, service->name) ||
	    nla_put_string(skb, QLB_A_BACKEND_NAME, backend->name) ||
	    put_settings(skb, &backend->set) ||
	    nla_put_u16(skb, QLB_A_BACKEND_ZONE, qlb_config_zone(item->cursor->config, backend)) ||
	    qlb_nl_put_age(skb, QLB_A_BACKEND_STATE_AGE_MS, backend->state_since,
			   QLB_A_BACKEND_PAD) ||
	    qlb_nl_put_age(skb, QLB_A_BACKEND_IDLE_MS, qlb_backend_last_sent(backend),
			   QLB_A_BACKEND_PAD) ||
	    put_health(skb, backend->record) ||
	    qlb_nl_put_traffic(skb, QLB_A_BACKEND_TRAFFIC, service, &backend->cpu->traffic))
		return -EMSGSIZE;

	for (i = 0; i < QLB_CID_SLOTS; i++)
		if (service->layouts[i] && put_usage(skb, backend, service->layouts[i]))
			return -EMSGSIZE;
	return 0;
}

static int list_backends(struct sk_buff *skb, struct netlink_callback *cb,
			 struct qlb_cursor *cursor)
{
	const struct nlattr *name = genl_info_dump(cb)->attrs[QLB_A_BACKEND_NAME];
	struct item item = { cursor };

	if (name) {
		item.backend = qlb_service_find(cursor->service, nla_data(name));
		if (item.backend)
			return qlb_nl_dump_message(skb, cb, put_backend, &item);
		NL_SET_ERR_MSG(cb->extack, "no such backend");
		return -ENOENT;
	}
	for (; cursor->item < cursor->service->backend_count; cursor->item++) {
		item.backend = cursor->service->backends[cursor->item];
		if (qlb_nl_dump_message(skb, cb, put_backend, &item))
			return -EMSGSIZE;
	}
	return 0;
}

int qlb_nl_backend_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return qlb_nl_dump(skb, cb, QLB_A_BACKEND_SERVICE, list_backends);
}
