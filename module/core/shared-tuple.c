// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeping track of the connections that share one tuple.
 *
 * A client may open many connections from one port. With random CIDs, the tuple's pin would send
 * them all to one backend, and that backend's drain would never end.
 *
 * So a pin notes the CIDs that are in use on its tuple. When a new connection must go elsewhere,
 * each noted CID gets a pin of its own, called a "former" pin, and the tuple's pin moves. A CID
 * that first appears after that is assumed to be the new backend's.
 *
 * The notes have room for only a few CIDs. On a tuple with several connections, the oldest CID is
 * "spilled" to make room: it too gets a pin of its own.
 *
 * A CID that appears without a handshake is "unproven". The tuple's connection may have changed
 * CIDs, or a NAT may have given the port to another connection. An owner search tells which.
 */

#include <linux/siphash.h>

#include "quotas.h"
#include "shared-tuple.h"

/* Once a tuple has spilled this many CIDs, no more are pinned, and the tuple is never shared. */
#define SPILLS_MAX	64

#define PIN_ATTEMPTS	3

/* An entry of the index outlives its pin by this much, since it is renewed less often. */
#define INDEX_SLACK	(40 * HZ)

/*
 * The key is fixed and public, so that the index outlives a restart. The secret is the CID itself.
 */
static const siphash_key_t index_key = { { 0x716c622d696e6465ULL, 0x782d6f662d636964ULL } };

static void set_unproven(struct qlb_pin_notes *notes, u8 bits, bool unproven)
{
	u8 before = READ_ONCE(notes->unproven), after = unproven ? before | bits : before & ~bits;

	if (after != before)
		WRITE_ONCE(notes->unproven, after);
}

/* Gives a CID on @pin's tuple a pin of its own. @backend may be NULL. */
static bool pin_cid(const struct qlb_service *service, const struct qlb_flow *pin, u32 hash,
		    const struct qlb_backend *backend, enum qlb_standing standing)
{
	struct qlb_lookup own = { .key = { .tuple = pin->request.key.tuple, .variant = hash } };

	qlb_look_up(service, &own);
	return backend && !qlb_pin_add(service, &own, &(struct qlb_new_pin){
		backend->ref, qlb_flow_timeout(service, backend), QLB_HELD_PINS, standing
	});
}

/*
 * Whether this CID was spilled from the notes into a pin of its own. Once SPILLS_MAX is reached,
 * CIDs leave the notes without a trace, so any CID is assumed to have been spilled.
 */
static bool was_spilled(const struct qlb_service *service, const struct qlb_flow *pin, u32 hash)
{
	struct qlb_flow_key key = { .tuple = pin->request.key.tuple, .variant = hash };
	u8 spilled = READ_ONCE(pin->notes.spilled);
	const struct qlb_flow *own;

	if (!spilled || spilled == SPILLS_MAX)
		return spilled;

	own = qlb_flow_find(service->flows, &key);
	return own && READ_ONCE(own->ref) == READ_ONCE(pin->ref);
}

/*
 * hide-rebinding keeps an index from a client's address and a CID to the port at which that CID is
 * in use. Each entry is a pin whose key has the address, no port, and the CID's hash. Its
 * cid_hashes hold these words: a digest of the whole CID, and the port.
 */
enum { INDEX_DIGEST_LOW, INDEX_DIGEST_HIGH, INDEX_PORT };

/* Gives the entry's port, or zero if there is none. */
static __be16 look_up_index(const struct qlb_service *service, const struct qlb_tuple *tuple,
			    u32 hash, struct qlb_lookup *entry)
{
	entry->key = (struct qlb_flow_key){ .tuple = *tuple, .variant = hash };
	entry->key.tuple.src.port = 0;
	qlb_look_up(service, entry);
	return entry->backend && READ_ONCE(entry->flow->notes.cid_len) ?
	       htons(READ_ONCE(entry->flow->notes.cid_hashes[INDEX_PORT])) : 0;
}

/* A CID that leaves the notes leaves the index too, which bounds the entries of one tuple. */
static noinline void unindex(const struct qlb_service *service, const struct qlb_tuple *tuple,
			     u32 hash)
{
	struct qlb_lookup entry;

	if (look_up_index(service, tuple, hash, &entry) == tuple->src.port)
		qlb_flow_unpin(service->flows, entry.flow);
}

