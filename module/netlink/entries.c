// SPDX-License-Identifier: GPL-2.0-only
/* Pins and CID table entries: cid-publish, cid-withdraw, pin-add and entry-get. */

#include "control/config.h"
#include "control/seed.h"
#include "core/quotas.h"
#include "message.h"

struct mapping {
	struct qlb_flow_key key;
	const struct qlb_backend *backend;
	u32 ttl_ms;
};

static int read_mapping(struct qlb_request *req, const struct qlb_service *service,
			const struct nlattr *nest, struct mapping *mapping)
{
	struct nlattr *attrs[QLB_A_MAPPING_MAX + 1], *cid, *name, *ttl;
	int err;

	err = nla_parse_nested(attrs, QLB_A_MAPPING_MAX, nest, qlb_mapping_nl_policy,
			       req->info->extack);
	if (err)
		return err;

	cid = attrs[QLB_A_MAPPING_CID];
	if (!service->set.cid_length)
		return qlb_refuse(&req->refusal, -EINVAL, "the service has no cid-table",
				  .service = service->name);
	if (!cid || nla_len(cid) != service->set.cid_length)
		return qlb_refuse(&req->refusal, -EINVAL, "a CID must have the cid-table's length",
				  .service = service->name);
	qlb_key_set_cid(&mapping->key, service, nla_data(cid), nla_len(cid));
	if (req->info->genlhdr->cmd == QLB_CMD_CID_WITHDRAW)
		return 0;

	name = attrs[QLB_A_MAPPING_BACKEND];
	mapping->backend = name ? qlb_backend_by_name(service, nla_data(name)) : NULL;
	if (!mapping->backend)
		return qlb_refuse(&req->refusal, -ENOENT, "no such backend",
				  .service = service->name);
	if (mapping->backend->set.state == QLB_STATE_DISABLED)
		return qlb_refuse(&req->refusal, -EINVAL, "a disabled backend has no CIDs",
				  .service = service->name, .backend = mapping->backend->name);

	ttl = attrs[QLB_A_MAPPING_TTL_MS];
	mapping->ttl_ms = qlb_nl_u32(ttl, service->set.cid_ttl_ms);
	if (!mapping->ttl_ms || mapping->ttl_ms > QLB_TIMEOUT_MAX)
		return qlb_nl_refuse_attr(req, -ERANGE, "a TTL must be 1 ms to 24 h", ttl);
	return 0;
}

static bool is_published(const struct qlb_service *service, const struct qlb_flow_key *key)
{
	const struct qlb_flow *entry;
	bool published;

	rcu_read_lock();
	entry = qlb_flow_find(service->flows, key);
	published = entry && qlb_pin_quota(entry) == QLB_PUBLISHED_CIDS;
	rcu_read_unlock();
	return published;
}

/* Only the holder of the mutex publishes, so the room that this finds will still be there. */
static int check_mappings(struct qlb_request *req, const struct qlb_service *service)
{
	s64 room = (s64)service->set.cid_limit - qlb_quota_count(service, QLB_PUBLISHED_CIDS);
	const struct nlattr *nest;
	struct mapping mapping;
	int err;

	qlb_nl_for_each(nest, req->info, QLB_A_CIDS_MAPPING) {
		err = read_mapping(req, service, nest, &mapping);
		if (err)
			return err;
		if (!is_published(service, &mapping.key) && --room < 0) {
			qlb_count_event(service, QLB_EVENT_CID_TABLE_FULL);
			return qlb_refuse(&req->refusal, -ENOSPC, "the cid-table is full",
					  .service = service->name);
		}
		cond_resched();
	}
	return 0;
}

static int publish(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_CIDS_SERVICE);
	int err = PTR_ERR_OR_ZERO(service) ?: check_mappings(req, service);
	const struct nlattr *nest;
	struct mapping mapping;

	if (err)
		return err;

	qlb_nl_for_each(nest, req->info, QLB_A_CIDS_MAPPING) {
		err = read_mapping(req, service, nest, &mapping) ?:
		      qlb_seed_cid(service, &mapping.key, mapping.backend,
				   msecs_to_jiffies(mapping.ttl_ms));
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

int qlb_nl_cid_publish_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, publish);
}

