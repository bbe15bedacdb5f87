// SPDX-License-Identifier: GPL-2.0-only
/*
 * The search for the owner of one CID on one tuple.
 *
 * The client's packets go on to the backend that the module has guessed, called the first.
 * The search copies them to the others, in waves, each from a port of this host's. The owner
 * takes that for a move of its client, and answers there. module/search/evidence.c tells such
 * answers from stateless resets, and the tuple is then pinned. The client is sent nothing.
 *
 * The first backend is never asked, so a connection that the guess has served well is not
 * disturbed. That looks the same as junk: nobody answers. If a client is still sending after
 * one such search, and a second finds nobody either, its tuple is pinned to the first backend.
 * That ends its samples.
 */
#include <search.h>
#include <stdlib.h>

#include <gnutls/crypto.h>

#include "../../../module/search/evidence.h"
#include "common/util/duration.h"
#include "line.h"
#include "search.h"

#define WAVE_SIZE 16
#define WAVE_GAP_MS 10
#define STARVED_RETRY_MS 100
/* How long a search waits after its latest wave, or listens for a second owner after the first. */
#define PATIENCE_MS 3000
/* How long it is remembered that a search found nobody. Keep-alives come more often. */
#define REST_MS 60000

/* To one backend in one search. A backend that has answered none gets the next after a pause. */
#define COPIES_MAX 3
#define SILENCE_MS 200

/* For a service's searches, as in the module. */
#define BYTES_MAX (16 << 20)

/*
 * A backend's budget holds a second's worth of copies. The less likely a copy is to find an
 * owner, the more of the budget it must leave to others.
 */
#define CREDIT_TO_CONFIRM SECOND_NS
#define CREDIT_TO_ASK (SECOND_NS / 4 * 3)
#define CREDIT_TO_REPEAT (SECOND_NS / 2)

/* A /24 or a /56 may use one second's budget in this long, and half of that to start searches. */
#define PREFIX_PERIOD_NS (4 * SECOND_NS)
#define PREFIX_BUDGET_MIN 32
#define PREFIX_SLOT_BITS 14

/* What one search has asked one backend. */
struct question {
	struct line_user user;		/* first, so that it leads to its question */
	struct wave *wave;
	struct candidate *candidate;
	uint8_t copies;
	bool answered;			/* since the last of them */
	uint64_t copied_ms;
};

/* The backends that were first asked at the same time. */
struct wave {
	struct search *search;
	struct wave *next;
	struct qlb_evidence evidence;
	struct qlb_respondent respondents[WAVE_SIZE];
	struct question questions[WAVE_SIZE];
};

struct search_key {
	struct address client, listener;
	uint8_t cid[QLB_CID_MAX];	/* as much as every backend's CIDs have, and then zeros */
};

enum search_state {
	SEARCH_ASKING,
	SEARCH_FOUND,
	SEARCH_VOID,			/* two backends have passed for the owner */
	SEARCH_RESTING,			/* all were asked in vain, and only that is remembered */
};

struct search {
	struct search_key key;		/* first, so that the table can compare searches */
	struct searches *home;

	TAILQ_ENTRY(search) in_list;
	struct event *timer;
	enum search_state state;
	bool is_second;
	const struct candidate *first;	/* NULL if the pool was empty */
	const struct candidate *owner;
	size_t bytes;

	/* A resting search has none of these. */
	uint8_t *datagram;		/* the sample that began it, which each wave is sent */
	size_t len, longest;
	bool *done;			/* for each candidate: it was asked, or is not to be */
	size_t left;			/* candidates that are not done */
	struct wave *waves;
	unsigned int rounds;		/* that the client's prefix has paid for */
	uint64_t give_up_ms;
};

/* Prefixes whose hashes collide share a budget. The key keeps anyone from choosing that. */
static struct budget prefixes[1 << PREFIX_SLOT_BITS];
static uint64_t prefix_key;

static struct budget *prefix_budget(const struct searches *searches, const struct address *client)
{
	uint64_t prefix = 0;

	memcpy(&prefix, client->bytes, client->family == AF_INET ? 3 : 7);
	return &prefixes[(prefix ^ (uintptr_t)searches) * prefix_key >> (64 - PREFIX_SLOT_BITS)];
}

static uint64_t round_price(const struct searches *searches)
{
	return PREFIX_PERIOD_NS / MAX(searches->roster.service->search_budget, PREFIX_BUDGET_MIN);
}

