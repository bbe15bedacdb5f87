// SPDX-License-Identifier: GPL-2.0-only
/*
 * A backend that does not know a CID is silent, or sends a stateless reset. Its resets
 * for one CID all have the same tail, while an owner's packets never repeat theirs. So
 * a backend is the owner once it has shown more tails than it was sent CIDs.
 */

#include "evidence.h"

#define CIDS_HELD_FOR	2
#define COUNT_MAX	0xffff
#define MIXER		0x61c8864680b583ebULL

static void bump(u16 *count)
{
	*count += *count < COUNT_MAX;
}

/* Never zero. */
static u32 hash_bytes(const u8 *bytes, size_t len)
{
	u64 hash = 0;

	while (len--)
		hash = (hash ^ hash >> 29 ^ *bytes++) * MIXER + 1;
	return (hash ^ hash >> 29) * MIXER >> 32 | 1;
}

static unsigned int tail_count(const struct qlb_respondent *respondent)
{
	unsigned int count = 0;
	u64 bits;

	for (bits = respondent->tail_bits; bits; bits &= bits - 1)
		count++;
	return count < 2 && respondent->tails[1] ? 2 : count;
}

void qlb_evidence_inherit(struct qlb_evidence *evidence, const struct qlb_evidence *old)
{
	unsigned int i, j;

	for (j = 0; j < old->count; j++) {
		if (j == old->chosen || !(old->respondents[j].sent || old->respondents[j].owed))
			continue;
		for (i = 0; i < evidence->count; i++)
			if (evidence->respondents[i].ref == old->respondents[j].ref)
				evidence->respondents[i] = old->respondents[j];
	}
}

/* A loser may yet answer each packet that it was sent, with one tail for each CID. */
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

void qlb_evidence_start(struct qlb_evidence *evidence, u8 first, const u8 cid[QLB_CID_MAX])
{
	unsigned int i;

	for (i = 0; i < evidence->count; i++) {
		struct qlb_respondent *last = &evidence->respondents[i];
		struct qlb_respondent next = { .ref = last->ref, .cid_len = last->cid_len };

		if (i != evidence->chosen)
			carry_over(&next, last);
		if (i != evidence->chosen && i == first && i == evidence->first)
			next.refuted = last->refuted && qlb_evidence_matches(evidence, i, cid);
		*last = next;
	}
	evidence->state = QLB_SEARCH_ASKING;
	evidence->first = first;
	evidence->chosen = QLB_NO_INDEX;
	evidence->final = false;
	evidence->released = 0;
	evidence->shortest = COUNT_MAX;
	memcpy(evidence->cid, cid, QLB_CID_MAX);
	memset(evidence->first_cids, 0, sizeof(evidence->first_cids));
}

bool qlb_evidence_matches(const struct qlb_evidence *evidence, u8 index, const u8 cid[QLB_CID_MAX])
{
	return !memcmp(cid, evidence->cid, evidence->respondents[index].cid_len);
}

/*
 * The first backend gets every packet, as it would without a search. If its CIDs are longer
 * than the client's, it takes ciphertext for part of the CID, and each packet for another.
 */
void qlb_evidence_forward(struct qlb_evidence *evidence, const u8 cid[QLB_CID_MAX], u16 len)
{
	struct qlb_respondent *first;
	u32 hash, *recent;

	if (len < evidence->shortest)
		evidence->shortest = len;
	if (evidence->first == QLB_NO_INDEX)
		return;

	first = &evidence->respondents[evidence->first];
	hash = hash_bytes(cid, first->cid_len);
	recent = &evidence->first_cids[hash >> 28];
	if (*recent != hash)
		bump(&first->cids);
	*recent = hash;
	bump(&first->sent);
}

bool qlb_evidence_on_probation(const struct qlb_evidence *evidence)
{
	return evidence->state == QLB_SEARCH_FOUND && !evidence->final &&
	       evidence->first != QLB_NO_INDEX && evidence->first != evidence->chosen &&
	       !evidence->respondents[evidence->first].refuted;
}

