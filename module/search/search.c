// SPDX-License-Identifier: GPL-2.0-only
/* A search's life: its place in the table, what it holds and is charged, and its result. */

#include <linux/rhashtable.h>

#include "core/limiter.h"
#include "core/shared-tuple.h"
#include "core/trace.h"
#include "forward/packet.h"
#include "held.h"
#include "search.h"
#include "traits.h"

/* The first backend has this long to prove itself, before any copy is made. */
#define HEAD_START		DIV_ROUND_UP(HZ, 50)

/*
 * A search may take this many triggers at once, or twice as many if their CIDs differ. After that
 * it gets one more in each period, so that the client's retransmissions are copied too.
 */
#define TRIGGERS_AT_ONCE	4
#define TRIGGER_PERIOD		(HZ / 4)
#define TRIGGER_LEN_MAX		2048
#define REPLIES_MAX		16
/* A reset should be smaller than what it answers, so servers send none below about this. */
#define RESETTABLE_LEN		48

/* A prefix may use one second's budget in this long. Searches that succeed cost it nothing. */
#define PREFIX_PERIOD		(4 * HZ)
#define PREFIX_BUDGET_MIN	32U

#define BACKOFF_DOUBLINGS	5

static_assert(QLB_RESPONDENTS_MAX < QLB_NO_INDEX);

const struct rhashtable_params qlb_search_params = {
	.head_offset		= offsetof(struct qlb_search, node),
	.key_offset		= offsetof(struct qlb_search, tuple),
	.key_len		= sizeof(struct qlb_tuple),
	.min_size		= 64,
	.automatic_shrinking	= true,
};

struct qlb_search *qlb_search_find(struct qlb_searches *searches, const struct qlb_tuple *tuple)
{
	return rhashtable_lookup(&searches->table, tuple, qlb_search_params);
}

static bool reserve(struct qlb_searches *searches, unsigned int bytes)
{
	if (atomic_add_return(bytes, &searches->bytes) <= QLB_SEARCH_BYTES_MAX)
		return true;

	atomic_sub(bytes, &searches->bytes);
	return false;
}

static size_t size_for(unsigned int respondents)
{
	return sizeof(struct qlb_search) + respondents * sizeof(struct qlb_respondent);
}

struct qlb_search *qlb_search_new(const struct qlb_service *service, const struct qlb_tuple *tuple)
{
	/* There is room for a backend that is added meanwhile. */
	unsigned int count = min(service->backend_count + 1, QLB_RESPONDENTS_MAX);
	struct qlb_searches *searches = service->searches;
	struct qlb_search *search;

	if (!reserve(searches, size_for(count)))
		return NULL;

	search = kzalloc(size_for(count), GFP_ATOMIC | __GFP_NOWARN);
	if (!search)
		goto fail;

	search->tuple = *tuple;
	search->home = searches;
	search->capacity = count;
	search->copy_after = jiffies;
	search->until = jiffies + HZ;
	spin_lock_init(&search->lock);
	__skb_queue_head_init(&search->triggers);
	__skb_queue_head_init(&search->replies);
	search->evidence.respondents = search->respondents;
	search->evidence.state = QLB_SEARCH_FAILED;
	search->evidence.first = QLB_NO_INDEX;
	search->evidence.chosen = QLB_NO_INDEX;
	if (rhashtable_lookup_insert_fast(&searches->table, &search->node, qlb_search_params))
		goto fail;

	llist_add(&search->new_node, &searches->newcomers);
	if (!delayed_work_pending(&searches->asker))
		queue_delayed_work(qlb_workqueue, &searches->asker, QLB_SEARCH_TICK);
	return search;

fail:
	kfree(search);
	atomic_sub(size_for(count), &searches->bytes);
	return NULL;
}

