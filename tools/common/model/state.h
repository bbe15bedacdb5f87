/* SPDX-License-Identifier: GPL-2.0-only */
/* Reading the running configuration from the kernel. */
#ifndef QLB_TOOLS_STATE_H
#define QLB_TOOLS_STATE_H

#include "common/netlink/netlink.h"
#include "config.h"

/*
 * Reads the running configuration and its counters, all of one generation and
 * sorted. With @service it holds that one alone, and with @backend too only that
 * backend; a name that does not exist is ENOENT. Free it with config_free().
 */
int state_read(struct nl *nl, const char *service, const char *backend, struct config *state,
	       struct error *err);

/* One service with its layouts, but without the cost of listing its backends. */
int state_read_service(struct nl *nl, const char *service, struct config *state,
		       struct error *err);

/* Only the top-level settings, the generation and the version, into an empty @config. */
int state_read_settings(struct nl *nl, struct config *config, struct error *err);

#endif
