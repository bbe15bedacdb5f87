/* SPDX-License-Identifier: GPL-2.0-only */
/* Keeping IPVS's connections on the listeners that a change adds. */
#ifndef QLB_TOOLS_IPVS_TAKEOVER_H
#define QLB_TOOLS_IPVS_TAKEOVER_H

#include "common/model/state.h"

struct takeover;

/*
 * Outside NAT, IPVS works on a host that does not forward, and qlb does not. This fails if @config
 * adds a listener that IPVS serves now, and whose packets qlb could not forward.
 */
int takeover_require_forwarding(const struct config *running, const struct config *config,
				struct error *err);

/*
 * Call this before @config replaces what is running, or with @check is only tried. The result
 * is NULL if IPVS can have no connection on a listener that is new.
 */
int takeover_begin(struct takeover **takeover, struct nl *nl, const struct config *config,
		   bool check, struct error *err);

/* Pins the connections if the change was @accepted, and says how many. Frees @takeover, if any. */
void takeover_finish(struct takeover *takeover, const struct config *config, bool accepted);

struct ipvs_key;

/* A service's mark may stand for any listener, and its port 0 for any port. */
bool ipvs_may_serve(const struct ipvs_key *service, const struct ipvs_key *listener);

#endif
