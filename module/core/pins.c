// SPDX-License-Identifier: GPL-2.0-only
/* A service's pins and its CID table: bounded, and never evicting what is live. */

#include <linux/rhashtable.h>

#include "control/namespaces.h"
#include "service.h"

/* A sweep's pause grows with its work: a second, and another for this many entries. */
#define ENTRIES_PER_SECOND	65536
#define SWEEP_BATCH		1024

const char *const qlb_kind_names[] = {
	[QLB_HANDSHAKE_PIN]	= "handshake-pins",
	[QLB_HELD_PIN]		= "held-pins",
	[QLB_PUBLISHED_CID]	= "published-cids",
	[QLB_LEARNED_CID]	= "learned-cids",
};

static const struct rhashtable_params params = {
	.head_offset		= offsetof(struct qlb_entry, node),
	.key_offset		= offsetof(struct qlb_entry, key),
	.key_len		= sizeof(union qlb_key),
	.nelem_hint		= 192,
	.min_size		= 256,
	.automatic_shrinking	= true,
};

u32 qlb_table_limit(const struct qlb_service *service, enum qlb_kind kind)
{
	return qlb_kind_is_cid(kind) ? service->set.cid_limit : service->set.pin_limit;
}

struct qlb_entry *qlb_table_find(const struct qlb_service *service, const union qlb_key *key)
{
	return rhashtable_lookup(&service->record->table.entries, key, params);
}

static bool has_expired(const struct qlb_entry *entry)
{
	return time_after_eq(jiffies, READ_ONCE(entry->expires));
}

const struct qlb_backend *qlb_entry_backend(const struct qlb_service *service,
					    const struct qlb_entry *entry)
{
	if (!entry || has_expired(entry))
		return NULL;
	if (qlb_kind_is_cid(entry->kind) && entry->key.cid_len != service->set.cid_length)
		return NULL;
	return qlb_service_deref(service, entry->ref);
}

void qlb_entry_renew(struct qlb_entry *entry, unsigned long lifetime)
{
	unsigned long expires = jiffies + lifetime;

	if (READ_ONCE(entry->expires) != expires)
		WRITE_ONCE(entry->expires, expires);
}

struct qlb_entry *qlb_entry_new(const union qlb_key *key, enum qlb_kind kind,
				const struct qlb_backend *backend, unsigned long lifetime,
				gfp_t gfp)
{
	struct qlb_entry *entry = kmalloc(sizeof(*entry), gfp);

	if (entry) {
		*entry = (struct qlb_entry){
			.key = *key,
			.ref = backend->ref,
			.expires = jiffies + lifetime,
			.kind = kind,
		};
	}
	return entry;
}

static void retire(const struct qlb_service *service, struct qlb_entry *entry)
{
	if (qlb_kind_is_cid(entry->kind) && has_expired(entry))
		qlb_count_event(service, QLB_EVENT_CID_TABLE_EXPIRED);
	atomic_dec(&service->record->table.count[entry->kind]);
	kfree_rcu(entry, rcu);
}

static bool has_room(const struct qlb_service *service, enum qlb_kind kind, int count,
		     const struct qlb_entry *old)
{
	return count < qlb_table_limit(service, kind) || (old && old->kind == kind);
}

/*
 * Puts @entry in the place of @old, which is what qlb_table_find() gave for its
 * key. -EEXIST means that someone else came first. A failure leaves @entry to the caller.
 */
int qlb_table_insert(const struct qlb_service *service, struct qlb_entry *entry,
		     struct qlb_entry *old)
{
	struct qlb_table *table = &service->record->table;
	atomic_t *count = &table->count[entry->kind];
	int err;

	if (!has_room(service, entry->kind, atomic_fetch_inc(count), old))
		err = -ENOSPC;
	else if (!old)
		err = rhashtable_lookup_insert_fast(&table->entries, &entry->node, params);
	else if (rhashtable_replace_fast(&table->entries, &old->node, &entry->node, params))
		err = -EEXIST;
	else
		err = 0;

	if (err) {
		atomic_dec(count);
		return err;
	}
	if (old)
		retire(service, old);
	if (!delayed_work_pending(&table->sweeper))
		queue_delayed_work(qlb_workqueue, &table->sweeper, HZ);
	return 0;
}

/* Adds a pin or a learned CID, from the packet path. */
int qlb_table_add(const struct qlb_service *service, const union qlb_key *key, enum qlb_kind kind,
		  const struct qlb_backend *backend, struct qlb_entry *old)
{
	unsigned long lifetime = kind == QLB_HANDSHAKE_PIN ? service->handshake_timeout :
				 kind == QLB_HELD_PIN ? service->flow_timeout : service->cid_ttl;
	struct qlb_entry *entry;
	int err;

	/* A flood at a full table should neither allocate nor write. */
	if (!has_room(service, kind, atomic_read(&service->record->table.count[kind]), old))
		return -ENOSPC;

	entry = qlb_entry_new(key, kind, backend, lifetime, GFP_ATOMIC | __GFP_NOWARN);
	if (!entry)
		return -ENOMEM;
	if (old && old->ref == entry->ref) {
		entry->lessons = READ_ONCE(old->lessons);
		entry->lessons_end = READ_ONCE(old->lessons_end);
	}

	err = qlb_table_insert(service, entry, old);
	if (err)
		kfree(entry);
	return err;
}

bool qlb_table_remove(const struct qlb_service *service, struct qlb_entry *entry)
{
	if (rhashtable_remove_fast(&service->record->table.entries, &entry->node, params))
		return false;

	retire(service, entry);
	return true;
}

static void sweep_entry(struct qlb_table *table, struct qlb_entry *entry)
{
	const struct qlb_service *service = rcu_dereference(table->service);

	/* An entry of a later version is not void, although this one lacks its backend. */
	if (service && !qlb_entry_backend(service, entry) &&
	    service == rcu_access_pointer(table->service))
		qlb_table_remove(service, entry);
}

static void sweep(struct work_struct *work)
{
	struct qlb_table *table = container_of(work, struct qlb_table, sweeper.work);
	struct rhashtable_iter iter;
	struct qlb_entry *entry;
	unsigned int seen = 0, left;

	rhashtable_walk_enter(&table->entries, &iter);
	rhashtable_walk_start(&iter);
	while ((entry = rhashtable_walk_next(&iter))) {
		if (!IS_ERR(entry))
			sweep_entry(table, entry);
		if (!(++seen % SWEEP_BATCH)) {
			rhashtable_walk_stop(&iter);
			cond_resched();
			rhashtable_walk_start(&iter);
		}
	}
	rhashtable_walk_stop(&iter);
	rhashtable_walk_exit(&iter);

	left = atomic_read(&table->entries.nelems);
	if (left)
		queue_delayed_work(qlb_workqueue, &table->sweeper,
				   HZ + HZ * (left / ENTRIES_PER_SECOND));
}

int qlb_table_init(struct qlb_table *table)
{
	INIT_DELAYED_WORK(&table->sweeper, sweep);
	return rhashtable_init(&table->entries, &params);
}

/* Tells the sweeper which version is in force, before any packet can follow it. */
void qlb_table_follow(struct qlb_table *table, const struct qlb_service *service)
{
	rcu_assign_pointer(table->service, service);
}

static void free_entry(void *entry, void *unused)
{
	kfree(entry);
}

void qlb_table_destroy(struct qlb_table *table)
{
	cancel_delayed_work_sync(&table->sweeper);
	rhashtable_free_and_destroy(&table->entries, free_entry, NULL);
}
