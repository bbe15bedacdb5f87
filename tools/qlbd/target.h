/* SPDX-License-Identifier: GPL-2.0-only */
/* One backend under watch: its checks, and the verdicts drawn from them. */
#ifndef QLBD_TARGET_H
#define QLBD_TARGET_H

#include <sys/queue.h>

#include "qlbd/probe/cid-check.h"
#include "qlbd/probe/probe.h"

/* One for each address family, and a handshake that only fetches CIDs. */
#define TARGET_PROBES 3

/* How long a verdict that changes nothing waits for others to share its request. */
#define REPORT_DELAY_MS 100

/* What the targets of one service share. */
struct target_group {
	const struct service *service;
	const struct check_settings *settings;
	enum check_kind kind;
	uint32_t good_lengths;
	struct nl *nl;
	struct event *reporter;		/* sends the verdicts that are marked unreported */
};

/* A backend under watch. */
struct target {
	struct target_group *group;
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
struct target *target_new(struct target_group *group, const struct backend *backend,
			  uint64_t delay_ms);
void target_free(struct target *target);

#endif
