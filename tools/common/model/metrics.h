/* SPDX-License-Identifier: GPL-2.0-only */
/* The metrics that qlbadm prints and qlbd serves. */
#ifndef QLB_TOOLS_METRICS_H
#define QLB_TOOLS_METRICS_H

#include <stdio.h>

#include "config.h"

/* Writes a running configuration in Prometheus's text format. */
void metrics_write(FILE *out, const struct config *state);

#endif
