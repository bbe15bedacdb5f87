// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs the rare probes that find out what kind of server a backend is.
 *
 * They have sockets of their own, and health hears nothing of them. A passed check starts
 * whatever is due; if too many are running, a later check does. Findings go to the kernel
 * with the next verdict.
 */
#include <sys/param.h>

#include "common/util/duration.h"
#include "survey.h"

#define MINUTE_MS 60000
#define STRAYS_PERIOD_MS (10 * MINUTE_MS)
#define STRAYS_RETRY_MS 10000
#define MOVES_PERIOD_MS (60 * MINUTE_MS)
#define MOVES_RETRY_MS (2 * MINUTE_MS)
/* A server that has just come up has better things to do. */
#define MOVES_DELAY_MS 20000
#define TRY_PAUSE_MS 50
#define TRIALS_MAX 8

/*
 * A server whose workers do not pass packets to each other follows some moves by luck, and a
 * good one misses some when packets are lost. So a move is tried until its score reaches a bound.
 * Following half of the tries passes once in 50 times; following nine in ten fails once in 150.
 */
#define SCORE_OF_PASS 1
#define SCORE_OF_LOSS (-2)
#define SCORE_TO_FOLLOW 8
#define SCORE_TO_FAIL (-5)
#define MISHAPS_MAX 8

static unsigned int free_stray_probes, free_trials;

void surveys_init(unsigned int probes)
{
	free_stray_probes = probes;
	free_trials = MIN(probes, TRIALS_MAX);
}

/* Resets may be rate-limited, so fewer answers do not disprove what more have shown. */
static void judge_strays(struct traits *traits, const struct probe_result *result)
{
	bool unknown = traits->stray_answer == QLB_STRAY_ANSWER_UNKNOWN;
	bool erratic = traits->stray_answer == QLB_STRAY_ANSWER_ERRATIC;

	if (result->tails_differ)
		traits->stray_answer = QLB_STRAY_ANSWER_ERRATIC;
	else if (result->stray_answers >= (erratic ? 2 : 1))
		traits->stray_answer = QLB_STRAY_ANSWER_RESET;
	else if (unknown)
		traits->stray_answer = QLB_STRAY_ANSWER_SILENCE;
}

static void end_strays(struct survey *survey)
{
	free_stray_probes += !!survey->stray_probe;
	probe_free(survey->stray_probe);
	survey->stray_probe = NULL;
}

static void strays_done(void *owner)
{
	struct survey *survey = owner;
	const struct probe_result *result = &survey->stray_probe->result;

	if (result->outcome == PROBE_PASSED || result->outcome == PROBE_ALERTED) {
		judge_strays(&survey->traits, result);
		survey->strays_due_ms = monotonic_ms() + STRAYS_PERIOD_MS;
	}
	end_strays(survey);
}

static void begin_strays(struct survey *survey)
{
	struct probe_question question = { .cid_length = survey->traits.cid_length };

	free_stray_probes--;
	survey->strays_due_ms = monotonic_ms() + STRAYS_RETRY_MS;
	survey->stray_probe = probe_start(&stray_probe, question, survey->settings, &survey->path,
					  strays_done, survey);
}

static void end_trial(struct move_trial *trial)
{
	free_trials += !!trial->pause;
	probe_free(trial->probe);
	loop_forget(trial->pause);
	*trial = (struct move_trial){};
}

static void judge_try(struct move_trial *trial, const struct probe_result *result)
{
	if (result->outcome == PROBE_PASSED)
		trial->score += SCORE_OF_PASS;
	else if (result->outcome == PROBE_FAILED && result->ready_to_move)
		trial->score += SCORE_OF_LOSS;
	else
		trial->mishaps++;

	if (trial->score >= SCORE_TO_FOLLOW)
		trial->followed |= trial->move;
	else if (trial->score > SCORE_TO_FAIL)
		return;
	trial->move = trial->move << 1 & ALL_MOVES;
	trial->score = 0;
}

static void try_done(void *owner)
{
	struct survey *survey = owner;
	struct move_trial *trial = &survey->trial;

	judge_try(trial, &trial->probe->result);
	probe_free(trial->probe);
	trial->probe = NULL;
	if (!trial->move) {
		survey->moves = (struct moves){ ALL_MOVES, trial->followed };
		survey->moves_due_ms = monotonic_ms() + MOVES_PERIOD_MS;
	}
	if (trial->move && trial->mishaps < MISHAPS_MAX)
		loop_arm(trial->pause, TRY_PAUSE_MS);
	else
		end_trial(trial);
}

static void begin_try(int fd, short what, void *arg)
{
	struct survey *survey = arg;
	struct probe_question question = { .move = survey->trial.move };

	survey->trial.probe = probe_start(&move_probe, question, survey->settings, &survey->path,
					  try_done, survey);
}

static void begin_trial(struct survey *survey)
{
	free_trials--;
	survey->moves_due_ms = monotonic_ms() + MOVES_RETRY_MS;
	survey->trial.move = QLB_MOVE_REBINDING;
	survey->trial.pause = loop_timer(LOOP_NEW_WORK, begin_try, survey);
	loop_arm(survey->trial.pause, TRY_PAUSE_MS);
}

void survey_stop(struct survey *survey)
{
	end_strays(survey);
	end_trial(&survey->trial);
}

void survey_doubt(struct survey *survey)
{
	survey_stop(survey);
	survey->traits = (struct traits){};
}

void survey_note_handshake(struct survey *survey, const struct check_settings *settings,
			   const struct path *path, const struct probe_result *result)
{
	const struct traits *seen = &result->traits;
	uint64_t now = monotonic_ms();

	if (!survey->traits.known || survey->traits.cid_length != seen->cid_length) {
		survey_stop(survey);
		survey->traits = *seen;
		survey->strays_due_ms = now;
		survey->moves_due_ms = now + MOVES_DELAY_MS;
	}
	survey->traits.greases = seen->greases;
	survey->cid_limit = result->cid_limit;
	survey->settings = settings;
	survey->path = *path;

	/* To a server whose CIDs are empty, no CID is strange. */
	if (seen->cid_length && now >= survey->strays_due_ms && !survey->stray_probe &&
	    free_stray_probes)
		begin_strays(survey);
	/* An alert leaves no connection to move. */
	if (settings->verify_moves && result->outcome == PROBE_PASSED &&
	    now >= survey->moves_due_ms && !survey->trial.move && free_trials)
		begin_trial(survey);
}
