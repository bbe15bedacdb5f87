// SPDX-License-Identifier: GPL-2.0-only
/*
 * One work item for each service visits its searches every few milliseconds. Only it makes
 * copies, so a packet never multiplies in the packet path, and the budget needs no lock.
 */

#include <linux/rhashtable.h>

#include "asker.h"
#include "core/limiter.h"
#include "core/shared-tuple.h"
#include "held.h"
#include "traits.h"

/*
 * Before the first backend's reply is released for want of a better one, it is sent the
 * same packet again, to see whether that was a reset. Some send only one in a second.
 */
#define REPLAYS_FROM	(3 * HZ / 2)
#define REPLAY_PERIOD	(3 * HZ / 10)
#define REPLAYS		4

/* How long the losers have to answer, before their silence is believed. */
#define SILENCE_TIME	(HZ / 4)

/* One of the client's packets, and the respondents that are to get it. */
struct round {
	struct sk_buff *skb;
	DECLARE_BITMAP(targets, QLB_SEARCH_POOL_MAX + 1);
};

struct visit {
	struct qlb_search *search;
	const struct qlb_config *config;
	const struct qlb_service *service;
	struct round round;
	struct sk_buff_head released;
};

static u64 round_cost(const struct visit *visit)
{
	return NSEC_PER_SEC / visit->service->set.search_budget;
}

/*
 * The budget counts rounds, since each gives a backend one copy at most. A second's worth
 * may be spent at once, and the last quarter only by searches that have had a round.
 */
static bool can_pay(const struct visit *visit)
{
	struct qlb_search *search = visit->search;
	u64 now = ktime_get_ns(), debt = max(search->home->paid_until, now) - now;

	if (debt + round_cost(visit) <= NSEC_PER_SEC &&
	    (search->widened || debt <= NSEC_PER_SEC / 4 * 3) &&
	    qlb_search_may_charge(search, visit->service))
		return true;

	search->starved = true;
	return false;
}

static void pay(const struct visit *visit)
{
	struct qlb_searches *home = visit->search->home;

	home->paid_until = max(home->paid_until, ktime_get_ns()) + round_cost(visit);
	qlb_search_charge(visit->search, visit->service);
}

static void choose_targets(struct visit *visit)
{
	const u8 *header = visit->round.skb->data + qlb_held(visit->round.skb)->payload_offset;
	struct qlb_evidence *evidence = &visit->search->evidence;
	const struct qlb_backend *backend;
	unsigned int i;

	for (i = 0; i < evidence->count; i++) {
		backend = qlb_search_backend(visit->search, visit->service, i);
		if (!backend)
			continue;
		if (i != evidence->first) {
			if (!qlb_backend_is_askable(visit->service, backend) ||
			    !qlb_traits_allow_copy(visit->service, backend, qlb_quic_is_greased(header)))
				continue;
			if (!evidence->respondents[i].sent)
				evidence->respondents[i].cid_len = qlb_traits_cid_len(backend);
		}
		if (qlb_evidence_wants_copy(evidence, i, header + 1)) {
			qlb_evidence_copy(evidence, i);
			__set_bit(i, visit->round.targets);
		}
	}
}

static bool first_has_lost(const struct qlb_search *search)
{
	return search->evidence.first != QLB_NO_INDEX && !search->failures &&
	       search->respondents[search->evidence.first].refuted;
}

/* Copies to the first backend are free: without a search it would get those packets too. */
static bool plan_copies(struct visit *visit)
{
	struct qlb_search *search = visit->search;
	bool asking = search->evidence.state == QLB_SEARCH_ASKING;

	if (skb_queue_empty(&search->triggers) ||
	    (asking && time_before(jiffies, search->copy_after) && !first_has_lost(search)) ||
	    (asking && !can_pay(visit)))
		return false;

	visit->round.skb = qlb_search_let_go(search, __skb_dequeue(&search->triggers));
	choose_targets(visit);
	if (asking && !bitmap_empty(visit->round.targets, QLB_SEARCH_POOL_MAX + 1)) {
		pay(visit);
		search->widened = true;
	}
	return true;
}

static void plan_replay(struct visit *visit)
{
	struct qlb_search *search = visit->search;

	if (search->replays == REPLAYS || !search->largest ||
	    time_before(jiffies, search->started + REPLAYS_FROM + search->replays * REPLAY_PERIOD) ||
	    !qlb_evidence_wants_replay(&search->evidence) || !can_pay(visit))
		return;

	pay(visit);
	search->replays++;
	qlb_evidence_replay(&search->evidence);
	visit->round.skb = skb_get(search->largest);
	__set_bit(search->evidence.first, visit->round.targets);
}

/* The owner is known, so whatever the others said was about a CID that is not theirs. */
static void learn_from_losers(const struct visit *visit)
{
	const struct qlb_evidence *evidence = &visit->search->evidence;
	const struct qlb_respondent *respondent;
	const struct qlb_backend *backend;
	unsigned int i;

	for (i = 0; i < evidence->count; i++) {
		respondent = &evidence->respondents[i];
		backend = qlb_search_backend(visit->search, visit->service, i);
		if (!backend || !respondent->sent || i == evidence->chosen)
			continue;

		/* The first backend may have been talking to an earlier connection. */
		if (!respondent->heard)
			qlb_traits_see_silence(backend, min_t(u16, respondent->sent,
							      visit->search->taken_large));
		else if (i != evidence->first || respondent->refuted)
			qlb_traits_see_reset(backend);
	}
}

static void give_up(struct visit *visit)
{
	struct qlb_search *search = visit->search;
	bool release = qlb_evidence_give_up(&search->evidence);

	qlb_search_end(search, visit->service, search->evidence.first, release, &visit->released);
}

