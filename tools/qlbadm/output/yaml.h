/* SPDX-License-Identifier: GPL-2.0-only */
/* The form in which save and import print. */
#ifndef QLB_TOOLS_YAML_OUTPUT_H
#define QLB_TOOLS_YAML_OUTPUT_H

#include "common/model/config.h"
#include "json.h"

/* Prints what apply reads, without the defaults. YAML has each layout and backend on one line. */
int config_print(const struct config *config, bool as_json, struct error *err);

/* Prints a tree that has the shape of qlb.yaml or qlbd.yaml. */
int yaml_print(struct json_object *root, struct error *err);

#endif
