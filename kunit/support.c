// SPDX-License-Identifier: GPL-2.0-only
/* The test module itself, and the helpers that its suites share. */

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

struct workqueue_struct *test_workqueue;

static int __init start(void)
{
	test_workqueue = alloc_workqueue("qlb-kunit", WQ_UNBOUND, 0);
	if (!test_workqueue)
		return -ENOMEM;
	qlb_pool_init(test_workqueue);
	return 0;
}
module_init(start);

static void __exit stop(void)
{
	destroy_workqueue(test_workqueue);
}
module_exit(stop);

MODULE_DESCRIPTION("KUnit suites for qlb");
MODULE_LICENSE("GPL");
MODULE_IMPORT_NS(CRYPTO_INTERNAL);
