/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Telling a CID's owner from the backends' replies. This is all that a search decides,
 * and it is pure: no packet, clock or lock comes here. qlbd and the tests build it too.
 */
#ifndef QLB_SEARCH_EVIDENCE_H
#define QLB_SEARCH_EVIDENCE_H

#include "../codec/quic.h"

/* A packet's last bytes: the token of a stateless reset, or else the tag of its cipher. */
#define QLB_TAIL_LEN		16
/* RFC 9000, section 8.2.1: a server pads its probe of a new path to this. */
#define QLB_PATH_PROBE_LEN	1200

#define QLB_NO_INDEX		0xff

/*
 * What one backend has been sent, and has answered. It claims the connection once it
 * has shown more tails than cids + slack, which are all that resets could explain.
 */
struct qlb_respondent {
	u64 ref;
	u64 tail_bits;		/* a filter by which to count tails; it never counts past 64 */
	u32 tails[3];		/* hashes of the first two and of the latest, to see one repeat */
	u32 reset_tail;		/* the hash of one that is known to be a reset's */
	u16 sent, heard;
	u16 cids;		/* how many different ones it was sent, at most */
	u16 slack;		/* grows with replays, repeats and the search before */
	u16 owed;		/* replies that it may still send to the search before */
	u8 cid_len;		/* the most, if it is not known */
	bool refuted;		/* it has repeated a tail */
	bool talking;		/* with another connection on the tuple, so its replies prove nothing */
	bool excused;		/* it is down, so nobody waits for its answer */
};

enum qlb_search_state {
	QLB_SEARCH_WATCHING,	/* the pin's backend is probably the owner, so no other is asked yet */
	QLB_SEARCH_ASKING,
	QLB_SEARCH_FOUND,
	QLB_SEARCH_FAILED,
	QLB_SEARCH_VOID,	/* the replies cannot be trusted, so the first backend stands */
};

struct qlb_evidence {
	struct qlb_respondent *respondents;
	u8 count;
	u8 state;
	u8 first;		/* gets the client's own packets; may be QLB_NO_INDEX */
	u8 chosen;		/* once found or void; likewise */
	bool pinned;		/* the tuple has had a connection, on the first backend */
	bool busy;		/* and that may still be there, since it has just sent a packet */
	bool revocable;		/* it would have had the packets even without any earlier search */
	bool shared;		/* the tuple may have a connection that the search cannot see */
	bool final;		/* the losers have live connections there, and cannot void the result */
	bool all_asked;		/* every backend that could be the owner is a respondent, and has a copy */
	bool asks_talkers;	/* as a last resort */
	u8 cid[QLB_CID_MAX];	/* and what follows it, since its length is each backend's own */

	/* The rest is about the first backend. */
	bool passing;		/* its replies go to the client, but for known resets */
	bool abandoned;		/* nobody has the connection, so its resets go too */
	bool awaited;		/* it has not replied since the client last sent the CID */
	u8 exchanges;		/* how often it has */
	u8 since_pause;		/* its replies since they were last held back */
	u8 next_tail, next_reset;
	u32 first_cids[16];	/* hashes of what it was lately sent */
	u32 first_tails[16];	/* of its latest replies, among which other connections' may be */
	u32 first_resets[8];	/* of those that repeated before any had been passed */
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

/* Begins asking, or begins again. Late replies to the search before are allowed for. */
void qlb_evidence_start(struct qlb_evidence *evidence, u8 first, const u8 cid[QLB_CID_MAX]);
/* After that, on a tuple that is pinned to the first backend: waits to see whether that answers. */
void qlb_evidence_watch(struct qlb_evidence *evidence, bool busy);

/* Holds the first backend's replies back until qlb_evidence_resume(), but never many of them. */
void qlb_evidence_pause(struct qlb_evidence *evidence);
void qlb_evidence_resume(struct qlb_evidence *evidence);

static inline bool qlb_evidence_is_open(const struct qlb_evidence *evidence)
{
	return evidence->state == QLB_SEARCH_WATCHING || evidence->state == QLB_SEARCH_ASKING;
}

/* Whether the backend would take a packet's CID for the one that is sought. */
bool qlb_evidence_matches(const struct qlb_evidence *evidence, u8 index, const u8 cid[QLB_CID_MAX]);

/* One of the client's datagrams goes to the first backend. Tells whether its CID is new to that. */
bool qlb_evidence_forward(struct qlb_evidence *evidence, const u8 cid[QLB_CID_MAX]);

/* Another connection on the tuple has sent a packet to this backend. */
void qlb_evidence_see_talker(struct qlb_evidence *evidence, u8 index);
/* The backend is opening a connection on the tuple, whose packets must not be held up. */
void qlb_evidence_dismiss(struct qlb_evidence *evidence, u8 index);

bool qlb_evidence_wants_copy(const struct qlb_evidence *evidence, u8 index,
			     const u8 cid[QLB_CID_MAX]);
void qlb_evidence_copy(struct qlb_evidence *evidence, u8 index);

/* Whether the first backend's replies are in doubt, so that sending it a packet again would tell. */
bool qlb_evidence_wants_replay(const struct qlb_evidence *evidence);
/* @late: so long after the packet itself that an owner may have something new to say anyway. */
void qlb_evidence_replay(struct qlb_evidence *evidence, bool late);

/* Whether another has won, while the first backend might still show that it is the owner. */
bool qlb_evidence_on_probation(const struct qlb_evidence *evidence);

/* Whether the winner may have won by another CID's replies. */
bool qlb_evidence_is_ambiguous(const struct qlb_evidence *evidence);

u32 qlb_hash_tail(const u8 tail[QLB_TAIL_LEN]);

/* For a short-header reply. @silent: the backend would not answer another's CID so. */
enum qlb_fate qlb_evidence_weigh(struct qlb_evidence *evidence, u8 index,
				 const u8 tail[QLB_TAIL_LEN], size_t len, bool silent);
/* What becomes, by now, of a reply that has been weighed: it passes, is held or is dropped. */
enum qlb_fate qlb_evidence_fate(const struct qlb_evidence *evidence, u8 index, u32 tail);

/* Ends the search if every backend but the first has disowned the CID. */
void qlb_evidence_eliminate(struct qlb_evidence *evidence);
/* Once the talkers have had their copies and time: ends the search if one has not disowned the CID. */
void qlb_evidence_pick_talker(struct qlb_evidence *evidence);
/* Ends a watch in which nothing has spoken against the first backend, if that has answered at all. */
void qlb_evidence_end_watch(struct qlb_evidence *evidence);
/* Ends a search that is still asking. @had_time: an owner would have answered by now. */
void qlb_evidence_give_up(struct qlb_evidence *evidence, bool had_time);

#endif
