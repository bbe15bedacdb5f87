/* SPDX-License-Identifier: GPL-2.0-only */
/* What kind of server a backend is: its traits, and which of a client's moves it follows. */
#ifndef QLBD_SURVEY_H
#define QLBD_SURVEY_H

#include "qlbd/probe/probe.h"

/* The most sockets that one of its probes holds. */
#define SURVEY_PROBE_FILES 2

/* Tries of each move in turn, one connection for each. */
struct move_trial {
	uint32_t move;			/* being tried; 0 between trials */
	uint32_t followed;
	int score;			/* of this move */
	unsigned int mishaps;		/* tries that did not get as far as moving */
	struct probe *probe;
	struct event *pause;
};

struct survey {
	struct traits traits;
	struct moves moves;
	uint8_t cid_limit;

	const struct check_settings *settings;
	struct path path;		/* of the last good handshake */
	uint64_t strays_due_ms, moves_due_ms;
	struct probe *stray_probe;
	struct move_trial trial;
};

/* How many probes of each of the two kinds may run at once, in all surveys together. */
void surveys_init(unsigned int probes);

/* Takes in the traits that a passed check has seen, and starts what is due. */
void survey_note_handshake(struct survey *survey, const struct check_settings *settings,
			   const struct path *path, const struct probe_result *result);

/* Ends its probes. Their findings so far are dropped, and the earlier ones stay. */
void survey_stop(struct survey *survey);
/* The next handshake may be with another server, so it has everything examined anew. */
void survey_doubt(struct survey *survey);

#endif