static int withdraw_each(struct qlb_request *req, const struct qlb_service *service, bool dry_run)
{
	const struct nlattr *nest;
	struct qlb_flow *entry;
	struct mapping mapping;
	int err;

	qlb_nl_for_each(nest, req->info, QLB_A_CIDS_MAPPING) {
		err = read_mapping(req, service, nest, &mapping);
		if (err)
			return err;
		if (dry_run)
			continue;

		rcu_read_lock();
		entry = qlb_flow_find(service->flows, &mapping.key);
		if (entry)
			qlb_flow_unpin(service->flows, entry);
		rcu_read_unlock();
		cond_resched();
	}
	return 0;
}

static int withdraw(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_CIDS_SERVICE);

	return PTR_ERR_OR_ZERO(service) ?: withdraw_each(req, service, true) ?:
	       withdraw_each(req, service, false);
}

int qlb_nl_cid_withdraw_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, withdraw);
}

static int read_tuple(struct qlb_request *req, const struct nlattr *nest, struct nlattr **attrs,
		      struct qlb_tuple *tuple)
{
	const struct nlattr *named = attrs[QLB_A_PIN_PROTOCOL];
	u8 protocol = named ? nla_get_u8(named) : IPPROTO_UDP;
	int err;

	if (protocol != IPPROTO_UDP && protocol != IPPROTO_TCP)
		return qlb_nl_refuse_attr(req, -EINVAL, "a pin is for UDP or TCP", named);

	err = qlb_nl_endpoint(req, attrs[QLB_A_PIN_CLIENT], protocol, &tuple->src) ?:
	      qlb_nl_endpoint(req, attrs[QLB_A_PIN_LISTENER], protocol, &tuple->dst);
	if (!err && (tuple->src.family != tuple->dst.family || !tuple->src.port))
		return qlb_nl_refuse_attr(req, -EINVAL,
					  "a client needs a port, and its listener's family", nest);
	return err;
}

static int read_seed(struct qlb_request *req, const struct qlb_service *service,
		     const struct nlattr *nest, struct qlb_seed *seed)
{
	struct nlattr *attrs[QLB_A_PIN_MAX + 1];
	const char *name;
	int err;

	err = nla_parse_nested(attrs, QLB_A_PIN_MAX, nest, qlb_pin_nl_policy, req->info->extack);
	if (err)
		return err;
	if (!attrs[QLB_A_PIN_CLIENT] || !attrs[QLB_A_PIN_LISTENER] || !attrs[QLB_A_PIN_BACKEND])
		return qlb_nl_refuse_attr(req, -EINVAL,
					  "a pin needs a client, a listener and a backend", nest);

	err = read_tuple(req, nest, attrs, &seed->tuple);
	if (err)
		return err;
	if (!qlb_listener_at(&service->set, &seed->tuple.dst))
		return qlb_refuse(&req->refusal, -ENOENT, "no such listener",
				  .service = service->name, .address = &seed->tuple.dst);

	seed->lifetime_ms = qlb_nl_u32(attrs[QLB_A_PIN_LIFETIME_MS], 0);
	name = nla_data(attrs[QLB_A_PIN_BACKEND]);
	seed->backend = qlb_backend_by_name(service, name);
	if (!seed->backend)
		return qlb_refuse(&req->refusal, -ENOENT, "no such backend",
				  .service = service->name,
				  .backend = qlb_name_fault(name) ? NULL : name);
	return 0;
}

static int read_seeds(struct qlb_request *req, const struct qlb_service *service,
		      struct qlb_seed *seeds)
{
	const struct nlattr *nest;
	int err;

	qlb_nl_for_each(nest, req->info, QLB_A_PINS_PIN) {
		err = read_seed(req, service, nest, seeds++);
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

static int put_added(struct sk_buff *skb, const void *added)
{
	return nla_put_u32(skb, QLB_A_PINS_ADDED, *(const int *)added);
}

static int add_pins(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_PINS_SERVICE);
	unsigned int count = qlb_nl_count(req->info, QLB_A_PINS_PIN);
	struct qlb_seed *seeds;
	int added;

	if (IS_ERR(service))
		return PTR_ERR(service);

	seeds = kvcalloc(count, sizeof(*seeds), GFP_KERNEL);
	if (!seeds)
		return -ENOMEM;

	added = read_seeds(req, service, seeds) ?: qlb_seed_pins(req->qn, service, seeds, count);
	kvfree(seeds);
	return added < 0 ? added : qlb_nl_reply(req->info, put_added, &added);
}

int qlb_nl_pin_add_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, add_pins);
}

