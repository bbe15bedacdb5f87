// SPDX-License-Identifier: GPL-2.0-only
/* The rules that choose a backend, and that the short cuts past them give the same. */

#include "flows-support.h"

#define CID_LEN	8

struct packet {
	unsigned int client;
	enum qlb_quic_type type;
	u8 cid;					/* each of its bytes */
	const struct qlb_backend *named;	/* by its server ID */
};

struct outcome {
	int backend;	/* its number, or -1 */
	enum qlb_rule rule;
	enum qlb_step step;
	bool in_doubt;
	bool steady;	/* the short cut would have been taken */
};

static const struct qlb_layout any_layout;

/* Deciding must leave these as they were. */
static u64 changes(const struct table *t)
{
	u64 sum = atomic_read(&t->flows->table.nelems);
	int event;

	for (event = 0; event < QLB_EVENT_COUNT; event++)
		sum += events(t, event);
	return sum;
}

static struct outcome choose(struct kunit *test, struct packet packet, bool commit)
{
	struct qlb_tuple tuple = request_of(packet.client, IPPROTO_UDP);
	u8 datagram[1 + QLB_CID_MAX] = { 0x40 };
	struct table *t = test->priv;
	struct qlb_quic_header header = {
		datagram + 1, packet.type == QLB_QUIC_SHORT ? QLB_CID_MAX : CID_LEN, packet.type
	};
	const struct qlb_id_bucket bucket = {
		.backend = packet.named, .last_used = &t->traffic->last_sent
	};
	struct qlb_plan *plan = kunit_kzalloc(test, sizeof(*plan), GFP_KERNEL);
	const struct qlb_backend *steady = NULL;
	struct qlb_flow before = {}, after = {}, *flow;
	u64 changes_before = changes(t);
	enum qlb_rule steady_rule;

	KUNIT_ASSERT_NOT_NULL(test, plan);
	memset(datagram + 1, packet.cid, CID_LEN);
	qlb_plan_init(plan, &t->service, &tuple, header,
		      (struct qlb_decoded){ packet.named ? &any_layout : NULL, &bucket });
	rcu_read_lock();
	flow = qlb_flow_of_tuple(t->flows, &tuple);
	if (flow)
		memcpy(&before, flow, offsetof(struct qlb_flow, account));
	if (packet.type == QLB_QUIC_SHORT && qlb_decide_steady(plan))
		steady = plan->backend;
	steady_rule = plan->rule;
	qlb_decide(plan);
	if (flow)
		memcpy(&after, flow, offsetof(struct qlb_flow, account));
	KUNIT_EXPECT_MEMEQ(test, &before, &after, sizeof(before));
	KUNIT_EXPECT_EQ(test, changes(t), changes_before);
	if (commit)
		qlb_commit_plan(plan);
	rcu_read_unlock();

	if (steady) {
		KUNIT_EXPECT_PTR_EQ(test, steady, plan->backend);
		KUNIT_EXPECT_EQ(test, steady_rule, plan->rule);
		KUNIT_EXPECT_FALSE(test, plan->in_doubt);
	}
	return (struct outcome){
		plan->backend ? plan->backend - t->backends : -1, plan->rule, plan->step,
		plan->in_doubt, steady
	};
}

static struct outcome expect_choice(struct kunit *test, struct packet packet, int backend,
				    enum qlb_rule rule)
{
	struct outcome outcome = choose(test, packet, true);

	KUNIT_EXPECT_EQ(test, outcome.backend, backend);
	KUNIT_EXPECT_EQ(test, outcome.rule, rule);
	return outcome;
}

/* A whole handshake with the second backend, where the hash would give the first. Its CID is 1. */
static void connect(struct kunit *test, unsigned int client)
{
	struct table *t = test->priv;

	expect_choice(test, (struct packet){ client, QLB_QUIC_INITIAL, 9, &t->backends[1] }, 1,
		      QLB_RULE_DECODED);
	expect_choice(test, (struct packet){ client, QLB_QUIC_HANDSHAKE, 1 }, 1, QLB_RULE_PINNED);
	expect_choice(test, (struct packet){ client, QLB_QUIC_SHORT, 1 }, 1, QLB_RULE_PINNED);
}

static void age_pin(struct table *t, unsigned int client, u32 time)
{
	struct qlb_tuple tuple = request_of(client, IPPROTO_UDP);

	rcu_read_lock();
	age(&qlb_flow_of_tuple(t->flows, &tuple)->pin, time);
	rcu_read_unlock();
}

