// SPDX-License-Identifier: GPL-2.0-only
/* The table that tells whether an endpoint concerns qlb. */

#include <linux/slab.h>

#include "matcher.h"

/* Most lookups are of others' traffic, and should end at the first place. */
#define PLACES_PER_MATCH	4
#define PLACES_MIN		256U

int qlb_matcher_init(struct qlb_matcher *matcher, unsigned int capacity)
{
	unsigned int bits = order_base_2(max(capacity * PLACES_PER_MATCH, PLACES_MIN));

	matcher->shift = 64 - bits;
	matcher->mask = BIT(bits) - 1;
	matcher->places = kvcalloc(BIT(bits), sizeof(*matcher->places), GFP_KERNEL);
	matcher->matches = kvcalloc(capacity, sizeof(*matcher->matches), GFP_KERNEL);
	return matcher->places && matcher->matches ? 0 : -ENOMEM;
}

void qlb_matcher_destroy(struct qlb_matcher *matcher)
{
	kvfree(matcher->places);
	kvfree(matcher->matches);
}

static struct qlb_match **place_of(const struct qlb_matcher *matcher, const struct qlb_endpoint *key)
{
	return qlb_matcher_place(matcher, qlb_is_v6(key), key->addr.all, key->rest);
}

/* The match for @key, which has no role if it is new. The caller keeps to the capacity. */
struct qlb_match *qlb_matcher_add(struct qlb_matcher *matcher, const struct qlb_endpoint *key)
{
	struct qlb_match **place = place_of(matcher, key);

	if (!*place) {
		*place = &matcher->matches[matcher->count++];
		(*place)->key = *key;
		matcher->ports |= key->port ? BIT_ULL(ntohs(key->port) % 64) : 0;
	}
	return *place;
}

/* The match for @key, if it has one of @roles. */
const struct qlb_match *qlb_matcher_find(const struct qlb_matcher *matcher,
					 const struct qlb_endpoint *key, u32 roles)
{
	const struct qlb_match *match = *place_of(matcher, key);

	return match && match->roles & roles ? match : NULL;
}
