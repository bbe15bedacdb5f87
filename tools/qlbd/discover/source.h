/* SPDX-License-Identifier: GPL-2.0-only */
/* What a source's thread has: its orders, its keeper, and ways to wait that keep both going. */
#ifndef QLBD_DISCOVER_SOURCE_H
#define QLBD_DISCOVER_SOURCE_H

#include <stdatomic.h>

#include "keeper.h"

struct source {
	/* These never change. */
	struct question question;
	struct discover_settings settings;
	int wakeup;			/* an eventfd */

	/* The main thread sets these, and then signals @wakeup. */
	atomic_bool stopped;
	atomic_uint generation;		/* at which it last saw the service change */
	atomic_uint verdicts;		/* counts the changes in the backends' health */

	struct keeper *keeper;
	unsigned int failures;		/* in a row */
};

/*
 * Lets the keeper work. Returns how long the caller may then wait, at most @wait_ms and only
 * until @wakeup is readable, or -1 if the source has been stopped.
 */
int source_turn(struct source *source, uint64_t wait_ms);

/* Both return false if the source has been stopped. The first may return early. */
bool source_wait(struct source *source, int readable_fd, uint64_t wait_ms);
bool source_sleep(struct source *source, uint64_t sleep_ms);

/* Counts a failure, and returns how long to wait before trying again. */
uint64_t source_back_off(struct source *source, uint64_t most_ms);

#endif
