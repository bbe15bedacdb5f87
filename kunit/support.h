/* SPDX-License-Identifier: GPL-2.0-only */
/* The helpers that the KUnit suites share. */
#ifndef QLB_KUNIT_SUPPORT_H
#define QLB_KUNIT_SUPPORT_H

#include <kunit/test.h>
#include <linux/prandom.h>

struct bytes {
	u8 *data;
	size_t len;
};

/* Both allocate the exact length, so that KASAN sees any read past it. Free a copy. */
struct bytes from_hex(struct kunit *test, const char *hex);
u8 *exact_copy(struct kunit *test, const u8 *data, size_t len);

/* Seeded by the module's parameter, alike for each case. */
void seed_random(struct rnd_state *random);

static inline u32 random_below(struct rnd_state *random, u32 limit)
{
	return prandom_u32_state(random) % limit;
}

#define ASSERT_HOLDS(test, property, ...) \
	KUNIT_ASSERT_STREQ_MSG(test, (property) ?: "", "", __VA_ARGS__)

/* Where pools build their tables. */
extern struct workqueue_struct *test_workqueue;

#endif
