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
	u8 ejection;
	bool uncheckable;
	u8 moves_tried, moves_followed;	/* the first may be unreported */
	u32 idle_timeout_ms;
	bool has_idle_timeout;
	u8 cid_limit;			/* zero if it is unreported */
	struct qlb_traits traits;	/* unseen if they are */
	const char *detail;
};

/* All that a checker says of one service at a time. */
struct qlb_checks {
	struct qlb_report *reports;
	unsigned int count;
	u32 ttl_ms;
	bool has_lease, first_round;
	u32 lease_ms;
};

/* With the health mutex held. */
void qlb_health_set(struct qlb_net *qn, struct qlb_service *service,
		    const struct qlb_checks *checks, struct qlb_changes *changes);
void qlb_discovery_set(struct qlb_service *service, bool failed, const char *detail, u32 ttl_ms);

/* Gives a new version of a service its verdicts and its pool. It takes the health mutex. */
int qlb_health_prepare(struct qlb_net *qn, struct qlb_service *service,
		       const struct qlb_service *running);
/* Adds the reports that came since. Hold the health mutex from here until @config is in force. */
void qlb_health_catch_up(struct qlb_net *qn, struct qlb_config *config);

/* These need no lock. */
void qlb_health_read(const struct qlb_service *service, const struct qlb_backend *backend,
		     struct qlb_verdict *verdict);
void qlb_discovery_read(const struct qlb_service *service, struct qlb_discovery *discovery);
bool qlb_health_is_waiting(const struct qlb_service *service, const struct qlb_verdict *verdict);

void qlb_health_init(struct qlb_net *qn);
void qlb_health_stop(struct qlb_net *qn);

#endif