static bool charge_prefix(const struct qlb_service *service, const struct qlb_tuple *tuple,
			  unsigned int units, unsigned int share)
{
	struct qlb_endpoint prefix = qlb_prefix_of(&tuple->src);

	return qlb_limiter_admit(service->searches->qn->searchers, &prefix, units,
				 max(service->set.search_budget, PREFIX_BUDGET_MIN) / share,
				 PREFIX_PERIOD);
}

/* Part of each limit is left to the searches that are under way. */
bool qlb_search_is_affordable(const struct qlb_packet *pkt)
{
	const struct qlb_service *service = pkt->service;

	return atomic_read(&service->searches->bytes) < QLB_SEARCH_BYTES_MAX / 4 * 3 &&
	       qlb_may_pin_owner(service, &pkt->tuple) && charge_prefix(service, &pkt->tuple, 0, 2);
}

bool qlb_watch_is_affordable(const struct qlb_service *service)
{
	return atomic_read(&service->searches->bytes) < QLB_SEARCH_BYTES_MAX / 4;
}

bool qlb_search_may_charge(const struct qlb_search *search, const struct qlb_service *service)
{
	return charge_prefix(service, &search->tuple, 0, 1);
}

void qlb_search_charge(struct qlb_search *search, const struct qlb_service *service)
{
	charge_prefix(service, &search->tuple, 1, 1);
	search->charged++;
}

u8 qlb_search_index(const struct qlb_search *search, const struct qlb_backend *backend)
{
	unsigned int i;

	for (i = 0; backend && !search->gone && i < search->evidence.count; i++)
		if (search->respondents[i].ref == backend->ref)
			return i;
	return QLB_NO_INDEX;
}

const struct qlb_backend *qlb_search_backend(const struct qlb_search *search,
					     const struct qlb_service *service, u8 index)
{
	return index == QLB_NO_INDEX ? NULL :
				       qlb_backend_by_ref(service, search->respondents[index].ref);
}

static struct sk_buff *hold(struct qlb_search *search, const struct qlb_packet *pkt)
{
	struct sk_buff *skb = qlb_hold(pkt);

	if (skb && reserve(search->home, skb->truesize))
		return skb;

	qlb_count_event(pkt->service, QLB_EVENT_SEARCH_NOT_HELD);
	kfree_skb(skb);
	return NULL;
}

struct sk_buff *qlb_search_let_go(struct qlb_search *search, struct sk_buff *skb)
{
	if (skb)
		atomic_sub(skb->truesize, &search->home->bytes);
	return skb;
}

/* On a pinned tuple, other connections' packets are triggers too. */
static bool is_sought(const struct qlb_search *search, const struct qlb_packet *pkt)
{
	return !search->evidence.settled ||
	       qlb_evidence_matches(&search->evidence, search->evidence.first,
				    pkt->skb->data + qlb_payload_offset(pkt) + 1);
}

bool qlb_search_hold_trigger(struct qlb_search *search, const struct qlb_packet *pkt, bool new_cid,
			     bool replay)
{
	unsigned long age = min_t(unsigned long, jiffies - search->started, QLB_SEARCH_TIME);
	struct sk_buff *skb;

	if (search->taken >= (TRIGGERS_AT_ONCE << new_cid) + age / TRIGGER_PERIOD ||
	    pkt->skb->len > TRIGGER_LEN_MAX)
		return false;

	skb = hold(search, pkt);
	if (!skb)
		return false;

	qlb_held(skb)->replay = replay;
	__skb_queue_tail(&search->triggers, skb);
	search->taken++;
	search->taken_large += qlb_payload_len(pkt) >= RESETTABLE_LEN;
	if ((!search->largest || skb->len > search->largest->len) && is_sought(search, pkt) &&
	    reserve(search->home, skb->truesize)) {
		consume_skb(qlb_search_let_go(search, search->largest));
		search->largest = skb_get(skb);
	}
	return true;
}

