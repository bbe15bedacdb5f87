/* SPDX-License-Identifier: GPL-2.0-only */
/* The backends among which the hash gives a new connection its own. */
#ifndef QLB_POOL_H
#define QLB_POOL_H

#include "ranking.h"

struct qlb_pool;
struct workqueue_struct;

struct qlb_pool_member {
	const char *name;
	u16 weight;		/* not zero */
	const void *value;
};

/* Tables are built on @workqueue. Call rcu_barrier() before destroying it. */
void qlb_pool_init(struct workqueue_struct *workqueue);

/*
 * Makes a pool of 1 to 65535 members. NULL means that memory ran out. @previous is the
 * pool that it will replace, or NULL; that affects its speed, and never its results.
 */
struct qlb_pool *qlb_pool_new(const struct qlb_pool_member *members, unsigned int count,
			      const struct qlb_pool *previous);

/* Both take NULL. The first may sleep; the second returns at once, and frees after RCU. */
void qlb_pool_free(struct qlb_pool *pool);
void qlb_pool_retire(struct qlb_pool *pool);

/* Both give the value of the member that wins @bucket; the second never uses a table. */
const void *qlb_pool_pick(const struct qlb_pool *pool, u32 bucket);
const void *qlb_pool_compute(const struct qlb_pool *pool, u32 bucket);
/*
 * The one that would win if the member with the value @left_out were not there. NULL if there is
 * none.
 */
const void *qlb_pool_compute_besides(const struct qlb_pool *pool, u32 bucket, const void *left_out);

#endif
