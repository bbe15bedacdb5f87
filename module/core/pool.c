// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finding a bucket's winner quickly, without making changes slow.
 *
 * Computing a winner looks at every member, which is too slow for a large pool. A table
 * of all winners takes 2 MiB and hundreds of millions of instructions, which is too much
 * for every change. So a pool starts without one, and has it built in the background
 * once packets have spent enough on computing.
 *
 * Until then it borrows an earlier pool's table. Members do not affect each other's
 * scores, so if the earlier winner is still a member, only a newcomer can beat it.
 */

#include <linux/refcount.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/workqueue.h>

#include "pool.h"

/* A pool of this size always computes. */
#define COMPUTED_MAX	128
/* Packets look at this many members before a table is ordered: a few percent of its cost. */
#define PATIENCE	BIT(18)

/* One pool's members and, in time, their winners. It lives on while it is lent. */
struct table {
	struct qlb_ranking ranking;
	u16 *winners;		/* NULL until all are known */
	bool ordered;		/* the builder is queued, is running or has finished */
	bool unwanted;
	refcount_t refs;
	struct work_struct builder;
	atomic_t looked_at ____cacheline_aligned_in_smp;
};

/* An earlier pool's table, and how this pool differs from that one. */
struct loan {
	struct table *table;	/* NULL if there is no loan */
	u16 *survivors;		/* for each index there, the one here or QLB_NOBODY */
	struct qlb_ranking newcomers;
};

struct qlb_pool {
	struct table *own;
	struct loan unfinished;	/* a build goes on, or quick changes would never let one end */
	struct loan finished;	/* an older one */
	struct rcu_work reaper;
};

static struct workqueue_struct *pool_workqueue __ro_after_init;

void __init qlb_pool_init(struct workqueue_struct *workqueue)
{
	pool_workqueue = workqueue;
	qlb_ranking_init();
}

static const u16 *winners_of(const struct table *table)
{
	/* Pairs with the release in build_table(). */
	return table ? smp_load_acquire(&table->winners) : NULL;
}

static bool is_being_built(const struct table *table)
{
	return table && READ_ONCE(table->ordered) && !winners_of(table);
}

static void build_table(struct work_struct *work)
{
	struct table *table = container_of(work, struct table, builder);
	u16 *winners;

	/* Two CPUs may both have ordered it. */
	if (table->winners)
		return;

	winners = qlb_ranking_tabulate(&table->ranking, &table->unwanted);
	if (winners) {
		/* Whoever sees the pointer must see all the winners. */
		smp_store_release(&table->winners, winners);
	} else {
		atomic_set(&table->looked_at, 0);
		WRITE_ONCE(table->ordered, false);
	}
}

/* No packet can order the table any more: its pool was freed before the last put. */
static void table_put(struct table *table)
{
	if (!table || !refcount_dec_and_test(&table->refs))
		return;

	WRITE_ONCE(table->unwanted, true);
	cancel_work_sync(&table->builder);
	qlb_ranking_destroy(&table->ranking);
	kvfree(table->winners);
	kfree(table);
}

static struct table *table_new(const struct qlb_pool_member *members, unsigned int count)
{
	struct table *table = kzalloc(sizeof(*table), GFP_KERNEL);
	struct qlb_ranking *ranking;
	unsigned int i;

	if (!table)
		return NULL;

	refcount_set(&table->refs, 1);
	INIT_WORK(&table->builder, build_table);
	ranking = &table->ranking;
	if (qlb_ranking_alloc(ranking, count)) {
		table_put(table);
		return NULL;
	}

	for (i = 0; i < count; i++)
		ranking->candidates[ranking->count++] =
			qlb_candidate(members[i].name, members[i].weight, members[i].value);
	sort(ranking->candidates, count, sizeof(*ranking->candidates), qlb_candidate_compare, NULL);
	qlb_ranking_finish(ranking);
	return table;
}

/* Walks the two sorted lists of members side by side. A new weight makes a newcomer. */
static int borrow(struct loan *loan, struct table *table, const struct qlb_ranking *now)
{
	const struct qlb_ranking *then = &table->ranking;
	unsigned int i, at = 0;

	refcount_inc(&table->refs);
	loan->table = table;
	loan->survivors = kvmalloc_array(then->count, sizeof(*loan->survivors), GFP_KERNEL);
	if (!loan->survivors || qlb_ranking_alloc(&loan->newcomers, now->count))
		return -ENOMEM;

	memset16(loan->survivors, QLB_NOBODY, then->count);
	for (i = 0; i < now->count; i++) {
		const struct qlb_candidate *candidate = &now->candidates[i];

		while (at < then->count &&
		       qlb_candidate_compare(&then->candidates[at], candidate) < 0)
			at++;
		if (at < then->count && !qlb_candidate_compare(&then->candidates[at], candidate))
			loan->survivors[at++] = i;
		else
			loan->newcomers.candidates[loan->newcomers.count++] = *candidate;
	}
	qlb_ranking_finish(&loan->newcomers);
	return 0;
}

