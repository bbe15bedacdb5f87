/* SPDX-License-Identifier: GPL-2.0-only */
/* Building a version of a service from its draft. @running is the one in force, or NULL. */
#ifndef QLB_CONTROL_SERVICE_H
#define QLB_CONTROL_SERVICE_H

#include "draft.h"

/* Whether the draft has exactly what @running has. */
bool qlb_service_is_unchanged(const struct qlb_draft_service *draft,
			      const struct qlb_service *running);

/* A version with its settings, layouts and backends, and so with a view for the rules. */
struct qlb_service *qlb_service_new(const struct qlb_draft_service *draft,
				    const struct qlb_service *running);

/* Once it has proved valid: takes over the counters, pins and health, and builds its lookups. */
int qlb_service_complete(struct qlb_service *service, const struct qlb_draft_service *draft,
			 const struct qlb_service *running, unsigned int zone_count);

/* Once nothing can stop the commit: clears the counts of the layouts that it has replaced. */
void qlb_service_reset_usage(const struct qlb_service *service, const struct qlb_service *running);

/* Once a file's draft is in force: notes which layouts and backends the file has named. */
void qlb_service_note_named(const struct qlb_service *service,
			    const struct qlb_draft_service *draft);

#endif
