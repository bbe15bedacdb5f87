// SPDX-License-Identifier: GPL-2.0-only
/*
 * A backend that does not know a CID is silent, or sends a stateless reset. Its resets
 * for one CID all have the same tail, while an owner's packets never repeat theirs. So
 * a backend is the owner once it has shown more tails than it was sent CIDs.
 *
 * There are three other ways to win. A backend that is known to send no large resets wins with one
 * reply of 1,200 bytes. The first backend wins when all the others are refuted, or when a watch
 * ends after it has answered.
 *
 * The first backend's replies would reach the client if there were no search. So they are held
 * back only while they may be a reset of a connection that another backend has.
 */

#include "evidence.h"

/* On a shared tuple, the first backend's replies are held back only up to this many CIDs. */
#define CIDS_HELD_FOR	2
/* A pause ends after this many replies. */
#define PAUSED_REPLIES	12
#define EXCHANGES_MAX	0xff
#define COUNT_OF(array)	(sizeof(array) / sizeof(*(array)))
#define COUNT_MAX	0xffff
#define MIXER		0x61c8864680b583ebULL

static void bump(u16 *count)
{
	*count += *count < COUNT_MAX;
}

/* The result is never zero, which marks an empty slot. */
static u32 hash_bytes(const u8 *bytes, size_t len)
{
	u64 hash = 0;

	while (len--)
		hash = (hash ^ hash >> 29 ^ *bytes++) * MIXER + 1;
	return (hash ^ hash >> 29) * MIXER >> 32 | 1;
}

u32 qlb_hash_tail(const u8 tail[QLB_TAIL_LEN])
{
	return hash_bytes(tail, QLB_TAIL_LEN);
}

static bool contains(const u32 *hashes, size_t count, u32 hash)
{
	while (count--)
		if (hashes[count] == hash)
			return true;
	return false;
}

static struct qlb_respondent *first_of(const struct qlb_evidence *evidence)
{
	return evidence->first == QLB_NO_INDEX ? NULL : &evidence->respondents[evidence->first];
}

static unsigned int tail_count(const struct qlb_respondent *respondent)
{
	unsigned int count = 0;
	u64 bits;

	for (bits = respondent->tail_bits; bits; bits &= bits - 1)
		count++;
	return count < 2 && respondent->tails[1] ? 2 : count;
}

/* A loser of the previous search may yet answer each packet that it got, with one tail per CID. */
static void carry_over(struct qlb_respondent *next, const struct qlb_respondent *last)
{
	if (!last->sent) {
		next->reset_tail = last->reset_tail;
		next->slack = last->slack;
		next->owed = last->owed;
		return;
	}
	next->reset_tail = last->refuted ? last->reset_tail : last->tails[0];
	next->slack = last->cids - !!next->reset_tail;
	next->owed = last->sent > last->heard ? last->sent - last->heard : 0;
}

/* A failed search that is repeated for the same CID keeps what it learned of the first backend. */
void qlb_evidence_start(struct qlb_evidence *evidence, u8 first, const u8 cid[QLB_CID_MAX])
{
	bool same_first = first != QLB_NO_INDEX && first == evidence->first;
	bool again = same_first && evidence->state == QLB_SEARCH_FAILED &&
		     qlb_evidence_matches(evidence, first, cid);
	unsigned int i;

	for (i = 0; i < evidence->count; i++) {
		struct qlb_respondent *last = &evidence->respondents[i];
		struct qlb_respondent next = { .ref = last->ref, .cid_len = last->cid_len };

		next.has_served = last->has_served || last->talking || i == evidence->chosen;
		if (i != evidence->chosen)
			carry_over(&next, last);
		if (!again || i != first)
			*last = next;
		last->talking = false;
	}
	if (!same_first)
		memset(evidence->first_resets, 0, sizeof(evidence->first_resets));
	if (!again) {
		memset(evidence->first_cids, 0, sizeof(evidence->first_cids));
		memset(evidence->first_tails, 0, sizeof(evidence->first_tails));
		evidence->passing = false;
		evidence->abandoned = false;
	}
	evidence->state = QLB_SEARCH_ASKING;
	evidence->first = first;
	evidence->chosen = QLB_NO_INDEX;
	evidence->settled = false;
	evidence->busy = false;
	evidence->revocable = false;
	evidence->final = false;
	evidence->all_asked = false;
	evidence->asks_talkers = false;
	evidence->awaited = false;
	evidence->exchanges = 0;
	memcpy(evidence->cid, cid, QLB_CID_MAX);
}

