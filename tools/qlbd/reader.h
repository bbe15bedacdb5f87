/* SPDX-License-Identifier: GPL-2.0-only */
/* Reading the kernel's services in a thread, so that checks go on during a long dump. */
#ifndef QLBD_READER_H
#define QLBD_READER_H

#include "common/model/state.h"

/* When more services than this have changed, all are read. */
#define READING_NAMES_MAX 32

/* What to read: everything, or the services named. */
struct wish {
	bool all;
	size_t count;
	char names[READING_NAMES_MAX][QLB_NAME_MAX + 1];
};

struct reading {
	struct wish wish;
	/*
	 * One for each name, empty if the service has gone. The first has all, if that was wished.
	 */
	struct config states[READING_NAMES_MAX];
	int ret;
	struct error err;
};

void wish_add(struct wish *wish, const char *service);

/* @done is called from the loop after each reading. It may keep what it moves out of the states. */
int reader_init(void (*done)(struct reading *reading));
/* One at a time. @nl is the thread's until the reading is done or abandoned. */
void reader_start(struct nl *nl, const struct wish *wish);
bool reader_is_busy(void);
void reader_abandon(void);

#endif
