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
	QLB_TCP_PIN,		/* held, like the last */
	QLB_PUBLISHED_CID,
	QLB_LEARNED_CID,
	QLB_PIN_KINDS
};

extern const char *const qlb_pin_kind_names[QLB_PIN_KINDS];

/*
 * How much a tuple has looked like a real connection. A pin that finds its quota
 * used up may evict one of a lower standing, and never another.
 */
enum qlb_standing {
	QLB_STRAY,	/* its start was not seen */
	QLB_OPENING,	/* a long header or a SYN; also TCP that is closing */
	QLB_PROVEN,	/* a QUIC Handshake packet, or TCP beyond its SYN */
	QLB_STANDINGS
};

/* A CID is zero padded, so it never equals a tuple, which has a family at its end. */
union qlb_pin_key {
	struct {
		struct qlb_tuple tuple;
		u32 cid_hash;	/* zero, unless the pin is for one CID on a shared tuple */
	};
	struct {
		u8 cid_len;
		u8 cid[QLB_CID_MAX];
	};
};

enum qlb_answer {
	QLB_NO_ANSWER,
	QLB_ANSWER_AWAITED,	/* to a handshake that has been counted as sent */
	QLB_ANSWERED,
};

/* What has been seen on a pinned tuple. CPUs update it without a lock, and may lose a note. */
struct qlb_pin_notes {
	u32 cid_hashes[4];	/* of the server's CIDs in use; see shared-tuple.c for these */
	u32 handshake_end;	/* in jiffies, while handshaking */
	u8 next_hash;
	u8 cid_len;		/* zero until a Handshake packet has shown it */
	u8 former_cid_len;	/* zero unless the tuple has CIDs of an earlier backend */
	u8 spilled;
	bool handshaking;
	bool several;		/* connections have been seen */
	bool settled;		/* a handshake or a search has shown that the backend is right */
	u8 unproven;		/* a bit for each of cid_hashes that came without either */
	bool searched;		/* a search made the pin */

	union {
		bool former_in_use;	/* QUIC: an earlier backend's CID came after the pin moved */
		bool closing;		/* TCP: a FIN has been seen */
		bool contested;		/* a learned CID: it was seen for another backend too */
	};

	/* The CID in the backend's handshake, while its traits are open; see search/traits.c. */
	u8 offer_len;
	u8 offer_certainty;
	u16 offer;

	u8 answer;		/* enum qlb_answer */
	u8 lessons;		/* CIDs learned in the period that ends at: */
	u32 lessons_end;
};

/* The backend, kind and standing never change: the pin is replaced instead. */
struct qlb_pin {
	struct rhash_head node;
	union qlb_pin_key key;
	u8 kind;
	u8 standing;
	u64 ref;
	unsigned long expires;
	union {
		struct qlb_pin_notes notes;
		unsigned long ttl;	/* of a published CID */
	};
	struct rcu_head rcu;
};

/* One byte more, and each would take 192. */
static_assert(sizeof(struct qlb_pin) <= 128);

struct qlb_pins {
	struct rhashtable table;
	const struct qlb_service __rcu *service;	/* the running version */
	atomic_t learned_lengths;			/* a bit for each that is in use */
	atomic_t count[QLB_PIN_KINDS] ____cacheline_aligned_in_smp;
	atomic_t evictable[QLB_PIN_KINDS][QLB_PROVEN];	/* by standing */
	struct delayed_work reaper;
};

struct qlb_pins *qlb_pins_new(void);
void qlb_pins_free(struct qlb_pins *pins);
void qlb_pins_follow(struct qlb_pins *pins, const struct qlb_service *service);

bool qlb_pin_is_cid(enum qlb_pin_kind kind);
u32 qlb_pin_limit(const struct qlb_service *service, enum qlb_pin_kind kind);
void qlb_pin_key_set_cid(union qlb_pin_key *key, const u8 *cid, u8 len);
void qlb_pin_init(struct qlb_pin *pin, const union qlb_pin_key *key, enum qlb_pin_kind kind,
		  const struct qlb_backend *backend, unsigned long lifetime);
struct qlb_pin *qlb_pin_new(const union qlb_pin_key *key, enum qlb_pin_kind kind,
			    const struct qlb_backend *backend, unsigned long lifetime, gfp_t gfp);

/* The rest needs the RCU read lock. */

/* A pin that is found may have expired or lost its backend; then qlb_pin_backend() is NULL. */
struct qlb_pin *qlb_pin_find(const struct qlb_service *service, const union qlb_pin_key *key);
const struct qlb_backend *qlb_pin_backend(const struct qlb_service *service,
					  const struct qlb_pin *pin);
void qlb_pin_renew(struct qlb_pin *pin, unsigned long lifetime);

/* Whether a proven pin of this kind could take the place of @old, which may be NULL. */
bool qlb_pin_would_fit(const struct qlb_service *service, enum qlb_pin_kind kind,
		       const struct qlb_pin *old);
int qlb_pin_insert(const struct qlb_service *service, struct qlb_pin *pin, struct qlb_pin *old);
int qlb_pin_add(const struct qlb_service *service, const struct qlb_pin *model,
		struct qlb_pin *old);
bool qlb_pin_remove(const struct qlb_service *service, struct qlb_pin *pin);

#endif
