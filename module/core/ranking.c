// SPDX-License-Identifier: GPL-2.0-only
/*
 * Weighted rendezvous hashing.
 *
 * A flow falls into one of 2^20 buckets. Each member's name seeds a permutation
 * that ranks the buckets, and a bucket goes to the member with the lowest score,
 * -log(1 - rank / buckets) / weight. So shares follow the weights, and a member
 * that comes or goes moves no bucket between the others.
 *
 * As the permutations can be inverted, a table of all the winners can be filled from
 * each member's best ranks alone.
 *
 * Balancers of different releases must agree: nothing that decides a winner may change.
 */

#include <linux/sched.h>
#include <linux/siphash.h>
#include <linux/slab.h>

#include "ranking.h"

#define MASK			(QLB_POOL_BUCKETS - 1)
#define HALF			(QLB_POOL_BUCKET_BITS / 2)

#define LOG_FRACTION_BITS	26
#define LOG_STEP_BITS		8

/* A run of candidates with one weight, among which the rank alone decides. */
struct qlb_tier {
	unsigned int first, end;
	u32 cost;		/* the inverse of the weight */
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

void __init qlb_ranking_init(void)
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

static u64 score_of(u32 cost, u32 rank)
{
	u32 rest = 2 * (QLB_POOL_BUCKETS - rank) - 1;	/* 1 - (rank + 1/2) / buckets */
	unsigned int whole = ilog2(rest);
	u32 fraction = (u64)rest << (32 - whole);
	const u32 *step = &logarithms[fraction >> (32 - LOG_STEP_BITS)];
	u32 log = step[0] + ((u64)(step[1] - step[0]) * (u32)(fraction << LOG_STEP_BITS) >> 32);

	return (u64)(((QLB_POOL_BUCKET_BITS + 1 - whole) << LOG_FRACTION_BITS) - log) * cost;
}

static u32 rank_of(const struct qlb_candidate *candidate, u32 bucket)
{
	u32 x = ((bucket ^ candidate->seed[0]) * 0x9e377) & MASK;

	x = (((x ^ x >> HALF) + candidate->seed[1]) * 0x85ebd) & MASK;
	return ((x ^ x >> HALF) * 0xc2b2b) & MASK;
}

/* Undoes rank_of(), with the multipliers' inverses. */
static u32 bucket_at(const struct qlb_candidate *candidate, u32 rank)
{
	u32 x = (rank * 0x93b83) & MASK;

	x = ((x ^ x >> HALF) * 0xc95 - candidate->seed[1]) & MASK;
	return (((x ^ x >> HALF) * 0x3e647) & MASK) ^ candidate->seed[0];
}

/* A tie goes to the earlier candidate. */
unsigned int qlb_ranking_winner(const struct qlb_ranking *ranking, u32 bucket)
{
	unsigned int i, at, winner = 0;
	u64 best = U64_MAX;

	for (i = 0; i < ranking->tier_count; i++) {
		const struct qlb_tier *tier = &ranking->tiers[i];
		u64 lead = U64_MAX, score;

		for (at = tier->first; at < tier->end; at++)
			lead = min(lead, (u64)rank_of(&ranking->candidates[at], bucket) << 32 | at);
		if (ranking->tier_count == 1)
			return lower_32_bits(lead);

		score = score_of(tier->cost, upper_32_bits(lead));
		if (score < best) {
			best = score;
			winner = lower_32_bits(lead);
		}
	}
	return winner;
}

/* Agrees with qlb_ranking_winner(), in any ranking that has them both. */
bool qlb_candidate_beats(const struct qlb_candidate *a, const struct qlb_candidate *b, u32 bucket)
{
	u64 of_a = rank_of(a, bucket), of_b = rank_of(b, bucket);

	if (a->weight != b->weight) {
		of_a = score_of(U32_MAX / a->weight, of_a);
		of_b = score_of(U32_MAX / b->weight, of_b);
	}
	return of_a != of_b ? of_a < of_b : qlb_candidate_compare(a, b) < 0;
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
static unsigned int fill_rank(const struct qlb_ranking *ranking, u16 *winners,
			      const struct qlb_tier *tier, u32 rank)
{
	unsigned int at, filled = 0;

	for (at = tier->first; at < tier->end; at++) {
		u16 *winner = &winners[bucket_at(&ranking->candidates[at], rank)];

		if (*winner == QLB_NOBODY) {
			*winner = at;
			filled++;
		}
	}
	return filled;
}

static bool fill_table(const struct qlb_ranking *ranking, u16 *winners, struct turn *heap,
		       const bool *stop)
{
	unsigned int i, turns = 0, empty = QLB_POOL_BUCKETS;

	memset16(winners, QLB_NOBODY, QLB_POOL_BUCKETS);
	for (i = ranking->tier_count; i--;) {
		heap[i] = (struct turn){ score_of(ranking->tiers[i].cost, 0), i };
		sift_down(heap, ranking->tier_count, i);
	}

	/*
	 * In order of score, so the first to reach a bucket wins it. Few tries hit
	 * one of the last empty buckets, so those are computed instead.
	 */
	while (empty > QLB_POOL_BUCKETS / ranking->count) {
		const struct qlb_tier *tier = &ranking->tiers[heap->tier];

		empty -= fill_rank(ranking, winners, tier, heap->rank);
		heap->score = score_of(tier->cost, ++heap->rank);
		sift_down(heap, ranking->tier_count, 0);
		if (READ_ONCE(*stop))
			return false;
		if (!(++turns % 64))
			cond_resched();
	}
	for (i = 0; i < QLB_POOL_BUCKETS; i++) {
		if (winners[i] == QLB_NOBODY) {
			winners[i] = qlb_ranking_winner(ranking, i);
			cond_resched();
		}
	}
	return true;
}

u16 *qlb_ranking_tabulate(const struct qlb_ranking *ranking, const bool *stop)
{
	u16 *winners = kvmalloc_array(QLB_POOL_BUCKETS, sizeof(*winners), GFP_KERNEL);
	struct turn *heap = kvcalloc(ranking->tier_count, sizeof(*heap), GFP_KERNEL);

	if (!winners || !heap || !fill_table(ranking, winners, heap, stop)) {
		kvfree(winners);
		winners = NULL;
	}
	kvfree(heap);
	return winners;
}

struct qlb_candidate qlb_candidate(const char *name, u16 weight, const void *value)
{
	u64 hash = siphash(name, strlen(name), &shared_key);

	return (struct qlb_candidate){ { hash & MASK, (hash >> 32) & MASK }, weight, value };
}

int qlb_candidate_compare(const void *left, const void *right)
{
	const struct qlb_candidate *a = left, *b = right;

	return a->weight - b->weight ?: (int)(a->seed[0] - b->seed[0]) ?:
	       (int)(a->seed[1] - b->seed[1]);
}

int qlb_ranking_alloc(struct qlb_ranking *ranking, unsigned int room)
{
	*ranking = (struct qlb_ranking){
		.candidates = kvmalloc_array(room, sizeof(*ranking->candidates), GFP_KERNEL),
		.tiers = kvmalloc_array(room, sizeof(*ranking->tiers), GFP_KERNEL),
	};
	return ranking->candidates && ranking->tiers ? 0 : -ENOMEM;
}

void qlb_ranking_finish(struct qlb_ranking *ranking)
{
	const struct qlb_candidate *candidates = ranking->candidates;
	struct qlb_tier *tier = NULL;
	unsigned int i;

	for (i = 0; i < ranking->count; i++) {
		if (!i || candidates[i].weight != candidates[i - 1].weight) {
			tier = &ranking->tiers[ranking->tier_count++];
			tier->first = i;
			tier->cost = U32_MAX / candidates[i].weight;
		}
		tier->end = i + 1;
	}
}

/* Also after qlb_ranking_alloc() has failed. */
void qlb_ranking_destroy(struct qlb_ranking *ranking)
{
	kvfree(ranking->tiers);
	kvfree(ranking->candidates);
}

u32 qlb_pool_bucket(const void *flow, size_t len)
{
	return siphash(flow, len, &shared_key) & MASK;
}
