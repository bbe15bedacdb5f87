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
	if (s->evidence.state == QLB_SEARCH_ASKING)
		qlb_evidence_forward(&s->evidence, s->cid, 100);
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

static struct search *started(struct kunit *test)
{
	struct search *s = kunit_kzalloc(test, sizeof(*s), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, s);
	s->evidence.respondents = s->respondents;
	s->evidence.count = BACKENDS;
	s->respondents[LONG].cid_len = 20;
	s->respondents[SHORT].cid_len = 4;
	s->respondents[OTHER].cid_len = 20;
	qlb_evidence_start(&s->evidence, LONG, s->cid);
	KUNIT_ASSERT_EQ(test, send(s, 0), BIT(SHORT) | BIT(OTHER));
	return s;
}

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
	qlb_evidence_replay(&s->evidence);
	KUNIT_EXPECT_TRUE(test, qlb_evidence_give_up(&s->evidence));
	s->evidence.released = 1;
	EXPECT_FATE(LONG, 1, PASS);
	EXPECT_FATE(LONG, 1, RESET);
}

static void a_reset_is_not_released(struct kunit *test)
{
	struct search *s = started(test);

	EXPECT_FATE(LONG, 1, HOLD);
	qlb_evidence_replay(&s->evidence);
	EXPECT_FATE(LONG, 1, RESET);
	KUNIT_EXPECT_FALSE(test, qlb_evidence_give_up(&s->evidence));
}

static void one_smaller_reset_when_all_disown(struct kunit *test)
{
	struct search *s = started(test);
	unsigned int backend;

	send(s, 0);
	for (backend = 0; backend < BACKENDS; backend++) {
		EXPECT_FATE(backend, 1, HOLD);
		EXPECT_FATE(backend, 1, RESET);
	}
	KUNIT_EXPECT_EQ(test, reply_of(s, LONG, 1, 100, false), QLB_FATE_RESET);
	EXPECT_FATE(LONG, 1, PASS);
	EXPECT_FATE(LONG, 1, RESET);
}

static void a_reset_revokes_a_pins_win(struct kunit *test)
{
	struct search *s = started(test);

	s->evidence.pinned = true;
	EXPECT_FATE(LONG, 1, HOLD);
	EXPECT_FATE(LONG, 2, FOUND);
	EXPECT_FATE(LONG, 3, PASS);
	EXPECT_FATE(LONG, 1, REVOKE);

	/* Its other connection goes on, and proves nothing. */
	qlb_evidence_start(&s->evidence, LONG, s->cid);
	send(s, 0);
	EXPECT_FATE(LONG, 1, RESET);
	EXPECT_FATE(LONG, 4, PASS);
	EXPECT_FATE(LONG, 5, PASS);
	EXPECT_FATE(LONG, 6, PASS);
}

static void junk_does_not_silence_a_pinned_tuple(struct kunit *test)
{
	struct search *s = started(test);
	u8 i;

	s->evidence.pinned = true;
	for (i = 1; i < 100; i++)
		send(s, i);
	for (i = 1; i < 200; i++)
		EXPECT_FATE(LONG, i, PASS);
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
	KUNIT_CASE(a_reset_is_not_released),
	KUNIT_CASE(one_smaller_reset_when_all_disown),
	KUNIT_CASE(a_reset_revokes_a_pins_win),
	KUNIT_CASE(junk_does_not_silence_a_pinned_tuple),
	KUNIT_CASE(any_order_and_loss),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-search",
	.test_cases = cases,
};

kunit_test_suite(suite);
