/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLBD_TARGET_H
#define QLBD_TARGET_H

#include <sys/queue.h>

#include "qlbd/probe/cid-check.h"
#include "qlbd/probe/probe.h"

/* One for each address family, and a handshake that only fetches CIDs. */
#define TARGET_PROBES 3

struct pool;

/* A backend under watch. */
struct target {
	struct pool *pool;
	const struct backend *backend;

	enum qlb_health health;
	unsigned int streak;		/* checks in a row that contradict it */
	char failure[QLB_TEXT_MAX + 1];	/* of the last check that failed */
	struct cid_check cid_check;
	bool unreported;
	bool complained;		/* that this host cannot probe it */

	struct event *timer;
	uint64_t due_ms, cids_fetched_ms;

	TAILQ_ENTRY(target) in_queue;
	bool queued;

	struct probe *probes[TARGET_PROBES];
	unsigned int running;
};

void targets_init(void);

/* Takes over the kernel's verdict on its health, so that restarting qlbd changes nothing. */
struct target *target_new(struct pool *pool, const struct backend *backend, uint64_t delay_ms);
void target_free(struct target *target);

#endif
