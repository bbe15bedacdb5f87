// SPDX-License-Identifier: GPL-2.0-only
/*
 * Each service has one work item, the asker, which visits its searches every few milliseconds. Only
 * the asker makes copies, so a packet never multiplies in the packet path, and the budget needs no
 * lock.
 */

#include <linux/rhashtable.h>

#include "asker.h"
#include "core/limiter.h"
#include "held.h"
#include "traits.h"

/*
 * Before the first backend's held reply is released for want of another owner, that backend is sent
 * the same packet again, to see whether the reply was a reset. These "late replays" are spread out
 * because some servers send only one reset a second.
 */
#define REPLAYS_FROM	(3 * HZ / 2)
#define REPLAY_PERIOD	(3 * HZ / 10)
#define REPLAYS		4

/* How long backends have to answer, before their silence is believed. */
#define SILENCE_TIME	(HZ / 4)
/* How long after the answer to a packet the answer to its replay may come. */
#define REPLAY_MARGIN	DIV_ROUND_UP(HZ, 16)
/* A backend that has answered a CID so often, with no other in use, owns it. */
#define EXCHANGES	3

/* Copies that find an owner cost the budget this many times less. */
#define FOUND_DISCOUNT	16

/* A round goes out in waves, a tick apart, since the likeliest backends may settle the search. */
#define FIRST_WAVE	8
#define WAVE		32

/* What one visit plans under the search's lock, and sends after unlocking. */
struct visit {
	struct qlb_search *search;
	const struct qlb_config *config;
	const struct qlb_service *service;
	struct sk_buff *skb;		/* one of the client's packets, with a reference */
	unsigned int times;		/* how often each target is to get it */
	unsigned int target_count;
	const struct qlb_backend *targets[WAVE];
	struct sk_buff_head released;
};

static u64 round_cost(const struct visit *visit)
{
	return NSEC_PER_SEC / visit->service->set.search_budget;
}

/*
 * The budget counts rounds, since each gives a backend one copy at most. A second's worth
 * may be spent at once, and the last quarter only by searches that have had a round.
 * A search that finds its owner gives its rounds back, but for a small part, since anyone can
 * open a connection and keep moving it.
 */
static bool can_pay(const struct visit *visit, unsigned int rounds)
{
	struct qlb_search *search = visit->search;
	u64 now = ktime_get_ns(), debt = max(search->home->paid_until, now) - now;
	u64 refund = atomic_xchg(&search->home->refunds, 0) * round_cost(visit);

	debt -= min(debt, refund - refund / FOUND_DISCOUNT);
	search->home->paid_until = now + debt;
	return debt + rounds * round_cost(visit) <= NSEC_PER_SEC &&
	       (search->paid || debt <= NSEC_PER_SEC / 4 * 3) &&
	       qlb_search_may_charge(search, visit->service);
}

/* Pays for as many of @rounds as the budget allows, and gives their number. */
static unsigned int pay(const struct visit *visit, unsigned int rounds)
{
	struct qlb_search *search = visit->search;
	unsigned int i;

	while (rounds && !can_pay(visit, rounds))
		rounds--;
	for (i = 0; i < rounds; i++)
		qlb_search_charge(search, visit->service);
	search->home->paid_until += rounds * round_cost(visit);
	search->paid += rounds;
	search->starved |= !rounds;
	return rounds;
}

static const struct qlb_backend *first_backend(const struct visit *visit)
{
	return qlb_search_backend(visit->search, visit->service, visit->search->evidence.first);
}

static bool first_is_refuted(const struct qlb_search *search)
{
	return search->evidence.first != QLB_NO_INDEX &&
	       search->respondents[search->evidence.first].refuted;
}

static const u8 *header_of(const struct sk_buff *skb)
{
	return skb->data + qlb_held(skb)->payload_offset;
}

static void aim_at(struct visit *visit, const struct qlb_backend *backend)
{
	struct qlb_search *search = visit->search;
	const u8 *header = header_of(visit->skb);
	unsigned int i;
	u8 index;

	if (backend != first_backend(visit) &&
	    (!qlb_backend_is_askable(visit->service, backend) ||
	     !qlb_traits_allow_copy(visit->service, backend, qlb_quic_is_greased(header))))
		return;

	index = qlb_search_admit(search, visit->service, backend);
	if (index == QLB_NO_INDEX)
		return;
	if (!search->respondents[index].sent)
		search->respondents[index].cid_len = qlb_traits_cid_len(backend);
	if (!qlb_evidence_wants_copy(&search->evidence, index, header + 1))
		return;

	search->respondents[index].excused = qlb_backend_is_unhealthy(backend);
	for (i = 0; i < visit->times; i++)
		qlb_evidence_copy(&search->evidence, index);
	visit->targets[visit->target_count++] = backend;
}

