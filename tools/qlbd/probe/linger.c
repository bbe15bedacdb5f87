// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps a finished probe's port open for the server's last packets. A closed one
 * would answer the VIP with ICMP errors, which the service would count as drops.
 */
#include <stdlib.h>
#include <unistd.h>

#include "common/util/util.h"
#include "linger.h"
#include "loop.h"

struct lingerer {
	int fd;
	struct event *timer;
};

static unsigned int room;

void linger_init(unsigned int files)
{
	room = files;
}

static void expire(int fd, short what, void *arg)
{
	struct lingerer *lingerer = arg;

	close(lingerer->fd);
	loop_forget(lingerer->timer);
	free(lingerer);
	room++;
}

void linger_close(int fd, uint64_t delay_ms)
{
	struct lingerer *lingerer;

	if (!room) {
		close(fd);
		return;
	}
	room--;
	lingerer = xcalloc(1, sizeof(*lingerer));
	lingerer->fd = fd;
	lingerer->timer = loop_timer(LOOP_DEADLINE, expire, lingerer);
	loop_arm(lingerer->timer, delay_ms);
}
