// SPDX-License-Identifier: GPL-2.0-only
/* A thread for each reading. The loop leaves the reading alone until it has joined the thread. */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "qlbd/probe/loop.h"
#include "reader.h"

static void (*deliver)(struct reading *reading);
static struct reading reading;
static pthread_t thread;
static bool busy, threaded;
static int finished;		/* an eventfd */

void wish_add(struct wish *wish, const char *service)
{
	for (size_t i = 0; i < wish->count; i++)
		if (!strcmp(wish->names[i], service))
			return;
	if (wish->count == READING_NAMES_MAX)
		wish->all = true;
	else
		snprintf(wish->names[wish->count++], sizeof(*wish->names), "%s", service);
}

static int read_named(struct nl *nl)
{
	for (size_t i = 0; i < reading.wish.count; i++) {
		struct config *state = &reading.states[i];
		int ret = state_read(nl, reading.wish.names[i], NULL, state, &reading.err);

		/* The service has gone, unless this fails too because the module has. */
		if (ret == -ENOENT)
			ret = state_read_settings(nl, state, &reading.err);
		if (ret)
			return ret;
	}
	return 0;
}

static void *read_wished(void *nl)
{
	reading.ret = reading.wish.all ? state_read(nl, NULL, NULL, reading.states, &reading.err) :
					 read_named(nl);
	if (eventfd_write(finished, 1))
		err(1, "cannot end a reading");
	return NULL;
}

void reader_start(struct nl *nl, const struct wish *wish)
{
	reading.wish = *wish;
	busy = true;
	/* Late checks are better than none. */
	threaded = !pthread_create(&thread, NULL, read_wished, nl);
	if (!threaded)
		read_wished(nl);
}

bool reader_is_busy(void)
{
	return busy;
}

static void join(void)
{
	eventfd_t count;

	if (threaded)
		pthread_join(thread, NULL);
	eventfd_read(finished, &count);
	busy = false;
}

static void free_states(struct reading *ended)
{
	for_each(state, ended->states, READING_NAMES_MAX)
		config_free(state);
}

void reader_abandon(void)
{
	if (!busy)
		return;
	join();
	free_states(&reading);
}

static void finish(int fd, short what, void *arg)
{
	struct reading ended;

	if (!busy)
		return;
	join();

	/* The receiver may start the next one. */
	ended = reading;
	memset(&reading, 0, sizeof(reading));
	deliver(&ended);
	free_states(&ended);
}

int reader_init(void (*done)(struct reading *reading))
{
	deliver = done;
	finished = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (finished < 0)
		return -errno;
	loop_watch(finished, EV_READ, finish, NULL);
	return 0;
}