bool qlb_search_hold_reply(struct qlb_search *search, const struct qlb_packet *pkt, u8 sender,
			   u32 tail)
{
	unsigned int held = 0;
	struct sk_buff *skb;

	skb_queue_walk(&search->replies, skb)
		held += qlb_held(skb)->sender == sender;
	skb = held < REPLIES_MAX ? hold(search, pkt) : NULL;
	if (!skb)
		return false;

	qlb_held(skb)->sender = sender;
	qlb_held(skb)->tail = tail;
	__skb_queue_tail(&search->replies, skb);
	return true;
}

/* @service is NULL if it has gone. */
static void drop_reply(struct qlb_search *search, const struct qlb_service *service,
		       struct sk_buff *skb)
{
	__skb_unlink(skb, &search->replies);
	kfree_skb(qlb_search_let_go(search, skb));
	if (service)
		this_cpu_inc(service->stats->dropped[QLB_DROP_NOT_OWNER]);
}

/* Drops the held replies of @sender, or all of them if that is QLB_NO_INDEX. */
static void drop_replies(struct qlb_search *search, const struct qlb_service *service, u8 sender)
{
	struct sk_buff *skb, *next;

	skb_queue_walk_safe(&search->replies, skb, next)
		if (sender == QLB_NO_INDEX || qlb_held(skb)->sender == sender)
			drop_reply(search, service, skb);
}

static void drop_triggers(struct qlb_search *search)
{
	while (!skb_queue_empty(&search->triggers))
		consume_skb(qlb_search_let_go(search, __skb_dequeue(&search->triggers)));
	consume_skb(qlb_search_let_go(search, search->largest));
	consume_skb(qlb_search_let_go(search, search->round));
	search->largest = NULL;
	search->round = NULL;
}

/*
 * Frees a respondent's place, preferring a silent or refuted backend to the next in turn.
 * Forgetting a backend's tails can delay its win, but never makes the wrong one win.
 */
static u8 evict(struct qlb_search *search, const struct qlb_service *service)
{
	const struct qlb_evidence *evidence = &search->evidence;
	u8 index, found = QLB_NO_INDEX;
	unsigned int i;

	for (i = 0; i < search->capacity; i++) {
		index = (search->next_evicted + i) % search->capacity;
		if (index == evidence->first || index == evidence->chosen ||
		    search->respondents[index].talking)
			continue;
		if (found == QLB_NO_INDEX)
			found = index;
		if (!search->respondents[index].tails[0] || search->respondents[index].refuted) {
			found = index;
			break;
		}
	}
	if (found != QLB_NO_INDEX) {
		drop_replies(search, service, found);
		search->next_evicted = found + 1;
		search->overflowed = true;
	}
	return found;
}

u8 qlb_search_admit(struct qlb_search *search, const struct qlb_service *service,
		    const struct qlb_backend *backend)
{
	u8 index = qlb_search_index(search, backend);

	if (index != QLB_NO_INDEX || !backend || search->gone)
		return index;

	index = search->evidence.count < search->capacity ? search->evidence.count++ :
							    evict(search, service);
	if (index != QLB_NO_INDEX)
		search->respondents[index] = (struct qlb_respondent){
			.ref = backend->ref,
			.cid_len = qlb_traits_cid_len(backend),
			.slack = search->earlier,
		};
	return index;
}

/* Whether every respondent that has answered would take @cid for the CID that was sought before. */
static bool seeks_same_cid(const struct qlb_search *search, const u8 *cid)
{
	unsigned int i;

	for (i = 0; i < search->evidence.count; i++)
		if (search->respondents[i].heard &&
		    !qlb_evidence_matches(&search->evidence, i, cid))
			return false;
	return true;
}