bool qlb_evidence_is_ambiguous(const struct qlb_evidence *evidence)
{
	return !evidence->pinned && evidence->chosen != QLB_NO_INDEX &&
	       evidence->respondents[evidence->chosen].cids > 1;
}

bool qlb_evidence_wants_copy(const struct qlb_evidence *evidence, u8 index,
			     const u8 cid[QLB_CID_MAX])
{
	const struct qlb_respondent *respondent = &evidence->respondents[index];
	bool wanted = index == evidence->first ? qlb_evidence_on_probation(evidence) :
						 evidence->state == QLB_SEARCH_ASKING;

	return wanted && !respondent->refuted && !respondent->talking &&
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
	return evidence->state == QLB_SEARCH_ASKING && evidence->first != QLB_NO_INDEX &&
	       evidence->respondents[evidence->first].tails[0] &&
	       !evidence->respondents[evidence->first].refuted;
}

/* An owner ignores a packet that it has had, so a new tail in answer proves nothing. */
void qlb_evidence_replay(struct qlb_evidence *evidence)
{
	bump(&evidence->respondents[evidence->first].sent);
	bump(&evidence->respondents[evidence->first].slack);
}

/* It has not been asked this time, but may still be answering the search before. */
static enum qlb_fate weigh_unasked(const struct qlb_evidence *evidence,
				   struct qlb_respondent *respondent, u32 tail)
{
	if (respondent->owed) {
		respondent->owed--;
		respondent->reset_tail = respondent->reset_tail ?: tail;
		return QLB_FATE_DROP;
	}
	if (tail == respondent->reset_tail)
		return QLB_FATE_DROP;

	/* On a tuple that has lost its pin, this may be the owner in the midst of a download. */
	respondent->talking = evidence->pinned;
	return QLB_FATE_PASS;
}

/* Tells whether the tail is new. */
static bool note_tail(struct qlb_respondent *respondent, u32 tail)
{
	u32 *tails = respondent->tails;

	if (tail == tails[0] || tail == tails[1] || tail == tails[2])
		return false;

	tails[!tails[0] ? 0 : !tails[1] ? 1 : 2] = tail;
	respondent->tail_bits |= 1ULL << (tail >> 26);
	return true;
}

static void refute(struct qlb_respondent *respondent, u32 tail)
{
	/* The network may have doubled an owner's packet, so it can still win, with one more. */
	respondent->refuted = true;
	respondent->reset_tail = tail;
	bump(&respondent->slack);
}

static enum qlb_fate weigh_chosen(struct qlb_evidence *evidence, u32 tail)
{
	struct qlb_respondent *chosen = &evidence->respondents[evidence->chosen];

	if (tail == chosen->reset_tail)
		return QLB_FATE_DROP;
	if (!evidence->pinned || evidence->chosen != evidence->first || note_tail(chosen, tail))
		return QLB_FATE_PASS;
	if (evidence->released) {
		evidence->released--;
		return QLB_FATE_PASS;
	}
	refute(chosen, tail);
	evidence->state = QLB_SEARCH_FAILED;
	evidence->chosen = QLB_NO_INDEX;
	return QLB_FATE_REVOKE;
}

/*
 * Whether the first backend has so many CIDs, or a reset, to its name that its other packets
 * cannot be told from resets. Holding them all back would cut the tuple's other connections.
 */
static bool must_be_heard(const struct qlb_evidence *evidence, u8 index)
{
	const struct qlb_respondent *first = &evidence->respondents[index];

	return index == evidence->first &&
	       ((evidence->pinned && first->refuted) ||
		((evidence->pinned || evidence->shared) && first->cids + first->slack > CIDS_HELD_FOR));
}

