// SPDX-License-Identifier: GPL-2.0-only
/*
 * Weighted rendezvous hashing.
 *
 * A flow falls into one of 2^20 buckets. Each member's name seeds a permutation
 * that ranks the buckets, and a bucket goes to the member with the lowest score,
 * -log(1 - rank / buckets) / weight. So shares follow the weights, and a member
 * that comes or goes moves no bucket between the others.
 *
 * A large pool keeps the winners in a table. As the permutations can be inverted,
 * filling it needs only each member's best ranks.
 *
 * Balancers of different releases must agree: nothing that decides a winner may change.
 */

#include <linux/sched.h>
#include <linux/siphash.h>
#include <linux/slab.h>
#include <linux/sort.h>

#include "pool.h"

#define MASK			(QLB_POOL_BUCKETS - 1)
#define HALF			(QLB_POOL_BUCKET_BITS / 2)
#define COMPUTED_MAX		128
#define NOBODY			U16_MAX

#define LOG_FRACTION_BITS	26
#define LOG_STEP_BITS		8

/* A member, with the seed of its permutation. */
struct candidate {
	u32 seed[2];
	u16 weight;
	const void *value;
};

/* A run of candidates with one weight, among which the rank alone decides. */
struct tier {
	unsigned int first, end;
	u32 cost;		/* the inverse of the weight */
};

struct qlb_pool {
	unsigned int candidate_count, tier_count;
	struct candidate *candidates;
	struct tier *tiers;
	u16 *table;
};

/* A tier's next rank while the table is filled. */
struct turn {
	u64 score;
	u32 tier, rank;
};

/* Public on purpose: a secret would have to be shared between balancers. */
static const siphash_key_t shared_key = { { 0x716c622d706f6f6cULL, 0x72656e64657a766fULL } };

/* log2(1 + i / 256) */
static u32 logarithms[BIT(LOG_STEP_BITS) + 1] __ro_after_init;

void __init qlb_pool_init(void)
{
	unsigned int i, bit;

	for (i = 0; i < BIT(LOG_STEP_BITS); i++) {
		u64 x = (BIT_ULL(LOG_STEP_BITS) + i) << (31 - LOG_STEP_BITS);

		/* Squaring doubles the logarithm, and so brings up its next bit. */
		for (bit = 0; bit < LOG_FRACTION_BITS; bit++) {
			x = (x * x) >> 31;
			logarithms[i] = logarithms[i] << 1 | x >> 32;
			x >>= x >> 32;
		}
	}
	logarithms[i] = BIT(LOG_FRACTION_BITS);
}

static u64 score_of(const struct tier *tier, u32 rank)
{
	u32 rest = 2 * (QLB_POOL_BUCKETS - rank) - 1;	/* 1 - (rank + 1/2) / buckets */
	unsigned int whole = ilog2(rest);
	u32 fraction = (u64)rest << (32 - whole);
	const u32 *step = &logarithms[fraction >> (32 - LOG_STEP_BITS)];
	u32 log = step[0] + ((u64)(step[1] - step[0]) * (u32)(fraction << LOG_STEP_BITS) >> 32);

	return (u64)(((QLB_POOL_BUCKET_BITS + 1 - whole) << LOG_FRACTION_BITS) - log) * tier->cost;
}

static u32 rank_of(const struct candidate *candidate, u32 bucket)
{
	u32 x = ((bucket ^ candidate->seed[0]) * 0x9e377) & MASK;

	x = (((x ^ x >> HALF) + candidate->seed[1]) * 0x85ebd) & MASK;
	return ((x ^ x >> HALF) * 0xc2b2b) & MASK;
}

/* Undoes rank_of(), with the multipliers' inverses. */
static u32 bucket_at(const struct candidate *candidate, u32 rank)
{
	u32 x = (rank * 0x93b83) & MASK;

	x = ((x ^ x >> HALF) * 0xc95 - candidate->seed[1]) & MASK;
	return (((x ^ x >> HALF) * 0x3e647) & MASK) ^ candidate->seed[0];
}

/* A tie goes to the earlier candidate. */
static unsigned int winner_of(const struct qlb_pool *pool, u32 bucket)
{
	unsigned int i, at, winner = 0;
	u64 best = U64_MAX;

	for (i = 0; i < pool->tier_count; i++) {
		const struct tier *tier = &pool->tiers[i];
		u64 lead = U64_MAX, score;

		for (at = tier->first; at < tier->end; at++)
			lead = min(lead, (u64)rank_of(&pool->candidates[at], bucket) << 32 | at);
		if (pool->tier_count == 1)
			return lower_32_bits(lead);

		score = score_of(tier, upper_32_bits(lead));
		if (score < best) {
			best = score;
			winner = lower_32_bits(lead);
		}
	}
	return winner;
}

static bool goes_before(const struct turn *a, const struct turn *b)
{
	return a->score != b->score ? a->score < b->score : a->tier < b->tier;
}

