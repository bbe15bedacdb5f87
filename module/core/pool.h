/* SPDX-License-Identifier: GPL-2.0-only */
/* The weighted consistent hash that gives a new connection its backend. */
#ifndef QLB_POOL_H
#define QLB_POOL_H

#include <linux/types.h>

#define QLB_POOL_BUCKET_BITS	20
#define QLB_POOL_BUCKETS	(1U << QLB_POOL_BUCKET_BITS)

struct qlb_pool;

struct qlb_pool_member {
	const char *name;
	u16 weight;		/* not zero */
	const void *value;
};

void qlb_pool_init(void);

/* Makes a pool of 1 to 65535 members. NULL means that memory ran out. */
struct qlb_pool *qlb_pool_new(const struct qlb_pool_member *members, unsigned int count);
void qlb_pool_free(struct qlb_pool *pool);

/* Both give the value of the member that wins @bucket; the second never uses a table. */
const void *qlb_pool_pick(const struct qlb_pool *pool, u32 bucket);
const void *qlb_pool_compute(const struct qlb_pool *pool, u32 bucket);

/* The same on every balancer. */
u32 qlb_pool_bucket(const void *flow, size_t len);

#endif
