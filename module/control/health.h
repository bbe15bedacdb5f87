/* SPDX-License-Identifier: GPL-2.0-only */
/* A checker's verdicts. They are no part of the configuration, and replace only a pool. */
#ifndef QLB_CONTROL_HEALTH_H
#define QLB_CONTROL_HEALTH_H

#include "changes.h"
#include "core/namespace.h"

/* For a report's health or CID check: leave it as it is. */
#define QLB_UNREPORTED	U8_MAX

struct qlb_report {
	struct qlb_backend *backend;
	u8 health;
	u8 cid_check;
	const char *detail;

	u8 previous_health;	/* for qlb_health_set()'s own use */
};

/* With the namespace's mutex held. It takes all the reports or none. */
int qlb_health_set(struct qlb_net *qn, struct qlb_service *service, struct qlb_report *reports,
		   unsigned int count, u32 ttl_ms, struct qlb_changes *changes);

#endif
