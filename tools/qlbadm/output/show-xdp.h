/* SPDX-License-Identifier: GPL-2.0-only */
/* Printing whether each listed device runs the XDP program. */
#ifndef QLB_TOOLS_SHOW_XDP_H
#define QLB_TOOLS_SHOW_XDP_H

#include "common/model/config.h"
#include "json.h"

void show_xdp_devices(const struct config *state);
void json_put_xdp_devices(struct json_object *object, const struct config *state);

#endif