static void add_hash(const struct qlb_service *service, struct qlb_flow *pin, u32 hash, bool proven)
{
	struct qlb_pin_notes *notes = &pin->notes;
	u8 at = READ_ONCE(notes->next_hash) % ARRAY_SIZE(notes->cid_hashes);
	u32 oldest = READ_ONCE(notes->cid_hashes[at]);
	u8 spilled = READ_ONCE(notes->spilled);

	/* A lone connection has finished with its older CIDs, but one of several may be idle. */
	if (oldest && READ_ONCE(notes->several) && spilled < SPILLS_MAX &&
	    !(qlb_may_start_search(service) && READ_ONCE(notes->unproven) & BIT(at)))
		WRITE_ONCE(notes->spilled,
			   pin_cid(service, pin, oldest, qlb_pin_backend(service, pin), QLB_STRAY) ?
			   spilled + 1 : SPILLS_MAX);
	if (oldest && service->set.hide_rebinding)
		unindex(service, &pin->request.key.tuple, oldest);
	set_unproven(notes, BIT(at), !proven);
	WRITE_ONCE(notes->indexed, READ_ONCE(notes->indexed) & ~BIT(at));
	WRITE_ONCE(notes->cid_hashes[at], hash);
	WRITE_ONCE(notes->next_hash, at + 1);
}

bool qlb_cid_is_known(const struct qlb_service *service, const struct qlb_flow *pin,
		      const struct qlb_quic_header *header)
{
	u8 len = READ_ONCE(pin->notes.cid_len), bit;
	u32 hash;

	if (!len || header->dcid_len < len)
		return READ_ONCE(pin->notes.settled);

	hash = qlb_hash_cid(header->dcid, len);
	bit = qlb_cid_bit(&pin->notes, hash);
	return bit ? !(READ_ONCE(pin->notes.unproven) & bit) : was_spilled(service, pin, hash);
}

/* @answered means that the datagram has a Handshake packet, and so carries the server's own CID. */
void qlb_note_cid(const struct qlb_service *service, struct qlb_flow *pin,
		  const struct qlb_quic_header *header, bool answered)
{
	struct qlb_pin_notes *notes = &pin->notes;
	u8 len = READ_ONCE(notes->cid_len), bit;
	u32 hash;

	if (!answered && header->type != QLB_QUIC_SHORT) {
		WRITE_ONCE(notes->handshake_end, (jiffies + service->handshake_timeout) | 1);
		return;
	}
	if (answered) {
		WRITE_ONCE(notes->settled, true);
		WRITE_ONCE(notes->handshake_end, 0);
		if (!len && header->dcid_len <= QLB_CID_MAX) {
			len = header->dcid_len;
			WRITE_ONCE(notes->cid_len, len);
		}
	}
	if (!len || header->dcid_len < len)
		return;

	hash = qlb_hash_cid(header->dcid, len);
	bit = qlb_cid_bit(notes, hash);
	if (likely(bit)) {
		if (answered)
			set_unproven(notes, bit, false);
		return;
	}
	if (answered && READ_ONCE(notes->cid_hashes[0]))
		WRITE_ONCE(notes->several, true);
	add_hash(service, pin, hash, answered || was_spilled(service, pin, hash));
}

bool qlb_cid_is_foreign(const struct qlb_flow *pin, const struct qlb_quic_header *header)
{
	u8 len = READ_ONCE(pin->notes.cid_len);

	return len && header->dcid_len >= len &&
	       !(qlb_cid_bit(&pin->notes, qlb_hash_cid(header->dcid, len)) &
		 ~READ_ONCE(pin->notes.unproven));
}

static bool is_handshaking(const struct qlb_flow *pin)
{
	u32 end = READ_ONCE(pin->notes.handshake_end);

	return end && time_before32((u32)jiffies, end);
}

bool qlb_may_share_tuple(const struct qlb_flow *pin, const struct qlb_quic_header *initial)
{
	const struct qlb_pin_notes *notes = &pin->notes;
	u8 len = READ_ONCE(notes->cid_len), former_len = READ_ONCE(notes->former_cid_len);

	if (!len || READ_ONCE(notes->spilled) == SPILLS_MAX || (former_len && former_len != len))
		return false;
	/* It may be the second Initial of a handshake that is under way, or a late one. */
	if (is_handshaking(pin))
		return false;
	return initial->dcid_len != len || !qlb_cid_bit(notes, qlb_hash_cid(initial->dcid, len));
}

/* Gives each noted CID a pin of its own, but for those in the mask @left_out. */
static bool pin_noted_cids(const struct qlb_service *service, const struct qlb_flow *pin,
			   u8 left_out)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(pin->notes.cid_hashes); i++) {
		u32 hash = READ_ONCE(pin->notes.cid_hashes[i]);

		if (hash && !(left_out & BIT(i)) &&
		    !pin_cid(service, pin, hash, qlb_pin_backend(service, pin), QLB_PROVEN))
			return false;
	}
	return true;
}

