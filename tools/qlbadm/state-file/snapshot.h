/* SPDX-License-Identifier: GPL-2.0-only */
/* What the state file holds: all that was running at the last change or stop, but the keys. */
#ifndef QLBADM_STATE_FILE_SNAPSHOT_H
#define QLBADM_STATE_FILE_SNAPSHOT_H

#include "common/model/state.h"
#include "place.h"

struct snapshot {
	struct config config;		/* with the running members that outlive a stop */
	bool stopped;			/* it was taken by a stop */
	bool same_boot;
	bool has_verdicts;		/* it is young enough for them to hold */
	uint64_t age_ms;
};

/*
 * Leaves the configuration empty if there is no file, if it is another namespace's,
 * or if it is damaged or unreadable, which is noted in @file. Free it with config_free().
 */
void snapshot_read(struct state_file *file, struct snapshot *snapshot);
void snapshot_write(struct state_file *file, const struct config *running, bool stopped);

/* Writes what is running now. */
void snapshot_take(struct state_file *file, struct nl *nl);

#endif
