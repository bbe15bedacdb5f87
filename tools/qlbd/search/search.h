/* SPDX-License-Identifier: GPL-2.0-only */
/* The searches of one service. See search.c for how one goes. */
#ifndef QLBD_SEARCH_SEARCH_H
#define QLBD_SEARCH_SEARCH_H

#include <sys/queue.h>

#include "channel.h"
#include "roster.h"

TAILQ_HEAD(search_list, search);

struct searches {
	struct roster roster;
	struct search_report report;
	/* Sends the report at once with a result. With NULL it may wait for more to report. */
	void (*tell)(struct searches *searches, const struct search_result *result);

	void *table;			/* a tsearch() tree */
	struct search_list running, resting;	/* the oldest come first */
};

/* For a zeroed @searches. */
void searches_init(struct searches *searches);
void searches_take(struct searches *searches, const struct sample *sample);
/* Ends them all without a result, as must be done before the roster changes. */
void searches_clear(struct searches *searches);

#endif