static uint64_t copy_price(const struct searches *searches)
{
	return SECOND_NS / searches->roster.service->search_budget;
}

static void charge_round(struct search *search)
{
	budget_spend(prefix_budget(search->home, &search->key.client), round_price(search->home));
	search->rounds++;
}

/* A search that has found its owner was no junk, so it costs nothing. */
static void refund(const struct search *search)
{
	budget_refund(prefix_budget(search->home, &search->key.client),
		      search->rounds * round_price(search->home));
	for (const struct wave *wave = search->waves; wave; wave = wave->next)
		for_each(question, wave->questions, wave->evidence.count)
			budget_refund(&question->candidate->copies,
				      question->copies * copy_price(search->home));
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct search_key));
}

static struct search_list *list_of(const struct search *search)
{
	return search->state == SEARCH_RESTING ? &search->home->resting : &search->home->running;
}

static void set_bytes(struct search *search, size_t bytes)
{
	search->home->report.bytes += bytes - search->bytes;
	search->bytes = bytes;
}

/* With its timer and its node in the table. */
static size_t resting_bytes(void)
{
	return sizeof(struct search) + event_get_struct_event_size() + 4 * sizeof(void *);
}

static void stop_asking(struct search *search)
{
	while (search->waves) {
		struct wave *wave = search->waves;

		for_each(question, wave->questions, wave->evidence.count)
			line_leave(&question->user);
		search->waves = wave->next;
		free(wave);
	}
	free(search->datagram);
	free(search->done);
	search->datagram = NULL;
	search->done = NULL;
}

static void forget(struct search *search)
{
	stop_asking(search);
	set_bytes(search, 0);
	tdelete(search, &search->home->table, compare_keys);
	TAILQ_REMOVE(list_of(search), search, in_list);
	loop_forget(search->timer);
	free(search);
}

/* Resting searches give way. */
static bool make_room(struct searches *searches, size_t bytes)
{
	while (searches->report.bytes + bytes > BYTES_MAX && !TAILQ_EMPTY(&searches->resting))
		forget(TAILQ_FIRST(&searches->resting));
	return searches->report.bytes + bytes <= BYTES_MAX;
}

static const uint8_t *cid_of(const struct search *search)
{
	return search->datagram + 1;
}

static void pin(const struct search *search, const struct candidate *candidate, bool owns)
{
	struct search_result result = {
		.backend = candidate ? candidate->backend->name : NULL,
		.client = &search->key.client,
		.listener = &search->key.listener,
		.cid = cid_of(search),
		.owns = owns,
	};

	search->home->tell(search->home, candidate ? &result : NULL);
}

static void take_claim(struct search *search, struct candidate *claimant)
{
	if (search->state == SEARCH_ASKING) {
		search->state = SEARCH_FOUND;
		search->owner = claimant;
		claimant->found_ms = monotonic_ms();
		search->home->report.events.found++;
		refund(search);
		loop_arm(search->timer, PATIENCE_MS);
		pin(search, claimant, true);
	} else if (search->state == SEARCH_FOUND) {
		search->state = SEARCH_VOID;
		search->home->report.events.voided++;
		pin(search, search->first, false);
	}
}

/* RFC 9000, section 10.3: a reset is less than three times as long as what drew it. */
static bool rules_out_reset(const struct candidate *candidate, size_t len, size_t longest_sent)
{
	uint8_t answer = candidate->traits.stray_answer;

	return answer == QLB_STRAY_ANSWER_SILENCE ||
	       (answer == QLB_STRAY_ANSWER_UNKNOWN && len > 3 * longest_sent);
}

static void hear(struct line_user *user, const uint8_t *datagram, size_t len)
{
	struct question *question = (struct question *)user;
	struct wave *wave = question->wave;
	enum qlb_fate fate;

	if (len <= QLB_CID_MAX || datagram[0] & QLB_QUIC_LONG_FORM)
		return;

	question->answered = true;
	fate = qlb_evidence_weigh(&wave->evidence, question - wave->questions,
				  datagram + len - QLB_TAIL_LEN, len,
				  rules_out_reset(question->candidate, len, wave->search->longest));
	if (fate == QLB_FATE_FOUND || fate == QLB_FATE_VOID) {
		line_keep_open(user);
		take_claim(wave->search, question->candidate);
	}
}

