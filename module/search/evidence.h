/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Telling a CID's owner from the backends' replies. This is all that a search decides,
 * and it is pure: no packet, clock or lock comes here. The tests build it too.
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
	bool talking;		/* to another connection on the tuple, so it is not asked */
};

enum qlb_search_state {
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
	bool shared;		/* or else it may have one that the search cannot see */
	bool final;		/* the losers have live connections there, and cannot void the result */
	bool reset_passed;
	u8 released;		/* held replies that will come by again, and are then to pass */
	u16 shortest;		/* of the client's datagrams */
	u8 cid[QLB_CID_MAX];	/* and what follows it, since its length is each backend's own */
	u32 first_cids[16];	/* hashes of what the first backend was lately sent */
};

/* What becomes of a reply. */
enum qlb_fate {
	QLB_FATE_PASS,
	QLB_FATE_HOLD,		/* it may be a reset, or the owner's */
	QLB_FATE_DROP,
	QLB_FATE_RESET,		/* drop it, and what is held of the same backend */
	QLB_FATE_FOUND,		/* its sender is now chosen */
	QLB_FATE_VOID,		/* a second backend has passed for the owner */
	QLB_FATE_REVOKE,	/* drop it: the first backend had won by another connection's packets */
};

/* Before the start of a search that replaces @old, with other respondents. */
void qlb_evidence_inherit(struct qlb_evidence *evidence, const struct qlb_evidence *old);

/* Begins or begins again. Late replies to the search before are allowed for. */
void qlb_evidence_start(struct qlb_evidence *evidence, u8 first, const u8 cid[QLB_CID_MAX]);

/* Whether the backend would take a packet's CID for the one that is sought. */
bool qlb_evidence_matches(const struct qlb_evidence *evidence, u8 index, const u8 cid[QLB_CID_MAX]);

/* One of the client's datagrams goes to the first backend, if there is one. */
void qlb_evidence_forward(struct qlb_evidence *evidence, const u8 cid[QLB_CID_MAX], u16 len);

bool qlb_evidence_wants_copy(const struct qlb_evidence *evidence, u8 index,
			     const u8 cid[QLB_CID_MAX]);
void qlb_evidence_copy(struct qlb_evidence *evidence, u8 index);

/* Whether the first backend's replies are in doubt, so that a replay would tell. */
bool qlb_evidence_wants_replay(const struct qlb_evidence *evidence);
void qlb_evidence_replay(struct qlb_evidence *evidence);

/* Whether another has won, while the first backend might still show that it is the owner. */
bool qlb_evidence_on_probation(const struct qlb_evidence *evidence);

/* Whether the first backend won with several CIDs, of which it may be resetting some. */
bool qlb_evidence_is_ambiguous(const struct qlb_evidence *evidence);

/* For a short-header reply. @silent: the backend would not answer another's CID so. */
enum qlb_fate qlb_evidence_weigh(struct qlb_evidence *evidence, u8 index,
				 const u8 tail[QLB_TAIL_LEN], size_t len, bool silent);

/* The backend is opening a connection on the tuple, whose packets must not be held up. */
void qlb_evidence_dismiss(struct qlb_evidence *evidence, u8 index);

/* Ends a search that is still asking. Tells whether the first's first reply may go on. */
bool qlb_evidence_give_up(struct qlb_evidence *evidence);

#endif
