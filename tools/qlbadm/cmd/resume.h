/* SPDX-License-Identifier: GPL-2.0-only */
/* Sending a whole configuration, with what the state file remembers of it. */
#ifndef QLB_TOOLS_RESUME_H
#define QLB_TOOLS_RESUME_H

#include "qlbadm/state-file/snapshot.h"

/* Reads the state file, unless services were removed on purpose since it was written. */
void resume_recall(struct state_file *file, const struct config *running,
		   struct snapshot *memory);

/* Moves what is remembered into those services of a file's @config that are not running. */
void resume_merge(struct config *config, const struct config *running, struct snapshot *memory);

/*
 * Replaces the running configuration. Whatever is only remembered gives way if it
 * is refused, and is then taken out of @config.
 */
int resume_send(struct nl *nl, struct config *config, bool check, bool force, struct error *err);

/* Whether a file could cut connections that were alive at the stop. */
bool resume_has_connections(const struct snapshot *memory);

/*
 * Puts back all that is remembered, with the keys that its key files hold now.
 * @degraded tells whether one of those is unreadable or has changed.
 */
int resume_all(struct nl *nl, struct snapshot *memory, bool *degraded, struct error *err);

/* Whether @running lacks a layout or key that the state file has, and if so @why. */
bool resume_is_degraded(struct state_file *file, const struct config *running, struct error *why);

#endif