/* Under the search's lock, so it only plans what to send. */
static void plan(struct visit *visit)
{
	struct qlb_search *search = visit->search;
	struct qlb_evidence *evidence = &search->evidence;
	bool over = time_after_eq(jiffies, search->until);

	if (evidence->state == QLB_SEARCH_ASKING && over) {
		give_up(visit);
	} else if (over) {
		if (qlb_evidence_on_probation(evidence))
			qlb_search_mark_cid(search, visit->service, evidence->chosen, true);
		qlb_search_remove(search);
	} else if (!plan_copies(visit)) {
		plan_replay(visit);
	}
	if (evidence->state == QLB_SEARCH_FOUND && !search->concluded &&
	    time_after(jiffies, search->ended + SILENCE_TIME)) {
		learn_from_losers(visit);
		search->concluded = true;
	}
}

static void send_planned(struct visit *visit)
{
	struct qlb_net *qn = visit->search->home->qn;
	const struct qlb_backend *backend;
	unsigned int i;

	for_each_set_bit(i, visit->round.targets, QLB_SEARCH_POOL_MAX + 1) {
		backend = qlb_search_backend(visit->search, visit->service, i);
		if (!backend)
			continue;
		qlb_held_copy(qn, visit->config, visit->service, visit->round.skb, backend);
		qlb_count_event(visit->service, QLB_EVENT_SEARCH_COPY);
	}
	consume_skb(visit->round.skb);
	while (!skb_queue_empty(&visit->released))
		qlb_held_release(qn, visit->service, __skb_dequeue(&visit->released));
}

/* NULL if the listener has gone, has passed to another service, or no longer searches. */
static const struct qlb_service *service_of(const struct qlb_config *config,
					    const struct qlb_search *search)
{
	const struct qlb_match *match;

	match = qlb_matcher_find(&config->matcher, &search->tuple.dst, QLB_ROLE_LISTENER);
	return match && match->service->searches == search->home ? match->service : NULL;
}

enum next { NEXT_TICK, AGAIN, GONE };

static enum next visit_once(struct qlb_search *search)
{
	struct visit visit = { .search = search };
	enum next next;

	__skb_queue_head_init(&visit.released);
	local_bh_disable();
	rcu_read_lock();
	visit.config = rcu_dereference(search->home->qn->config);
	visit.service = service_of(visit.config, search);

	spin_lock(&search->lock);
	if (visit.service && !search->gone)
		plan(&visit);
	else
		qlb_search_remove(search);
	next = search->gone ? GONE : visit.round.skb ? AGAIN : NEXT_TICK;
	spin_unlock(&search->lock);

	send_planned(&visit);
	rcu_read_unlock();
	local_bh_enable();
	return next;
}

/* Most searches only wait. This is a guess, made without the lock, that the next tick mends. */
static bool is_idle(const struct qlb_search *search)
{
	if (READ_ONCE(search->gone) || !skb_queue_empty_lockless(&search->triggers) ||
	    time_after_eq(jiffies, READ_ONCE(search->until)))
		return false;
	if (READ_ONCE(search->evidence.state) == QLB_SEARCH_ASKING)
		return skb_queue_empty_lockless(&search->replies);
	return READ_ONCE(search->concluded);
}

static void take_newcomers(struct qlb_searches *searches)
{
	struct llist_node *first = llist_reverse_order(llist_del_all(&searches->newcomers));
	struct qlb_search *search, *next;

	llist_for_each_entry_safe(search, next, first, new_node)
		list_add_tail(&search->list, &searches->all);
}

static void ask(struct work_struct *work)
{
	struct qlb_searches *searches = container_of(work, struct qlb_searches, asker.work);
	struct qlb_search *search, *following;
	enum next next;

	take_newcomers(searches);
	list_for_each_entry_safe(search, following, &searches->all, list) {
		if (is_idle(search))
			continue;
		do {
			next = visit_once(search);
			cond_resched();
		} while (next == AGAIN);
		if (next == GONE) {
			list_del(&search->list);
			qlb_search_free(search);
		}
	}
	if (!list_empty(&searches->all))
		queue_delayed_work(qlb_workqueue, &searches->asker, QLB_SEARCH_TICK);
}

static struct qlb_searches *searches_new(struct qlb_net *qn)
{
	struct qlb_searches *searches = kzalloc(sizeof(*searches), GFP_KERNEL);

	if (!searches || rhashtable_init(&searches->table, &qlb_search_params)) {
		kfree(searches);
		return NULL;
	}
	searches->qn = qn;
	init_llist_head(&searches->newcomers);
	INIT_LIST_HEAD(&searches->all);
	INIT_DELAYED_WORK(&searches->asker, ask);
	return searches;
}

int qlb_searches_prepare(struct qlb_net *qn, const struct qlb_config *config)
{
	struct qlb_service *service;
	unsigned int i;

	for (i = 0; i < config->service_count; i++) {
		service = config->services[i];
		if (!service->askable_count || service->searches)
			continue;

		if (!qn->searchers)
			qn->searchers = qlb_limiter_new();
		if (!service->record->searches)
			service->record->searches = searches_new(qn);
		if (!qn->searchers || !service->record->searches)
			return -ENOMEM;
		service->searches = service->record->searches;
	}
	return 0;
}

void qlb_searches_free(struct qlb_searches *searches)
{
	struct qlb_search *search, *next;

	if (!searches)
		return;

	cancel_delayed_work_sync(&searches->asker);
	take_newcomers(searches);
	list_for_each_entry_safe(search, next, &searches->all, list) {
		qlb_search_remove(search);
		qlb_search_free(search);
		cond_resched();
	}
	rhashtable_destroy(&searches->table);
	kfree(searches);
}
