/* SPDX-License-Identifier: GPL-2.0-only */
/* The least edits that make a service's discovered backends follow an answer. It does no I/O. */
#ifndef QLBD_DISCOVER_PLAN_H
#define QLBD_DISCOVER_PLAN_H

#include "common/util/error.h"
#include "members.h"
#include "question.h"

/* A backend of ours that the source no longer lists. */
struct absence {
	char name[QLB_NAME_MAX + 1];
	int64_t since_ms;		/* it may be before this host started */
};

struct absences {
	struct absence *items;		/* sorted */
	size_t count;
};

/* A member that the kernel would not take. */
struct rejection {
	char name[QLB_NAME_MAX + 1];
	struct error why;
};

struct plan_input {
	const struct service *service;
	const struct question *question;
	const struct members *members;
	const struct absences *absences;	/* of the last plan; NULL for the first */
	const struct rejection *rejections;
	size_t n_rejections;
	uint32_t drain_timeout_ms;
	int64_t now_ms;
};

struct edit {
	uint8_t cmd;			/* QLB_CMD_BACKEND_NEW, _SET or _DEL */
	const char *deed;		/* for the log */
	struct backend backend;
};

struct plan {
	struct edit *edits;
	size_t n_edits;
	struct absences absences;
	uint64_t due_in_ms;		/* when a drain may end, or NEVER */

	size_t offered, accepted;	/* ready members, and those of them that are backends */
	size_t serving;			/* backends of ours that were active before */
	size_t left_out;
	struct error first_left_out;	/* "NAME: why" */
};

void plan_make(const struct plan_input *input, struct plan *plan);
void plan_free(struct plan *plan);

#endif
