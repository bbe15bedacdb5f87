// SPDX-License-Identifier: GPL-2.0-only
/* The weighted consistent hash. A pool of over 128 members comes to use a table. */

#include "../module/core/pool.h"
#include "support.h"

#define MEMBERS_MAX 300

struct fixture {
	struct qlb_pool_member members[MEMBERS_MAX];
	char names[MEMBERS_MAX][8];
	unsigned int wins[MEMBERS_MAX];
};

static int init_members(struct kunit *test)
{
	struct fixture *f = kunit_kzalloc(test, sizeof(*f), GFP_KERNEL);
	unsigned int i;

	if (!f)
		return -ENOMEM;
	for (i = 0; i < MEMBERS_MAX; i++) {
		snprintf(f->names[i], sizeof(f->names[i]), "be%u", i);
		f->members[i] = (struct qlb_pool_member){ f->names[i], 1, &f->wins[i] };
	}
	test->priv = f;
	return 0;
}

static void put_pool(void *pool)
{
	qlb_pool_free(pool);
}

static struct qlb_pool *make_successor(struct kunit *test, unsigned int first, unsigned int count,
				       const struct qlb_pool *previous)
{
	struct fixture *f = test->priv;
	struct qlb_pool *pool = qlb_pool_new(f->members + first, count, previous);

	KUNIT_ASSERT_NOT_NULL(test, pool);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, put_pool, pool), 0);
	return pool;
}

static struct qlb_pool *make_pool(struct kunit *test, unsigned int first, unsigned int count)
{
	return make_successor(test, first, count, NULL);
}

/* Picks often enough for a table to be ordered. */
static void order_table(const struct qlb_pool *pool)
{
	unsigned int bucket;

	for (bucket = 0; bucket < 2100; bucket++)
		qlb_pool_pick(pool, bucket);
}

static void await_table(const struct qlb_pool *pool)
{
	order_table(pool);
	flush_workqueue(test_workqueue);
}

/* Clients with consecutive addresses and a few ports: the least random tuples there are. */
static u32 bucket_of_client(u32 client)
{
	const __be32 tuple[] = { cpu_to_be32(0xc0000200 + client / 4), cpu_to_be32(client % 4) };

	return qlb_pool_bucket(tuple, sizeof(tuple));
}

static void expect_only_its_tuples_move(struct kunit *test, unsigned int count)
{
	struct qlb_pool *before = make_pool(test, 0, count), *after = make_pool(test, 1, count - 1);
	struct fixture *f = test->priv;
	unsigned int client, freed = 0, moved = 0;

	for (client = 0; client < 5000; client++) {
		u32 bucket = bucket_of_client(client);
		const void *was = qlb_pool_pick(before, bucket);

		if (was == f->members[0].value)
			freed++;
		else
			moved += was != qlb_pool_pick(after, bucket);
	}
	kunit_info(test, "%u of %u others' tuples moved\n", moved, client - freed);
	KUNIT_EXPECT_GT(test, freed, 0);
	KUNIT_EXPECT_EQ(test, moved, 0);
}

static void removing_one_of_100_moves_no_others(struct kunit *test)
{
	expect_only_its_tuples_move(test, 100);
}

static void giving_up_the_table_moves_no_others(struct kunit *test)
{
	expect_only_its_tuples_move(test, 129);
}

static void expect_shares(struct kunit *test, unsigned int count, unsigned int samples)
{
	struct fixture *f = test->priv;
	unsigned int i, total = 0, worst = 0;

	for (i = 0; i < count; i++)
		total += f->members[i].weight;
	for (i = 0; i < count; i++) {
		int due = div_u64((u64)samples * f->members[i].weight, total);

		worst = max(worst, abs((int)f->wins[i] - due) * 1000U / due);
	}
	kunit_info(test, "the worst share is off by %u.%u%%\n", worst / 10, worst % 10);
	KUNIT_EXPECT_LT(test, worst, 50);
}