static void a_server_id_outranks_a_pin(struct kunit *test)
{
	struct table *t = test->priv;

	connect(test, 1);
	expect_choice(test, (struct packet){ 1, QLB_QUIC_SHORT, 2, &t->backends[2] }, 2,
		      QLB_RULE_DECODED);
	expect_choice(test, (struct packet){ 2, QLB_QUIC_SHORT, 2, &t->backends[2] }, 2,
		      QLB_RULE_DECODED);
	KUNIT_EXPECT_EQ(test, qlb_quota_count(&t->service, QLB_HELD_PINS), 1);
	KUNIT_EXPECT_EQ(test, qlb_quota_count(&t->service, QLB_HANDSHAKE_PINS), 0);
}

static void only_a_proven_cid_takes_the_short_cut(struct kunit *test)
{
	struct packet known = { 1, QLB_QUIC_SHORT, 1 }, other = { 1, QLB_QUIC_SHORT, 2 };
	struct packet stray = { 2, QLB_QUIC_SHORT, 1 };
	int round;

	connect(test, 1);
	for (round = 0; round < 3; round++) {
		KUNIT_EXPECT_TRUE(test, expect_choice(test, known, 1, QLB_RULE_PINNED).steady);
		KUNIT_EXPECT_TRUE(test, expect_choice(test, other, 1, QLB_RULE_PINNED).in_doubt);
		KUNIT_EXPECT_TRUE(test,
				  expect_choice(test, stray, 0,
						round ? QLB_RULE_PINNED :
							QLB_RULE_HASHED).in_doubt);
	}
}

static void a_pin_lasts_as_long_as_its_server_waits(struct kunit *test)
{
	struct packet packet = { 1, QLB_QUIC_SHORT, 1 };
	struct table *t = test->priv;

	t->backends[1].verdict.idle_timeout = 3 * LONG_TIME;
	connect(test, 1);
	age_pin(t, 1, 2 * LONG_TIME);
	t->backends[1].verdict.idle_timeout = 0;
	expect_choice(test, packet, 1, QLB_RULE_PINNED);
	age_pin(t, 1, LONG_TIME);
	expect_choice(test, packet, 0, QLB_RULE_HASHED);
}

static void a_new_reference_voids_a_pin(struct kunit *test)
{
	struct table *t = test->priv;

	connect(test, 1);
	t->backends[1].ref += 100 << QLB_BACKEND_NUMBER_BITS;
	expect_choice(test, (struct packet){ 1, QLB_QUIC_SHORT, 1 }, 0, QLB_RULE_HASHED);
}

static void a_new_connection_leaves_a_draining_backend(struct kunit *test)
{
	struct table *t = test->priv;

	connect(test, 1);
	t->backends[1].set.state = QLB_STATE_DRAINING;
	expect_choice(test, (struct packet){ 1, QLB_QUIC_INITIAL, 8 }, 0, QLB_RULE_HASHED);
	expect_choice(test, (struct packet){ 1, QLB_QUIC_HANDSHAKE, 2 }, 0, QLB_RULE_PINNED);
	expect_choice(test, (struct packet){ 1, QLB_QUIC_SHORT, 2 }, 0, QLB_RULE_PINNED);
	expect_choice(test, (struct packet){ 1, QLB_QUIC_SHORT, 1 }, 1, QLB_RULE_PINNED);
}

static void a_learned_cid_follows_its_client(struct kunit *test)
{
	struct table *t = test->priv;

	t->service.set.cid_length = CID_LEN;
	t->service.set.learn = true;
	connect(test, 1);
	expect_choice(test, (struct packet){ 2, QLB_QUIC_SHORT, 1 }, 1, QLB_RULE_LEARNED);
	expect_choice(test, (struct packet){ 2, QLB_QUIC_SHORT, 1 }, 1, QLB_RULE_PINNED);
	expect_choice(test, (struct packet){ 3, QLB_QUIC_SHORT, 2 }, 0, QLB_RULE_HASHED);
}

