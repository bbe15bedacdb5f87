/* SPDX-License-Identifier: GPL-2.0-only */
/* Building the tables in which a packet finds one of a service's backends. */
#ifndef QLB_CONTROL_LOOKUPS_H
#define QLB_CONTROL_LOOKUPS_H

#include "core/service.h"

/* By number, by server ID and by TCP address. @running is the version in force, or NULL. */
int qlb_build_lookups(struct qlb_service *service, const struct qlb_service *running,
		      unsigned int zone_count);

#endif
