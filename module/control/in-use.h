/* SPDX-License-Identifier: GPL-2.0-only */
/* What traffic depends on, and refusing a change that would cut it by accident. */
#ifndef QLB_CONTROL_IN_USE_H
#define QLB_CONTROL_IN_USE_H

#include "core/service.h"

/* Gives each server ID in @service's table its time of last use, from @running if it is there. */
int qlb_track_ids(struct qlb_service *service, const struct qlb_service *running);
void qlb_untrack_ids(struct qlb_service *service);

/* When it last routed a packet, in jiffies; zero if it never has. */
unsigned long qlb_layout_last_used(const struct qlb_layout *layout);
unsigned long qlb_id_last_used(const struct qlb_service *service, const struct qlb_server_id *id);

/*
 * Zero, or -EBUSY if traffic depends on something that @running has and @service
 * lacks. @from_file says that it is lacking because a file does not have it.
 */
int qlb_refuse_if_in_use(const struct qlb_service *service, const struct qlb_service *running,
			 bool from_file, struct qlb_refusal *refusal);

#endif
