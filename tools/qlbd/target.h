/* SPDX-License-Identifier: GPL-2.0-only */
/* One backend under watch: its checks, and the verdicts drawn from them. */
#ifndef QLBD_TARGET_H
#define QLBD_TARGET_H

#include <sys/queue.h>

#include "client-record.h"
#include "qlbd/probe/cid-check.h"
#include "qlbd/probe/probe.h"
#include "survey.h"

/* What the targets of one service share. */
struct target_group {
	const struct service *service;
	const struct check_settings *settings;
	enum check_kind kind;
	uint32_t good_lengths;
	size_t untried;			/* targets whose first check has not ended */
	struct nl *nl;
	/* Sends the verdicts that are marked unreported. An urgent one changes the pool. */
	void (*report_soon)(struct target_group *group, bool urgent);
};

/* A backend under watch. */
struct target {
	struct target_group *group;
	const struct backend *backend;

	enum qlb_health health;
	unsigned int streak;		/* checks in a row that contradict it */
	unsigned int missed;		/* checks in a row that this host could not make */
	char failure[QLB_TEXT_MAX + 1];	/* of the last check that failed */
	char alert[PROBE_DETAIL_SIZE];	/* by which the last check passed, if it did so */
	struct address *shook_hands;	/* where it has completed the check's handshake */
	size_t n_shook_hands;
	bool shook_hands_before;	/* somewhere, with an earlier qlbd, and not since */
	bool spare_cid_seen, migration_forbidden;
	bool idle_timeout_known;
	uint32_t idle_timeout_ms;	/* the server's, from its last handshake */
	struct cid_check cid_check;
	struct survey survey;
	struct client_record clients;
	bool untried, unreported;
	bool complained;		/* that this host cannot probe it */

	struct event *timer;
	uint64_t due_ms, cids_fetched_ms;

	TAILQ_ENTRY(target) in_queue;
	bool queued;

	struct check_step *steps;	/* of the check that is running */
	size_t n_steps, next_step;
	unsigned int running;
};

/* Raises the limit on open files for checks and searches, and by @other_files more if it can. */
void targets_init(unsigned int other_files);

/* Takes over the kernel's verdict on its health, so that restarting qlbd changes nothing. */
struct target *target_new(struct target_group *group, const struct backend *backend);
void target_free(struct target *target);

/* Start a new target, and stop one while its group's settings change. Its verdict stays. */
void target_stop(struct target *target, bool forget_handshakes);
void target_start(struct target *target, uint64_t delay_ms);

/* For its report: whether no verdict is to be expected, and what there is to say. */
bool target_is_uncheckable(const struct target *target);
void target_describe(const struct target *target, char detail[QLB_TEXT_MAX + 1]);

#endif
