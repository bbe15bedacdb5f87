// SPDX-License-Identifier: GPL-2.0-only
/* cid-publish, cid-withdraw and entry-get. */

#include <linux/rhashtable.h>
#include <linux/sched/signal.h>

#include "control/config.h"
#include "core/pins.h"
#include "message.h"

struct mapping {
	union qlb_pin_key key;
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
	qlb_pin_key_set_cid(&mapping->key, nla_data(cid), nla_len(cid));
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

static bool is_published(const struct qlb_service *service, const union qlb_pin_key *key)
{
	const struct qlb_pin *entry;
	bool published;

	rcu_read_lock();
	entry = qlb_pin_find(service, key);
	published = entry && entry->kind == QLB_PUBLISHED_CID;
	rcu_read_unlock();
	return published;
}

/* Only the holder of the mutex publishes, so the room that this finds will still be there. */
static int make_entries(struct qlb_request *req, const struct qlb_service *service,
			struct qlb_pin **entries)
{
	s64 room = (s64)service->set.cid_limit -
		   atomic_read(&service->pins->count[QLB_PUBLISHED_CID]);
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

		*entries = qlb_pin_new(&mapping.key, QLB_PUBLISHED_CID, mapping.backend,
					 msecs_to_jiffies(mapping.ttl_ms), GFP_KERNEL);
		if (!*entries++)
			return -ENOMEM;
	}
	return 0;
}

/* It can only lose a race with a packet, or have to wait for the hash table to grow. */
static int insert(const struct qlb_service *service, struct qlb_pin *entry)
{
	int err;

	for (;;) {
		rcu_read_lock();
		err = qlb_pin_insert(service, entry, qlb_pin_find(service, &entry->key));
		rcu_read_unlock();
		if (!err || err == -ENOSPC || fatal_signal_pending(current))
			return err;
		schedule_timeout_killable(1);
	}
}

static int publish(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_CIDS_SERVICE);
	unsigned int i, count = qlb_nl_count(req->info, QLB_A_CIDS_MAPPING);
	struct qlb_pin **entries;
	int err;

	if (IS_ERR(service))
		return PTR_ERR(service);

	entries = kvcalloc(count, sizeof(*entries), GFP_KERNEL);
	if (!entries)
		return -ENOMEM;

	err = make_entries(req, service, entries);
	for (i = 0; i < count; i++) {
		err = err ?: insert(service, entries[i]);
		if (err)
			kfree(entries[i]);
		cond_resched();
	}
	kvfree(entries);
	return err;
}

int qlb_nl_cid_publish_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, publish);
}

static int withdraw_each(struct qlb_request *req, const struct qlb_service *service, bool dry_run)
{
	const struct nlattr *nest;
	struct qlb_pin *entry;
	struct mapping mapping;
	int err;

	qlb_nl_for_each(nest, req->info, QLB_A_CIDS_MAPPING) {
		err = read_mapping(req, service, nest, &mapping);
		if (err)
			return err;
		if (dry_run)
			continue;

		rcu_read_lock();
		entry = qlb_pin_find(service, &mapping.key);
		if (entry)
			qlb_pin_remove(service, entry);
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

struct listing {
	struct qlb_service *held;	/* any version keeps the table alive */
	struct rhashtable_iter iter;

	/* What is being put, under RCU. */
	const struct qlb_service *service;
	const struct qlb_backend *backend;
	const struct qlb_pin *entry;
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

	rhashtable_walk_enter(&listing->held->pins->table, &listing->iter);
	cb->args[0] = (long)listing;
	return 0;
}

/* Where replies go another way, a client that has got past its first packets shows it. */
static bool is_answered(const struct qlb_service *service, const struct qlb_pin *pin)
{
	if (!qlb_mode_sees_replies(service->set.mode, pin->key.tuple.dst.protocol))
		return pin->standing == QLB_PROVEN;
	return READ_ONCE(pin->notes.answer) == QLB_ANSWERED || pin->notes.searched;
}

static int put_entry(struct sk_buff *skb, const void *data)
{
	const struct listing *listing = data;
	const struct qlb_pin *entry = listing->entry;
	long left = READ_ONCE(entry->expires) - jiffies;
	const union qlb_pin_key *key = &entry->key;

	if (nla_put_string(skb, QLB_A_ENTRY_SERVICE, listing->service->name) ||
	    nla_put_string(skb, QLB_A_ENTRY_TABLE, qlb_pin_kind_names[entry->kind]) ||
	    nla_put_string(skb, QLB_A_ENTRY_BACKEND, listing->backend->name) ||
	    nla_put_u32(skb, QLB_A_ENTRY_EXPIRES_MS, jiffies_to_msecs(max(left, 0L))))
		return -EMSGSIZE;
	if (qlb_pin_is_cid(entry->kind))
		return nla_put(skb, QLB_A_ENTRY_CID, key->cid_len, key->cid);
	if ((entry->notes.searched && nla_put_flag(skb, QLB_A_ENTRY_SEARCHED)) ||
	    (is_answered(listing->service, entry) && nla_put_flag(skb, QLB_A_ENTRY_ANSWERED)))
		return -EMSGSIZE;
	return qlb_nl_put_endpoint(skb, QLB_A_ENTRY_CLIENT, &key->tuple.src) ?:
	       qlb_nl_put_endpoint(skb, QLB_A_ENTRY_LISTENER, &key->tuple.dst);
}

int qlb_nl_entry_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct listing *listing = (struct listing *)cb->args[0];
	struct rhashtable_iter *iter = &listing->iter;
	int err = 0;

	rhashtable_walk_start(iter);
	listing->service = rcu_dereference(listing->held->pins->service);
	/* The walk stopped at the entry that did not fit. */
	for (listing->entry = rhashtable_walk_peek(iter); listing->service && listing->entry;
	     listing->entry = rhashtable_walk_next(iter)) {
		if (IS_ERR(listing->entry))
			continue;

		listing->backend = qlb_pin_backend(listing->service, listing->entry);
		err = listing->backend ? qlb_nl_dump_message(skb, cb, put_entry, listing) : 0;
		if (err)
			break;
	}
	rhashtable_walk_stop(iter);
	return err ? skb->len : 0;
}

int qlb_nl_entry_get_done(struct netlink_callback *cb)
{
	struct listing *listing = (struct listing *)cb->args[0];

	rhashtable_walk_exit(&listing->iter);
	qlb_service_put(listing->held);
	kfree(listing);
	return 0;
}
