// SPDX-License-Identifier: GPL-2.0-only
/*
 * Packets per source and period, in fixed memory.
 *
 * Sources are told apart by a tag, so one is not charged for another's packets. A
 * newcomer displaces the lightest source of its set: a crowd makes the limiter
 * forget those who sent little, while a heavy sender stays.
 */

#include <linux/bitfield.h>
#include <linux/siphash.h>
#include <linux/slab.h>

#include "limiter.h"
#include "rules/settings.h"

#define SETS		16384
#define WAYS		4

#define TAG		GENMASK_ULL(63, 48)
#define COUNT		GENMASK_ULL(47, 32)
#define START		GENMASK_ULL(31, 0)

/* A count must be able to pass any limit. */
static_assert(QLB_ZERO_RTT_PACKETS_MAX < U16_MAX);

/* Past this, CPUs are racing over one source, which is then hardly within its limit. */
#define ATTEMPTS	8

struct qlb_limiter {
	siphash_key_t key;
	u64 (*sets)[WAYS];
};

struct qlb_limiter *qlb_limiter_new(void)
{
	struct qlb_limiter *limiter = kmalloc(sizeof(*limiter), GFP_KERNEL);

	if (!limiter)
		return NULL;

	limiter->sets = kvcalloc(SETS, sizeof(*limiter->sets), GFP_KERNEL);
	if (!limiter->sets) {
		kfree(limiter);
		return NULL;
	}
	get_random_bytes(&limiter->key, sizeof(limiter->key));
	return limiter;
}

void qlb_limiter_free(struct qlb_limiter *limiter)
{
	if (limiter)
		kvfree(limiter->sets);
	kfree_sensitive(limiter);
}

static unsigned int current_count(u64 word, unsigned long period)
{
	return (u32)(jiffies - FIELD_GET(START, word)) < period ? FIELD_GET(COUNT, word) : 0;
}

/* The source's own way, or else the one to give up for it. */
static u64 *choose_way(u64 *set, u64 tag, unsigned long period)
{
	unsigned int i, count, least = UINT_MAX;
	u64 *lightest = set;

	for (i = 0; i < WAYS; i++) {
		u64 word = READ_ONCE(set[i]);

		if ((word & TAG) == tag)
			return &set[i];
		count = current_count(word, period);
		if (count < least) {
			least = count;
			lightest = &set[i];
		}
	}
	return lightest;
}

/* Gives the new count. */
static unsigned int add(struct qlb_limiter *limiter, const struct qlb_endpoint *source, int packets,
			unsigned long period)
{
	/* Two words are all of an IPv4 address, and the /64 of an IPv6 one. */
	u64 hash = siphash_3u32(source->addr.all[0], source->addr.all[1], source->family,
				&limiter->key);
	u64 *set = limiter->sets[hash % SETS], tag = hash & TAG;
	unsigned int attempt;

	for (attempt = 0; attempt < ATTEMPTS; attempt++) {
		u64 *way = choose_way(set, tag, period);
		u64 old = READ_ONCE(*way), new;
		unsigned int count = (old & TAG) == tag ? current_count(old, period) : 0;

		new = tag | (count ? old & START : (u32)jiffies);
		if (!count && packets <= 0)
			return 0;
		count = clamp_t(int, count + packets, 0, FIELD_MAX(COUNT));
		new |= FIELD_PREP(COUNT, count);
		if (new == old || cmpxchg(way, old, new) == old)
			return count;
	}
	return UINT_MAX;
}

bool qlb_limiter_admit(struct qlb_limiter *limiter, const struct qlb_endpoint *source,
		       unsigned int packets, unsigned int limit, unsigned long period)
{
	return add(limiter, source, packets, period) <= limit;
}

void qlb_limiter_refund(struct qlb_limiter *limiter, const struct qlb_endpoint *source,
			unsigned int packets, unsigned long period)
{
	add(limiter, source, -(int)packets, period);
}
