/* SPDX-License-Identifier: GPL-2.0-only */
/* The backends of one service, each under watch. */
#ifndef QLBD_POOL_H
#define QLBD_POOL_H

#include "outliers.h"
#include "qlbd/discover/discovery.h"
#include "qlbd/search/searcher.h"
#include "settings.h"
#include "target.h"

struct pool {
	struct target_group group;	/* first, so that it leads to its pool */
	struct config state;		/* of this service alone */
	struct check_settings settings;
	struct discover_settings discover;
	struct discovery *discovery;	/* or NULL */
	struct searcher *searcher;	/* or NULL */
	struct target **targets;	/* in the order of the service's backends */
	struct outliers *outliers;

	struct event *reporter, *renewer;
	uint64_t hurried_ms;		/* when an urgent report last went at once */
	bool module_is_older;		/* it has refused a part of a report as unknown */
};

/* Spreads the first checks of @count targets over at most an interval. */
struct stagger {
	size_t count, next;
};

/* pool_follow() must come next. */
struct pool *pool_new(const struct choices *choices, struct nl *nl);
/* Takes over what @service holds, and leaves it empty. */
void pool_follow(struct pool *pool, struct service *service, uint32_t generation,
		 struct stagger *stagger);
void pool_configure(struct pool *pool, const struct choices *choices, struct stagger *stagger);
void pool_free(struct pool *pool);

#endif
