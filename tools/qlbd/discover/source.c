// SPDX-License-Identifier: GPL-2.0-only
/* Every wait of a source goes through here, so that drains end on time and a stop is prompt. */
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "common/util/duration.h"
#include "source.h"

#define FIRST_RETRY_MS 500
#define DOUBLINGS_MAX 16

int source_turn(struct source *source, uint64_t wait_ms)
{
	eventfd_t count;
	uint64_t due_in_ms;

	eventfd_read(source->wakeup, &count);
	if (source->stopped)
		return -1;
	due_in_ms = keeper_work(source->keeper, source->generation, source->verdicts);
	return MIN(MIN(wait_ms, due_in_ms), INT_MAX);
}

bool source_wait(struct source *source, int readable_fd, uint64_t wait_ms)
{
	struct pollfd fds[] = { { source->wakeup, POLLIN, 0 }, { readable_fd, POLLIN, 0 } };
	int timeout_ms = source_turn(source, wait_ms);

	if (timeout_ms >= 0)
		poll(fds, ARRAY_SIZE(fds), timeout_ms);
	return !source->stopped;
}

bool source_sleep(struct source *source, uint64_t sleep_ms)
{
	uint64_t now = monotonic_ms(), end = now + sleep_ms;

	while (now < end && source_wait(source, -1, end - now))
		now = monotonic_ms();
	return !source->stopped;
}

/* Partly random, so that the balancers do not all come back to a server at once. */
uint64_t source_back_off(struct source *source, uint64_t most_ms)
{
	uint64_t pause_ms = (uint64_t)FIRST_RETRY_MS << MIN(source->failures, DOUBLINGS_MAX);

	source->failures++;
	pause_ms = MIN(pause_ms, most_ms);
	return pause_ms - arc4random_uniform(pause_ms / 2);
}
