// SPDX-License-Identifier: GPL-2.0-only
/* Telling a CID's owner from the backends' replies. */

#include "search-model.h"
#include "support.h"

#define SMALL	50
#define FULL	QLB_PATH_PROBE_LEN

/* The hash gives LONG, whose CIDs are longer than those of SHORT. */
enum { LONG, SHORT, OTHER, BACKENDS };

struct search {
	struct qlb_evidence evidence;
	struct qlb_respondent respondents[BACKENDS];
	u8 cid[QLB_CID_MAX];
};

/* The client sends a packet whose fifth byte is @varying. Gives a mask of who got a copy. */
static unsigned int send(struct search *s, u8 varying)
{
	unsigned int i, copies = 0;

	s->cid[4] = varying;
	if (qlb_evidence_is_open(&s->evidence))
		qlb_evidence_forward(&s->evidence, s->cid);
	for (i = 0; i < BACKENDS; i++) {
		if (qlb_evidence_wants_copy(&s->evidence, i, s->cid)) {
			qlb_evidence_copy(&s->evidence, i);
			copies |= BIT(i);
		}
	}
	return copies;
}

static enum qlb_fate reply_of(struct search *s, u8 backend, u8 tail, size_t len, bool silent)
{
	const u8 bytes[QLB_TAIL_LEN] = { tail };

	return qlb_evidence_weigh(&s->evidence, backend, bytes, len, silent);
}

