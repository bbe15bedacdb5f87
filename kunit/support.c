// SPDX-License-Identifier: GPL-2.0-only

#include <linux/module.h>
#include <linux/slab.h>

#include "../module/core/pool.h"
#include "support.h"

static unsigned long seed = 1;
module_param(seed, ulong, 0444);
MODULE_PARM_DESC(seed, "for the property tests");

void seed_random(struct rnd_state *random)
{
	prandom_seed_state(random, seed);
}

struct bytes from_hex(struct kunit *test, const char *hex)
{
	struct bytes bytes = { .len = strlen(hex) / 2 };

	bytes.data = kunit_kmalloc(test, bytes.len, GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, bytes.data);
	KUNIT_ASSERT_EQ(test, hex2bin(bytes.data, hex, bytes.len), 0);
	return bytes;
}

u8 *exact_copy(struct kunit *test, const u8 *data, size_t len)
{
	u8 *copy = kmemdup(data, len, GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, copy);
	return copy;
}

static int __init start(void)
{
	qlb_pool_init();
	return 0;
}
module_init(start);

/* A module that has an init function can be unloaded only if it has this too. */
static void __exit stop(void)
{
}
module_exit(stop);

MODULE_DESCRIPTION("KUnit suites for qlb");
MODULE_LICENSE("GPL");
MODULE_IMPORT_NS(CRYPTO_INTERNAL);
