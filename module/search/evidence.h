/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Telling a CID's owner from the backends' replies. All of a search's decisions are made here,
 * without packets, clocks or locks, so that qlbd and the tests can build this file too.
 *
 * The "first" backend is the one that the hash or a pin gives. It gets the client's own packets,
 * while the others get only copies. search.h describes the whole search.
 */
#ifndef QLB_SEARCH_EVIDENCE_H
#define QLB_SEARCH_EVIDENCE_H

#include "../codec/quic.h"

/* A "tail" is a packet's last bytes: the token of a stateless reset, or else the AEAD tag. */
#define QLB_TAIL_LEN		16
/* RFC 9000, section 8.2.1: a server pads its probe of a new path to this. */
#define QLB_PATH_PROBE_LEN	1200

#define QLB_NO_INDEX		0xff

/*
 * A "respondent" is a backend as one search sees it: what it was sent, and what it answered. Its
 * resets can have at most cids + slack different tails. If it sends more than that, it is the
 * owner.
 *
 * A "talker" is a respondent that serves another connection on the same tuple. Its replies may
 * belong to that connection, so their tails prove nothing.
 */
struct qlb_respondent {
	u64 ref;		/* of the backend, for qlb_backend_by_ref() */
	u64 tail_bits;		/* a bit set by each tail's hash; counts up to 64 different tails */
	u32 tails[3];		/* hashes of the first two tails and the latest, to spot a repeat */
	u32 reset_tail;		/* the hash of a tail that is known to be a reset's */
	u16 sent, heard;
	u16 cids;		/* how many different CIDs it was sent, at most */
	u16 slack;		/* extra tails allowed for replays, repeats and the last search */
	u16 owed;		/* replies that it may still send to the previous search */
	u8 cid_len;		/* of its CIDs; QLB_CID_MAX if that is not known */
	bool refuted;		/* it has repeated a tail, as resets do */
	bool talking;		/* it is a talker */
	bool excused;		/* it is down, so nobody waits for its answer */
	bool has_served;	/* it won, or was a talker, in an earlier search on the tuple */
};

enum qlb_search_state {
	QLB_SEARCH_WATCHING,	/* the first backend is the likely owner, so nobody is asked yet */
	QLB_SEARCH_ASKING,
	QLB_SEARCH_FOUND,
	QLB_SEARCH_FAILED,
	QLB_SEARCH_VOID,	/* the replies cannot be trusted, so the first backend stands */
};

struct qlb_evidence {
	struct qlb_respondent *respondents;
	u8 count;
	u8 state;
	u8 first;		/* the first backend's index in @respondents, or QLB_NO_INDEX */
	u8 chosen;		/* the winner's index once found or void, or QLB_NO_INDEX */
	/* the tuple's pin is: it has had a connection on the first backend */
	bool settled;
	bool busy;		/* that connection sent lately, and so may still be there */
	bool revocable;		/* no search made the pin, so a rival's win can still be undone */
	bool shared;		/* the tuple may have a connection that the search cannot see */
	bool final;		/* losers have other connections here, so cannot void the result */
	bool all_asked;		/* every possible owner is a respondent, and has had a copy */
	bool asks_talkers;	/* talkers get copies too, as a last resort */
	u8 cid[QLB_CID_MAX];	/* the sought CID and what follows: its length is per backend */

	/* The rest is about the first backend. */
	bool passing;		/* its replies go to the client, except for known resets */
	bool abandoned;		/* nobody has the connection, so its resets go to the client too */
	bool awaited;		/* it has not replied since the client last sent the CID */
	u8 exchanges;		/* how often it has replied while awaited */
	u8 since_pause;		/* its replies since they were last held back */
	u8 next_tail, next_reset;
	u32 first_cids[16];	/* hashes of the CIDs that it was lately sent */
	u32 first_tails[16];	/* hashes of its latest tails, perhaps other connections' too */
	u32 first_resets[8];	/* hashes of tails that repeated while its replies were held */
};

