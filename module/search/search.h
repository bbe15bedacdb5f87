/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The search for a CID's owner, on one tuple. The client's packets go on to the backend
 * that the hash or a pin gives, called the first. If that does not soon prove to be the
 * owner, the others get copies. Replies are held back until one has proved it.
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

/* A service's searches. */
struct qlb_searches {
	struct rhashtable table;
	struct qlb_net *qn;
	atomic_t bytes ____cacheline_aligned_in_smp;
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
	u64 version;		/* of the service whose backends are the respondents */
	struct llist_node new_node;
	struct list_head list;
	struct rcu_head rcu;

	spinlock_t lock;	/* for the rest */
	bool gone;		/* from the table */
	bool widened;		/* copies have been sent */
	bool starved;		/* the budget has held one back */
	bool concluded;		/* the traits and the pin have had the result */
	u8 taken;		/* triggers: the client's packets that are held to be copied */
	u8 taken_large;		/* of those, the ones that any server could reset */
	u8 replays;
	u8 failures;		/* in a row; each doubles the pause before the next copies */
	u16 charged;		/* to the client's prefix */
	u16 longest;		/* of the client's datagrams, in the searches before too */
	unsigned long started, ended;
	unsigned long copy_after;
	unsigned long until;		/* it gives up, or once it has ended, is removed */
	struct sk_buff *largest;	/* trigger, for replays */
	struct sk_buff_head triggers;	/* that are yet to be copied */
	struct sk_buff_head replies;
	struct qlb_evidence evidence;
	struct qlb_respondent respondents[];
};

extern const struct rhashtable_params qlb_search_params;

/* All of this needs the RCU read lock, and bottom halves off. */

struct qlb_search *qlb_search_find(struct qlb_searches *searches, const struct qlb_tuple *tuple);
/* It has yet to be started. @first may be NULL, and so may @old, the removed one that it follows. */
struct qlb_search *qlb_search_new(const struct qlb_service *service, const struct qlb_tuple *tuple,
				  const struct qlb_backend *first, const struct qlb_search *old);
/* Whether the limits let this client start one. */
bool qlb_search_is_affordable(const struct qlb_packet *pkt);

/* The rest needs the search's lock. */

/* A backend's place among the respondents; QLB_NO_INDEX if it is NULL or not there, or the search has gone. */
u8 qlb_search_index(const struct qlb_search *search, const struct qlb_backend *backend);
const struct qlb_backend *qlb_search_backend(const struct qlb_search *search,
					     const struct qlb_service *service, u8 index);

void qlb_search_start(struct qlb_search *search, const struct qlb_service *service, u8 first,
		      const u8 *cid);
/* One more round of copies, from the budget of the client's prefix. */
bool qlb_search_may_charge(const struct qlb_search *search, const struct qlb_service *service);
void qlb_search_charge(struct qlb_search *search, const struct qlb_service *service);

void qlb_search_hold_trigger(struct qlb_search *search, const struct qlb_packet *pkt);
bool qlb_search_hold_reply(struct qlb_search *search, const struct qlb_packet *pkt, u8 sender);
/* Takes a held packet off the search's account. */
struct sk_buff *qlb_search_let_go(struct qlb_search *search, struct sk_buff *skb);
void qlb_search_drop_replies(struct qlb_search *search, const struct qlb_service *service, u8 sender);

/*
 * For a search that is no longer asking, or has become void. It pins the result, and moves
 * up to @count of the replies of @sender to @released. The caller sends those, unlocked.
 */
void qlb_search_end(struct qlb_search *search, const struct qlb_service *service, u8 sender,
		    unsigned int count, struct sk_buff_head *released);

/* Notes in the tuple's pin, if that leads to this respondent, whether it owns the CID. */
void qlb_search_mark_cid(const struct qlb_search *search, const struct qlb_service *service, u8 index,
			 bool proven);

/* Takes it out of the table. The asker frees it. */
void qlb_search_remove(struct qlb_search *search);
void qlb_search_free(struct qlb_search *search);

#endif
