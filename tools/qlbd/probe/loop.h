/* SPDX-License-Identifier: GPL-2.0-only */
/* The one event loop, on which all checks run. */
#ifndef QLBD_LOOP_H
#define QLBD_LOOP_H

#include <stdint.h>

#include <event2/event.h>

/*
 * An event runs only while none of an earlier rank is due. So a busy qlbd
 * checks less often, and does not time out a backend whose answer is waiting.
 */
enum loop_rank {
	LOOP_TRAFFIC,
	LOOP_DEADLINE,
	LOOP_NEW_WORK,
	LOOP_LULL,		/* only notes that the checks have nothing to do */
	LOOP_IDLE,		/* owner search, so that no flood can make a check late */
	LOOP_RANKS
};

int loop_init(void);
int loop_run(void);
struct event *loop_watch(int fd, short what, event_callback_fn callback, void *arg);
struct event *loop_watch_when_idle(int fd, event_callback_fn callback, void *arg);
struct event *loop_timer(enum loop_rank rank, event_callback_fn callback, void *arg);
void loop_arm(struct event *timer, uint64_t delay_ms);
/*
 * Tells how long new work should wait, so that LOOP_IDLE gets a share of the time even if there is
 * always more to do. Zero means that it may start.
 */
uint64_t loop_rest_ms(void);
void loop_forget(struct event *event);
uint64_t loop_now_ns(void);

#endif
