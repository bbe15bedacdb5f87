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
	bool in_doubt;
	bool steady;	/* the short cut would have been taken */
};

static struct outcome choose(struct kunit *test, struct packet packet, const char **outcomes)
{
	struct qlb_tuple tuple = request_of(packet.client, IPPROTO_UDP);
	const struct qlb_backend *backend, *steady = NULL;
	u8 datagram[1 + QLB_CID_MAX] = { 0x40 };
	struct table *t = test->priv;
	struct qlb_choice choice = {
		.service = &t->service,
		.tuple = &tuple,
		.header = { datagram + 1, packet.type == QLB_QUIC_SHORT ? QLB_CID_MAX : CID_LEN, packet.type },
		.decoded.backend = packet.named,
		.outcomes = outcomes,
	};
	struct qlb_flow *flow;

	memset(datagram + 1, packet.cid, CID_LEN);
	rcu_read_lock();
	if (packet.type == QLB_QUIC_SHORT && !packet.named)
		steady = qlb_steady_pin(&t->service, &tuple, datagram, &flow);
	backend = qlb_choose(&choice);
	rcu_read_unlock();

	if (steady) {
		KUNIT_EXPECT_PTR_EQ(test, steady, backend);
		KUNIT_EXPECT_FALSE(test, choice.in_doubt);
	}
	return (struct outcome){ backend ? backend - t->backends : -1, choice.rule, choice.in_doubt, steady };
}

static struct outcome expect_choice(struct kunit *test, struct packet packet, int backend, enum qlb_rule rule)
{
	struct outcome outcome = choose(test, packet, NULL);

	KUNIT_EXPECT_EQ(test, outcome.backend, backend);
	KUNIT_EXPECT_EQ(test, outcome.rule, rule);
	return outcome;
}

/* A whole handshake with the second backend, where the hash would give the first. Its CID is 1. */
static void connect(struct kunit *test, unsigned int client)
{
	struct table *t = test->priv;

	expect_choice(test, (struct packet){ client, QLB_QUIC_INITIAL, 9, &t->backends[1] }, 1, QLB_RULE_DECODED);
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
	expect_choice(test, (struct packet){ 1, QLB_QUIC_SHORT, 2, &t->backends[2] }, 2, QLB_RULE_DECODED);
	expect_choice(test, (struct packet){ 2, QLB_QUIC_SHORT, 2, &t->backends[2] }, 2, QLB_RULE_DECODED);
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
		KUNIT_EXPECT_TRUE(test, expect_choice(test, stray, 0, round ? QLB_RULE_PINNED : QLB_RULE_HASHED).in_doubt);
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

static void explaining_changes_nothing(struct kunit *test)
{
	const char *outcomes[QLB_RULE_COUNT] = {};
	struct table *t = test->priv;

	KUNIT_EXPECT_EQ(test, choose(test, (struct packet){ 1, QLB_QUIC_INITIAL, 9 }, outcomes).backend, 0);
	KUNIT_EXPECT_NOT_NULL(test, outcomes[QLB_RULE_HASHED]);
	KUNIT_EXPECT_EQ(test, atomic_read(&t->flows->table.nelems), 0);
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
	KUNIT_EXPECT_PTR_EQ(test, qlb_choose_tcp(&t->service, &tuple, QLB_SEGMENT_SYN, NULL), hashed);
	rcu_read_unlock();
}

static struct kunit_case cases[] = {
	KUNIT_CASE(a_server_id_outranks_a_pin),
	KUNIT_CASE(only_a_proven_cid_takes_the_short_cut),
	KUNIT_CASE(a_pin_lasts_as_long_as_its_server_waits),
	KUNIT_CASE(a_new_reference_voids_a_pin),
	KUNIT_CASE(a_new_connection_leaves_a_draining_backend),
	KUNIT_CASE(a_learned_cid_follows_its_client),
	KUNIT_CASE(explaining_changes_nothing),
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
