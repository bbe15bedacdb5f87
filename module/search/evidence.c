// SPDX-License-Identifier: GPL-2.0-only
/*
 * A backend that does not know a CID is silent, or sends a stateless reset. Its resets
 * for one CID all have the same tail, while an owner's packets never repeat theirs. So
 * a backend is the owner once it has shown more tails than it was sent CIDs.
 */

#include "evidence.h"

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

void qlb_evidence_start(struct qlb_evidence *evidence, u8 first, const u8 cid[QLB_CID_MAX])
{
	unsigned int i;

	for (i = 0; i < evidence->count; i++) {
		struct qlb_respondent *respondent = &evidence->respondents[i];
		struct qlb_respondent next = { .ref = respondent->ref, .cid_len = respondent->cid_len };

		/* A loser may yet reset each CID that it was sent. One such tail is remembered. */
		if (respondent->sent && i != evidence->chosen) {
			next.reset_tail = respondent->refuted ? respondent->reset_tail :
							       respondent->tails[0];
			next.slack = respondent->cids - !!next.reset_tail;
		}
		*respondent = next;
	}
	evidence->state = QLB_SEARCH_ASKING;
	evidence->first = first;
	evidence->chosen = QLB_NO_INDEX;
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
	return evidence->state == QLB_SEARCH_FOUND && evidence->first != QLB_NO_INDEX &&
	       evidence->first != evidence->chosen && !evidence->respondents[evidence->first].refuted;
}

bool qlb_evidence_copy(struct qlb_evidence *evidence, u8 index, const u8 cid[QLB_CID_MAX])
{
	struct qlb_respondent *respondent = &evidence->respondents[index];
	bool wanted = index == evidence->first ? qlb_evidence_on_probation(evidence) :
						 evidence->state == QLB_SEARCH_ASKING;

	if (!wanted || respondent->refuted || !qlb_evidence_matches(evidence, index, cid))
		return false;

	if (!respondent->sent)
		respondent->cids = 1;
	bump(&respondent->sent);
	return true;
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
static enum qlb_fate weigh_unasked(struct qlb_respondent *respondent, u32 tail)
{
	if (tail == respondent->reset_tail)
		return QLB_FATE_DROP;
	if (!respondent->slack)
		return QLB_FATE_PASS;

	respondent->slack--;
	respondent->reset_tail = tail;
	return QLB_FATE_DROP;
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
	struct qlb_respondent *respondent = &evidence->respondents[index];

	/* The network may have doubled an owner's packet, so it can still win, with one more. */
	respondent->refuted = true;
	respondent->reset_tail = tail;
	bump(&respondent->slack);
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

enum qlb_fate qlb_evidence_weigh(struct qlb_evidence *evidence, u8 index,
				 const u8 bytes[QLB_TAIL_LEN], size_t len, bool silent)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];
	u32 tail = hash_bytes(bytes, QLB_TAIL_LEN);
	bool claims;

	if (index == evidence->chosen)
		return tail == respondent->reset_tail ? QLB_FATE_DROP : QLB_FATE_PASS;
	if (!respondent->sent)
		return weigh_unasked(respondent, tail);
	if (respondent->excused && tail == respondent->tails[0]) {
		respondent->excused = false;
		return QLB_FATE_PASS;
	}

	bump(&respondent->heard);
	if (tail == respondent->tails[0] || tail == respondent->tails[1])
		return weigh_repeat(evidence, index, tail, len);
	/* It may answer the search before, whose CID was perhaps another. */
	if (tail == respondent->reset_tail)
		return QLB_FATE_DROP;

	if (!respondent->tails[1])
		respondent->tails[!!respondent->tails[0]] = tail;
	respondent->tail_bits |= 1ULL << (tail >> 26);

	/* Some owners send a single probe, and then wait a second for the client to answer it. */
	claims = tail_count(respondent) > (unsigned int)respondent->cids + respondent->slack ||
		 (silent && !respondent->refuted && len >= QLB_PATH_PROBE_LEN);
	if (claims && evidence->state != QLB_SEARCH_VOID)
		return weigh_claim(evidence, index);
	if (evidence->state == QLB_SEARCH_ASKING)
		return QLB_FATE_HOLD;

	/* Each packet draws one reset at most. What comes beyond that is another connection's. */
	return respondent->heard <= respondent->sent + respondent->slack ? QLB_FATE_DROP : QLB_FATE_PASS;
}

/* One CID costs the connection a single held reply, and ends the search in its favour. */
void qlb_evidence_dismiss(struct qlb_evidence *evidence, u8 index)
{
	struct qlb_respondent *respondent = &evidence->respondents[index];

	if (evidence->state == QLB_SEARCH_ASKING && respondent->cids + respondent->slack <= 1)
		return;

	*respondent = (struct qlb_respondent){
		.ref = respondent->ref,
		.cid_len = respondent->cid_len,
		.reset_tail = respondent->reset_tail,
	};
	if (index == evidence->first)
		memset(evidence->first_cids, 0, sizeof(evidence->first_cids));
}

unsigned int qlb_evidence_give_up(struct qlb_evidence *evidence)
{
	bool in_doubt = qlb_evidence_wants_replay(evidence);
	struct qlb_respondent *first = in_doubt ? &evidence->respondents[evidence->first] : NULL;

	/* It talks, and no replay drew a reset. It may be serving more CIDs than can be counted. */
	if (first && first->tails[1]) {
		evidence->state = QLB_SEARCH_VOID;
		evidence->chosen = evidence->first;
		return first->heard;
	}
	evidence->state = QLB_SEARCH_FAILED;
	if (first)
		first->excused = true;
	return in_doubt;
}