bool qlb_share_tuple(const struct qlb_service *service, struct qlb_lookup *pin,
		     const struct qlb_backend *next)
{
	/* The new pin is held from the start, since CIDs' pins are found only while it lasts. */
	const struct qlb_new_pin new = {
		.ref = next->ref,
		.lifetime = max(qlb_flow_timeout(service, next),
				qlb_flow_timeout(service, pin->backend)),
		.quota = QLB_HELD_PINS,
		.standing = QLB_PROVEN,
		.notes.former_cid_len = READ_ONCE(pin->flow->notes.cid_len),
		.notes.handshake_end = (jiffies + service->handshake_timeout) | 1,
	};

	return pin_noted_cids(service, pin->flow, 0) && !qlb_pin_add(service, pin, &new);
}

struct qlb_flow *qlb_former_pin(const struct qlb_service *service, const struct qlb_flow *pin,
				const struct qlb_quic_header *header)
{
	struct qlb_flow_key key = { .tuple = pin->request.key.tuple };
	u8 len = READ_ONCE(pin->notes.former_cid_len);

	if (header->dcid_len < len)
		return NULL;

	key.variant = qlb_hash_cid(header->dcid, len);
	return qlb_flow_find(service->flows, &key);
}

bool qlb_tuple_is_shared(const struct qlb_service *service, const struct qlb_tuple *tuple)
{
	const struct qlb_flow *pin = qlb_flow_of_tuple(service->flows, tuple);

	return qlb_pin_backend(service, pin) && READ_ONCE(pin->notes.former_in_use);
}

bool qlb_may_pin_owner(const struct qlb_service *service, const struct qlb_tuple *tuple)
{
	return qlb_pin_would_fit(service, QLB_HELD_PINS, qlb_flow_of_tuple(service->flows, tuple));
}

static u8 bit_of_cid(const struct qlb_flow *pin, const u8 *cid)
{
	return qlb_cid_bit(&pin->notes, qlb_hash_cid(cid, READ_ONCE(pin->notes.cid_len)));
}

noinline void qlb_index_cid(const struct qlb_service *service, struct qlb_flow *pin, const u8 *cid)
{
	const struct qlb_backend *backend = qlb_pin_backend(service, pin);
	u8 len = READ_ONCE(pin->notes.cid_len), bit = bit_of_cid(pin, cid),
	   done = READ_ONCE(pin->notes.indexed);
	const struct qlb_tuple *tuple = &pin->request.key.tuple;
	struct qlb_new_pin new = { .quota = QLB_HELD_PINS };
	struct qlb_lookup entry;
	__be16 port;
	u64 digest;

	if (!backend || !bit || qlb_is_indexed(&pin->notes, bit))
		return;

	WRITE_ONCE(pin->notes.indexed,
		   ((done & 0xf0) == qlb_index_stamp() ? done : qlb_index_stamp()) | bit);
	if (len < QLB_CID_TABLE_LENGTH_MIN)
		return;

	digest = siphash(cid, len, &index_key);
	new.ref = backend->ref;
	new.standing = READ_ONCE(pin->notes.unproven) & bit ? QLB_STRAY : QLB_OPENING;
	new.lifetime = qlb_flow_timeout(service, backend) + INDEX_SLACK;
	new.notes.cid_len = len;
	new.notes.cid_hashes[INDEX_DIGEST_LOW] = lower_32_bits(digest);
	new.notes.cid_hashes[INDEX_DIGEST_HIGH] = upper_32_bits(digest);
	new.notes.cid_hashes[INDEX_PORT] = ntohs(tuple->src.port);
	if (!test_bit(len, &service->lasting->indexed_lengths))
		set_bit(len, &service->lasting->indexed_lengths);

	port = look_up_index(service, tuple, qlb_hash_cid(cid, len), &entry);
	/* Whoever merely repeats a CID from another port does not take its entry. */
	if (port && port != tuple->src.port && new.standing == QLB_STRAY &&
	    qlb_pin_by_cid(service, tuple, cid))
		return;
	if (port == tuple->src.port && entry.backend == backend &&
	    qlb_claim_standing(&entry.flow->pin) == new.standing)
		qlb_claim_renew(&entry.flow->pin, new.lifetime);
	else if (qlb_pin_add(service, &entry, &new) == -ENOSPC)
		qlb_count_event(service, QLB_EVENT_PIN_TABLE_FULL);
}