/* Takes the newest finished table, and a newer one that is being built. */
static int borrow_from(struct qlb_pool *pool, const struct qlb_pool *previous)
{
	struct table *tables[] = {
		previous->own, previous->unfinished.table, previous->finished.table
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(tables); i++) {
		if (!pool->unfinished.table && is_being_built(tables[i])) {
			if (borrow(&pool->unfinished, tables[i], &pool->own->ranking))
				return -ENOMEM;
		} else if (winners_of(tables[i])) {
			return borrow(&pool->finished, tables[i], &pool->own->ranking);
		}
	}
	return 0;
}

static void give_back(struct loan *loan)
{
	qlb_ranking_destroy(&loan->newcomers);
	kvfree(loan->survivors);
	table_put(loan->table);
}

struct qlb_pool *qlb_pool_new(const struct qlb_pool_member *members, unsigned int count,
			      const struct qlb_pool *previous)
{
	struct qlb_pool *pool = kzalloc(sizeof(*pool), GFP_KERNEL);

	if (!pool)
		return NULL;

	pool->own = table_new(members, count);
	if (!pool->own || (count > COMPUTED_MAX && previous && borrow_from(pool, previous))) {
		qlb_pool_free(pool);
		return NULL;
	}
	return pool;
}

void qlb_pool_free(struct qlb_pool *pool)
{
	if (!pool)
		return;

	give_back(&pool->finished);
	give_back(&pool->unfinished);
	table_put(pool->own);
	kfree(pool);
}

static void reap_pool(struct work_struct *work)
{
	qlb_pool_free(container_of(to_rcu_work(work), struct qlb_pool, reaper));
}

void qlb_pool_retire(struct qlb_pool *pool)
{
	if (!pool)
		return;

	INIT_RCU_WORK(&pool->reaper, reap_pool);
	queue_rcu_work(pool_workqueue, &pool->reaper);
}

static const struct qlb_candidate *best_of(const struct qlb_ranking *ranking, u32 bucket)
{
	return &ranking->candidates[qlb_ranking_winner(ranking, bucket)];
}

/* The same, and orders a table once this has cost enough. A service builds one at a time. */
static const struct qlb_candidate *best_at_a_price(const struct qlb_pool *pool,
						   const struct qlb_ranking *ranking, u32 bucket)
{
	struct table *own = pool->own;

	if (!READ_ONCE(own->ordered) && !is_being_built(pool->unfinished.table) &&
	    atomic_add_return(ranking->count, &own->looked_at) >= PATIENCE) {
		WRITE_ONCE(own->ordered, true);
		queue_work(pool_workqueue, &own->builder);
	}
	return best_of(ranking, bucket);
}

static const struct qlb_candidate *pick_without_table(const struct qlb_pool *pool, u32 bucket)
{
	const struct loan *loan = winners_of(pool->unfinished.table) ? &pool->unfinished :
								       &pool->finished;
	const struct qlb_ranking *ranking = &pool->own->ranking;
	const struct qlb_candidate *holder, *challenger;
	const u16 *winners = winners_of(loan->table);
	u16 at = winners ? loan->survivors[winners[bucket]] : QLB_NOBODY;

	if (at == QLB_NOBODY)
		return best_at_a_price(pool, ranking, bucket);

	holder = &ranking->candidates[at];
	if (!loan->newcomers.count)
		return holder;
	challenger = best_at_a_price(pool, &loan->newcomers, bucket);
	return qlb_candidate_beats(challenger, holder, bucket) ? challenger : holder;
}

const void *qlb_pool_compute(const struct qlb_pool *pool, u32 bucket)
{
	return best_of(&pool->own->ranking, bucket)->value;
}

const void *qlb_pool_compute_besides(const struct qlb_pool *pool, u32 bucket, const void *left_out)
{
	const struct qlb_ranking *ranking = &pool->own->ranking;
	const struct qlb_candidate *candidate, *best = NULL;

	for (candidate = ranking->candidates; candidate < ranking->candidates + ranking->count;
	     candidate++)
		if (candidate->value != left_out &&
		    (!best || qlb_candidate_beats(candidate, best, bucket)))
			best = candidate;
	return best ? best->value : NULL;
}

const void *qlb_pool_pick(const struct qlb_pool *pool, u32 bucket)
{
	const struct table *own = pool->own;
	const u16 *winners;

	if (own->ranking.count <= COMPUTED_MAX)
		return qlb_pool_compute(pool, bucket);

	winners = winners_of(own);
	if (winners)
		return own->ranking.candidates[winners[bucket]].value;
	return pick_without_table(pool, bucket)->value;
}
