/* SPDX-License-Identifier: GPL-2.0-only */
/* The least edits that make a service's discovered backends follow an answer. It does no I/O. */
#ifndef QLBD_DISCOVER_PLAN_H
#define QLBD_DISCOVER_PLAN_H

#include "common/util/error.h"
#include "members.h"
#include "question.h"

/* A backend of ours that the source no longer lists. Times may be before this host started. */
struct absence {
	char name[QLB_NAME_MAX + 1];
	int64_t listed_ms;		/* when the source last had it */
	int64_t drain_began_ms;
	bool unexplained;		/* no answer has had it since discovery started */
};

struct absences {
	struct absence *items;		/* sorted */
	size_t count;
};

/* A backend, or a member, that the source does not list as ready. Its address may pass on. */
struct leaver {
	char name[QLB_NAME_MAX + 1];
	struct address addresses[2];
	uint16_t tcp_port;
	bool listed;
	int64_t ready_ms;		/* when the source last had it as ready */
};

/* Another service's backend. Unused bytes are zero. */
struct rival {
	char service[QLB_NAME_MAX + 1], backend[QLB_NAME_MAX + 1];
};

/* A member that the kernel would not take. */
struct rejection {
	char name[QLB_NAME_MAX + 1];
	struct error why;
	struct rival rival;		/* that keeps a ready member out, if any does */
};

/* Which backends go on serving while the source offers none in their place. */
enum patience {
	KEEP_ALL,
	KEEP_UNLESS_UNHEALTHY,
	KEEP_IF_HEALTHY,
};

/* What a plan has to ask of the world outside its service. */
struct surroundings {
	bool (*forbids)(void *arg, const struct address *address);
	bool (*has_passed_on)(void *arg, const struct leaver *leaver);
	bool (*has_open_tcp)(void *arg, const struct backend *backend);
	void *arg;
};

struct plan_input {
	const struct service *service;
	const struct question *question;
	const struct members *members;
	const struct absences *absences;	/* of the last plan; NULL for the first */
	const struct rejection *rejections;
	size_t n_rejections;
	struct surroundings surroundings;
	/* ask whether the backends' are forbidden, not only new ones */
	bool rechecks_addresses;
	bool source_fails;		/* @members is its last answer, and no drain ends */
	enum patience patience;
	uint32_t drain_timeout_ms;	/* or NO_DEADLINE */
	int64_t now_ms;
	int64_t last_answer_ms;		/* when the source last confirmed what the last plan had */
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
	struct leaver *leavers;		/* those whose addresses have not passed on */
	size_t n_leavers;
	uint64_t due_in_ms;		/* when to plan again, or NEVER */
	bool follows_health;		/* a new verdict may change it */

	size_t offered, accepted;	/* ready members, and those of them that are backends */
	size_t last_resorts;		/* terminating members that serve, since none is ready */
	/* backends that serve though they are not listed as ready */
	size_t kept;
	size_t left_out;
	struct error first_left_out;	/* "NAME: why" */
};

static inline bool plan_is_useless(const struct plan *plan)
{
	return plan->offered && !plan->accepted && !plan->last_resorts;
}

void plan_make(const struct plan_input *input, struct plan *plan);
void plan_free(struct plan *plan);

#endif