/*
 * The order in which a round asks the backends. Those that have left the pool come first, since the
 * hash cannot find their connections.
 */
enum likelihood { LEFT_THE_POOL, IN_THE_POOL, DOWN, LIKELIHOODS };

static enum likelihood likelihood_of(const struct qlb_backend *backend)
{
	if (qlb_backend_is_unhealthy(backend))
		return DOWN;
	return READ_ONCE(backend->in_pool) ? IN_THE_POOL : LEFT_THE_POOL;
}

/*
 * A round starts with the hash's second choice, which had the connection if the first backend has
 * joined the pool since. The cursor then passes over the backends once for each likelihood.
 */
static const struct qlb_backend *next_backend(const struct visit *visit)
{
	const struct qlb_service *service = visit->service;
	struct qlb_search *search = visit->search;
	unsigned int count = service->backend_count;
	const struct qlb_backend *backend;

	if (!search->cursor++) {
		backend = qlb_backend_by_ref(service, search->likeliest);
		if (backend)
			return backend;
		search->cursor++;
	}
	for (; search->cursor - 2 < LIKELIHOODS * count; search->cursor++) {
		backend = &service->backends[(search->cursor - 2) % count];
		if (likelihood_of(backend) == (search->cursor - 2) / count &&
		    backend->ref != search->likeliest)
			return backend;
	}
	return NULL;
}

static void continue_round(struct visit *visit)
{
	struct qlb_search *search = visit->search;
	unsigned int wave = search->cursor ? WAVE : FIRST_WAVE;
	const struct qlb_backend *backend;

	visit->skb = skb_get(search->round);
	visit->times = 1 + search->twice;
	search->last_copy = jiffies;
	while (visit->target_count < wave) {
		backend = next_backend(visit);
		if (!backend) {
			consume_skb(qlb_search_let_go(search, search->round));
			search->round = NULL;
			search->evidence.all_asked = !search->overflowed;
			return;
		}
		aim_at(visit, backend);
	}
	/* However large the pool, the last backend gets its copy, and time to answer. */
	if (search->rounds == 1 && time_before(search->until, jiffies + HZ))
		search->until = jiffies + HZ;
}

static bool has_candidate(const struct qlb_search *search)
{
	unsigned int i;

	for (i = 0; i < search->evidence.count; i++)
		if (i != search->evidence.first && search->respondents[i].tails[0] &&
		    !search->respondents[i].refuted)
			return true;
	return false;
}

static bool has_unasked_talker(const struct qlb_search *search)
{
	unsigned int i;

	for (i = 0; i < search->evidence.count; i++)
		if (i != search->evidence.first && search->respondents[i].talking &&
		    !search->respondents[i].sent)
			return true;
	return false;
}

/*
 * Whether a round is due, with a new trigger or else @again with a packet that has had its round.
 * The talkers cannot wait for a new trigger, as the sought connection may have had its answer.
 */
static bool is_round_due(const struct qlb_search *search, bool *again)
{
	*again = search->evidence.asks_talkers && search->largest && has_unasked_talker(search);
	if (*again)
		return true;

	*again = skb_queue_empty(&search->triggers);
	if (!*again)
		return time_after_eq(jiffies, search->copy_after) ||
		       (!search->failures && first_is_refuted(search));
	return search->rounds == 1 && !search->twice && search->largest &&
	       first_is_refuted(search) && has_candidate(search) &&
	       time_after_eq(jiffies, search->last_copy + 3 * QLB_SEARCH_TICK);
}

/*
 * A backend shows that its answer is a reset by giving it twice, which takes two copies. Both go
 * out in one round if the first backend may be the owner and is kept waiting, if the tuple may have
 * other connections, or if the pool is too large for all to be respondents. Otherwise the second
 * copy follows in another round, and only if no owner has come forward.
 */