static void shares_of_tuples_follow_weights(struct kunit *test)
{
	static const u16 weights[] = { 1, 1, 2, 3, 5 };
	struct fixture *f = test->priv;
	struct qlb_pool *pool;
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(weights); i++)
		f->members[i].weight = weights[i];
	pool = make_pool(test, 0, ARRAY_SIZE(weights));
	for (i = 0; i < 100000; i++)
		++*(unsigned int *)qlb_pool_pick(pool, bucket_of_client(i));
	expect_shares(test, ARRAY_SIZE(weights), i);
}

static void shares_of_a_table_follow_weights(struct kunit *test)
{
	struct fixture *f = test->priv;
	struct qlb_pool *pool;
	unsigned int i;

	for (i = 0; i < 130; i++)
		f->members[i].weight = 2 + i % 2;
	pool = make_pool(test, 0, 130);
	await_table(pool);
	for (i = 0; i < QLB_POOL_BUCKETS; i++)
		++*(unsigned int *)qlb_pool_pick(pool, i);
	expect_shares(test, 130, i);
}

static void expect_picks_as_computed(struct kunit *test, const struct qlb_pool *pool,
				     struct rnd_state *random, unsigned int samples)
{
	while (samples--) {
		u32 bucket = random_below(random, QLB_POOL_BUCKETS);

		KUNIT_ASSERT_PTR_EQ(test, qlb_pool_pick(pool, bucket),
				    qlb_pool_compute(pool, bucket));
	}
}

static void tables_agree_with_computing(struct kunit *test)
{
	struct fixture *f = test->priv;
	struct rnd_state random;
	struct qlb_pool *pool;
	unsigned int i;

	seed_random(&random);
	for (i = 0; i < MEMBERS_MAX; i++)
		f->members[i].weight = 1 + 1000 * random_below(&random, 8);
	pool = make_pool(test, 0, 200);
	await_table(pool);
	expect_picks_as_computed(test, pool, &random, 3000);

	/* These borrow that table, as members go, come and change their weights. */
	for (i = 1; i <= 10; i++) {
		f->members[100 + i].weight += 500;
		pool = make_successor(test, 5 * i, 200 + i, pool);
		expect_picks_as_computed(test, pool, &random, 1000);
	}
}

static void a_build_outlives_its_pool(struct kunit *test)
{
	struct qlb_pool *first = make_pool(test, 0, 200), *second;
	struct rnd_state random;

	seed_random(&random);
	order_table(first);
	second = make_successor(test, 20, 200, first);
	kunit_release_action(test, put_pool, first);
	expect_picks_as_computed(test, second, &random, 300);
	flush_workqueue(test_workqueue);
	expect_picks_as_computed(test, second, &random, 1000);

	/* This one's is cancelled when the test ends. */
	order_table(make_pool(test, 0, 200));
}

static void order_of_members_does_not_matter(struct kunit *test)
{
	struct qlb_pool *forward = make_pool(test, 0, 10), *backward;
	struct fixture *f = test->priv;
	unsigned int i;

	for (i = 0; i < 5; i++)
		swap(f->members[i], f->members[9 - i]);
	backward = make_pool(test, 0, 10);
	for (i = 0; i < 3000; i++)
		KUNIT_ASSERT_PTR_EQ(test, qlb_pool_pick(forward, bucket_of_client(i)),
				    qlb_pool_pick(backward, bucket_of_client(i)));
}

static struct kunit_case cases[] = {
	KUNIT_CASE_SLOW(removing_one_of_100_moves_no_others),
	KUNIT_CASE_SLOW(giving_up_the_table_moves_no_others),
	KUNIT_CASE_SLOW(shares_of_tuples_follow_weights),
	KUNIT_CASE_SLOW(shares_of_a_table_follow_weights),
	KUNIT_CASE_SLOW(tables_agree_with_computing),
	KUNIT_CASE_SLOW(a_build_outlives_its_pool),
	KUNIT_CASE(order_of_members_does_not_matter),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-pool",
	.init = init_members,
	.test_cases = cases,
};

kunit_test_suite(suite);
