// SPDX-License-Identifier: GPL-2.0-only
/* backend-new, backend-set, backend-del and backend-get. */

#include "control/health.h"
#include "control/in-use.h"
#include "core/place/place.h"
#include "health.h"
#include "transaction.h"

/* Each of these leaves a setting alone if the request does not have it. */
static int read_addresses(struct qlb_request *req, int type,
			  struct qlb_endpoint addresses[QLB_FAMILIES])
{
	struct qlb_endpoint address;
	const struct nlattr *attr;
	int err;

	if (req->info->attrs[type])
		memset(addresses, 0, QLB_FAMILIES * sizeof(address));

	qlb_nl_for_each(attr, req->info, type) {
		if (!nla_len(attr))
			continue;

		err = qlb_nl_endpoint(req, attr, IPPROTO_UDP, &address);
		if (err)
			return err;
		if (addresses[qlb_is_v6(&address)].family)
			return qlb_nl_refuse_attr(req, -EINVAL, "at most one for each family",
						  attr);
		addresses[qlb_is_v6(&address)] = address;
	}
	return 0;
}

static int read_server_ids(struct qlb_request *req, struct qlb_backend_settings *set)
{
	const struct nlattr *attr;

	if (req->info->attrs[QLB_A_BACKEND_SERVER_ID]) {
		memset(set->ids, 0, sizeof(set->ids));
		set->id_count = 0;
	}
	qlb_nl_for_each(attr, req->info, QLB_A_BACKEND_SERVER_ID) {
		if (!nla_len(attr))
			continue;
		if (nla_len(attr) > QLB_SERVER_ID_MAX)
			return qlb_nl_refuse_attr(req, -ERANGE,
						  "at most " __stringify(QLB_SERVER_ID_MAX)
						  " bytes", attr);
		if (set->id_count == QLB_SERVER_IDS_MAX)
			return qlb_nl_refuse_attr(req, -ENOSPC, "at most "
						  __stringify(QLB_SERVER_IDS_MAX)
						  " for each backend", attr);
		qlb_server_id_set(&set->ids[set->id_count++], nla_data(attr), nla_len(attr));
	}
	return 0;
}

static int read_settings(struct qlb_request *req, struct qlb_backend_settings *set)
{
	struct nlattr **attrs = req->info->attrs;

	if (attrs[QLB_A_BACKEND_WEIGHT])
		set->weight = nla_get_u16(attrs[QLB_A_BACKEND_WEIGHT]);
	if (attrs[QLB_A_BACKEND_TCP_PORT])
		set->tcp_port = nla_get_be16(attrs[QLB_A_BACKEND_TCP_PORT]);
	if (attrs[QLB_A_BACKEND_BACKUP])
		set->backup = nla_get_u8(attrs[QLB_A_BACKEND_BACKUP]);
	set->state = qlb_nl_u32(attrs[QLB_A_BACKEND_STATE], set->state);
	return read_addresses(req, QLB_A_BACKEND_ADDRESS, set->address) ?:
	       read_addresses(req, QLB_A_BACKEND_PREFERRED_ADDRESS, set->preferred) ?:
	       read_server_ids(req, set);
}

/* The policy has checked the nest. An ID that the backend lacks is ignored. */
static void read_id_use(const struct nlattr *nest, struct qlb_draft_backend *backend)
{
	const struct nlattr *bytes = nla_find_nested(nest, QLB_A_ID_USE_SERVER_ID);
	const struct nlattr *idle = nla_find_nested(nest, QLB_A_ID_USE_IDLE_MS);
	struct qlb_server_id id;
	unsigned int i;

	if (!bytes || nla_len(bytes) > QLB_SERVER_ID_MAX)
		return;

	qlb_server_id_set(&id, nla_data(bytes), nla_len(bytes));
	for (i = 0; i < backend->set.id_count; i++)
		if (qlb_server_id_equal(&backend->set.ids[i], &id))
			backend->past.id_used[i] = qlb_nl_time(idle);
}

static void read_past(const struct genl_info *info, struct qlb_draft_backend *backend)
{
	const struct nlattr *nest;

	backend->past = (struct qlb_backend_past){
		.unnamed = info->attrs[QLB_A_BACKEND_UNNAMED],
		.used = info->attrs[QLB_A_BACKEND_USED],
		.traits = qlb_nl_traits(info->attrs[QLB_A_BACKEND_TRAITS]),
		.last_sent = qlb_nl_time(info->attrs[QLB_A_BACKEND_IDLE_MS]),
		.state_since = qlb_nl_time(info->attrs[QLB_A_BACKEND_STATE_AGE_MS]),
	};
	qlb_nl_for_each(nest, info, QLB_A_BACKEND_ID_USE)
		read_id_use(nest, backend);
}

