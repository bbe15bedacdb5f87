// SPDX-License-Identifier: GPL-2.0-only
/*
 * With direct return every backend answers from the VIP, and an answer names no CID of the
 * server's. Only the port at which it arrives tells who sent it and for which search. So each
 * pair of a search and a backend has a socket, and the number of those is bounded here.
 *
 * A port must not be reused while answers may still come to it, or those would be taken for
 * another backend's. So a line closes only once it has been quiet, even if its search has ended.
 */
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/util/duration.h"
#include "line.h"
#include "qlbd/probe/probe.h"

/* This leaves most of the host's 28,000 ephemeral ports to others. */
#define LINES_MAX 8192
/* The lines take a quarter of the files beyond these, and the checks take the rest. */
#define FILES_SPARED 256
#define RECEIVE_BUFFER 8192

/* How long a line must have been quiet to close: if its place is needed, usually, and if kept. */
#define QUIET_MIN_MS 1000
#define QUIET_MS 3000
#define QUIET_KEPT_MS 10000

struct line {
	int fd;
	struct event *watcher;
	struct line_user *user;		/* NULL once it has left */
	unsigned int sent, heard;
	bool kept;
	uint64_t used_ms;

	TAILQ_ENTRY(line) in_order;	/* unless it is kept */
};

/* The line that has been quiet for the longest comes first. */
static TAILQ_HEAD(, line) order = TAILQ_HEAD_INITIALIZER(order);
static unsigned int room;

unsigned int lines_init(uint64_t file_limit)
{
	room = file_limit > FILES_SPARED ? MIN((file_limit - FILES_SPARED) / 4, LINES_MAX) : 0;
	return room;
}

static void close_line(struct line *line)
{
	if (line->user)
		line->user->line = NULL;
	if (!line->kept)
		TAILQ_REMOVE(&order, line, in_order);
	loop_forget(line->watcher);
	close(line->fd);
	free(line);
	room++;
}

static void note_use(struct line *line, bool keep)
{
	if (!line->kept)
		TAILQ_REMOVE(&order, line, in_order);
	line->kept |= keep;
	if (!line->kept)
		TAILQ_INSERT_TAIL(&order, line, in_order);
	line->used_ms = monotonic_ms();
	loop_arm(line->watcher, line->kept ? QUIET_KEPT_MS : QUIET_MS);
}

static void ready(int fd, short what, void *arg)
{
	uint8_t datagram[UINT16_MAX];
	struct line *line = arg;
	ssize_t len = recv(fd, datagram, sizeof(datagram), 0);

	if (len < 0) {
		if (what & EV_TIMEOUT)
			close_line(line);
		return;
	}
	/* A packet draws one reset at most, so whoever sends more has a connection. */
	line->heard++;
	note_use(line, line->heard > line->sent);
	if (line->user)
		line->user->hear(line->user, datagram, len);
}

bool lines_have_room(void)
{
	struct line *oldest = TAILQ_FIRST(&order);
	char byte;

	/* A line is not quiet if it has an answer that qlbd has yet to read. */
	if (!room && oldest && monotonic_ms() >= oldest->used_ms + QUIET_MIN_MS &&
	    recv(oldest->fd, &byte, sizeof(byte), MSG_PEEK) < 0)
		close_line(oldest);
	return room;
}

static int connect_along(const struct path *path)
{
	int fd = socket(path->to.family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_storage to;
	socklen_t len = address_to_sockaddr(&path->to, &to);
	int size = RECEIVE_BUFFER;

	if (fd < 0)
		return -1;
	if (!setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size)) &&
	    !prepare_socket(fd, SOCK_DGRAM, path) && !connect(fd, (struct sockaddr *)&to, len))
		return fd;
	close(fd);
	return -1;
}

bool line_open(struct line_user *user, const struct path *path)
{
	int fd = room ? connect_along(path) : -1;
	struct line *line;

	if (fd < 0)
		return false;
	room--;
	line = xcalloc(1, sizeof(*line));
	line->fd = fd;
	line->user = user;
	line->watcher = loop_watch_when_idle(fd, ready, line);
	TAILQ_INSERT_TAIL(&order, line, in_order);
	note_use(line, false);
	user->line = line;
	return true;
}

/* A copy that cannot be sent is like one that the network has lost. */
void line_send(struct line_user *user, const uint8_t *datagram, size_t len)
{
	if (!user->line)
		return;
	send(user->line->fd, datagram, len, 0);
	user->line->sent++;
	note_use(user->line, false);
}

void line_keep_open(struct line_user *user)
{
	if (user->line)
		note_use(user->line, true);
}

void line_leave(struct line_user *user)
{
	if (user->line)
		user->line->user = NULL;
	user->line = NULL;
}
