// SPDX-License-Identifier: GPL-2.0-only
/* Runs timers and socket events on libevent, until a signal says to stop. */
#include <err.h>
#include <signal.h>
#include <time.h>

#include "common/util/duration.h"
#include "loop.h"

/* After so long without a lull, no new work starts until there has been a lull of REST_MS. */
#define BUSY_MAX_MS 300
#define REST_MS 100

static struct event_base *base;
static struct event *lull;
static uint64_t busy_since_ms;		/* zero if no new work has started since the last lull */
static uint64_t rest_end_ms;

static struct event *new_event(enum loop_rank rank, int fd, short what,
			       event_callback_fn callback, void *arg)
{
	struct event *event = event_new(base, fd, what, callback, arg);

	if (!event)
		errx(1, "out of memory");
	event_priority_set(event, rank);
	return event;
}

static struct event *start_event(struct event *event)
{
	if (event_add(event, NULL))
		err(1, "cannot watch a socket");
	return event;
}

struct event *loop_watch(int fd, short what, event_callback_fn callback, void *arg)
{
	return start_event(new_event(LOOP_TRAFFIC, fd, what | EV_PERSIST, callback, arg));
}

struct event *loop_watch_when_idle(int fd, event_callback_fn callback, void *arg)
{
	return start_event(new_event(LOOP_IDLE, fd, EV_READ | EV_PERSIST, callback, arg));
}

struct event *loop_timer(enum loop_rank rank, event_callback_fn callback, void *arg)
{
	return new_event(rank, -1, 0, callback, arg);
}

void loop_arm(struct event *timer, uint64_t delay_ms)
{
	struct timeval delay = { .tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000 };

	if (event_add(timer, &delay))
		errx(1, "out of memory");
}

static bool is_overworked(uint64_t now_ms)
{
	return now_ms - busy_since_ms >= BUSY_MAX_MS;
}

static void note_lull(int fd, short what, void *arg)
{
	uint64_t now_ms = monotonic_ms();

	if (is_overworked(now_ms))
		rest_end_ms = now_ms + REST_MS;
	busy_since_ms = 0;
}

uint64_t loop_rest_ms(void)
{
	uint64_t now_ms = monotonic_ms();

	if (now_ms < rest_end_ms)
		return rest_end_ms - now_ms;
	if (!busy_since_ms) {
		busy_since_ms = now_ms;
		event_active(lull, EV_TIMEOUT, 0);
	}
	return is_overworked(now_ms) ? REST_MS : 0;
}

void loop_forget(struct event *event)
{
	if (event)
		event_free(event);
}

uint64_t loop_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

int loop_init(void)
{
	struct event_config *config = event_config_new();

	if (!config)
		return -1;
	/* Look for traffic after each lesser event, and time from the true present. */
	event_config_set_max_dispatch_interval(config, NULL, 1, LOOP_DEADLINE);
	event_config_set_flag(config, EVENT_BASE_FLAG_NO_CACHE_TIME);
	base = event_base_new_with_config(config);
	event_config_free(config);
	if (!base || event_base_priority_init(base, LOOP_RANKS))
		return -1;
	lull = loop_timer(LOOP_LULL, note_lull, NULL);
	return 0;
}

static void stop(int signal, short what, void *arg)
{
	event_base_loopbreak(base);
}

/* Returns on SIGTERM or SIGINT. */
int loop_run(void)
{
	struct event *term = loop_watch(SIGTERM, EV_SIGNAL, stop, NULL);
	struct event *interrupt = loop_watch(SIGINT, EV_SIGNAL, stop, NULL);
	int ret = event_base_dispatch(base);

	event_free(interrupt);
	event_free(term);
	return ret;
}
