/* SPDX-License-Identifier: GPL-2.0-only */
/* The backends of one service, each under watch. */
#ifndef QLBD_POOL_H
#define QLBD_POOL_H

#include "target.h"

struct pool {
	struct target_group group;
	struct target **targets;	/* in the order of the service's backends */
};

/* Spreads the first checks of @count new targets over at most an interval. */
struct stagger {
	size_t count, next;
};

struct pool *pool_new(const struct check_settings *settings, struct nl *nl);
/* The service that it followed before must still be readable. */
void pool_follow(struct pool *pool, const struct service *service, struct stagger *stagger);
void pool_free(struct pool *pool);

#endif
