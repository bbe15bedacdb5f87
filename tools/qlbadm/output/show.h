/* SPDX-License-Identifier: GPL-2.0-only */
/* Printing the running state. */
#ifndef QLB_TOOLS_SHOW_H
#define QLB_TOOLS_SHOW_H

#include "common/model/config.h"
#include "json.h"

/* What to show. With an earlier state, rates are shown too. */
struct view {
	const struct config *state;
	const struct config *earlier;
	uint64_t elapsed_ms;
	bool only_unhealthy;		/* the other backends have been taken out */
};

/* Per second. Returns false if there is nothing to compare with; @backend may be NULL. */
bool view_rate(const struct view *view, const struct service *service,
	       const struct backend *backend, struct traffic *rate);

void show_text(const struct view *view);
void show_table(const struct view *view);
void show_json(const struct view *view, bool indented);

#endif