static void a_plan_that_is_not_committed_changes_nothing(struct kunit *test)
{
	struct packet initial = { 1, QLB_QUIC_INITIAL, 9 };
	struct table *t = test->priv;

	KUNIT_EXPECT_EQ(test, choose(test, initial, false).step, QLB_MAKE_PIN);
	KUNIT_EXPECT_EQ(test, atomic_read(&t->flows->table.nelems), 0);

	connect(test, 1);
	t->backends[1].set.state = QLB_STATE_DRAINING;
	KUNIT_EXPECT_EQ(test, choose(test, initial, false).step, QLB_MOVE_PIN);
	KUNIT_EXPECT_EQ(test, choose(test, (struct packet){ 1, QLB_QUIC_SHORT, 1 }, true).step,
			QLB_FOLLOW_PIN);
	KUNIT_EXPECT_EQ(test, choose(test, initial, true).step, QLB_MOVE_PIN);
	KUNIT_EXPECT_EQ(test, choose(test, (struct packet){ 1, QLB_QUIC_SHORT, 1 }, true).step,
			QLB_FOLLOW_CID_PIN);
}

static void a_pin_stays_if_its_cids_find_no_room(struct kunit *test)
{
	struct qlb_tuple tuple = request_of(1, IPPROTO_UDP);
	struct table *t = test->priv;

	connect(test, 1);
	t->service.set.pin_limit = 1;
	t->backends[1].set.state = QLB_STATE_DRAINING;
	expect_choice(test, (struct packet){ 1, QLB_QUIC_INITIAL, 8 }, 1, QLB_RULE_PINNED);
	t->backends[1].verdict.health = QLB_HEALTH_UNHEALTHY;
	t->backends[1].verdict.unhealthy_since = jiffies;
	rcu_read_lock();
	qlb_flow_of_tuple(t->flows, &tuple)->notes.handshake_end = 0;
	rcu_read_unlock();
	expect_choice(test, (struct packet){ 1, QLB_QUIC_INITIAL, 7 }, 0, QLB_RULE_HASHED);
}

static void a_chance_server_id_does_not_open_a_closed_backend(struct kunit *test)
{
	struct table *t = test->priv;
	const struct qlb_backend *named = &t->backends[2];

	t->backends[2].set.state = QLB_STATE_DRAINING;
	expect_choice(test, (struct packet){ 1, QLB_QUIC_INITIAL, 9, named }, 2, QLB_RULE_DECODED);
	t->backends[2].closed_since -= t->service.handshake_timeout;
	expect_choice(test, (struct packet){ 2, QLB_QUIC_INITIAL, 9, named }, 0, QLB_RULE_HASHED);
	expect_choice(test, (struct packet){ 3, QLB_QUIC_HANDSHAKE, 9, named }, 2,
		      QLB_RULE_DECODED);
}

static void tcp_stays_until_its_backend_closes_and_it_reopens(struct kunit *test)
{
	struct qlb_tuple tuple = request_of(1, IPPROTO_TCP);
	struct table *t = test->priv;
	const struct qlb_backend *hashed = &t->backends[0], *own = &t->backends[1];

	rcu_read_lock();
	KUNIT_EXPECT_PTR_EQ(test, qlb_choose_tcp(&t->service, &tuple, QLB_SEGMENT_DATA, own), own);
	KUNIT_EXPECT_PTR_EQ(test, qlb_choose_tcp(&t->service, &tuple, QLB_SEGMENT_SYN, NULL), own);
	t->backends[1].set.state = QLB_STATE_DRAINING;
	KUNIT_EXPECT_PTR_EQ(test, qlb_choose_tcp(&t->service, &tuple, QLB_SEGMENT_ACK, NULL), own);
	KUNIT_EXPECT_PTR_EQ(test, qlb_choose_tcp(&t->service, &tuple, QLB_SEGMENT_SYN, NULL),
			    hashed);
	rcu_read_unlock();
}

static struct kunit_case cases[] = {
	KUNIT_CASE(a_server_id_outranks_a_pin),
	KUNIT_CASE(only_a_proven_cid_takes_the_short_cut),
	KUNIT_CASE(a_pin_lasts_as_long_as_its_server_waits),
	KUNIT_CASE(a_new_reference_voids_a_pin),
	KUNIT_CASE(a_new_connection_leaves_a_draining_backend),
	KUNIT_CASE(a_learned_cid_follows_its_client),
	KUNIT_CASE(a_plan_that_is_not_committed_changes_nothing),
	KUNIT_CASE(a_pin_stays_if_its_cids_find_no_room),
	KUNIT_CASE(a_chance_server_id_does_not_open_a_closed_backend),
	KUNIT_CASE(tcp_stays_until_its_backend_closes_and_it_reopens),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-choose",
	.suite_init = tables_init,
	.suite_exit = tables_exit,
	.init = table_init,
	.exit = table_exit,
	.test_cases = cases,
};

kunit_test_suite(suite);