struct listing {
	struct qlb_service *held;	/* any version keeps the account alive */
	struct qlb_pin_walk walk;
	struct netlink_callback *cb;
	struct sk_buff *skb;

	/* What is being put, under RCU. */
	const struct qlb_service *service;
	const struct qlb_backend *backend;
	const struct qlb_flow *entry;
};

int qlb_nl_entry_get_start(struct netlink_callback *cb)
{
	const struct nlattr *name = genl_info_dump(cb)->attrs[QLB_A_ENTRY_SERVICE];
	struct listing *listing = kzalloc(sizeof(*listing), GFP_KERNEL);
	struct qlb_net *qn = qlb_net(sock_net(cb->skb->sk));

	if (!listing)
		return -ENOMEM;

	rcu_read_lock();
	if (name)
		listing->held = qlb_service_by_name(rcu_dereference(qn->config), nla_data(name));
	if (listing->held)
		qlb_service_get(listing->held);
	rcu_read_unlock();
	if (!listing->held) {
		kfree(listing);
		NL_SET_ERR_MSG(cb->extack, "no such service");
		return -ENOENT;
	}

	cb->args[0] = (long)listing;
	return 0;
}

/* Where replies go another way, a client that has got past its first packets shows it. */
static bool is_answered(const struct qlb_service *service, const struct qlb_flow *flow)
{
	if (!qlb_mode_sees_replies(service->set.mode, flow->request.key.tuple.dst.protocol))
		return flow->pin.standing == QLB_PROVEN;
	return READ_ONCE(flow->notes.answer) == QLB_ANSWERED ||
	       flow->notes.made_by != QLB_MADE_BY_PACKET;
}

static int put_entry(struct sk_buff *skb, const void *data)
{
	const struct listing *listing = data;
	const struct qlb_flow *entry = listing->entry;
	s32 left = READ_ONCE(entry->pin.lifetime) - qlb_claim_idle(&entry->pin);
	const struct qlb_flow_key *key = &entry->request.key;

	if (nla_put_string(skb, QLB_A_ENTRY_SERVICE, listing->service->name) ||
	    nla_put_string(skb, QLB_A_ENTRY_TABLE, qlb_quota_names[entry->pin.quota]) ||
	    nla_put_string(skb, QLB_A_ENTRY_BACKEND, listing->backend->name) ||
	    nla_put_u32(skb, QLB_A_ENTRY_EXPIRES_MS, jiffies_to_msecs(max(left, 0))))
		return -EMSGSIZE;
	if (qlb_quota_has_cids(entry->pin.quota))
		return nla_put(skb, QLB_A_ENTRY_CID, key->cid_len, key->cid);
	if ((entry->notes.made_by == QLB_MADE_BY_SEARCH &&
	     nla_put_flag(skb, QLB_A_ENTRY_SEARCHED)) ||
	    (entry->notes.made_by == QLB_MADE_BY_REBINDING &&
	     nla_put_flag(skb, QLB_A_ENTRY_REBOUND)) ||
	    (is_answered(listing->service, entry) && nla_put_flag(skb, QLB_A_ENTRY_ANSWERED)))
		return -EMSGSIZE;
	return qlb_nl_put_endpoint(skb, QLB_A_ENTRY_CLIENT, &key->tuple.src) ?:
	       qlb_nl_put_endpoint(skb, QLB_A_ENTRY_LISTENER, &key->tuple.dst);
}

static int put_if_live(struct qlb_flow *flow, void *data)
{
	struct listing *listing = data;

	listing->entry = flow;
	listing->service = rcu_dereference(listing->held->account->service);
	listing->backend = listing->service ? qlb_pin_backend(listing->service, flow) : NULL;
	if (!listing->backend || qlb_is_internal_pin(flow))
		return 0;
	return qlb_nl_dump_message(listing->skb, listing->cb, put_entry, listing);
}

int qlb_nl_entry_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct listing *listing = (struct listing *)cb->args[0];

	listing->skb = skb;
	listing->cb = cb;
	return qlb_pins_walk(listing->held, &listing->walk, put_if_live, listing) ? skb->len : 0;
}

int qlb_nl_entry_get_done(struct netlink_callback *cb)
{
	struct listing *listing = (struct listing *)cb->args[0];

	qlb_pins_walk_end(listing->held, &listing->walk);
	qlb_service_put(listing->held);
	kfree(listing);
	return 0;
}
