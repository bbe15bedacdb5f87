/* SPDX-License-Identifier: GPL-2.0-only */
/* The form in which save prints. */
#ifndef QLB_TOOLS_YAML_OUTPUT_H
#define QLB_TOOLS_YAML_OUTPUT_H

#include "json.h"

/* Prints a configuration's tree as YAML, with each layout and backend on one line. */
int yaml_print(struct json_object *root, struct error *err);

#endif
