/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A service's pins. A pin ties a tuple, or a CID that no layout decodes, to a
 * backend until it expires. The CID table of the manual is the pins of CIDs.
 */
#ifndef QLB_CORE_PINS_H
#define QLB_CORE_PINS_H

#include <linux/rhashtable-types.h>
#include <linux/workqueue.h>

#include "service.h"

/* Each kind has a quota of its own, so that a flood of one cannot starve another. */
enum qlb_pin_kind {
	QLB_HANDSHAKE_PIN,
	QLB_HELD_PIN,
	QLB_PUBLISHED_CID,
	QLB_LEARNED_CID,
	QLB_PIN_KINDS
};

extern const char *const qlb_pin_kind_names[QLB_PIN_KINDS];

/* A CID is zero padded, so it never equals a tuple, which has a family at its end. */
union qlb_pin_key {
	struct qlb_tuple tuple;
	struct {
		u8 cid_len;
		u8 cid[QLB_CID_MAX];
	};
};

/* The backend and the kind never change: the pin is replaced instead. */
struct qlb_pin {
	struct rhash_head node;
	union qlb_pin_key key;
	u64 ref;
	unsigned long expires;
	u8 kind;
	/* For a tuple: how many CIDs were learned on it in the period that ends then. */
	u8 lessons;
	unsigned long lessons_end;
	struct rcu_head rcu;
};

struct qlb_pins {
	struct rhashtable table;
	const struct qlb_service __rcu *service;	/* the running version */
	atomic_t count[QLB_PIN_KINDS] ____cacheline_aligned_in_smp;
	struct delayed_work reaper;
};

struct qlb_pins *qlb_pins_new(void);
void qlb_pins_free(struct qlb_pins *pins);
void qlb_pins_follow(struct qlb_pins *pins, const struct qlb_service *service);

bool qlb_pin_is_cid(enum qlb_pin_kind kind);
u32 qlb_pin_limit(const struct qlb_service *service, enum qlb_pin_kind kind);
void qlb_pin_key_set_cid(union qlb_pin_key *key, const u8 *cid, u8 len);
struct qlb_pin *qlb_pin_new(const union qlb_pin_key *key, enum qlb_pin_kind kind,
			    const struct qlb_backend *backend, unsigned long lifetime, gfp_t gfp);

/* The rest needs the RCU read lock. */

/* A pin that is found may have expired or lost its backend; then qlb_pin_backend() is NULL. */
struct qlb_pin *qlb_pin_find(const struct qlb_service *service, const union qlb_pin_key *key);
const struct qlb_backend *qlb_pin_backend(const struct qlb_service *service,
					  const struct qlb_pin *pin);
void qlb_pin_renew(struct qlb_pin *pin, unsigned long lifetime);

int qlb_pin_insert(const struct qlb_service *service, struct qlb_pin *pin, struct qlb_pin *old);
int qlb_pin_add(const struct qlb_service *service, const union qlb_pin_key *key,
		enum qlb_pin_kind kind, const struct qlb_backend *backend, struct qlb_pin *old);
bool qlb_pin_remove(const struct qlb_service *service, struct qlb_pin *pin);

#endif