static bool begin_round(struct visit *visit)
{
	const struct qlb_backend *first = first_backend(visit), *likeliest;
	struct qlb_search *search = visit->search;
	bool again, twice;
	unsigned int paid;

	if (!is_round_due(search, &again))
		return false;

	twice = search->evidence.settled || visit->service->backend_count >= QLB_RESPONDENTS_MAX ||
		(!search->rounds && first && !first_is_refuted(search) &&
		 !qlb_traits_is_silent(first));
	paid = pay(visit, 1 + twice);
	if (!paid)
		return false;

	if (!search->rounds && visit->service->backend_count > FIRST_WAVE) {
		likeliest = qlb_choose_hashed_besides(visit->service, &search->tuple, first);
		search->likeliest = likeliest ? likeliest->ref : 0;
	}
	search->twice = paid > 1;
	search->rounds++;
	search->all_rounds += search->all_rounds < U8_MAX;
	search->cursor = 0;
	search->round = again ? search->largest : __skb_dequeue(&search->triggers);
	if (again)
		search->largest = NULL;
	return true;
}

static bool replay(struct visit *visit, struct sk_buff *skb, unsigned int times, bool late)
{
	visit->targets[0] = first_backend(visit);
	visit->times = visit->targets[0] ? pay(visit, times) : 0;
	if (!visit->times)
		return false;

	for (times = 0; times < visit->times; times++)
		qlb_evidence_replay(&visit->search->evidence, late);
	visit->search->last_copy = jiffies;
	visit->skb = skb_get(skb);
	visit->target_count = 1;
	return true;
}

/* A packet to a hashed backend is replayed once it draws a reply, or else with the first copies. */
static bool plan_replay(struct visit *visit)
{
	struct qlb_search *search = visit->search;
	struct qlb_evidence *evidence = &search->evidence;
	struct sk_buff *skb;

	skb_queue_walk(&search->triggers, skb) {
		if (!qlb_held(skb)->replay ||
		    (!search->careful && !qlb_evidence_wants_replay(evidence) &&
		     time_before(jiffies, search->copy_after)))
			continue;

		/* With no budget for a replay, a watch simply lets the replies through. */
		qlb_held(skb)->replay = false;
		if (search->careful ? replay(visit, skb, 2, false) :
				      !first_is_refuted(search) && replay(visit, skb, 1, false))
			return true;
	}
	if (search->late_replays == REPLAYS || !search->largest ||
	    !qlb_evidence_wants_replay(evidence) ||
	    time_before(jiffies,
			search->started + REPLAYS_FROM + search->late_replays * REPLAY_PERIOD) ||
	    !replay(visit, search->largest, 1, true))
		return false;

	search->late_replays++;
	return true;
}

/*
 * A replay follows its packet within a tick, so a reset's repeat should follow the reset as
 * closely. While other searches are still seeing repeats, the backends are working off a backlog,
 * and get a little longer.
 */
static bool replays_have_had_time(const struct qlb_search *search)
{
	unsigned long due = search->paused_reply + REPLAY_MARGIN;

	return search->paused_reply && time_after(jiffies, due) &&
	       (time_after(jiffies, due + REPLAY_MARGIN) ||
		time_after(jiffies, READ_ONCE(search->home->last_repeat) + REPLAY_MARGIN));
}

static bool has_unsent_replay(const struct qlb_search *search)
{
	const struct sk_buff *skb;

	skb_queue_walk(&search->triggers, skb)
		if (qlb_held(skb)->replay)
			return true;
	return false;
}

static void plan_watch(struct qlb_search *search)
{
	struct qlb_evidence *evidence = &search->evidence;

	if (search->careful && !search->round_trip &&
	    time_after(jiffies, search->started + SILENCE_TIME))
		evidence->state = QLB_SEARCH_ASKING;
	else if (time_after_eq(jiffies, search->until) ||
		 (evidence->passing && evidence->exchanges >= EXCHANGES &&
		  time_after(jiffies, search->started + 2 * QLB_REORDERING_TIME)))
		qlb_evidence_end_watch(evidence);
}

/*
 * Whether an owner would have answered by now. An owner ignores a lone acknowledgement, so after
 * only a few packets, any healthy backend that has not replied may be the owner. A backend that is
 * known to ignore others' CIDs is not waited for, as its silence tells nothing. In a large pool the
 * silent backends are the first to lose their place among the respondents.
 */
static bool owner_has_had_time(const struct visit *visit)
{
	const struct qlb_search *search = visit->search;
	const struct qlb_backend *backend;
	unsigned int i;

	if (!search->rounds || (search->overflowed && search->taken < EXCHANGES))
		return false;

	for (i = 0; search->taken < EXCHANGES && i < search->evidence.count; i++) {
		backend = qlb_search_backend(search, visit->service, i);
		if (backend && search->respondents[i].sent && !search->respondents[i].heard &&
		    !search->respondents[i].excused && !qlb_traits_is_silent(backend))
			return false;
	}
	return true;
}

