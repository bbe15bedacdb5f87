/* SPDX-License-Identifier: GPL-2.0-only */
/* A CID layout with its key and counters. */
#ifndef QLB_LAYOUT_H
#define QLB_LAYOUT_H

#include <linux/refcount.h>

#include "codec/cid.h"
#include "stats.h"

struct qlb_layout_stats {
	struct qlb_use use;
	u64 unknown_ids;
};

/* Shared by the versions of a service that have it. What packets read of it never changes. */
struct qlb_layout {
	struct qlb_cid_layout codec;
	struct qlb_layout_stats __percpu *stats;
	unsigned int index;	/* the first of its slots */

	refcount_t refs;
	bool named;		/* by a file */
	unsigned long used_earlier;	/* before the service was last started; or zero */
	u8 key[QLB_KEY_MAX];	/* only to tell whether a new layout is the same */
};

struct qlb_layout *qlb_layout_new(const struct qlb_cid_layout *codec, const u8 *key);
struct qlb_layout *qlb_layout_get(struct qlb_layout *layout);
void qlb_layout_put(struct qlb_layout *layout);
bool qlb_layout_equal(const struct qlb_layout *a, const struct qlb_layout *b);

#endif
