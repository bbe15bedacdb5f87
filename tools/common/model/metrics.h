/* SPDX-License-Identifier: GPL-2.0-only */
/* The metrics that qlbadm prints and qlbd serves. */
#ifndef QLB_TOOLS_METRICS_H
#define QLB_TOOLS_METRICS_H

#include <stdio.h>

#include "config.h"

/* What to leave out. */
struct metrics_filter {
	bool no_backends;		/* the qlb_backend_ metrics */
	/* but for qlb_service_usable_backends, whose zero is the alarm */
	bool no_zeros;
};

/* Writes a running configuration in Prometheus's text format. */
void metrics_write(FILE *out, const struct config *state, struct metrics_filter filter);

#endif