#define EXPECT_FATE(backend, tail, fate) \
	KUNIT_EXPECT_EQ(test, reply_of(s, backend, tail, SMALL, false), QLB_FATE_##fate)

static struct search *prepared(struct kunit *test)
{
	struct search *s = kunit_kzalloc(test, sizeof(*s), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, s);
	s->evidence.respondents = s->respondents;
	s->evidence.count = BACKENDS;
	s->respondents[LONG].cid_len = 20;
	s->respondents[SHORT].cid_len = 4;
	s->respondents[OTHER].cid_len = 20;
	qlb_evidence_start(&s->evidence, LONG, s->cid);
	return s;
}

static struct search *started(struct kunit *test)
{
	struct search *s = prepared(test);

	KUNIT_ASSERT_EQ(test, send(s, 0), BIT(SHORT) | BIT(OTHER));
	return s;
}

/* The tuple is pinned to LONG, and has just carried another CID. */
static struct search *watching(struct kunit *test)
{
	struct search *s = prepared(test);

	qlb_evidence_watch(&s->evidence, true);
	KUNIT_ASSERT_EQ(test, send(s, 0), 0);
	return s;
}

static u32 hash_of(u8 tail)
{
	const u8 bytes[QLB_TAIL_LEN] = { tail };

	return qlb_hash_tail(bytes);
}

#define EXPECT_HELD_REPLY(backend, tail, fate) \
	KUNIT_EXPECT_EQ(test, qlb_evidence_fate(&s->evidence, backend, hash_of(tail)), \
			QLB_FATE_##fate)

static void a_second_tail_wins(struct kunit *test)
{
	struct search *s = started(test);

	EXPECT_FATE(LONG, 1, HOLD);
	EXPECT_FATE(OTHER, 2, HOLD);
	EXPECT_FATE(OTHER, 3, FOUND);
	KUNIT_EXPECT_EQ(test, s->evidence.chosen, OTHER);
	EXPECT_FATE(OTHER, 4, PASS);
}

static void a_repeated_tail_is_a_reset(struct kunit *test)
{
	struct search *s = started(test);

	EXPECT_FATE(OTHER, 1, HOLD);
	send(s, 0);
	EXPECT_FATE(OTHER, 1, RESET);
	KUNIT_EXPECT_EQ(test, send(s, 0), BIT(SHORT));
}

static void a_doubled_packet_only_delays_the_owner(struct kunit *test)
{
	struct search *s = started(test);

	EXPECT_FATE(LONG, 1, HOLD);
	EXPECT_FATE(LONG, 1, RESET);
	EXPECT_FATE(LONG, 2, HOLD);
	EXPECT_FATE(LONG, 3, FOUND);
}

static void one_full_reply_needs_known_silence(struct kunit *test)
{
	struct search *s = started(test);

	KUNIT_EXPECT_EQ(test, reply_of(s, LONG, 1, FULL, false), QLB_FATE_HOLD);
	KUNIT_EXPECT_EQ(test, reply_of(s, OTHER, 2, FULL - 1, true), QLB_FATE_HOLD);
	KUNIT_EXPECT_EQ(test, reply_of(s, SHORT, 3, FULL, true), QLB_FATE_FOUND);
}

static void ciphertext_is_not_taken_for_the_cid(struct kunit *test)
{
	struct search *s = started(test);
	u8 i;

	for (i = 1; i < 100; i++) {
		KUNIT_EXPECT_EQ(test, send(s, i), BIT(SHORT));
		EXPECT_FATE(LONG, i, HOLD);
	}
}

static void losers_stay_silenced(struct kunit *test)
{
	struct search *s = started(test);

	EXPECT_FATE(SHORT, 1, HOLD);
	EXPECT_FATE(SHORT, 2, FOUND);
	EXPECT_FATE(OTHER, 3, DROP);
	EXPECT_FATE(OTHER, 3, RESET);

	/* Even once the client has gone on to another CID, and then to a third. */
	s->cid[0]++;
	qlb_evidence_start(&s->evidence, SHORT, s->cid);
	s->cid[0]++;
	qlb_evidence_start(&s->evidence, SHORT, s->cid);
	EXPECT_FATE(OTHER, 3, DROP);
	EXPECT_FATE(LONG, 4, DROP);
	EXPECT_FATE(LONG, 5, PASS);
}

static void two_owners_make_it_void(struct kunit *test)
{
	struct search *s = started(test);

	EXPECT_FATE(OTHER, 1, HOLD);
	EXPECT_FATE(OTHER, 2, FOUND);
	KUNIT_EXPECT_EQ(test, send(s, 0), BIT(LONG));
	EXPECT_FATE(LONG, 3, DROP);
	EXPECT_FATE(LONG, 4, VOID);
	KUNIT_EXPECT_EQ(test, s->evidence.chosen, LONG);
	EXPECT_FATE(LONG, 5, PASS);
	KUNIT_EXPECT_EQ(test, send(s, 0), 0);
}

static void the_only_reply_is_released(struct kunit *test)
{
	struct search *s = started(test);

	EXPECT_FATE(LONG, 1, HOLD);
	KUNIT_EXPECT_TRUE(test, qlb_evidence_wants_replay(&s->evidence));
	qlb_evidence_replay(&s->evidence, true);
	qlb_evidence_give_up(&s->evidence, false);
	EXPECT_HELD_REPLY(LONG, 1, PASS);
}

static void a_reply_that_is_no_reset_is_not_held(struct kunit *test)
{
	struct search *s = started(test);

	KUNIT_EXPECT_EQ(test, reply_of(s, LONG, 1, SMALL, true), QLB_FATE_PASS);
}

static void disown(struct kunit *test, struct search *s, u8 backend)
{
	EXPECT_FATE(backend, 9, HOLD);
	reply_of(s, backend, 9, SMALL, false);
}

static void the_last_one_left_is_the_owner(struct kunit *test)
{
	struct search *s = started(test);

	s->evidence.all_asked = true;
	EXPECT_FATE(LONG, 1, HOLD);
	disown(test, s, SHORT);
	EXPECT_HELD_REPLY(LONG, 1, HOLD);
	disown(test, s, OTHER);
	KUNIT_EXPECT_EQ(test, s->evidence.chosen, LONG);
	EXPECT_HELD_REPLY(LONG, 1, PASS);
	EXPECT_HELD_REPLY(OTHER, 9, DROP);
}

static void a_reset_waits_for_the_others(struct kunit *test)
{
	struct search *s = started(test);

	s->evidence.all_asked = true;
	disown(test, s, LONG);
	disown(test, s, SHORT);
	EXPECT_HELD_REPLY(LONG, 9, HOLD);
	disown(test, s, OTHER);
	EXPECT_HELD_REPLY(LONG, 9, PASS);
	EXPECT_HELD_REPLY(OTHER, 9, DROP);

	/* The client goes on, and need not wait again. */
	qlb_evidence_start(&s->evidence, LONG, s->cid);
	send(s, 0);
	EXPECT_FATE(LONG, 9, PASS);
}

static void a_reset_passes_only_if_an_owner_has_had_time(struct kunit *test)
{
	struct search *s = started(test), *patient = started(test);

	disown(test, s, LONG);
	qlb_evidence_give_up(&s->evidence, false);
	EXPECT_HELD_REPLY(LONG, 9, DROP);

	s = patient;
	disown(test, s, LONG);
	qlb_evidence_give_up(&s->evidence, true);
	EXPECT_HELD_REPLY(LONG, 9, PASS);
}

static void a_watch_holds_nothing_and_asks_nobody(struct kunit *test)
{
	struct search *s = watching(test);
	u8 i;

	for (i = 1; i < 100; i++) {
		EXPECT_FATE(LONG, i, PASS);
		KUNIT_EXPECT_EQ(test, send(s, 0), 0);
	}
	qlb_evidence_end_watch(&s->evidence);
	KUNIT_EXPECT_EQ(test, s->evidence.chosen, LONG);
}

static void a_repeat_ends_a_watch_but_a_close_still_passes(struct kunit *test)
{
	struct search *s = watching(test);

	EXPECT_FATE(LONG, 1, PASS);
	EXPECT_FATE(LONG, 1, PASS);
	KUNIT_EXPECT_EQ(test, send(s, 0), BIT(SHORT) | BIT(OTHER));
}

static void a_pause_picks_a_reset_out(struct kunit *test)
{
	struct search *s = watching(test);
	u8 i;

	qlb_evidence_pause(&s->evidence);
	for (i = 1; i < 6; i++)
		EXPECT_FATE(LONG, i, HOLD);
	EXPECT_FATE(LONG, 3, RESET);
	qlb_evidence_resume(&s->evidence);
	EXPECT_HELD_REPLY(LONG, 2, PASS);
	EXPECT_HELD_REPLY(LONG, 3, HOLD);
	EXPECT_FATE(LONG, 3, RESET);
	EXPECT_FATE(LONG, 6, PASS);
}

static void another_connections_replies_prove_nothing(struct kunit *test)
{
	struct search *s = watching(test);
	u8 i;

	qlb_evidence_see_talker(&s->evidence, LONG);
	qlb_evidence_see_talker(&s->evidence, OTHER);
	KUNIT_EXPECT_EQ(test, send(s, 0), BIT(SHORT));
	for (i = 1; i < 10; i++) {
		EXPECT_FATE(LONG, i, PASS);
		EXPECT_FATE(OTHER, i, PASS);
	}
	EXPECT_FATE(SHORT, 1, HOLD);
	EXPECT_FATE(SHORT, 2, FOUND);
	EXPECT_FATE(LONG, 10, PASS);
}

static void any_order_and_loss(struct kunit *test)
{
	struct rnd_state random;
	unsigned int run;
	u8 script[100];

	seed_random(&random);
	for (run = 0; run < 3000; run++) {
		prandom_bytes_state(&random, script, sizeof(script));
		ASSERT_HOLDS(test, check_search(script, sizeof(script)), "run %u", run);
	}
}

static struct kunit_case cases[] = {
	KUNIT_CASE(a_second_tail_wins),
	KUNIT_CASE(a_repeated_tail_is_a_reset),
	KUNIT_CASE(a_doubled_packet_only_delays_the_owner),
	KUNIT_CASE(one_full_reply_needs_known_silence),
	KUNIT_CASE(ciphertext_is_not_taken_for_the_cid),
	KUNIT_CASE(losers_stay_silenced),
	KUNIT_CASE(two_owners_make_it_void),
	KUNIT_CASE(the_only_reply_is_released),
	KUNIT_CASE(a_reply_that_is_no_reset_is_not_held),
	KUNIT_CASE(the_last_one_left_is_the_owner),
	KUNIT_CASE(a_reset_waits_for_the_others),
	KUNIT_CASE(a_reset_passes_only_if_an_owner_has_had_time),
	KUNIT_CASE(a_watch_holds_nothing_and_asks_nobody),
	KUNIT_CASE(a_repeat_ends_a_watch_but_a_close_still_passes),
	KUNIT_CASE(a_pause_picks_a_reset_out),
	KUNIT_CASE(another_connections_replies_prove_nothing),
	KUNIT_CASE(any_order_and_loss),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-search",
	.test_cases = cases,
};

kunit_test_suite(suite);
