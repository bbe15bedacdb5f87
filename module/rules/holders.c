// SPDX-License-Identifier: GPL-2.0-only
/* A scratch table of who holds each address or server ID. */

#include "environment.h"
#include "holders.h"

#define SPREAD		0x9e3779b97f4a7c15ULL
#define KEYS_PER_BREAK	1024

bool qlb_holders_init(struct qlb_holders *table, size_t capacity)
{
	size_t buckets = 2;

	while (buckets < 2 * capacity)
		buckets *= 2;
	table->count = 0;
	table->mask = buckets - 1;
	table->buckets = allocate(buckets, sizeof(*table->buckets));
	table->holders = allocate(capacity + 1, sizeof(*table->holders));
	return table->buckets && table->holders;
}

void qlb_holders_destroy(struct qlb_holders *table)
{
	kvfree(table->buckets);
	kvfree(table->holders);
}

static u64 mix(u64 hash, const u8 *bytes)
{
	hash = (hash ^ qlb_load_word(bytes)) * SPREAD;
	return hash ^ hash >> 32;
}

struct qlb_holder *qlb_holder_of(struct qlb_holders *table, const void *key, size_t len)
{
	u8 padded[QLB_HOLDER_KEY_LEN] = {};
	struct qlb_holder *holder;
	u32 bucket;

	memcpy(padded, key, len);
	bucket = mix(mix(mix(0, padded), padded + 8), padded + sizeof(padded) - 8) * SPREAD >> 32;
	for (bucket &= table->mask; table->buckets[bucket]; bucket = (bucket + 1) & table->mask) {
		holder = &table->holders[table->buckets[bucket] - 1];
		if (!memcmp(holder->key, padded, sizeof(padded)))
			return holder;
	}

	holder = &table->holders[table->count++];
	table->buckets[bucket] = table->count;
	memcpy(holder->key, padded, sizeof(padded));
	if (!(table->count % KEYS_PER_BREAK))
		cond_resched();
	return holder;
}