void qlb_evidence_watch(struct qlb_evidence *evidence, bool busy)
{
	evidence->state = first_of(evidence)->refuted ? QLB_SEARCH_ASKING : QLB_SEARCH_WATCHING;
	evidence->chosen = QLB_NO_INDEX;
	evidence->settled = true;
	evidence->busy = busy;
	evidence->passing = true;
}

/*
 * The tuple's other backends may be answering packets that came before this search, and those
 * answers would pass for an owner's. But talkers are asked only once the first backend is refuted,
 * so this is done only if that backend has been seen to send resets.
 */
void qlb_evidence_recall_talkers(struct qlb_evidence *evidence)
{
	u8 i;

	for (i = 0; evidence->first_resets[0] && i < evidence->count; i++)
		if (i != evidence->first)
			evidence->respondents[i].talking = evidence->respondents[i].has_served;
}

void qlb_evidence_pause(struct qlb_evidence *evidence)
{
	if (evidence->passing && !evidence->abandoned) {
		evidence->passing = false;
		evidence->since_pause = 0;
	}
}

/* With no other connection on the tuple, a refuted backend sends only resets, which stay held. */
void qlb_evidence_resume(struct qlb_evidence *evidence)
{
	const struct qlb_respondent *first = first_of(evidence);

	if (!first->refuted || first->talking || evidence->busy ||
	    (evidence->settled && first->cids > 1))
		evidence->passing = true;
}

bool qlb_evidence_matches(const struct qlb_evidence *evidence, u8 index, const u8 cid[QLB_CID_MAX])
{
	return !memcmp(cid, evidence->cid, evidence->respondents[index].cid_len);
}

/*
 * The first backend gets every packet, as it would without a search. If its CIDs are longer than
 * the one in the packet, it reads ciphertext as part of the CID, and so sees a new CID in each
 * packet.
 */
bool qlb_evidence_forward(struct qlb_evidence *evidence, const u8 cid[QLB_CID_MAX])
{
	struct qlb_respondent *first = first_of(evidence);
	u32 hash, *recent;

	if (!first)
		return false;

	bump(&first->sent);
	evidence->awaited |= qlb_evidence_matches(evidence, evidence->first, cid);
	hash = hash_bytes(cid, first->cid_len);
	recent = &evidence->first_cids[hash >> 28];
	if (*recent == hash)
		return false;

	bump(&first->cids);
	*recent = hash;
	return true;
}

/* If another backend has passed for the owner already, the search is void: a CID has only one. */
static enum qlb_fate declare_owner(struct qlb_evidence *evidence, u8 index)
{
	if (evidence->state == QLB_SEARCH_FOUND) {
		evidence->state = QLB_SEARCH_VOID;
		evidence->chosen = evidence->first;
		return QLB_FATE_VOID;
	}
	evidence->state = QLB_SEARCH_FOUND;
	evidence->chosen = index;
	return QLB_FATE_FOUND;
}

void qlb_evidence_see_talker(struct qlb_evidence *evidence, u8 index)
{
	if (index == evidence->chosen) {
		/*
		 * The winner may owe its win to that other connection's packets. So its win is
		 * voided, provided that nothing has spoken against the first backend.
		 */
		if (!evidence->revocable || index == evidence->first || first_of(evidence)->refuted)
			return;
		declare_owner(evidence, index);
	}
	evidence->respondents[index].talking = true;
	if (index == evidence->first && evidence->state == QLB_SEARCH_WATCHING)
		evidence->state = QLB_SEARCH_ASKING;
}

