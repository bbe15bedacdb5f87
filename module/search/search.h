/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The search for a CID's owner, on one tuple. The client's packets go on at once to the backend
 * that the hash or a pin gives, called the "first". The search keeps duplicates of some of them,
 * called "triggers". A "round" copies one trigger to the other backends. Only replies are ever held
 * back.
 *
 * A backend that the hash chose is only a guess. Its replies are held back, and if it does not soon
 * prove to be the owner, the rounds begin. The backend of a settled pin is nearly always right,
 * since clients change their CIDs without moving. So that backend is only "watched", until it
 * resets the CID or stays silent.
 *
 * The packet path (path/owner-search.c) starts searches and brings them the replies. The "asker"
 * (asker.c), a work item, sends the copies and handles the timeouts. evidence.c decides.
 */
#ifndef QLB_SEARCH_SEARCH_H
#define QLB_SEARCH_SEARCH_H

#include <linux/rhashtable-types.h>
#include <linux/sizes.h>

#include "evidence.h"
#include "forward/packet.h"

/* The most memory that a service's searches and their held packets may take. */
#define QLB_SEARCH_BYTES_MAX	SZ_16M

#define QLB_SEARCH_TICK		DIV_ROUND_UP(HZ, 100)
#define QLB_SEARCH_TIME		(3 * HZ)
/* How long after a search has ended a loser's replies are still kept from the client. */
#define QLB_SEARCH_LINGER	(5 * HZ)
/* How long a watch waits for the client's next packet. */
#define QLB_WATCH_TIME		(2 * HZ)
/* A watch ignores the old CID's packets for this long, since they may just have been reordered. */
#define QLB_REORDERING_TIME	DIV_ROUND_UP(HZ, 20)

/* In a larger pool, the backends take turns to be respondents. */
#define QLB_RESPONDENTS_MAX	64U

/* A service's searches. */
struct qlb_searches {
	struct rhashtable table;
	struct qlb_net *qn;
	atomic_t bytes ____cacheline_aligned_in_smp;
	atomic_t refunds;		/* rounds of copies that have found an owner */
	unsigned long last_repeat;	/* when a backend last repeated a tail, in any search */
	struct llist_head newcomers;
	struct delayed_work asker;

	/* Only the asker uses these. */
	struct list_head all;
	u64 paid_until;		/* in ns: when the copies so far will have been earned */
};

struct qlb_search {
	struct rhash_head node;
	struct qlb_tuple tuple;
	struct qlb_searches *home;
	struct llist_node new_node;
	struct list_head list;
	struct rcu_head rcu;

	spinlock_t lock;	/* protects the members below */
	bool gone;		/* it has been removed from the table */
	bool counted;		/* search-started was counted; a mere watch is not */
	bool careful;		/* in this watch, each new CID is replayed and pauses the replies */
	bool starved;		/* the budget has held a copy back */
	bool concluded;		/* the traits and the pin have had the result */
	bool overflowed;	/* a respondent has had to make room for another */
	bool twice;		/* each backend gets two copies in this round */
	u8 capacity;		/* for respondents */
	u8 next_evicted;
	u8 earlier;		/* other CIDs that were sought on the tuple since it overflowed */
	u8 taken;		/* how many triggers have been held */
	u8 taken_large;		/* how many of those were large enough for any server to reset */
	u8 rounds;		/* how many rounds have been begun */
	u8 all_rounds;		/* the same, including the tuple's earlier searches */
	u8 late_replays;
	u8 retransmissions;	/* unanswered client packets, spaced like retransmissions */
	u8 failures;		/* in a row; each doubles the pause before the next copies */
	u16 paid;		/* rounds taken from the service's budget */
	u16 charged;		/* units charged to the client's prefix */
	u16 longest;		/* the client's longest datagram, in earlier searches too */
	u32 cursor;		/* how far the round has come; see next_backend() */
	u64 likeliest;		/* the reference of the backend that a round asks first */
	unsigned long started, ended;
	unsigned long round_trip;	/* to the first backend, once that has answered */
	unsigned long paused_reply;	/* when this pause's first reply came, or zero */
	unsigned long last_retransmission, last_copy;
	unsigned long copy_after;
	unsigned long until;		/* when it gives up or, if it has ended, is removed */
	struct sk_buff *round;		/* the trigger that is being copied */
	struct sk_buff *largest;	/* the largest trigger, kept for replays */
	struct sk_buff_head triggers;	/* those that are yet to be copied */
	struct sk_buff_head replies;
	struct qlb_evidence evidence;
	struct qlb_respondent respondents[];
};

extern const struct rhashtable_params qlb_search_params;

/* All of this needs the RCU read lock, and bottom halves off. */

struct qlb_search *qlb_search_find(struct qlb_searches *searches, const struct qlb_tuple *tuple);
/* Adds a search to the table, or returns NULL. qlb_search_start() has yet to start it. */
struct qlb_search *qlb_search_new(const struct qlb_service *service, const struct qlb_tuple *tuple);
/* Whether the limits allow this client a search, and whether they allow a plain watch. */
bool qlb_search_is_affordable(const struct qlb_packet *pkt);
bool qlb_watch_is_affordable(const struct qlb_service *service);

/* The rest needs the search's lock. */

/*
 * Returns a backend's index among the respondents. It is QLB_NO_INDEX if @backend is NULL or no
 * respondent, or if the search has gone.
 */
u8 qlb_search_index(const struct qlb_search *search, const struct qlb_backend *backend);
/* The same, but this makes the backend a respondent if there is room. */
u8 qlb_search_admit(struct qlb_search *search, const struct qlb_service *service,
		    const struct qlb_backend *backend);
const struct qlb_backend *qlb_search_backend(const struct qlb_search *search,
					     const struct qlb_service *service, u8 index);

/* @first may be NULL. */
void qlb_search_start(struct qlb_search *search, const struct qlb_service *service,
		      const struct qlb_backend *first, const u8 *cid);
/* These check and charge the budget of the client's prefix, for one more round of copies. */
bool qlb_search_may_charge(const struct qlb_search *search, const struct qlb_service *service);
void qlb_search_charge(struct qlb_search *search, const struct qlb_service *service);

/* Returns whether the packet was held. With @replay, the first backend is to get it again soon. */
bool qlb_search_hold_trigger(struct qlb_search *search, const struct qlb_packet *pkt, bool new_cid,
			     bool replay);
bool qlb_search_hold_reply(struct qlb_search *search, const struct qlb_packet *pkt, u8 sender,
			   u32 tail);
/* Stops counting a held packet towards QLB_SEARCH_BYTES_MAX, and returns it. @skb may be NULL. */
struct sk_buff *qlb_search_let_go(struct qlb_search *search, struct sk_buff *skb);

/*
 * Acts on any change in the evidence, whose state was @before. This counts events, pins a result,
 * and moves the replies that may now pass to @released. The caller sends those after unlocking.
 */
void qlb_search_follow(struct qlb_search *search, const struct qlb_service *service, u8 before,
		       struct sk_buff_head *released);

/* If the tuple is pinned to this respondent, notes in the pin whether the sought CID is proven. */
void qlb_search_mark_cid(const struct qlb_search *search, const struct qlb_service *service,
			 u8 index, bool proven);

/* Takes the search out of the table. The asker frees it later. */
void qlb_search_remove(struct qlb_search *search);
void qlb_search_free(struct qlb_search *search);

#endif
