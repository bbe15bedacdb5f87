/* SPDX-License-Identifier: GPL-2.0-only */
/* A model of a service that discovers, for the fuzzers of both sources. */
#ifndef QLB_FUZZ_PLANNED_H
#define QLB_FUZZ_PLANNED_H

#include "qlbd/discover/plan.h"

struct planned {
	struct config config;
	struct question question;
	struct absences absences;
	int64_t now_ms;
};

/* The bits of @variant choose the listeners, the mode, the port and the length of server IDs. */
void planned_init(struct planned *planned, uint8_t variant, const char *dns);
/* Carries plans out as the kernel would until none is left, checks each, and frees @members. */
void planned_follow(struct planned *planned, struct members *members);
void planned_free(struct planned *planned);

#endif