/* A client whose connection nobody has may be told so: once, and in fewer bytes than it sent. */
static bool may_pass_reset(const struct qlb_evidence *evidence, u8 index, size_t len)
{
	unsigned int i;

	if (evidence->reset_passed || index != evidence->first || len >= evidence->shortest)
		return false;
	for (i = 0; i < evidence->count; i++)
		if (!evidence->respondents[i].refuted)
			return false;
	return true;
}

static enum qlb_fate weigh_repeat(struct qlb_evidence *evidence, u8 index, u32 tail, size_t len)
{
	refute(&evidence->respondents[index], tail);
	if (!may_pass_reset(evidence, index, len))
		return QLB_FATE_RESET;

	evidence->reset_passed = true;
	return QLB_FATE_PASS;
}

static enum qlb_fate weigh_claim(struct qlb_evidence *evidence, u8 index)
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

static bool claims(const struct qlb_evidence *evidence, const struct qlb_respondent *respondent,
		   size_t len, bool silent)
{
	if (evidence->state == QLB_SEARCH_VOID || evidence->final ||
	    (evidence->pinned && respondent->refuted))
		return false;

	/* Some owners send a single probe, and then wait a second for the client to answer it. */
	return tail_count(respondent) > (unsigned int)respondent->cids + respondent->slack ||
	       (silent && !respondent->refuted && len >= QLB_PATH_PROBE_LEN);
}

enum qlb_fate qlb_evidence_weigh(struct qlb_evidence *evidence, u8 index,
				 const u8 bytes[QLB_TAIL_LEN], size_t len, bool silent)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];
	u32 tail = hash_bytes(bytes, QLB_TAIL_LEN);

	if (index == evidence->chosen)
		return weigh_chosen(evidence, tail);
	if (!respondent->sent)
		return weigh_unasked(evidence, respondent, tail);
	if (evidence->state == QLB_SEARCH_FAILED && evidence->released && index == evidence->first &&
	    tail == respondent->tails[0]) {
		evidence->released--;
		return QLB_FATE_PASS;
	}

	bump(&respondent->heard);
	/* Unless it is refuted, this answers the search before, whose CID was perhaps another. */
	if (tail == respondent->reset_tail)
		return respondent->refuted ? weigh_repeat(evidence, index, tail, len) : QLB_FATE_DROP;
	if (!note_tail(respondent, tail))
		return weigh_repeat(evidence, index, tail, len);

	if (claims(evidence, respondent, len, silent))
		return weigh_claim(evidence, index);
	if (must_be_heard(evidence, index))
		return QLB_FATE_PASS;
	if (evidence->state == QLB_SEARCH_ASKING)
		return QLB_FATE_HOLD;

	/* Each packet draws one reset at most. What comes beyond that is another connection's. */
	return respondent->heard <= respondent->sent + respondent->owed ? QLB_FATE_DROP : QLB_FATE_PASS;
}

void qlb_evidence_dismiss(struct qlb_evidence *evidence, u8 index)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];

	/* If it was sent a single CID, the connection's first two replies will end the search. */
	if (index == evidence->chosen ||
	    (evidence->state == QLB_SEARCH_ASKING && respondent->cids + respondent->slack <= 1))
		return;

	*respondent = (struct qlb_respondent){
		.ref = respondent->ref,
		.cid_len = respondent->cid_len,
		.reset_tail = respondent->reset_tail,
	};
	if (index == evidence->first)
		memset(evidence->first_cids, 0, sizeof(evidence->first_cids));
}

bool qlb_evidence_give_up(struct qlb_evidence *evidence)
{
	bool in_doubt = qlb_evidence_wants_replay(evidence);
	struct qlb_respondent *first = in_doubt ? &evidence->respondents[evidence->first] : NULL;

	/* It talks, and no replay drew a reset. It may be serving more CIDs than can be counted. */
	if (first && first->tails[1]) {
		evidence->state = QLB_SEARCH_VOID;
		evidence->chosen = evidence->first;
	} else {
		evidence->state = QLB_SEARCH_FAILED;
	}
	return in_doubt;
}