static struct qlb_draft_backend *add_backend(struct qlb_request *req, struct qlb_draft *draft,
					     struct qlb_draft_service *service, const char *name,
					     const char *owner)
{
	struct qlb_draft_backend *backend = qlb_draft_backend(service, name);
	struct qlb_backend_settings set;
	int err;

	memset(&set, 0, sizeof(set));
	set.weight = QLB_DEFAULT_WEIGHT;
	set.state = backend ? backend->set.state : QLB_STATE_UNSET;
	err = read_settings(req, &set);
	if (err)
		return ERR_PTR(err);

	backend = qlb_draft_add_backend(draft, service, name, owner, &set, &req->refusal);
	if (!IS_ERR(backend))
		read_past(req->info, backend);
	return backend;
}

static struct qlb_draft_backend *change_backend(struct qlb_request *req,
						struct qlb_draft_service *service, const char *name,
						const char *owner)
{
	struct qlb_draft_backend *backend = qlb_draft_backend(service, name);
	struct qlb_backend_settings before;
	int err;

	if (!backend)
		return ERR_PTR(qlb_refuse(&req->refusal, -ENOENT, "no such backend",
					  .service = service->name));

	memcpy(&before, &backend->set, sizeof(before));
	err = read_settings(req, &backend->set);
	/* Anyone may change the state. */
	before.state = backend->set.state;
	if (!err && (memcmp(&before, &backend->set, sizeof(before)) ||
		     req->info->attrs[QLB_A_BACKEND_TAKE_IDS]))
		err = qlb_draft_check_owner(service, backend, owner, &req->refusal);
	return err ? ERR_PTR(err) : backend;
}

/* Empty for the file. */
static const char *read_owner(struct qlb_request *req)
{
	const struct nlattr *attr = req->info->attrs[QLB_A_BACKEND_OWNER];

	return attr && nla_strcmp(attr, QLB_FILE_OWNER) ?
	       qlb_nl_name(req, QLB_A_BACKEND_OWNER) : "";
}

static int edit_backend(struct qlb_request *req, struct qlb_draft *draft)
{
	const char *name = qlb_nl_name(req, QLB_A_BACKEND_NAME), *owner;
	u8 cmd = req->info->genlhdr->cmd;
	struct qlb_draft_service *service;
	struct qlb_draft_backend *backend;

	if (IS_ERR(name))
		return PTR_ERR(name);
	owner = read_owner(req);
	if (IS_ERR(owner))
		return PTR_ERR(owner);
	service = qlb_nl_draft_service(req, draft, QLB_A_BACKEND_SERVICE);
	if (IS_ERR(service))
		return PTR_ERR(service);

	if (cmd == QLB_CMD_BACKEND_DEL)
		return qlb_draft_remove_backend(draft, service, name, owner, &req->refusal);

	backend = cmd == QLB_CMD_BACKEND_NEW ? add_backend(req, draft, service, name, owner) :
					       change_backend(req, service, name, owner);
	if (IS_ERR(backend) || !req->info->attrs[QLB_A_BACKEND_TAKE_IDS])
		return PTR_ERR_OR_ZERO(backend);
	return qlb_draft_take_ids(service, backend, &req->refusal);
}

int qlb_nl_backend_new_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_edit(skb, info, edit_backend, 0);
}

int qlb_nl_backend_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_edit(skb, info, edit_backend,
			   info->attrs[QLB_A_BACKEND_FORCE] ? QLB_COMMIT_FORCE : 0);
}

int qlb_nl_backend_del_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_edit(skb, info, edit_backend, 0);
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
	    (set->backup && nla_put_u8(skb, QLB_A_BACKEND_BACKUP, 1)) ||
	    nla_put_u32(skb, QLB_A_BACKEND_STATE, set->state))
		return -EMSGSIZE;
	return 0;
}

