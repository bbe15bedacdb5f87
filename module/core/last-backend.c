// SPDX-License-Identifier: GPL-2.0-only
/*
 * The backend to which a tuple was last sent, for ICMP errors and for replies to
 * this host's own sockets. A hint is one word, and a later one may overwrite it.
 */

#include <linux/siphash.h>
#include <linux/slab.h>

#include "last-backend.h"

#define HINT_COUNT	65536

/* The upper half of a hint is a tag; the lower is that of the backend's reference. */
#define TAG_MASK	GENMASK_ULL(63, 32)

struct qlb_hints {
	siphash_key_t key;
	u64 *words;
};

struct qlb_hints *qlb_hints_new(void)
{
	struct qlb_hints *hints = kmalloc(sizeof(*hints), GFP_KERNEL);

	if (!hints)
		return NULL;

	hints->words = kvcalloc(HINT_COUNT, sizeof(*hints->words), GFP_KERNEL);
	if (!hints->words) {
		kfree(hints);
		return NULL;
	}
	get_random_bytes(&hints->key, sizeof(hints->key));
	return hints;
}

void qlb_hints_free(struct qlb_hints *hints)
{
	if (hints)
		kvfree(hints->words);
	kfree_sensitive(hints);
}

static u64 *find(struct qlb_hints *hints, const struct qlb_tuple *tuple, u64 *tag)
{
	u64 hash = siphash(tuple, sizeof(*tuple), &hints->key);

	*tag = hash & TAG_MASK;
	return &hints->words[hash % HINT_COUNT];
}

void qlb_hint_set(struct qlb_hints *hints, const struct qlb_tuple *tuple,
		  const struct qlb_backend *backend)
{
	u64 tag, *word = find(hints, tuple, &tag);
	u64 hint = tag | lower_32_bits(backend->ref);

	if (READ_ONCE(*word) != hint)
		WRITE_ONCE(*word, hint);
}

void qlb_hint_clear(struct qlb_hints *hints, const struct qlb_tuple *tuple)
{
	u64 tag, *word = find(hints, tuple, &tag);

	if ((READ_ONCE(*word) & TAG_MASK) == tag)
		WRITE_ONCE(*word, 0);
}

const struct qlb_backend *qlb_hint_get(struct qlb_hints *hints, const struct qlb_tuple *tuple,
				       const struct qlb_service *service)
{
	u64 tag, hint = READ_ONCE(*find(hints, tuple, &tag));
	const struct qlb_backend *backend = qlb_service_slot(service, hint);

	return backend && hint == (tag | lower_32_bits(backend->ref)) ? backend : NULL;
}
