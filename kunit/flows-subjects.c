// SPDX-License-Identifier: GPL-2.0-only
/* The flow table and the choice of a backend, from the sources that ship. */

/* The tracepoints are the module's own. */
#define NOTRACE

#include "../module/core/config.c"
#include "../module/core/flows.c"
#include "../module/core/matcher.c"
#include "../module/core/quotas.c"
#include "../module/core/service.c"
#include "../module/core/shared-tuple.c"
#include "../module/core/observe/census.c"
#include "../module/core/observe/journal.c"

struct workqueue_struct *qlb_workqueue;
