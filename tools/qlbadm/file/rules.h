/* SPDX-License-Identifier: GPL-2.0-only */
/* Checking a file by the module's own rules, and finding the line that a refusal is about. */
#ifndef QLB_TOOLS_RULES_H
#define QLB_TOOLS_RULES_H

#include "../../../module/rules/rules.h"
#include "common/model/config.h"
#include "common/netlink/refusal.h"
#include "common/yaml/node.h"

/* Takes @config in the file's order, so that the later of two is blamed, and leaves it sorted. */
void rules_check(struct document *doc, struct config *config);

/* The line of a backend, else of a layout, else of the service; or 0. @config is sorted. */
unsigned int line_of(const struct config *config, const char *service, const char *backend,
		     int config_id);

/*
 * For each backend of @new, the same one in @old or NULL, as the kernel finds it. Free the array.
 */
struct backend **backend_predecessors(const struct service *old, const struct service *new);

#endif