static int put_health(struct sk_buff *skb, const struct qlb_service *service,
		      const struct qlb_backend *backend)
{
	struct qlb_verdict verdict;
	bool checked, stale;

	qlb_health_read(service, backend, &verdict);
	checked = verdict.health != QLB_HEALTH_UNCHECKED;
	stale = checked && verdict.ttl && jiffies - verdict.reported_at > verdict.ttl;

	if (nla_put_u32(skb, QLB_A_BACKEND_HEALTH, verdict.health) ||
	    (checked && qlb_nl_put_age(skb, QLB_A_BACKEND_HEALTH_AGE_MS, verdict.reported_at,
				       QLB_A_BACKEND_PAD)) ||
	    (stale && nla_put_flag(skb, QLB_A_BACKEND_HEALTH_STALE)) ||
	    (*verdict.detail && nla_put_string(skb, QLB_A_BACKEND_HEALTH_DETAIL, verdict.detail)) ||
	    nla_put_u32(skb, QLB_A_BACKEND_CID_CHECK, verdict.cid_check) ||
	    (verdict.ejection && nla_put_u32(skb, QLB_A_BACKEND_EJECTION, verdict.ejection)) ||
	    (verdict.moves_tried &&
	     (nla_put_u32(skb, QLB_A_BACKEND_MOVES_TRIED, verdict.moves_tried) ||
	      nla_put_u32(skb, QLB_A_BACKEND_MOVES_FOLLOWED, verdict.moves_followed))) ||
	    (verdict.idle_timeout_ms &&
	     nla_put_u32(skb, QLB_A_BACKEND_IDLE_TIMEOUT_MS, verdict.idle_timeout_ms)) ||
	    (verdict.cid_limit && nla_put_u8(skb, QLB_A_BACKEND_CID_LIMIT, verdict.cid_limit)) ||
	    (qlb_health_is_waiting(service, &verdict) &&
	     nla_put_flag(skb, QLB_A_BACKEND_WAITING)) ||
	    nla_put_u32(skb, QLB_A_BACKEND_ADDRESS_GENERATION, verdict.address_generation))
		return -EMSGSIZE;
	return 0;
}

static int put_usage(struct sk_buff *skb, const struct qlb_backend *backend,
		     const struct qlb_layout *layout)
{
	const struct qlb_use __percpu *usage = backend->cpu.usage[layout->index];
	struct qlb_use use = usage ? qlb_sum_use(usage) : (struct qlb_use){};
	struct nlattr *nest = nla_nest_start(skb, QLB_A_BACKEND_USAGE);

	if (!nest || nla_put_u32(skb, QLB_A_USAGE_FORMAT, layout->codec.spec.format) ||
	    nla_put_u8(skb, QLB_A_USAGE_CONFIG_ID, layout->codec.spec.config_id) ||
	    nla_put_u64_64bit(skb, QLB_A_USAGE_PACKETS, use.packets, QLB_A_USAGE_PAD) ||
	    (use.packets && qlb_nl_put_age(skb, QLB_A_USAGE_IDLE_MS, use.last, QLB_A_USAGE_PAD)))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

static int put_id_use(struct sk_buff *skb, const struct qlb_service *service,
		      const struct qlb_server_id *id)
{
	unsigned long used = qlb_id_last_used(service, id);
	struct nlattr *nest;

	if (!used)
		return 0;

	nest = nla_nest_start(skb, QLB_A_BACKEND_ID_USE);
	if (!nest || qlb_nl_put_server_id(skb, QLB_A_ID_USE_SERVER_ID, id) ||
	    qlb_nl_put_age(skb, QLB_A_ID_USE_IDLE_MS, used, QLB_A_ID_USE_PAD))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

/* Whose it is, and what depends on it. */
static int put_claims(struct sk_buff *skb, const struct qlb_service *service,
		      const struct qlb_backend *backend)
{
	const struct qlb_lasting_backend *lasting = backend->lasting;
	bool unnamed = !*lasting->owner && !READ_ONCE(lasting->named);
	unsigned int i;

	if ((*lasting->owner && nla_put_string(skb, QLB_A_BACKEND_OWNER, lasting->owner)) ||
	    (unnamed && nla_put_flag(skb, QLB_A_BACKEND_UNNAMED)) ||
	    (qlb_backend_was_used(backend) && nla_put_flag(skb, QLB_A_BACKEND_USED)))
		return -EMSGSIZE;

	for (i = 0; i < backend->set.id_count; i++)
		if (put_id_use(skb, service, &backend->set.ids[i]))
			return -EMSGSIZE;
	return 0;
}

/* Answers are added up first, so that they do not outrun what was sent. */
static int put_handshakes(struct sk_buff *skb, const struct qlb_service *service,
			  const struct qlb_backend *backend)
{
	const struct qlb_backend_traffic __percpu *traffic;
	u64 sent = 0, answered = 0;
	int kind;

	if (qlb_mode_is_dsr(service->set.mode))
		return 0;

	for (kind = 0; kind < 2 * QLB_FAMILIES; kind++) {
		traffic = backend->cpu.traffic[kind / 2][kind % 2];
		if (traffic) {
			answered += qlb_sum(&traffic->handshakes_answered);
			sent += qlb_sum(&traffic->handshakes_sent);
		}
	}
	return nla_put_u64_64bit(skb, QLB_A_BACKEND_HANDSHAKES_SENT, sent, QLB_A_BACKEND_PAD) ?:
	       nla_put_u64_64bit(skb, QLB_A_BACKEND_HANDSHAKES_ANSWERED, answered,
				 QLB_A_BACKEND_PAD);
}

static int put_placement(struct sk_buff *skb, const struct qlb_service *service,
			 const struct qlb_backend *backend)
{
	bool disabled = backend->set.state == QLB_STATE_DISABLED;
	u32 connections = disabled ? 0 : qlb_backend_connections(backend);
	u32 warmth = qlb_warmth(service, backend);

	if ((service->set.placement == QLB_PLACEMENT_LEAST_CONNECTIONS &&
	     nla_put_u32(skb, QLB_A_BACKEND_CONNECTIONS, connections)) ||
	    (warmth < QLB_WARM &&
	     nla_put_u8(skb, QLB_A_BACKEND_SLOW_START_PERCENT, 100 * warmth / QLB_WARM)))
		return -EMSGSIZE;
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
	    put_settings(skb, &backend->set) || put_claims(skb, service, backend) ||
	    nla_put_u16(skb, QLB_A_BACKEND_ZONE, qlb_backend_zone(item->cursor->config, backend)) ||
	    qlb_nl_put_age(skb, QLB_A_BACKEND_STATE_AGE_MS, backend->state_since,
			   QLB_A_BACKEND_PAD) ||
	    qlb_nl_put_age(skb, QLB_A_BACKEND_IDLE_MS, qlb_backend_last_sent(backend),
			   QLB_A_BACKEND_PAD) ||
	    put_health(skb, service, backend) || qlb_nl_put_traits(skb, service, backend) ||
	    put_handshakes(skb, service, backend) || put_placement(skb, service, backend) ||
	    qlb_nl_put_traffic(skb, QLB_A_BACKEND_TRAFFIC, service, backend))
		return -EMSGSIZE;

	for (i = 0; i < QLB_CID_SLOTS; i++)
		if (service->layouts[i] && put_usage(skb, backend, service->layouts[i]))
			return -EMSGSIZE;
	return 0;
}

static int put_load(struct sk_buff *skb, const void *data)
{
	const struct item *item = data;
	const struct qlb_backend_traffic __percpu *traffic;
	u64 initials = 0, handshakes = 0;
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		traffic = item->backend->cpu.traffic[v6][0];
		if (traffic) {
			initials += qlb_sum(&traffic->client_initials);
			handshakes += qlb_sum(&traffic->client_handshakes);
		}
	}
	return nla_put_string(skb, QLB_A_BACKEND_SERVICE, item->cursor->service->name) ?:
	       nla_put_string(skb, QLB_A_BACKEND_NAME, item->backend->name) ?:
	       nla_put_u64_64bit(skb, QLB_A_BACKEND_CLIENT_INITIALS, initials, QLB_A_BACKEND_PAD) ?:
	       nla_put_u64_64bit(skb, QLB_A_BACKEND_CLIENT_HANDSHAKES, handshakes,
				 QLB_A_BACKEND_PAD) ?:
	       put_placement(skb, item->cursor->service, item->backend);
}