void qlb_evidence_dismiss(struct qlb_evidence *evidence, u8 index)
{
	if (evidence->state == QLB_SEARCH_WATCHING || index == evidence->chosen)
		return;

	evidence->respondents[index].talking = true;
	if (index == evidence->first)
		evidence->passing = true;
}

bool qlb_evidence_on_probation(const struct qlb_evidence *evidence)
{
	return evidence->state == QLB_SEARCH_FOUND && !evidence->final &&
	       evidence->first != QLB_NO_INDEX && evidence->first != evidence->chosen &&
	       !first_of(evidence)->refuted && !first_of(evidence)->talking;
}

bool qlb_evidence_is_ambiguous(const struct qlb_evidence *evidence)
{
	const struct qlb_respondent *chosen;

	if (evidence->chosen == QLB_NO_INDEX)
		return false;

	chosen = &evidence->respondents[evidence->chosen];
	return evidence->chosen == evidence->first ?
	       !evidence->settled && !chosen->talking && chosen->cids > 1 : chosen->talking;
}

bool qlb_evidence_wants_copy(const struct qlb_evidence *evidence, u8 index,
			     const u8 cid[QLB_CID_MAX])
{
	const struct qlb_respondent *respondent = &evidence->respondents[index];
	bool wanted = index == evidence->first ? qlb_evidence_on_probation(evidence) :
						 evidence->state == QLB_SEARCH_ASKING;

	return wanted && !respondent->refuted && (!respondent->talking || evidence->asks_talkers) &&
	       qlb_evidence_matches(evidence, index, cid);
}

void qlb_evidence_copy(struct qlb_evidence *evidence, u8 index)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];

	if (!respondent->sent)
		respondent->cids = 1;
	bump(&respondent->sent);
}

bool qlb_evidence_wants_replay(const struct qlb_evidence *evidence)
{
	const struct qlb_respondent *first = first_of(evidence);

	return qlb_evidence_is_open(evidence) && first && first->tails[0] && !first->refuted &&
	       !evidence->passing;
}

void qlb_evidence_replay(struct qlb_evidence *evidence, bool late)
{
	bump(&first_of(evidence)->sent);
	if (late)
		bump(&first_of(evidence)->slack);
}

/* This search has sent the backend nothing, but it may still be answering the previous search. */
static enum qlb_fate weigh_unasked(struct qlb_respondent *respondent, u32 tail)
{
	if (respondent->owed && !respondent->talking) {
		respondent->owed--;
		respondent->reset_tail = respondent->reset_tail ?: tail;
		return QLB_FATE_DROP;
	}
	/* On a tuple that has lost its pin, this may be the owner in the midst of a download. */
	return tail == respondent->reset_tail ? QLB_FATE_DROP : QLB_FATE_PASS;
}

/* Tells whether the tail is new. */
static bool note_tail(struct qlb_evidence *evidence, u8 index, u32 tail)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];
	u32 *tails = respondent->tails;

	if (tail == respondent->reset_tail || contains(tails, COUNT_OF(respondent->tails), tail))
		return false;

	if (index == evidence->first) {
		if (contains(evidence->first_tails, COUNT_OF(evidence->first_tails), tail))
			return false;
		evidence->first_tails[evidence->next_tail++ % COUNT_OF(evidence->first_tails)] =
			tail;
	}
	tails[!tails[0] ? 0 : !tails[1] ? 1 : 2] = tail;
	respondent->tail_bits |= 1ULL << (tail >> 26);
	return true;
}

static bool is_known_reset(const struct qlb_evidence *evidence, u32 tail)
{
	return contains(evidence->first_resets, COUNT_OF(evidence->first_resets), tail);
}

/*
 * Notes a repeated tail. The network may have duplicated an owner's packet, so the backend can
 * still win, but needs one more tail. An owner also repeats its CONNECTION_CLOSE. So a tail that
 * has already reached the client is not listed among the first backend's known resets.
 */
static void refute(struct qlb_evidence *evidence, u8 index, u32 tail)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];

	respondent->refuted = true;
	respondent->reset_tail = tail;
	bump(&respondent->slack);
	if (index != evidence->first)
		return;

	if (!evidence->passing && !is_known_reset(evidence, tail))
		evidence->first_resets[evidence->next_reset++ % COUNT_OF(evidence->first_resets)] =
			tail;
	if (evidence->state == QLB_SEARCH_WATCHING)
		evidence->state = QLB_SEARCH_ASKING;
}

