/* SPDX-License-Identifier: GPL-2.0-only */
/* The weighted consistent hash itself: which of some candidates wins a bucket. */
#ifndef QLB_CORE_RANKING_H
#define QLB_CORE_RANKING_H

#include <linux/types.h>

#define QLB_POOL_BUCKET_BITS	20
#define QLB_POOL_BUCKETS	(1U << QLB_POOL_BUCKET_BITS)

/* No candidate has this index. */
#define QLB_NOBODY		U16_MAX

struct qlb_candidate {
	u32 seed[2];		/* of its permutation of the buckets */
	u16 weight;
	const void *value;
};

struct qlb_tier;

struct qlb_ranking {
	unsigned int count, tier_count;
	struct qlb_candidate *candidates;	/* in the order of qlb_candidate_compare() */
	struct qlb_tier *tiers;
};

void qlb_ranking_init(void);

struct qlb_candidate qlb_candidate(const char *name, u16 weight, const void *value);
/* Zero if the two fare alike in every bucket. */
int qlb_candidate_compare(const void *left, const void *right);
bool qlb_candidate_beats(const struct qlb_candidate *a, const struct qlb_candidate *b, u32 bucket);

/* Makes room for @room candidates. Add them in order, and then call qlb_ranking_finish(). */
int qlb_ranking_alloc(struct qlb_ranking *ranking, unsigned int room);
void qlb_ranking_finish(struct qlb_ranking *ranking);
void qlb_ranking_destroy(struct qlb_ranking *ranking);

/* The winner's index. It looks at every candidate, of which there must be one. */
unsigned int qlb_ranking_winner(const struct qlb_ranking *ranking, u32 bucket);

/* Every bucket's winner, for kvfree(). NULL if memory ran out, or once *@stop is true. */
u16 *qlb_ranking_tabulate(const struct qlb_ranking *ranking, const bool *stop);

/* The same on every balancer. */
u32 qlb_pool_bucket(const void *flow, size_t len);

#endif
