/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The search for a CID's owner, on one tuple. The client's packets go on to the backend that the
 * hash or a pin gives, called the first.
 *
 * A hashed backend is only a guess. Its replies are held back, and if it does not soon prove to be
 * the owner, the others get copies. A pinned backend is nearly always right, since clients change
 * their CIDs without moving. So that is only watched, until it resets the CID or stays silent.
 *
 * Packets start searches and bring the replies. All that takes time is the asker's work.
 */
#ifndef QLB_SEARCH_SEARCH_H
#define QLB_SEARCH_SEARCH_H

#include <linux/rhashtable-types.h>
#include <linux/sizes.h>

#include "evidence.h"
#include "forward/packet.h"

/* For a service's searches and the packets that they hold. */
#define QLB_SEARCH_BYTES_MAX	SZ_16M

#define QLB_SEARCH_TICK		DIV_ROUND_UP(HZ, 100)
#define QLB_SEARCH_TIME		(3 * HZ)
/* How long after that a loser's replies are still kept from the client. */
#define QLB_SEARCH_LINGER	(5 * HZ)
/* How long a watch waits for the client's next packet. */
#define QLB_WATCH_TIME		(2 * HZ)
/* A watch takes no notice of the old CID's packets for this long: they may have been overtaken. */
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

	spinlock_t lock;	/* for the rest */
	bool gone;		/* from the table */
	bool counted;		/* as started; a mere watch is not */
	bool careful;		/* a watch in which each new CID pauses the replies, and is replayed */
	bool starved;		/* the budget has held a copy back */
	bool concluded;		/* the traits and the pin have had the result */
	bool overflowed;	/* a respondent has had to make room for another */
	bool twice;		/* each backend gets two copies in this round */
	u8 capacity;		/* for respondents */
	u8 next_evicted;
	u8 earlier;		/* other CIDs that were sought on the tuple since it overflowed */
	u8 taken;		/* triggers: the client's packets that are held to be copied */
	u8 taken_large;		/* of those, the ones that any server could reset */
	u8 rounds;		/* of copies that have been begun */
	u8 all_rounds;		/* the same, with those of the searches before */
	u8 late_replays;
	u8 retransmissions;	/* the client's packets since the first backend last answered, if spaced so */
	u8 failures;		/* in a row; each doubles the pause before the next copies */
	u16 paid;		/* from the service's budget */
	u16 charged;		/* to the client's prefix */
	u16 longest;		/* of the client's datagrams, in the searches before too */
	u32 cursor;		/* how far the round has come; see next_backend() */
	u64 likeliest;		/* the reference of the backend that a round asks first */
	unsigned long started, ended;
	unsigned long round_trip;	/* to the first backend, once that has answered */
	unsigned long paused_reply;	/* when the first reply of the present pause came; or zero */
	unsigned long last_retransmission, last_copy;
	unsigned long copy_after;
	unsigned long until;		/* it gives up, or once it has ended, is removed */
	struct sk_buff *round;		/* the trigger that is being copied */
	struct sk_buff *largest;	/* trigger, for replays */
	struct sk_buff_head triggers;	/* that are yet to be copied */
	struct sk_buff_head replies;
	struct qlb_evidence evidence;
	struct qlb_respondent respondents[];
};

extern const struct rhashtable_params qlb_search_params;

/* All of this needs the RCU read lock, and bottom halves off. */

struct qlb_search *qlb_search_find(struct qlb_searches *searches, const struct qlb_tuple *tuple);
/* It has yet to be started. */
struct qlb_search *qlb_search_new(const struct qlb_service *service, const struct qlb_tuple *tuple);
/* Whether the limits let this client start one, or else a watch that holds no packets. */
bool qlb_search_is_affordable(const struct qlb_packet *pkt);
bool qlb_watch_is_affordable(const struct qlb_service *service);

/* The rest needs the search's lock. */

/* A backend's place among the respondents; QLB_NO_INDEX if it is NULL or not there, or the search has gone. */
u8 qlb_search_index(const struct qlb_search *search, const struct qlb_backend *backend);
/* The same, but it gives the backend a place if it can. */
u8 qlb_search_admit(struct qlb_search *search, const struct qlb_service *service,
		    const struct qlb_backend *backend);
const struct qlb_backend *qlb_search_backend(const struct qlb_search *search,
					     const struct qlb_service *service, u8 index);

/* @first may be NULL. */
void qlb_search_start(struct qlb_search *search, const struct qlb_service *service,
		      const struct qlb_backend *first, const u8 *cid);
/* One more round of copies, from the budget of the client's prefix. */
bool qlb_search_may_charge(const struct qlb_search *search, const struct qlb_service *service);
void qlb_search_charge(struct qlb_search *search, const struct qlb_service *service);

/* With @replay, the first backend is to get it again at once. Tells whether it was held. */
bool qlb_search_hold_trigger(struct qlb_search *search, const struct qlb_packet *pkt, bool new_cid, bool replay);
bool qlb_search_hold_reply(struct qlb_search *search, const struct qlb_packet *pkt, u8 sender, u32 tail);
/* Takes a held packet off the search's account. */
struct sk_buff *qlb_search_let_go(struct qlb_search *search, struct sk_buff *skb);

/*
 * Acts on what the evidence has come to since its state was @before: it counts, pins a result, and
 * moves the replies that may now pass to @released. The caller sends those, unlocked.
 */
void qlb_search_follow(struct qlb_search *search, const struct qlb_service *service, u8 before,
		       struct sk_buff_head *released);

/* Notes in the tuple's pin, if that leads to this respondent, whether it owns the CID. */
void qlb_search_mark_cid(const struct qlb_search *search, const struct qlb_service *service, u8 index,
			 bool proven);

/* Takes it out of the table. The asker frees it. */
void qlb_search_remove(struct qlb_search *search);
void qlb_search_free(struct qlb_search *search);

#endif
