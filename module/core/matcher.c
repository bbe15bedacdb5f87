// SPDX-License-Identifier: GPL-2.0-only
/* The table that tells whether an endpoint concerns qlb. */

#include <linux/sched.h>
#include <linux/slab.h>

#include "matcher.h"

/* Most lookups are of others' traffic, and should end at the first bucket. */
#define PLACES_PER_MATCH	4
#define PLACES_MIN		256U

int qlb_matcher_init(struct qlb_matcher *matcher, unsigned int capacity)
{
	unsigned int bits = order_base_2(max(capacity * PLACES_PER_MATCH, PLACES_MIN));

	matcher->shift = 64 - bits;
	matcher->mask = BIT(bits) - 1;
	matcher->buckets = kvcalloc(BIT(bits), sizeof(*matcher->buckets), GFP_KERNEL);
	matcher->matches = kvcalloc(capacity, sizeof(*matcher->matches), GFP_KERNEL);
	return matcher->buckets && matcher->matches ? 0 : -ENOMEM;
}

void qlb_matcher_destroy(struct qlb_matcher *matcher)
{
	kvfree(matcher->buckets);
	kvfree(matcher->matches);
	qlb_spans_destroy(&matcher->ranges);
	qlb_spans_destroy(&matcher->guarded_ranges);
	qlb_spans_destroy(&matcher->departed_ranges);
}

static __always_inline struct qlb_match **bucket_of(const struct qlb_matcher *matcher,
						    const struct qlb_endpoint *key)
{
	return qlb_matcher_bucket(matcher, qlb_is_v6(key), key->addr.all, key->rest);
}

/* The match for @key, which has no role if it is new. The caller keeps to the capacity. */
struct qlb_match *qlb_matcher_add(struct qlb_matcher *matcher, const struct qlb_endpoint *key)
{
	struct qlb_match **bucket = bucket_of(matcher, key);

	if (!*bucket) {
		*bucket = &matcher->matches[matcher->count++];
		(*bucket)->key = *key;
		matcher->ports |= key->port ? BIT_ULL(ntohs(key->port) % 64) : 0;
	}
	return *bucket;
}

/* The match for @key, if it has one of @roles. */
const struct qlb_match *qlb_matcher_find(const struct qlb_matcher *matcher,
					 const struct qlb_endpoint *key, u32 roles)
{
	const struct qlb_match *match = *bucket_of(matcher, key);

	if (match && match->roles & roles)
		return match;
	return unlikely(matcher->has_ranges) && key->port ?
	       qlb_matcher_find_range(matcher, key, roles) : NULL;
}

int qlb_matcher_init_ranges(struct qlb_matcher *matcher, unsigned int capacity,
			    unsigned int departed)
{
	if (!capacity && !departed)
		return 0;
	return qlb_spans_init(&matcher->ranges, capacity) &&
	       qlb_spans_init(&matcher->guarded_ranges, capacity) &&
	       qlb_spans_init(&matcher->departed_ranges, departed) ? 0 : -ENOMEM;
}

static struct qlb_spans *list_for(struct qlb_matcher *matcher, enum qlb_role role)
{
	if (role == QLB_ROLE_DEPARTED)
		return &matcher->departed_ranges;
	return role == QLB_ROLE_GUARDED ? &matcher->guarded_ranges : &matcher->ranges;
}

static struct qlb_endpoint address_of(const struct qlb_endpoint *endpoint)
{
	return (struct qlb_endpoint){ .addr = endpoint->addr, .family = endpoint->family };
}

/* It takes two matches: the range's, and that of its address. */
struct qlb_match *qlb_matcher_add_range(struct qlb_matcher *matcher,
					const struct qlb_endpoint *first, u16 last,
					enum qlb_role role)
{
	struct qlb_match *match = &matcher->matches[matcher->count++];
	struct qlb_endpoint address = address_of(first);

	match->key = *first;
	match->last_port = last;
	match->roles = role | QLB_ROLE_RANGE;
	qlb_spans_add(list_for(matcher, role), first, last, match);
	qlb_matcher_add(matcher, &address)->roles |= QLB_ROLE_HAS_RANGES;
	matcher->has_ranges = true;
	matcher->ports = U64_MAX;
	return match;
}

/*
 * A backend's port that is in two ranges, or is in one and has a match too, serves several
 * listeners.
 */
void qlb_matcher_finish_ranges(struct qlb_matcher *matcher)
{
	struct qlb_spans *ranges = &matcher->ranges;
	const struct qlb_span *span, *other;
	struct qlb_match *match;

	if (!matcher->has_ranges)
		return;

	qlb_spans_sort(ranges);
	qlb_spans_sort(&matcher->guarded_ranges);
	for (span = ranges->list; span < ranges->list + ranges->count; span++) {
		other = qlb_span_overlapped(ranges, span);
		if (other) {
			((struct qlb_match *)span->object)->listener = NULL;
			((struct qlb_match *)other->object)->listener = NULL;
		}
	}
	for (match = matcher->matches; match < matcher->matches + matcher->count; match++) {
		if (!(match->roles & QLB_ROLE_RANGE) && match->listener &&
		    qlb_span_at(ranges, &match->key))
			match->listener = NULL;
		cond_resched();
	}
}

static const struct qlb_match *match_in(const struct qlb_spans *ranges,
					const struct qlb_endpoint *key)
{
	const struct qlb_span *span = qlb_span_at(ranges, key);

	return span ? span->object : NULL;
}

/* An endpoint that is in use has not departed, and a listener is not guarded. */
const struct qlb_match *qlb_matcher_find_range(const struct qlb_matcher *matcher,
					       const struct qlb_endpoint *key, u32 roles)
{
	struct qlb_endpoint address = address_of(key);
	const struct qlb_match *match = *bucket_of(matcher, &address);

	if (!match || !(match->roles & QLB_ROLE_HAS_RANGES))
		return NULL;

	match = match_in(&matcher->ranges, key);
	if (!match && roles & QLB_ROLE_DEPARTED && !*bucket_of(matcher, key))
		match = match_in(&matcher->departed_ranges, key);
	if (roles & QLB_ROLE_GUARDED && !(match && match->roles & QLB_ROLE_LISTENER))
		match = match_in(&matcher->guarded_ranges, key) ?: match;
	return match && match->roles & roles ? match : NULL;
}

const struct qlb_match *qlb_match_resolve(const struct qlb_match *match, __be16 port,
					  struct qlb_resolved *room)
{
	if (!match || !(match->roles & QLB_ROLE_RANGE))
		return match;

	room->match = *match;
	room->match.key.port = port;
	if (match->listener) {
		room->listener = *match->listener;
		room->listener.port = port;
		room->match.listener = &room->listener;
	}
	return &room->match;
}