/*
 * Whether the first backend's replies must pass, because it may serve another connection on the
 * tuple and has been sent too many CIDs for that connection's packets to be told from resets.
 */
static bool must_be_heard(const struct qlb_evidence *evidence)
{
	const struct qlb_respondent *first = first_of(evidence);

	return evidence->shared && first->cids + first->slack > CIDS_HELD_FOR;
}

/* Whether the first backend is paused because it may yet repeat a reset for some other CID. */
static bool is_paused_for_others(const struct qlb_evidence *evidence)
{
	return evidence->settled && evidence->busy && !evidence->passing &&
	       first_of(evidence)->cids > 1;
}

/* A talker that is asked gets each copy twice, so a reset among its replies soon repeats. */
static bool may_be_resetting(const struct qlb_evidence *evidence,
			     const struct qlb_respondent *talker)
{
	return evidence->asks_talkers && talker->sent && !talker->refuted &&
	       talker->heard < PAUSED_REPLIES;
}

enum qlb_fate qlb_evidence_fate(const struct qlb_evidence *evidence, u8 index, u32 tail)
{
	const struct qlb_respondent *respondent = &evidence->respondents[index];
	bool is_first = index == evidence->first, open = qlb_evidence_is_open(evidence);

	if (index == evidence->chosen) {
		if (is_first ? is_known_reset(evidence, tail) : tail == respondent->reset_tail)
			return QLB_FATE_DROP;
		return is_first && is_paused_for_others(evidence) ? QLB_FATE_HOLD : QLB_FATE_PASS;
	}
	if (is_first && evidence->chosen == QLB_NO_INDEX) {
		if (evidence->abandoned ||
		    (!is_known_reset(evidence, tail) &&
		     (evidence->passing || must_be_heard(evidence))))
			return QLB_FATE_PASS;
		return open ? QLB_FATE_HOLD : QLB_FATE_DROP;
	}
	if (tail == respondent->reset_tail || (is_first && is_known_reset(evidence, tail)))
		return QLB_FATE_DROP;
	if (is_first && (respondent->talking || evidence->busy))
		return evidence->passing ? QLB_FATE_PASS : QLB_FATE_HOLD;
	if (respondent->talking)
		return open && may_be_resetting(evidence, respondent) ? QLB_FATE_HOLD :
									QLB_FATE_PASS;
	return open ? QLB_FATE_HOLD : QLB_FATE_DROP;
}

/* Whether the backend's replies so far, the latest of @len bytes, show it to be the owner. */
static bool shows_ownership(const struct qlb_evidence *evidence, u8 index, size_t len, bool silent)
{
	const struct qlb_respondent *respondent = &evidence->respondents[index];

	if (evidence->state == QLB_SEARCH_VOID || evidence->final || index == evidence->chosen ||
	    (evidence->settled && respondent->refuted) || respondent->talking)
		return false;
	/* The replies may be to the packets that the tuple's connection has just sent. */
	if (index == evidence->first && evidence->busy && evidence->state != QLB_SEARCH_ASKING)
		return false;

	/* Some owners send a single probe, and then wait a second for the client to answer it. */
	return tail_count(respondent) > (unsigned int)respondent->cids + respondent->slack ||
	       (silent && !respondent->refuted && len >= QLB_PATH_PROBE_LEN);
}

static void note_answer_of_first(struct qlb_evidence *evidence)
{
	if (evidence->awaited && evidence->exchanges < EXCHANGES_MAX)
		evidence->exchanges++;
	evidence->awaited = false;
	if (evidence->settled && !evidence->passing && ++evidence->since_pause >= PAUSED_REPLIES)
		qlb_evidence_resume(evidence);
}

