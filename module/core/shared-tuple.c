// SPDX-License-Identifier: GPL-2.0-only
/*
 * A client may open many connections from one port. With random CIDs, the tuple's pin
 * would send them all to one backend, and that backend's drain would never end.
 *
 * So a pin notes the CIDs that are in use on its tuple. When a new connection must go
 * elsewhere, each of those gets a pin of its own, and the tuple's pin moves. A CID that
 * first appears after that is taken for one of the new backend's.
 */

#include <linux/hash.h>

#include "shared-tuple.h"

/* Past this many pins for CIDs that the notes had no room for, a tuple is never shared. */
#define SPILLS_MAX	64

/* Never zero. A short header does not give its CID's length, so the caller has to. */
static u32 hash_cid(const u8 *cid, u8 len)
{
	u64 word = 0;

	if (len >= sizeof(word))
		word = qlb_load_word(cid) * GOLDEN_RATIO_64 + qlb_load_word(cid + len - sizeof(word));
	else
		while (len--)
			word = word << 8 | cid[len];
	return hash_64(word ^ word >> 32, 32) | 1;
}

static bool is_noted(const struct qlb_pin_notes *notes, u32 hash)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(notes->cid_hashes); i++)
		if (READ_ONCE(notes->cid_hashes[i]) == hash)
			return true;
	return false;
}

static bool pin_cid(const struct qlb_service *service, const struct qlb_pin *pin, u32 hash,
		    enum qlb_standing standing)
{
	struct qlb_pin model = {
		.key = { .tuple = pin->key.tuple, .cid_hash = hash },
		.kind = QLB_HELD_PIN,
		.standing = standing,
		.ref = pin->ref,
		.expires = jiffies + service->flow_timeout,
	};

	return !qlb_pin_add(service, &model, qlb_pin_find(service, &model.key));
}

static void add_hash(const struct qlb_service *service, struct qlb_pin *pin, u32 hash)
{
	struct qlb_pin_notes *notes = &pin->notes;
	u8 at = READ_ONCE(notes->next_hash) % ARRAY_SIZE(notes->cid_hashes);
	u32 oldest = READ_ONCE(notes->cid_hashes[at]);
	u8 spilled = READ_ONCE(notes->spilled);

	/* A lone connection has finished with its older CIDs, but one of several may be idle. */
	if (oldest && READ_ONCE(notes->several) && spilled < SPILLS_MAX)
		WRITE_ONCE(notes->spilled,
			   pin_cid(service, pin, oldest, QLB_STRAY) ? spilled + 1 : SPILLS_MAX);
	WRITE_ONCE(notes->cid_hashes[at], hash);
	WRITE_ONCE(notes->next_hash, at + 1);
}

/* A packet is @answered if it has a Handshake packet in it, and so the server's own CID. */
void qlb_note_cid(const struct qlb_service *service, struct qlb_pin *pin,
		  const struct qlb_quic_header *header, bool answered)
{
	struct qlb_pin_notes *notes = &pin->notes;
	u8 len = READ_ONCE(notes->cid_len);
	u32 hash;

	if (!answered && header->type != QLB_QUIC_SHORT) {
		WRITE_ONCE(notes->handshake_end, jiffies + service->handshake_timeout);
		WRITE_ONCE(notes->handshaking, true);
		return;
	}
	if (answered) {
		WRITE_ONCE(notes->handshaking, false);
		if (!len && header->dcid_len <= QLB_CID_MAX) {
			len = header->dcid_len;
			WRITE_ONCE(notes->cid_len, len);
		}
	}
	if (!len || header->dcid_len < len)
		return;

	hash = hash_cid(header->dcid, len);
	if (likely(is_noted(notes, hash)))
		return;
	if (answered && READ_ONCE(notes->cid_hashes[0]))
		WRITE_ONCE(notes->several, true);
	add_hash(service, pin, hash);
}

bool qlb_may_share_tuple(const struct qlb_pin *pin, const struct qlb_quic_header *initial)
{
	const struct qlb_pin_notes *notes = &pin->notes;
	u8 len = READ_ONCE(notes->cid_len);

	if (!len || READ_ONCE(notes->spilled) == SPILLS_MAX ||
	    (notes->former_cid_len && notes->former_cid_len != len))
		return false;
	/* It may be the second Initial of a handshake that is under way, or a late one. */
	if (READ_ONCE(notes->handshaking) &&
	    time_before32((u32)jiffies, READ_ONCE(notes->handshake_end)))
		return false;
	return initial->dcid_len != len || !is_noted(notes, hash_cid(initial->dcid, len));
}

bool qlb_share_tuple(const struct qlb_service *service, struct qlb_pin *pin,
		     const struct qlb_backend *next)
{
	struct qlb_pin model;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(pin->notes.cid_hashes); i++) {
		u32 hash = READ_ONCE(pin->notes.cid_hashes[i]);

		if (hash && !pin_cid(service, pin, hash, QLB_PROVEN))
			return false;
	}

	/* Held from the start: the CIDs' pins are found only while this one lasts. */
	qlb_pin_init(&model, &pin->key, QLB_HELD_PIN, next, service->flow_timeout);
	model.notes.former_cid_len = READ_ONCE(pin->notes.cid_len);
	model.notes.handshake_end = jiffies + service->handshake_timeout;
	model.notes.handshaking = true;
	return !qlb_pin_add(service, &model, pin);
}

struct qlb_pin *qlb_former_pin(const struct qlb_service *service, const struct qlb_pin *pin,
			       const struct qlb_quic_header *header)
{
	union qlb_pin_key key = { .tuple = pin->key.tuple };

	if (header->dcid_len < pin->notes.former_cid_len)
		return NULL;

	key.cid_hash = hash_cid(header->dcid, pin->notes.former_cid_len);
	return qlb_pin_find(service, &key);
}
