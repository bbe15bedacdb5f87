/* SPDX-License-Identifier: GPL-2.0-only */
/* Finding the guard that qlb-forward has left running, and asking things of it. */
#ifndef QLB_FORWARD_CONTROL_H
#define QLB_FORWARD_CONTROL_H

#include <sys/un.h>

#include "common/util/error.h"
#include "common/util/text.h"

#define GUARD_DIRECTORY "/run/qlb-forward"

/* A request is one of these bytes, and then its text. */
enum guard_request {
	GUARD_LOAD = 'l',		/* the text is the user's rules */
	GUARD_CATCH_UP = 'c',
	GUARD_STOP = 's',
};

/* The answer is one of these bytes, and then the reason for a refusal. */
#define GUARD_DONE	'+'
#define GUARD_REFUSED	'-'

/* Each network namespace has its own files. @family is "ipv4" or "ipv6". */
struct text guard_path(const char *family, const char *extension);
struct sockaddr_un guard_address(const char *family);

/* Whether forwarding, if it is on, was turned on by qlb-forward. */
bool guard_owns_forwarding(const char *family);

/* ESRCH means that no guard is running, or that it ended without an answer. */
int guard_ask(const char *family, enum guard_request request, const char *text, struct error *err);

/* Returns once the guards pass the packets of the configuration that is now in force. */
void guards_catch_up(void);

#endif