enum qlb_fate qlb_evidence_weigh(struct qlb_evidence *evidence, u8 index,
				 const u8 bytes[QLB_TAIL_LEN], size_t len, bool silent)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];
	bool is_first = index == evidence->first;
	u32 tail = qlb_hash_tail(bytes);
	enum qlb_fate fate;

	if (index == evidence->chosen && !(is_first && is_paused_for_others(evidence)))
		return qlb_evidence_fate(evidence, index, tail);
	if (!respondent->sent)
		return weigh_unasked(respondent, tail);

	bump(&respondent->heard);
	/* This reset answers the previous search, which may have sought another CID. */
	if (tail == respondent->reset_tail && !respondent->refuted &&
	    !(is_first && evidence->settled))
		return QLB_FATE_DROP;
	if (!note_tail(evidence, index, tail)) {
		refute(evidence, index, tail);
		fate = qlb_evidence_fate(evidence, index, tail);
		qlb_evidence_eliminate(evidence);
		return fate == QLB_FATE_PASS ? QLB_FATE_PASS : QLB_FATE_RESET;
	}

	if (is_first)
		note_answer_of_first(evidence);
	if (shows_ownership(evidence, index, len, silent))
		return declare_owner(evidence, index);

	qlb_evidence_eliminate(evidence);
	fate = qlb_evidence_fate(evidence, index, tail);
	if (fate == QLB_FATE_HOLD && is_first && silent && !respondent->refuted)
		return QLB_FATE_PASS;
	/* Each packet draws one reset at most. What comes beyond that is another connection's. */
	if (fate == QLB_FATE_DROP && respondent->heard > respondent->sent + respondent->owed)
		return QLB_FATE_PASS;
	return fate;
}

void qlb_evidence_eliminate(struct qlb_evidence *evidence)
{
	const struct qlb_respondent *first = first_of(evidence), *other;
	bool refuted = false;

	if (evidence->state != QLB_SEARCH_ASKING || !evidence->all_asked || !first ||
	    !(first->tails[0] || first->refuted))
		return;

	for (other = evidence->respondents; other < evidence->respondents + evidence->count;
	     other++) {
		if (other != first && !other->refuted && !other->excused &&
		    (other->sent || other->talking))
			return;
		refuted |= other != first && other->refuted;
	}
	/* A first backend that was sent several CIDs may be answering one and resetting another. */
	if (!refuted || (first->cids > 1 && !evidence->settled && !first->talking))
		return;

	evidence->abandoned = first->refuted && first->cids == 1;
	evidence->state = evidence->abandoned ? QLB_SEARCH_FAILED : QLB_SEARCH_FOUND;
	evidence->chosen = evidence->abandoned ? QLB_NO_INDEX : evidence->first;
}

void qlb_evidence_pick_talker(struct qlb_evidence *evidence)
{
	const struct qlb_respondent *talker;
	u8 i;

	for (i = 0; evidence->state == QLB_SEARCH_ASKING && i < evidence->count; i++) {
		talker = &evidence->respondents[i];
		if (i != evidence->first && talker->talking && talker->sent && talker->heard &&
		    !talker->refuted)
			declare_owner(evidence, i);
	}
}

void qlb_evidence_end_watch(struct qlb_evidence *evidence)
{
	evidence->passing = true;
	evidence->state = evidence->exchanges ? QLB_SEARCH_FOUND : QLB_SEARCH_FAILED;
	evidence->chosen = evidence->exchanges ? evidence->first : QLB_NO_INDEX;
}

void qlb_evidence_give_up(struct qlb_evidence *evidence, bool had_time)
{
	const struct qlb_respondent *first = first_of(evidence);

	evidence->state = QLB_SEARCH_FAILED;
	if (!first)
		return;
	if (first->refuted) {
		qlb_evidence_resume(evidence);
		evidence->abandoned |= had_time && (first->cids == 1 || !evidence->settled);
		return;
	}

	evidence->passing |= !!first->tails[0];
	/*
	 * The first backend has sent different tails, and no replay drew a reset. It may be serving
	 * more CIDs than can be counted, so it keeps the tuple.
	 */
	if (first->tails[1]) {
		evidence->state = QLB_SEARCH_VOID;
		evidence->chosen = evidence->first;
	}
}
