/* SPDX-License-Identifier: GPL-2.0-only */
/* Which of a service's backends are the same ones after a change, under whatever name. */
#ifndef QLB_SUCCESSION_H
#define QLB_SUCCESSION_H

#include "settings.h"

/* One backend, before or after the change. */
struct qlb_kin {
	const char *name;
	const char *owner;
	const struct qlb_backend_settings *set;
	struct qlb_kin *other;	/* the same backend on the other side, or NULL */
};

bool qlb_share_address(const struct qlb_backend_settings *a, const struct qlb_backend_settings *b);

/*
 * Fills in each "other", which must be NULL at first. Both lists are in the order
 * that @compare gives their names. False if memory ran out.
 */
bool qlb_match_backends(struct qlb_kin *old, unsigned int old_count, struct qlb_kin *new,
			unsigned int new_count, int (*compare)(const char *, const char *));

#endif
