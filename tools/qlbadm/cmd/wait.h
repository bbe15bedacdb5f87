/* SPDX-License-Identifier: GPL-2.0-only */
/* Waiting for a backend to drain, or to pass a check. */
#ifndef QLB_TOOLS_WAIT_H
#define QLB_TOOLS_WAIT_H

#include "command.h"
#include "qlbadm/output/json.h"

/* What may still be open on a backend. */
struct leftovers {
	uint64_t quic, tcp;
	bool uncounted;			/* there may be more, of which the kernel has no record */
};

struct wait {
	const char *service;		/* NULL for each that has the backend */
	const char *backend;
	enum qlb_state state;		/* that it was given */
	uint64_t timeout_ms;
	uint64_t quiet_ms;		/* for a drain; NEVER leaves it to the timeouts */
	uint64_t started;		/* before the change was sent */

	/* Returns 0 when the wait is over and -EINPROGRESS until then; fills in progress. */
	int (*judge)(struct call *call, struct wait *wait);
	struct error progress;
	bool reports;			/* this round's progress will be shown */
	bool stopped;			/* the service is, as far as is known */
	bool is_discovered;		/* so qlbd may remove it when its drain ends */
	uint32_t idle_timeout_ms;	/* the servers' longest so far, which a restart forgets */
	struct leftovers open;
};

/* These read the command's flags, and return false if none asks to wait. */
bool wait_for_drain(const struct call *call, struct wait *wait);
bool wait_for_check(const struct call *call, struct wait *wait);

/* Prints and frees @changes, and waits. */
int wait_after(struct call *call, struct wait *wait, struct json_object *changes);

/* Reads the backend into call->state, and fails if no service has it. */
int read_backend_state(struct call *call, const char *service, const char *backend);

#endif