struct qlb_flow *qlb_pin_by_cid(const struct qlb_service *service, const struct qlb_tuple *tuple,
				const u8 *cid)
{
	unsigned long lengths = READ_ONCE(service->lasting->indexed_lengths);
	struct qlb_tuple former = *tuple;
	struct qlb_lookup entry;
	struct qlb_flow *pin;
	const u32 *words;
	unsigned int len;
	u64 digest;

	for_each_set_bit(len, &lengths, QLB_CID_MAX + 1) {
		former.src.port = look_up_index(service, tuple, qlb_hash_cid(cid, len), &entry);
		if (!former.src.port)
			continue;

		words = entry.flow->notes.cid_hashes;
		digest = (u64)READ_ONCE(words[INDEX_DIGEST_HIGH]) << 32 |
			 READ_ONCE(words[INDEX_DIGEST_LOW]);
		if (digest != siphash(cid, len, &index_key))
			continue;

		pin = qlb_flow_of_tuple(service->flows, &former);
		if (qlb_pin_backend(service, pin) == entry.backend && bit_of_cid(pin, cid))
			return pin;
	}
	return NULL;
}

void qlb_mark_cid(const struct qlb_service *service, const struct qlb_tuple *tuple,
		  const struct qlb_cid_owner *owner)
{
	struct qlb_flow *pin = qlb_flow_of_tuple(service->flows, tuple);

	if (qlb_pin_backend(service, pin) != owner->backend)
		return;

	set_unproven(&pin->notes, bit_of_cid(pin, owner->cid), owner->unproven);
	if (service->set.hide_rebinding) {
		WRITE_ONCE(pin->notes.indexed, 0);
		qlb_index_cid(service, pin, owner->cid);
	}
}

/*
 * Whether another backend's @pin has to keep the tuple, so that only the owner's CID is pinned.
 * That backend's connections need the tuple's pin, since they may change their CIDs, and a
 * handshake does not have the server's CID yet.
 */
static bool must_stay(const struct qlb_flow *pin, const struct qlb_cid_owner *owner)
{
	u8 former_len = READ_ONCE(pin->notes.former_cid_len);

	if (!owner->cid_len || (former_len && former_len != owner->cid_len))
		return false;
	return owner->beside_others || former_len || is_handshaking(pin) ||
	       (qlb_claim_standing(&pin->pin) == QLB_OPENING && !READ_ONCE(pin->notes.settled));
}

static int try_to_pin_owner(const struct qlb_service *service, const struct qlb_tuple *tuple,
			    const struct qlb_cid_owner *owner)
{
	struct qlb_lookup at = { .key.tuple = *tuple };
	struct qlb_new_pin new = {
		.ref = owner->backend->ref,
		.lifetime = qlb_flow_timeout(service, owner->backend),
		.quota = QLB_HELD_PINS,
		.standing = owner->searched ? QLB_PROVEN : QLB_OPENING,
		.aimed = !owner->searched,
		.notes = {
			.cid_hashes = { qlb_hash_cid(owner->cid, owner->cid_len) },
			.next_hash = 1,
			.cid_len = owner->cid_len,
			.several = true,	/* assumed, since no handshake was seen */
			.settled = true,
			.unproven = owner->unproven,
			.made_by = owner->searched ? QLB_MADE_BY_SEARCH : QLB_MADE_BY_PACKET,
		},
	};
	struct qlb_flow *old, *own;

	qlb_look_up(service, &at);
	old = at.flow;
	if (at.backend == owner->backend && READ_ONCE(old->notes.settled)) {
		/* A search that has turned out void may have given the CID to another backend. */
		own = qlb_former_pin(service, old,
				     &(struct qlb_quic_header){ owner->cid, QLB_CID_MAX });
		if (own && READ_ONCE(old->notes.former_cid_len) &&
		    READ_ONCE(own->ref) != owner->backend->ref)
			qlb_flow_unpin(service->flows, own);
		return 0;
	}
	if (at.backend)
		new.notes.former_cid_len = READ_ONCE(old->notes.former_cid_len);

	if (at.backend && at.backend != owner->backend && must_stay(old, owner)) {
		if (!pin_cid(service, old, new.notes.cid_hashes[0], owner->backend, QLB_PROVEN))
			return -ENOSPC;
		WRITE_ONCE(old->notes.former_cid_len, owner->cid_len);
		return 0;
	}
	if (at.backend && at.backend != owner->backend && READ_ONCE(old->notes.cid_len) &&
	    pin_noted_cids(service, old,
			   READ_ONCE(old->notes.unproven) | bit_of_cid(old, owner->cid)))
		new.notes.former_cid_len = READ_ONCE(old->notes.cid_len);
	return qlb_pin_add(service, &at, &new);
}

/* The client's next packet may be changing the same pin, hence the retries. */
void qlb_pin_owner(const struct qlb_service *service, const struct qlb_tuple *tuple,
		   const struct qlb_cid_owner *owner)
{
	int err = -EEXIST, attempt;

	for (attempt = 0; attempt < PIN_ATTEMPTS && err == -EEXIST; attempt++)
		err = try_to_pin_owner(service, tuple, owner);
	if (err)
		qlb_count_event(service, QLB_EVENT_PIN_TABLE_FULL);
	else
		qlb_mark_cid(service, tuple, owner);
}