void qlb_search_start(struct qlb_search *search, const struct qlb_service *service,
		      const struct qlb_backend *first, const u8 *cid)
{
	unsigned long copy_after = jiffies + (first ? HEAD_START : 0);
	u8 index;

	drop_triggers(search);
	drop_replies(search, service, QLB_NO_INDEX);
	if (search->overflowed && search->earlier < U8_MAX && !seeks_same_cid(search, cid))
		search->earlier++;
	index = qlb_search_admit(search, service, first);
	qlb_evidence_start(&search->evidence, index, cid);
	if (index != QLB_NO_INDEX)
		search->respondents[index].cid_len = qlb_traits_cid_len(first);

	search->counted = false;
	search->careful = false;
	search->starved = false;
	search->concluded = false;
	search->taken = 0;
	search->taken_large = 0;
	search->rounds = 0;
	search->late_replays = 0;
	search->retransmissions = 0;
	search->paid = 0;
	search->charged = 0;
	search->round_trip = 0;
	search->paused_reply = 0;
	search->started = jiffies;
	search->last_copy = jiffies;
	search->until = jiffies + QLB_WATCH_TIME;
	if (time_before(search->copy_after, copy_after))
		search->copy_after = copy_after;
}

static void pin_result(const struct qlb_search *search, const struct qlb_service *service,
		       const struct qlb_backend *owner)
{
	const struct qlb_evidence *evidence = &search->evidence;
	const struct qlb_cid_owner result = {
		.backend = owner,
		.cid = evidence->cid,
		.cid_len = max(qlb_backend_cid_len(owner), 0),
		.unproven = qlb_evidence_on_probation(evidence) ||
			    qlb_evidence_is_ambiguous(evidence),
		.searched = evidence->state == QLB_SEARCH_FOUND,
		.beside_others = evidence->settled &&
				 (evidence->busy || search->respondents[evidence->first].talking),
	};

	qlb_pin_owner(service, &search->tuple, &result);
	/* A drain must now wait for this connection. */
	this_cpu_write(owner->cpu.traffic[qlb_is_v6(&search->tuple.dst)][0]->last_sent, jiffies);
}

static enum qlb_event book_success(struct qlb_search *search)
{
	struct qlb_endpoint prefix = qlb_prefix_of(&search->tuple.src);

	qlb_limiter_refund(search->home->qn->searchers, &prefix, search->charged, PREFIX_PERIOD);
	/* Copies sent only because the first backend was slow were of no use, and get no refund. */
	if (search->evidence.chosen != search->evidence.first || search->evidence.all_asked ||
	    search->careful)
		atomic_add(search->paid, &search->home->refunds);
	search->paid = 0;
	search->charged = 0;
	search->failures = 0;
	search->copy_after = jiffies;
	return QLB_EVENT_SEARCH_FOUND;
}

/* A client that goes on sending is searched for again, ever more rarely. */
static enum qlb_event book_failure(struct qlb_search *search, const struct qlb_service *service)
{
	if (search->starved)
		qlb_count_event(service, QLB_EVENT_SEARCH_OVER_BUDGET);
	if (search->rounds) {
		search->copy_after = jiffies + (HZ << search->failures);
		search->failures += search->failures < BACKOFF_DOUBLINGS;
	}
	return QLB_EVENT_NO_OWNER;
}

/* Whether any backend but the chosen one may yet send a reset. */
static bool has_losers(const struct qlb_evidence *evidence)
{
	const struct qlb_respondent *respondent;
	unsigned int i;

	for (i = 0; i < evidence->count; i++) {
		respondent = &evidence->respondents[i];
		if (respondent->reset_tail || respondent->owed ||
		    (respondent->sent && i != evidence->chosen))
			return true;
	}
	return false;
}

