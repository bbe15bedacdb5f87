/* SPDX-License-Identifier: GPL-2.0-only */
/* From keepalived's health checkers to qlbd's checks. */
#ifndef QLB_TOOLS_KEEPALIVED_CHECKS_H
#define QLB_TOOLS_KEEPALIVED_CHECKS_H

#include "qlbadm/ipvs/saved.h"
#include "qlbadm/output/json.h"
#include "syntax.h"

/* A real_server block, with what has been read from it. */
struct real_server {
	const struct statement *block;
	struct address address;		/* its port is as written, and may be 0 */
	struct ipvs_server server;	/* without what depends on the listener */
};

/* How the real servers of one virtual_server are checked. */
struct checks {
	struct json_object *list;	/* as in qlbd.yaml; NULL if there is an obstacle */
	uint32_t interval_ms, retry_interval_ms, fall;
	struct ipvs_obstacle obstacle;

	/* For the notes: a statement for which each of these holds, or NULL. */
	const struct statement *other_timing, *long_timeout, *command, *replaced, *own_source;
};

/*
 * @listener has no address for a group or a mark. This fails only for bad input. What qlbd
 * cannot do is an obstacle, whose text belongs to @doc.
 */
int checks_read(struct document *doc, const struct ipvs_key *listener,
		const struct real_server *servers, size_t count, struct checks *checks);

/* Warns of what qlbd does differently. */
void checks_note(const struct checks *checks);

/* Returns a service's keys for qlbd.yaml. A @twin, if any, is part of the same service. */
struct json_object *checks_json(const struct checks *checks, const struct checks *twin);

#endif