/* What becomes of a reply. */
enum qlb_fate {
	QLB_FATE_PASS,
	QLB_FATE_HOLD,		/* it may be a reset, or the owner's */
	QLB_FATE_DROP,
	QLB_FATE_RESET,		/* drop it: it repeats a tail */
	QLB_FATE_FOUND,		/* its sender is now chosen */
	QLB_FATE_VOID,		/* a second backend has passed for the owner */
};

/* Starts or restarts a search, allowing for late replies to the previous search. */
void qlb_evidence_start(struct qlb_evidence *evidence, u8 first, const u8 cid[QLB_CID_MAX]);
/*
 * Turns a search that has just started on a settled pin into a "watch": no other backend is asked
 * unless something speaks against the first.
 */
void qlb_evidence_watch(struct qlb_evidence *evidence, bool busy);
/* After that, on a tuple that several backends share. */
void qlb_evidence_recall_talkers(struct qlb_evidence *evidence);

/* Holds the first backend's replies back until qlb_evidence_resume(), or until a few have come. */
void qlb_evidence_pause(struct qlb_evidence *evidence);
void qlb_evidence_resume(struct qlb_evidence *evidence);

static inline bool qlb_evidence_is_open(const struct qlb_evidence *evidence)
{
	return evidence->state == QLB_SEARCH_WATCHING || evidence->state == QLB_SEARCH_ASKING;
}

/* Whether the backend would take a packet's CID for the one that is sought. */
bool qlb_evidence_matches(const struct qlb_evidence *evidence, u8 index, const u8 cid[QLB_CID_MAX]);

/* Notes a client's datagram to the first backend. Returns whether its CID is new there. */
bool qlb_evidence_forward(struct qlb_evidence *evidence, const u8 cid[QLB_CID_MAX]);

/* Another connection on the tuple has sent a packet to this backend. */
void qlb_evidence_see_talker(struct qlb_evidence *evidence, u8 index);
/* The backend is opening a connection on the tuple, whose packets must not be held up. */
void qlb_evidence_dismiss(struct qlb_evidence *evidence, u8 index);

bool qlb_evidence_wants_copy(const struct qlb_evidence *evidence, u8 index,
			     const u8 cid[QLB_CID_MAX]);
void qlb_evidence_copy(struct qlb_evidence *evidence, u8 index);

/*
 * A "replay" sends the first backend a packet again, to see whether its reply repeats as a reset
 * would. Returns whether that backend's replies are in such doubt.
 */
bool qlb_evidence_wants_replay(const struct qlb_evidence *evidence);
/* @late means that so much time has passed that an owner may have something new to say anyway. */
void qlb_evidence_replay(struct qlb_evidence *evidence, bool late);

/* A winner is "on probation" while the first backend, which lost, may yet prove to be the owner. */
bool qlb_evidence_on_probation(const struct qlb_evidence *evidence);

/* Whether the replies by which the winner won may have been answers to another CID. */
bool qlb_evidence_is_ambiguous(const struct qlb_evidence *evidence);

u32 qlb_hash_tail(const u8 tail[QLB_TAIL_LEN]);

/*
 * Takes a short-header reply as evidence, and returns its fate. @silent means that the backend
 * would not send such a reply for a CID that it does not own.
 */
enum qlb_fate qlb_evidence_weigh(struct qlb_evidence *evidence, u8 index,
				 const u8 tail[QLB_TAIL_LEN], size_t len, bool silent);
/* The present fate of a reply that was weighed earlier: it passes, is held or is dropped. */
enum qlb_fate qlb_evidence_fate(const struct qlb_evidence *evidence, u8 index, u32 tail);

/* Ends the search if every backend but the first has disowned the CID. */
void qlb_evidence_eliminate(struct qlb_evidence *evidence);
/*
 * Once the talkers have had copies and time to answer, this picks a talker that has replied without
 * repeating a tail, if there is any.
 */
void qlb_evidence_pick_talker(struct qlb_evidence *evidence);
/* Ends a watch in which nothing spoke against the first backend, which wins if it ever answered. */
void qlb_evidence_end_watch(struct qlb_evidence *evidence);
/* Ends a search that is still asking. @had_time: an owner would have answered by now. */
void qlb_evidence_give_up(struct qlb_evidence *evidence, bool had_time);

#endif