static void send_copy(struct question *question, const uint8_t *datagram, size_t len)
{
	struct wave *wave = question->wave;
	struct search *search = wave->search;

	qlb_evidence_copy(&wave->evidence, question - wave->questions);
	budget_spend(&question->candidate->copies, copy_price(search->home));
	line_send(&question->user, datagram, len);
	question->copies++;
	question->answered = false;
	question->copied_ms = monotonic_ms();
	search->longest = MAX(search->longest, len);
	search->home->report.events.copies++;
}

/* Tells whether the search is done with the candidate. If not, its budget has no copy left. */
static bool enlist(struct wave *wave, struct candidate *candidate)
{
	struct question *question = &wave->questions[wave->evidence.count];
	struct search *search = wave->search;
	struct path path;

	if (candidate == search->first ||
	    !candidate_may_be_asked(candidate, qlb_quic_is_greased(search->datagram)))
		return true;
	if (!budget_allows(&candidate->copies, copy_price(search->home),
			   search->is_second ? CREDIT_TO_REPEAT : CREDIT_TO_ASK))
		return false;

	*question = (struct question){ .user.hear = hear, .wave = wave, .candidate = candidate };
	if (candidate_path(&search->home->roster, candidate, &search->key.listener, &path) &&
	    line_open(&question->user, &path))
		wave->respondents[wave->evidence.count++].cid_len = candidate->traits.cid_length;
	return true;
}

/* Asks the likeliest of the backends that are left, and tells whether there were any. */
static bool send_wave(struct search *search)
{
	struct roster *roster = &search->home->roster;
	struct candidate *const *order = roster_order(roster);
	struct wave *wave;

	if (!make_room(search->home, sizeof(*wave)))
		return false;

	wave = xcalloc(1, sizeof(*wave));
	wave->search = search;
	wave->evidence.respondents = wave->respondents;
	for_each(candidate, order, roster->count) {
		bool *done = &search->done[*candidate - roster->candidates];

		if (*done)
			continue;
		if (wave->evidence.count == WAVE_SIZE || !lines_have_room())
			break;
		*done = enlist(wave, *candidate);
		search->left -= *done;
	}
	if (!wave->evidence.count) {
		free(wave);
		return false;
	}

	wave->next = search->waves;
	search->waves = wave;
	search->give_up_ms = monotonic_ms() + PATIENCE_MS;
	set_bytes(search, search->bytes + sizeof(*wave));
	qlb_evidence_start(&wave->evidence, QLB_NO_INDEX, cid_of(search));
	for_each(question, wave->questions, wave->evidence.count)
		send_copy(question, search->datagram, search->len);
	return true;
}

/* One answer may be a reset or an owner's, and the next tells. Silence may mean a lost copy. */
static bool wants_copy(const struct question *question, const struct sample *sample)
{
	const struct wave *wave = question->wave;

	return question->user.line && question->copies < COPIES_MAX &&
	       (question->answered || monotonic_ms() >= question->copied_ms + SILENCE_MS) &&
	       candidate_may_be_asked(question->candidate, qlb_quic_is_greased(sample->datagram)) &&
	       qlb_evidence_wants_copy(&wave->evidence, question - wave->questions,
				       sample->datagram + 1) &&
	       budget_allows(&question->candidate->copies, copy_price(wave->search->home),
			     question->answered ? CREDIT_TO_CONFIRM : CREDIT_TO_REPEAT);
}

static void ask_again(struct search *search, const struct sample *sample)
{
	bool copied = false;

	if (!budget_allows(prefix_budget(search->home, &sample->client), round_price(search->home),
			   PREFIX_PERIOD_NS))
		return;

	for (struct wave *wave = search->waves; wave; wave = wave->next) {
		for_each(question, wave->questions, wave->evidence.count) {
			if (wants_copy(question, sample)) {
				send_copy(question, sample->datagram, sample->len);
				copied = true;
			}
		}
	}
	if (copied)
		charge_round(search);
}

static void rest(struct search *search)
{
	stop_asking(search);
	set_bytes(search, resting_bytes());
	TAILQ_REMOVE(list_of(search), search, in_list);
	search->state = SEARCH_RESTING;
	TAILQ_INSERT_TAIL(list_of(search), search, in_list);
	loop_arm(search->timer, REST_MS);
}