static int list_each(struct sk_buff *skb, struct netlink_callback *cb, struct qlb_cursor *cursor,
		     qlb_nl_fill *fill)
{
	struct item item = { cursor };

	for (; cursor->item < cursor->service->backend_count; cursor->item++) {
		item.backend = &cursor->service->backends[cursor->item];
		if (qlb_nl_dump_message(skb, cb, fill, &item))
			return -EMSGSIZE;
	}
	return 0;
}

static int list_loads(struct sk_buff *skb, struct netlink_callback *cb, struct qlb_cursor *cursor)
{
	return list_each(skb, cb, cursor, put_load);
}

int qlb_nl_load_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return qlb_nl_dump(skb, cb, QLB_A_BACKEND_SERVICE, list_loads);
}

static int list_backends(struct sk_buff *skb, struct netlink_callback *cb,
			 struct qlb_cursor *cursor)
{
	const struct nlattr *name = genl_info_dump(cb)->attrs[QLB_A_BACKEND_NAME];
	struct item item = { cursor };

	if (name) {
		item.backend = qlb_backend_by_name(cursor->service, nla_data(name));
		if (item.backend)
			return qlb_nl_dump_message(skb, cb, put_backend, &item);
		NL_SET_ERR_MSG(cb->extack, "no such backend");
		return -ENOENT;
	}
	return list_each(skb, cb, cursor, put_backend);
}

int qlb_nl_backend_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return qlb_nl_dump(skb, cb, QLB_A_BACKEND_SERVICE, list_backends);
}
