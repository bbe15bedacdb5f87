/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLBD_POOL_H
#define QLBD_POOL_H

#include "target.h"

/* The targets of one service. */
struct pool {
	const struct service *service;
	const struct check_settings *settings;
	enum check_kind kind;
	struct target **targets;	/* in the order of the service's backends */
	uint32_t good_lengths;
	struct nl *nl;
	struct event *reporter;
};

/* Spreads the first checks of @count new targets over at most an interval. */
struct stagger {
	size_t count, next;
};

struct pool *pool_new(const struct check_settings *settings, struct nl *nl);
/* The service that it followed before must still be readable. */
void pool_follow(struct pool *pool, const struct service *service, struct stagger *stagger);
void pool_free(struct pool *pool);

/* Has the target's verdicts sent to the kernel. */
void pool_report(struct target *target, bool urgent);

#endif
