/* SPDX-License-Identifier: GPL-2.0-only */
/* The table that tells whether an endpoint concerns qlb, and in what role. */
#ifndef QLB_MATCH_H
#define QLB_MATCH_H

#include <linux/hash.h>

#include "rules/spans.h"
#include "tuple.h"

struct qlb_backend;
struct qlb_departure;
struct qlb_service;

enum qlb_role {
	QLB_ROLE_LISTENER	= BIT(0),
	QLB_ROLE_TRACKED	= BIT(1),	/* a backend whose replies conntrack translates */
	QLB_ROLE_STATELESS	= BIT(2),	/* a backend whose replies qlb translates */
	QLB_ROLE_HANDOFF	= BIT(3),	/* a backend whose replies nothing may translate */
	QLB_ROLE_GUARDED	= BIT(4),
	QLB_ROLE_DEPARTED	= BIT(5),	/* a former backend; its service may be NULL */
	/* The rest have an address alone as their key. */
	QLB_ROLE_REASSEMBLE	= BIT(6),
	QLB_ROLE_TUNNEL_END	= BIT(7),
	QLB_ROLE_VIP		= BIT(8),
	/* a backend's, whose traffic has to cross this host */
	QLB_ROLE_HIDDEN		= BIT(9),
	QLB_ROLE_SOURCE		= BIT(10),	/* listed for source NAT */
	QLB_ROLE_HAS_RANGES	= BIT(11),
	QLB_ROLE_NEIGHBOUR	= BIT(12),	/* a backend's, in direct mode */
	QLB_ROLES_ANY		= BIT(13) - 1,
	/* Beside its role: the match is for a range of ports, which begins at its key. */
	QLB_ROLE_RANGE		= BIT(13),
};

/* What an endpoint is to qlb. */
struct qlb_match {
	struct qlb_endpoint key;
	u16 roles;
	u16 last_port;	/* zero but for a range */
	const struct qlb_service *service;
	const struct qlb_backend *backend;
	const struct qlb_endpoint *listener;	/* the backend's, if it has only one */
	const struct qlb_service *guard;
	const struct qlb_departure *departure;
};

/* Room for what a range is to one of its ports. */
struct qlb_resolved {
	struct qlb_match match;
	struct qlb_endpoint listener;
};

/*
 * A hash table that is filled once. Packets cannot add to it, so a weak hash will do.
 * Ranges are kept beside it, and are looked at only if it has no answer.
 */
struct qlb_matcher {
	struct qlb_match **buckets;
	u32 mask;
	u8 shift;
	bool has_ranges;
	u64 ports;	/* a bit for the port of each key that has one, modulo 64 */
	unsigned int count;
	struct qlb_match *matches;
	struct qlb_spans ranges;
	struct qlb_spans guarded_ranges;	/* which may overlap the others */
	struct qlb_spans departed_ranges;	/* likewise */
};

/* Rules out most endpoints for less than a lookup. */
static inline bool qlb_matcher_may_hold(const struct qlb_matcher *matcher, __be16 port)
{
	return matcher->ports >> ntohs(port) % 64 & 1;
}

/* The bucket that holds an endpoint, given in parts, or else the free one where it belongs. */
static __always_inline struct qlb_match **qlb_matcher_bucket(const struct qlb_matcher *matcher,
							     bool v6, const u32 *addr, u32 rest)
{
	u64 word = addr[0] | (u64)rest << 32;
	const struct qlb_match *match;
	u64 bucket;

	if (v6) {
		word = word * GOLDEN_RATIO_64 + addr[1];
		word = word * GOLDEN_RATIO_64 + (addr[2] | (u64)addr[3] << 32);
	}
	bucket = ((word ^ word >> 29) * GOLDEN_RATIO_64) >> matcher->shift;

	while ((match = matcher->buckets[bucket])) {
		if (likely(match->key.rest == rest &&
			   (v6 ? ipv6_addr_equal(&match->key.addr.in6, (const void *)addr) :
				 match->key.addr.all[0] == addr[0])))
			break;
		bucket = (bucket + 1) & matcher->mask;
	}
	return &matcher->buckets[bucket];
}

int qlb_matcher_init(struct qlb_matcher *matcher, unsigned int capacity);
void qlb_matcher_destroy(struct qlb_matcher *matcher);
struct qlb_match *qlb_matcher_add(struct qlb_matcher *matcher, const struct qlb_endpoint *key);
const struct qlb_match *qlb_matcher_find(const struct qlb_matcher *matcher,
					 const struct qlb_endpoint *key, u32 roles);

/*
 * Ranges count towards the matcher's capacity too. Add them all, and then finish.
 * Departed ones may be added after that, and are then for the caller to sort.
 */
int qlb_matcher_init_ranges(struct qlb_matcher *matcher, unsigned int capacity,
			    unsigned int departed);
struct qlb_match *qlb_matcher_add_range(struct qlb_matcher *matcher,
					const struct qlb_endpoint *first, u16 last,
					enum qlb_role role);
void qlb_matcher_finish_ranges(struct qlb_matcher *matcher);
const struct qlb_match *qlb_matcher_find_range(const struct qlb_matcher *matcher,
					       const struct qlb_endpoint *key, u32 roles);

/* If @match is a range's, this gives a copy with @port in its key and listener. It may be NULL. */
const struct qlb_match *qlb_match_resolve(const struct qlb_match *match, __be16 port,
					  struct qlb_resolved *room);

#endif
