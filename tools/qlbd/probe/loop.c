// SPDX-License-Identifier: GPL-2.0-only
/* Runs timers and socket events on libevent, until a signal says to stop. */
#include <err.h>
#include <signal.h>
#include <time.h>

#include "loop.h"

static struct event_base *base;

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
	return base ? event_base_priority_init(base, LOOP_RANKS) : -1;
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
