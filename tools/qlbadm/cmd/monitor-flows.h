/* SPDX-License-Identifier: GPL-2.0-only */
/* monitor --flows. */
#ifndef QLB_TOOLS_MONITOR_FLOWS_H
#define QLB_TOOLS_MONITOR_FLOWS_H

#include "command.h"

/* Prints the flows of @service, or with NULL of all, until something fails. */
int monitor_flows(struct call *call, const char *service);

#endif
