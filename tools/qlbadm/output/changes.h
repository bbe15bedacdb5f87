/* SPDX-License-Identifier: GPL-2.0-only */
/* What a command changed, for people and as JSON. */
#ifndef QLB_TOOLS_CHANGES_H
#define QLB_TOOLS_CHANGES_H

#include "common/model/config.h"
#include "json.h"

/* The differences between two sorted configurations, as a JSON array. */
struct json_object *changes_between(const struct config *before, const struct config *after);

/* A line for each change, or {"changes": [...]}. It frees @changes. */
void changes_print(struct json_object *changes, bool json);

/* One line, such as "changed backend web/be1: weight 1 -> 2". */
void change_print(struct json_object *change);

/* A setting's value for people. */
struct long_text value_text(struct json_object *value);

#endif
