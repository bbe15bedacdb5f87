// SPDX-License-Identifier: GPL-2.0-only
/*
 * The backend to which each tuple was last sent. It steers ICMP errors, which quote
 * no usable CID. Each memo is one word, so no lock is needed, and another tuple's may
 * overwrite it.
 */

#include <linux/siphash.h>
#include <linux/slab.h>

#include "last-backend.h"

#define MEMOS		65536

/* The upper half of a memo is a tag; the lower is that of the backend's reference. */
#define TAG_MASK	GENMASK_ULL(63, 32)
/* No backend has this number. */
#define DIRECT		U32_MAX

struct qlb_last_backends {
	siphash_key_t key;
	u64 *words;
};

struct qlb_last_backends *qlb_last_backends_new(void)
{
	struct qlb_last_backends *cache = kmalloc(sizeof(*cache), GFP_KERNEL);

	if (!cache)
		return NULL;

	cache->words = kvcalloc(MEMOS, sizeof(*cache->words), GFP_KERNEL);
	if (!cache->words) {
		kfree(cache);
		return NULL;
	}
	get_random_bytes(&cache->key, sizeof(cache->key));
	return cache;
}

void qlb_last_backends_free(struct qlb_last_backends *cache)
{
	if (cache)
		kvfree(cache->words);
	kfree_sensitive(cache);
}

static u64 *find(struct qlb_last_backends *cache, const struct qlb_tuple *tuple, u64 *tag)
{
	u64 hash = siphash(tuple, sizeof(*tuple), &cache->key);

	*tag = hash & TAG_MASK;
	return &cache->words[hash % MEMOS];
}

static void set(struct qlb_last_backends *cache, const struct qlb_tuple *tuple, u32 value)
{
	u64 tag, *word = find(cache, tuple, &tag);

	if (READ_ONCE(*word) != (tag | value))
		WRITE_ONCE(*word, tag | value);
}

void qlb_last_backend_set(struct qlb_last_backends *cache, const struct qlb_tuple *tuple,
			  const struct qlb_backend *backend)
{
	set(cache, tuple, lower_32_bits(backend->ref));
}

const struct qlb_backend *qlb_last_backend(struct qlb_last_backends *cache,
					   const struct qlb_tuple *tuple,
					   const struct qlb_service *service)
{
	u64 tag, memo = READ_ONCE(*find(cache, tuple, &tag));
	const struct qlb_backend *backend = qlb_backend_by_number(service, memo);

	return backend && memo == (tag | lower_32_bits(backend->ref)) ? backend : NULL;
}

void qlb_note_direct(struct qlb_last_backends *cache, const struct qlb_tuple *tuple)
{
	set(cache, tuple, DIRECT);
}

bool qlb_is_direct(struct qlb_last_backends *cache, const struct qlb_tuple *tuple)
{
	u64 tag, memo = READ_ONCE(*find(cache, tuple, &tag));

	return memo == (tag | DIRECT);
}