static void end(struct qlb_search *search, const struct qlb_service *service)
{
	const struct qlb_evidence *evidence = &search->evidence;
	const struct qlb_backend *owner = qlb_search_backend(search, service, evidence->chosen);
	enum qlb_event event = QLB_EVENT_SEARCH_VOID;

	if (evidence->state == QLB_SEARCH_FOUND)
		event = book_success(search);
	else if (evidence->state == QLB_SEARCH_FAILED)
		event = book_failure(search, service);
	if (search->counted) {
		qlb_count_event(service, event);
		trace_qlb_search(service, &search->tuple, event, owner, jiffies - search->started);
	}
	if (owner)
		pin_result(search, service, owner);

	search->concluded = evidence->state != QLB_SEARCH_FOUND;
	search->ended = jiffies;
	search->until = jiffies;
	if (search->counted && (search->overflowed || has_losers(evidence)))
		search->until += QLB_SEARCH_LINGER;
	else if (!skb_queue_empty(&search->replies))
		search->until += HZ / 2;
}

/*
 * The first backend has won after being sent several CIDs, and may be resetting some of them. If a
 * trigger is still held for each CID, replaying the triggers tells the resets from the other
 * replies. Otherwise any held reply may be a reset, so all are dropped.
 */
static void doubt_winner(struct qlb_search *search, const struct qlb_service *service)
{
	struct qlb_evidence *evidence = &search->evidence;
	const struct qlb_respondent *first = &search->respondents[evidence->first];
	struct sk_buff *skb;

	if (skb_queue_len(&search->triggers) < first->cids)
		drop_replies(search, service, QLB_NO_INDEX);
	skb_queue_walk(&search->triggers, skb)
		qlb_held(skb)->replay = true;
	qlb_evidence_watch(evidence, true);
	qlb_evidence_pause(evidence);
	search->counted = evidence->state == QLB_SEARCH_ASKING;
	search->careful = true;
	search->paused_reply = jiffies + QLB_SEARCH_TICK;
	search->until = jiffies + QLB_WATCH_TIME;
}

void qlb_search_follow(struct qlb_search *search, const struct qlb_service *service, u8 before,
		       struct sk_buff_head *released)
{
	struct qlb_evidence *evidence = &search->evidence;
	struct sk_buff *skb, *next;
	enum qlb_fate fate;

	if (evidence->state == QLB_SEARCH_ASKING && !search->counted) {
		search->counted = true;
		search->until = jiffies + QLB_SEARCH_TIME;
		qlb_search_charge(search, service);
		qlb_count_event(service, QLB_EVENT_SEARCH_STARTED);
	}
	if (evidence->state != before && !qlb_evidence_is_open(evidence)) {
		end(search, service);
		if (evidence->state == QLB_SEARCH_FOUND && evidence->chosen == evidence->first &&
		    qlb_evidence_is_ambiguous(evidence))
			doubt_winner(search, service);
		if (!qlb_evidence_is_open(evidence))
			drop_triggers(search);
	}

	skb_queue_walk_safe(&search->replies, skb, next) {
		fate = qlb_evidence_fate(evidence, qlb_held(skb)->sender, qlb_held(skb)->tail);
		if (fate == QLB_FATE_DROP) {
			drop_reply(search, service, skb);
		} else if (fate == QLB_FATE_PASS) {
			__skb_unlink(skb, &search->replies);
			__skb_queue_tail(released, qlb_search_let_go(search, skb));
		}
	}
}

void qlb_search_mark_cid(const struct qlb_search *search, const struct qlb_service *service,
			 u8 index, bool proven)
{
	const struct qlb_cid_owner owner = {
		.backend = qlb_search_backend(search, service, index),
		.cid = search->evidence.cid,
		.unproven = !proven,
	};

	if (owner.backend)
		qlb_mark_cid(service, &search->tuple, &owner);
}

void qlb_search_remove(struct qlb_search *search)
{
	if (!search->gone)
		rhashtable_remove_fast(&search->home->table, &search->node, qlb_search_params);
	search->gone = true;
	drop_triggers(search);
	drop_replies(search, NULL, QLB_NO_INDEX);
}

/* Call this after qlb_search_remove(), without the search's lock. */
void qlb_search_free(struct qlb_search *search)
{
	atomic_sub(size_for(search->capacity), &search->home->bytes);
	kfree_rcu(search, rcu);
}
