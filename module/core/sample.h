/* SPDX-License-Identifier: GPL-2.0-only */
/* Picking what to evict from a full hash table, by looking at a few of its entries. */
#ifndef QLB_CORE_SAMPLE_H
#define QLB_CORE_SAMPLE_H

#include <linux/limits.h>
#include <linux/rhashtable-types.h>

/* The worth of an entry that must stay. */
#define QLB_SAMPLE_KEEP	U64_MAX

typedef u64 qlb_worth_fn(const struct rhash_head *node, const void *data);

/* Under RCU. Gives the sample's entry of least worth, or NULL if all of it must stay. */
struct rhash_head *qlb_sample_least(struct rhashtable *table, qlb_worth_fn *worth,
				    const void *data);

#endif