static void sift_down(struct turn *heap, unsigned int count, unsigned int at)
{
	unsigned int child;

	for (; (child = 2 * at + 1) < count; at = child) {
		if (child + 1 < count && goes_before(&heap[child + 1], &heap[child]))
			child++;
		if (!goes_before(&heap[child], &heap[at]))
			break;
		swap(heap[at], heap[child]);
	}
}

/* Gives each candidate of a tier its bucket of @rank, if that is free. */
static unsigned int fill_rank(struct qlb_pool *pool, const struct tier *tier, u32 rank)
{
	unsigned int candidate, filled = 0;

	for (candidate = tier->first; candidate < tier->end; candidate++) {
		u16 *winner = &pool->table[bucket_at(&pool->candidates[candidate], rank)];

		if (*winner == NOBODY) {
			*winner = candidate;
			filled++;
		}
	}
	return filled;
}

static int fill_table(struct qlb_pool *pool)
{
	unsigned int i, turns = 0, empty = QLB_POOL_BUCKETS;
	struct turn *heap;

	pool->table = kvmalloc_array(QLB_POOL_BUCKETS, sizeof(*pool->table), GFP_KERNEL);
	heap = kvcalloc(pool->tier_count, sizeof(*heap), GFP_KERNEL);
	if (!pool->table || !heap) {
		kvfree(heap);
		return -ENOMEM;
	}
	memset16(pool->table, NOBODY, QLB_POOL_BUCKETS);
	for (i = pool->tier_count; i--;) {
		heap[i] = (struct turn){ score_of(&pool->tiers[i], 0), i };
		sift_down(heap, pool->tier_count, i);
	}

	/*
	 * In order of score, so the first to reach a bucket wins it. Few tries hit
	 * one of the last empty buckets, so those are computed instead.
	 */
	while (empty > QLB_POOL_BUCKETS / pool->candidate_count) {
		const struct tier *tier = &pool->tiers[heap->tier];

		empty -= fill_rank(pool, tier, heap->rank);
		heap->score = score_of(tier, ++heap->rank);
		sift_down(heap, pool->tier_count, 0);
		if (!(++turns % 64))
			cond_resched();
	}
	for (i = 0; i < QLB_POOL_BUCKETS; i++) {
		if (pool->table[i] == NOBODY) {
			pool->table[i] = winner_of(pool, i);
			cond_resched();
		}
	}
	kvfree(heap);
	return 0;
}

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	return a->weight - b->weight ?: (int)(a->seed[0] - b->seed[0]) ?:
	       (int)(a->seed[1] - b->seed[1]);
}

static void sort_members(struct qlb_pool *pool, const struct qlb_pool_member *members)
{
	struct tier *tier = NULL;
	unsigned int i;

	for (i = 0; i < pool->candidate_count; i++) {
		u64 hash = siphash(members[i].name, strlen(members[i].name), &shared_key);

		pool->candidates[i] = (struct candidate){
			.seed = { hash & MASK, (hash >> 32) & MASK },
			.weight = members[i].weight,
			.value = members[i].value,
		};
	}
	sort(pool->candidates, pool->candidate_count, sizeof(*pool->candidates), compare_candidates,
	     NULL);

	for (i = 0; i < pool->candidate_count; i++) {
		if (!i || pool->candidates[i].weight != pool->candidates[i - 1].weight) {
			tier = &pool->tiers[pool->tier_count++];
			tier->first = i;
			tier->cost = U32_MAX / pool->candidates[i].weight;
		}
		tier->end = i + 1;
	}
}

struct qlb_pool *qlb_pool_new(const struct qlb_pool_member *members, unsigned int count)
{
	struct qlb_pool *pool = kzalloc(sizeof(*pool), GFP_KERNEL);

	if (!pool)
		return NULL;

	pool->candidate_count = count;
	pool->candidates = kvcalloc(count, sizeof(*pool->candidates), GFP_KERNEL);
	pool->tiers = kvcalloc(count, sizeof(*pool->tiers), GFP_KERNEL);
	if (!pool->candidates || !pool->tiers)
		goto fail;

	sort_members(pool, members);
	if (count > COMPUTED_MAX && fill_table(pool))
		goto fail;
	return pool;

fail:
	qlb_pool_free(pool);
	return NULL;
}

void qlb_pool_free(struct qlb_pool *pool)
{
	if (!pool)
		return;

	kvfree(pool->table);
	kvfree(pool->tiers);
	kvfree(pool->candidates);
	kfree(pool);
}

const void *qlb_pool_compute(const struct qlb_pool *pool, u32 bucket)
{
	return pool->candidates[winner_of(pool, bucket)].value;
}

const void *qlb_pool_pick(const struct qlb_pool *pool, u32 bucket)
{
	if (pool->table)
		return pool->candidates[pool->table[bucket]].value;
	return qlb_pool_compute(pool, bucket);
}

u32 qlb_pool_bucket(const void *flow, size_t len)
{
	return siphash(flow, len, &shared_key) & MASK;
}
