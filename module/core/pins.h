/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_TABLE_H
#define QLB_TABLE_H

#include <linux/rhashtable-types.h>
#include <linux/workqueue.h>

#include "codec/quic.h"
#include "rules/endpoint.h"

struct qlb_backend;
struct qlb_service;

/* Each kind has a quota of its own, so that a flood of one cannot starve another. */
enum qlb_kind {
	QLB_HANDSHAKE_PIN,
	QLB_HELD_PIN,
	QLB_PUBLISHED_CID,
	QLB_LEARNED_CID,
	QLB_KINDS
};

extern const char *const qlb_kind_names[QLB_KINDS];

/* A CID is zero padded, so it never equals a tuple, which has a family at its end. */
union qlb_key {
	struct qlb_tuple tuple;
	struct {
		u8 cid_len;
		u8 cid[QLB_CID_MAX];
	};
};

/* The backend and the kind never change: the entry is replaced instead. */
struct qlb_entry {
	struct rhash_head node;
	union qlb_key key;
	u64 ref;
	unsigned long expires;
	u8 kind;
	/* For a pin: the CIDs that it has taught in the current period. */
	u8 lessons;
	unsigned long lessons_end;
	struct rcu_head rcu;
};

/* A service's pins and CIDs. */
struct qlb_table {
	struct rhashtable entries;
	const struct qlb_service __rcu *service;	/* the running version */
	atomic_t count[QLB_KINDS] ____cacheline_aligned_in_smp;
	struct delayed_work sweeper;
};

static inline bool qlb_kind_is_cid(enum qlb_kind kind)
{
	return kind == QLB_PUBLISHED_CID || kind == QLB_LEARNED_CID;
}

static inline void qlb_key_set_cid(union qlb_key *key, const u8 *cid, u8 len)
{
	memset(key, 0, sizeof(*key));
	key->cid_len = len;
	memcpy(key->cid, cid, len);
}

int qlb_table_init(struct qlb_table *table);
void qlb_table_destroy(struct qlb_table *table);
void qlb_table_follow(struct qlb_table *table, const struct qlb_service *service);
u32 qlb_table_limit(const struct qlb_service *service, enum qlb_kind kind);

/* The rest needs the RCU read lock, but for qlb_entry_new(). */

/* An entry that is found may be dead; then qlb_entry_backend() gives NULL. */
struct qlb_entry *qlb_table_find(const struct qlb_service *service, const union qlb_key *key);
const struct qlb_backend *qlb_entry_backend(const struct qlb_service *service,
					    const struct qlb_entry *entry);
void qlb_entry_renew(struct qlb_entry *entry, unsigned long lifetime);

struct qlb_entry *qlb_entry_new(const union qlb_key *key, enum qlb_kind kind,
				const struct qlb_backend *backend, unsigned long lifetime,
				gfp_t gfp);
int qlb_table_insert(const struct qlb_service *service, struct qlb_entry *entry,
		     struct qlb_entry *old);
int qlb_table_add(const struct qlb_service *service, const union qlb_key *key, enum qlb_kind kind,
		  const struct qlb_backend *backend, struct qlb_entry *old);
bool qlb_table_remove(const struct qlb_service *service, struct qlb_entry *entry);

#endif
