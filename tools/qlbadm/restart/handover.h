/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Handing the flows from a stop to the next start. None of this can fail a command, so it only
 * warns.
 */
#ifndef QLBADM_RESTART_HANDOVER_H
#define QLBADM_RESTART_HANDOVER_H

#include "common/netlink/netlink.h"
#include "qlbadm/state-file/place.h"
#include "store.h"

/* It starts out zeroed but for these two, and the state file's lock covers it. */
struct handover {
	const struct state_file *state_file;
	struct nl *nl;

	bool stopped;		/* the state file tells of a stop in this boot */
	bool found;		/* there was a file of flows, usable or not */
	struct store store;	/* open while flows are waiting */
};

/* Around the removal of the @running services. */
void handover_before_stop(struct handover *handover, const struct config *running);
void handover_after_stop(struct handover *handover, const struct config *running, bool removed);

/*
 * Around any other change of the whole configuration. With @starting, any silence is lifted even
 * if nothing tells of one. Flows go on waiting only if the change @failed and nothing runs.
 */
void handover_before_start(struct handover *handover, const struct config *running);
void handover_after_start(struct handover *handover, bool starting, bool failed);

#endif
