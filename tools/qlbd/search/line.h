/* SPDX-License-Identifier: GPL-2.0-only */
/* A line is the socket from which one search asks one backend. */
#ifndef QLBD_SEARCH_LINE_H
#define QLBD_SEARCH_LINE_H

#include "qlbd/probe/path.h"

struct line;

/* Whoever uses a line embeds this. */
struct line_user {
	struct line *line;	/* becomes NULL when the line closes, as an idle one does */
	void (*hear)(struct line_user *user, const uint8_t *datagram, size_t len);
};

/* Tells how many files the lines will take at most, if the process may have @file_limit. */
unsigned int lines_init(uint64_t file_limit);

/* Whether one more may be opened. To make room, this may close one that has been quiet. */
bool lines_have_room(void);
bool line_open(struct line_user *user, const struct path *path);

/* These do nothing if the line has closed. */
void line_send(struct line_user *user, const uint8_t *datagram, size_t len);
/* For a backend that has taken the line for its client's new path, and will go on probing that. */
void line_keep_open(struct line_user *user);
/* The user hears no more, but the port stays open for late answers. */
void line_leave(struct line_user *user);

#endif
