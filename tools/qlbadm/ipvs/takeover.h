/* SPDX-License-Identifier: GPL-2.0-only */
/* Keeping IPVS's connections on the listeners that a change adds. */
#ifndef QLB_TOOLS_IPVS_TAKEOVER_H
#define QLB_TOOLS_IPVS_TAKEOVER_H

#include "common/model/state.h"

struct takeover;

/*
 * Call this before @config replaces what is running, or with @check is only tried. The result
 * is NULL if IPVS can have no connection on a listener that is new.
 */
int takeover_begin(struct takeover **takeover, struct nl *nl, const struct config *config,
		   bool check, struct error *err);

/* Pins the connections if the change was @accepted, and says how many. Frees @takeover, if any. */
void takeover_finish(struct takeover *takeover, const struct config *config, bool accepted);

#endif
