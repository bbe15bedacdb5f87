// SPDX-License-Identifier: GPL-2.0-only
/*
 * Picking what to evict from a full hash table. An exact order of use would need a
 * list that every packet writes to. Neighbouring buckets are a random sample instead.
 */

#include <linux/random.h>
#include <linux/rhashtable.h>

#include "sample.h"

/* The search ends at whichever of these comes first. */
#define BUCKETS_MAX	256U
#define ENTRIES_MAX	64
#define CANDIDATES_MAX	8

struct rhash_head *qlb_sample_least(struct rhashtable *table, qlb_worth_fn *worth, const void *data)
{
	struct bucket_table *buckets = rht_dereference_rcu(table->tbl, table);
	unsigned int i, first = get_random_u32(), entries = 0, candidates = 0;
	struct rhash_head *node, *victim = NULL;
	u64 value, least = QLB_SAMPLE_KEEP;

	for (i = 0; i < min(buckets->size, BUCKETS_MAX); i++) {
		unsigned int bucket = (first + i) & (buckets->size - 1);

		rht_for_each_rcu(node, buckets, bucket) {
			value = worth(node, data);
			entries++;
			candidates += value != QLB_SAMPLE_KEEP;
			if (value < least) {
				least = value;
				victim = node;
			}
		}
		if (entries >= ENTRIES_MAX || candidates >= CANDIDATES_MAX)
			break;
	}
	return victim;
}
