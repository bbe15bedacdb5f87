/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_TOOLS_RULES_H
#define QLB_TOOLS_RULES_H

#include "common/model/config.h"
#include "common/yaml/document.h"

/*
 * The rules between a file's objects. The kernel enforces them too, but knows
 * no line numbers, and may not be there to ask.
 */
void rules_check(struct document *doc, const struct config *config);

#endif