static void plan_asking(struct visit *visit)
{
	struct qlb_search *search = visit->search;
	struct qlb_evidence *evidence = &search->evidence;

	if (time_after_eq(jiffies, search->until)) {
		qlb_evidence_give_up(evidence, owner_has_had_time(visit));
		return;
	}
	if (!search->round && search->rounds && first_is_refuted(search) &&
	    time_after(jiffies, search->last_copy + search->round_trip + REPLAY_MARGIN)) {
		if (evidence->asks_talkers)
			qlb_evidence_pick_talker(evidence);
		evidence->asks_talkers = true;
	}
	if (evidence->state == QLB_SEARCH_ASKING && (search->round || begin_round(visit)))
		continue_round(visit);
}

/* Copies to the first backend are free: without a search it would get those packets too. */
static void plan_probation(struct visit *visit)
{
	struct qlb_search *search = visit->search;

	visit->skb = qlb_search_let_go(search, __skb_dequeue(&search->triggers));
	visit->times = 1;
	if (visit->skb && first_backend(visit))
		aim_at(visit, first_backend(visit));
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
		else if (respondent->refuted || (i != evidence->first && !respondent->talking))
			qlb_traits_see_reset(backend);
	}
}

/* This runs under the search's lock, so it only plans what to send. */
static void plan(struct visit *visit)
{
	struct qlb_search *search = visit->search;
	struct qlb_evidence *evidence = &search->evidence;
	u8 before = evidence->state;

	if (evidence->settled && !evidence->passing && !has_unsent_replay(search) &&
	    replays_have_had_time(search))
		qlb_evidence_resume(evidence);

	if (!qlb_evidence_is_open(evidence) && time_after_eq(jiffies, search->until)) {
		if (qlb_evidence_on_probation(evidence))
			qlb_search_mark_cid(search, visit->service, evidence->chosen, true);
		qlb_search_remove(search);
	} else if (!qlb_evidence_is_open(evidence)) {
		plan_probation(visit);
	} else if (!plan_replay(visit)) {
		if (before == QLB_SEARCH_WATCHING)
			plan_watch(search);
		else
			plan_asking(visit);
	}
	if (evidence->state == QLB_SEARCH_FOUND && !search->concluded && !search->gone &&
	    time_after(jiffies, search->ended + SILENCE_TIME)) {
		learn_from_losers(visit);
		search->concluded = true;
	}
	if (!search->gone)
		qlb_search_follow(search, visit->service, before, &visit->released);
}

static void send_planned(struct visit *visit)
{
	struct qlb_net *qn = visit->search->home->qn;
	unsigned int i;

	for (i = 0; i < visit->target_count * visit->times; i++) {
		qlb_held_copy(qn, visit->config, visit->service, visit->skb,
			      visit->targets[i / visit->times]);
		qlb_count_event(visit->service, QLB_EVENT_SEARCH_COPY);
	}
	consume_skb(visit->skb);
	while (!skb_queue_empty(&visit->released))
		qlb_held_release(qn, visit->service, __skb_dequeue(&visit->released));
}

/* Returns NULL if the listener has gone, has passed to another service, or no longer searches. */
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
	next = search->gone ? GONE : visit.skb && !search->round ? AGAIN : NEXT_TICK;
	spin_unlock(&search->lock);

	send_planned(&visit);
	rcu_read_unlock();
	local_bh_enable();
	return next;
}

/* Most searches only wait, so this check takes no lock. The next tick corrects a wrong answer. */
static bool is_idle(const struct qlb_search *search)
{
	if (READ_ONCE(search->gone) || !skb_queue_empty_lockless(&search->triggers) ||
	    READ_ONCE(search->round) || !skb_queue_empty_lockless(&search->replies) ||
	    time_after_eq(jiffies, READ_ONCE(search->until)))
		return false;
	if (READ_ONCE(search->evidence.state) == QLB_SEARCH_WATCHING)
		return READ_ONCE(search->evidence.exchanges) < EXCHANGES;
	if (READ_ONCE(search->evidence.state) == QLB_SEARCH_ASKING)
		return !READ_ONCE(search->evidence.settled);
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
	searches->last_repeat = jiffies - HZ;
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
		if (!qlb_mode_searches(service->set.mode, service->set.owner_search) ||
		    service->searches)
			continue;

		if (!qn->searchers)
			qn->searchers = qlb_limiter_new();
		if (!service->lasting->searches)
			service->lasting->searches = searches_new(qn);
		if (!qn->searchers || !service->lasting->searches)
			return -ENOMEM;
		service->searches = service->lasting->searches;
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
