/* SPDX-License-Identifier: GPL-2.0-only */
/* Which CIDs are in use on a pinned tuple, and keeping them in place when the pin moves. */
#ifndef QLB_CORE_SHARED_TUPLE_H
#define QLB_CORE_SHARED_TUPLE_H

#include "flows.h"

/* The hash is odd, and so never zero. The caller gives @len, since a short header does not. */
static __always_inline u32 qlb_hash_cid(const u8 *cid, u8 len)
{
	u64 word = 0;

	if (len >= sizeof(word))
		word = qlb_load_word(cid) * GOLDEN_RATIO_64 +
		       qlb_load_word(cid + len - sizeof(word));
	else
		while (len--)
			word = word << 8 | cid[len];
	return hash_64(word ^ word >> 32, 32) | 1;
}

/*
 * Returns the CID's bit in masks such as notes->unproven, or zero if its hash is not in the notes.
 */
static __always_inline u8 qlb_cid_bit(const struct qlb_pin_notes *notes, u32 hash)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(notes->cid_hashes); i++)
		if (READ_ONCE(notes->cid_hashes[i]) == hash)
			return BIT(i);
	return 0;
}

/*
 * With hide-rebinding, the CIDs in use are put in an index, and renewed there about every 16 s. The
 * top four bits of notes->indexed stamp such a period. The low four say which of the noted CIDs
 * have been renewed in it.
 */
static __always_inline u8 qlb_index_stamp(void)
{
	return jiffies / roundup_pow_of_two(16 * HZ) << 4;
}

static __always_inline bool qlb_is_indexed(const struct qlb_pin_notes *notes, u8 bit)
{
	return (READ_ONCE(notes->indexed) & (0xf0 | bit)) == (qlb_index_stamp() | bit);
}

/* Whether a short header's CID is proven to be the pinned backend's, and needs no further note. */
static __always_inline bool qlb_cid_is_steady(const struct qlb_service *service,
					      const struct qlb_flow *pin, const u8 *cid)
{
	u8 len = READ_ONCE(pin->notes.cid_len), bit;

	if (unlikely(!len))
		return READ_ONCE(pin->notes.settled);

	bit = qlb_cid_bit(&pin->notes, qlb_hash_cid(cid, len)) & ~READ_ONCE(pin->notes.unproven);
	return bit && (likely(!service->set.hide_rebinding) || qlb_is_indexed(&pin->notes, bit));
}

static inline void qlb_set_watched(struct qlb_flow *pin, bool watched)
{
	if (READ_ONCE(pin->notes.watched) != watched)
		WRITE_ONCE(pin->notes.watched, watched);
}

/* Whether a handshake or a search has shown that a short header's CID is of the pin's backend. */
bool qlb_cid_is_known(const struct qlb_service *service, const struct qlb_flow *pin,
		      const struct qlb_quic_header *header);

/* Notes the CID of a packet that follows the tuple's @pin. */
void qlb_note_cid(const struct qlb_service *service, struct qlb_flow *pin,
		  const struct qlb_quic_header *header, bool answered);

/* Whether the pin knows its connections' CIDs, and a short header's CID is not a proven one. */
bool qlb_cid_is_foreign(const struct qlb_flow *pin, const struct qlb_quic_header *header);

/* Adds a CID that is noted on @pin to hide-rebinding's index, or renews it there. */
void qlb_index_cid(const struct qlb_service *service, struct qlb_flow *pin, const u8 *cid);
/* Returns the pin, at any port of the same client address, on which the CID is in use, or NULL. */
struct qlb_flow *qlb_pin_by_cid(const struct qlb_service *service, const struct qlb_tuple *tuple,
				const u8 *cid);

/* A backend that is known to own a CID. */
struct qlb_cid_owner {
	const struct qlb_backend *backend;
	const u8 *cid;		/* with what follows it, QLB_CID_MAX bytes in all */
	u8 cid_len;		/* zero if it is not known */
	bool unproven;
	bool searched;
	bool beside_others;	/* the tuple's pin is serving another connection */
};

/* Whether a connection of an earlier backend is still using the tuple. */
bool qlb_tuple_is_shared(const struct qlb_service *service, const struct qlb_tuple *tuple);

bool qlb_may_pin_owner(const struct qlb_service *service, const struct qlb_tuple *tuple);
/*
 * Pins the tuple to the owner, or else only the CID. Another backend's connections on the tuple
 * stay with that backend.
 */
void qlb_pin_owner(const struct qlb_service *service, const struct qlb_tuple *tuple,
		   const struct qlb_cid_owner *owner);
/* Changes only whether the CID is proven, and only if the tuple is pinned to the owner. */
void qlb_mark_cid(const struct qlb_service *service, const struct qlb_tuple *tuple,
		  const struct qlb_cid_owner *owner);

/* Whether an Initial starts a new connection that can be told from those already on the tuple. */
bool qlb_may_share_tuple(const struct qlb_flow *pin, const struct qlb_quic_header *initial);

/* Pins the tuple's known CIDs to @pin's backend, and then the tuple itself to @next. */
bool qlb_share_tuple(const struct qlb_service *service, struct qlb_lookup *pin,
		     const struct qlb_backend *next);

/* The pin of the packet's CID, if that belongs to an earlier backend of the tuple. */
struct qlb_flow *qlb_former_pin(const struct qlb_service *service, const struct qlb_flow *pin,
			       const struct qlb_quic_header *header);

#endif
