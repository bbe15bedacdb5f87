/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Several edits that take effect as one change. Begin a draft, build each edit and pass it to
 * nl_queue(), and then commit. Closing the socket discards a draft that was not committed.
 */
#ifndef QLB_TOOLS_DRAFT_H
#define QLB_TOOLS_DRAFT_H

#include "common/netlink/netlink.h"
#include "config.h"

enum draft_option {
	DRAFT_CHECK = 1 << 0,		/* the kernel only says whether it would accept the draft */
	DRAFT_FORCE = 1 << 1,		/* something that is in use may be lost */
};

/*
 * With a @replacement, the draft has its top-level settings and no services yet.
 * With NULL, the draft starts as a copy of what is running.
 */
int draft_begin(struct nl *nl, const struct config *replacement, struct error *err);
/* Sends the edits that are still queued, and commits unless one is refused. */
int draft_commit(struct nl *nl, unsigned int options, struct error *err);

#endif