static void give_up(struct search *search)
{
	search->home->report.events.no_owner++;
	if (search->left) {
		search->home->report.events.over_budget++;
		forget(search);
	} else if (search->is_second) {
		pin(search, search->first, false);
		forget(search);
	} else {
		rest(search);
	}
}

static void await_next_step(struct search *search, bool starved)
{
	if (search->left)
		loop_arm(search->timer, starved ? STARVED_RETRY_MS : WAVE_GAP_MS);
	else
		loop_arm(search->timer, PATIENCE_MS);
}

static void take_next_step(int fd, short what, void *arg)
{
	struct search *search = arg;
	struct searches *searches = search->home;

	if (search->state != SEARCH_ASKING)
		forget(search);
	else if (!search->left || monotonic_ms() >= search->give_up_ms)
		give_up(search);
	else
		await_next_step(search, !send_wave(search));
	searches->tell(searches, NULL);
}

static struct search *search_new(struct searches *searches, const struct search_key *key,
				 const struct sample *sample)
{
	size_t bytes = resting_bytes() + sample->len + searches->roster.count * sizeof(bool);
	struct search *search;

	if (!make_room(searches, bytes))
		return NULL;

	search = xcalloc(1, sizeof(*search));
	search->key = *key;
	search->home = searches;
	search->timer = loop_timer(LOOP_IDLE, take_next_step, search);
	search->datagram = memcpy(xcalloc(sample->len, 1), sample->datagram, sample->len);
	search->len = sample->len;
	search->done = xcalloc(searches->roster.count, sizeof(bool));
	search->left = searches->roster.count;
	set_bytes(search, bytes);
	checked(tsearch(search, &searches->table, compare_keys));
	TAILQ_INSERT_TAIL(&searches->running, search, in_list);
	return search;
}

/* Tells whether the budgets have allowed it. */
static bool start(struct searches *searches, const struct search_key *key,
		  const struct sample *sample, bool is_second)
{
	struct search *search;

	if (!budget_allows(prefix_budget(searches, &sample->client), round_price(searches),
			   PREFIX_PERIOD_NS / 2))
		return false;
	search = search_new(searches, key, sample);
	if (!search)
		return false;

	search->first = roster_find(&searches->roster, sample->backend);
	search->is_second = is_second;
	if (!send_wave(search) && search->left) {
		forget(search);
		return false;
	}
	charge_round(search);
	await_next_step(search, false);
	return true;
}

/*
 * A sample that was taken before the owner's pin may come after it. While the search is asking,
 * another connection on the tuple may move the pin, and the old first backend must then be asked.
 */
static bool belongs_to(const struct search *search, const struct sample *sample)
{
	if (search->owner)
		return !memcmp(cid_of(search), sample->datagram + 1,
			       search->owner->traits.cid_length);
	return search->first == roster_find(&search->home->roster, sample->backend);
}

void searches_take(struct searches *searches, const struct sample *sample)
{
	struct search_key key = { sample->client, sample->listener, {} };
	struct search **entry, *search;
	bool belongs;

	memcpy(key.cid, sample->datagram + 1, searches->report.cid_length);
	entry = tfind(&key, &searches->table, compare_keys);
	search = entry ? *entry : NULL;
	belongs = search && belongs_to(search, sample);

	if (!belongs || search->state == SEARCH_RESTING) {
		if (search)
			forget(search);
		if (start(searches, &key, sample, belongs))
			searches->report.events.started++;
		else
			searches->report.events.over_budget++;
	} else if (search->state == SEARCH_ASKING) {
		ask_again(search, sample);
	} else if (search->state == SEARCH_FOUND) {
		/* Another connection on the tuple may have moved the pin away from this owner. */
		pin(search, search->owner, true);
	}
	searches->tell(searches, NULL);
}

void searches_init(struct searches *searches)
{
	TAILQ_INIT(&searches->running);
	TAILQ_INIT(&searches->resting);
	if (!prefix_key)
		gnutls_rnd(GNUTLS_RND_NONCE, &prefix_key, sizeof(prefix_key));
	prefix_key |= 1;
}

void searches_clear(struct searches *searches)
{
	while (!TAILQ_EMPTY(&searches->running))
		forget(TAILQ_FIRST(&searches->running));
	while (!TAILQ_EMPTY(&searches->resting))
		forget(TAILQ_FIRST(&searches->resting));
}
