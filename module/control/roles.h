/* SPDX-License-Identifier: GPL-2.0-only */
/* Building a configuration's matcher, and working out which hooks it needs. */
#ifndef QLB_CONTROL_ROLES_H
#define QLB_CONTROL_ROLES_H

#include "core/config.h"

/* How long a removed backend's packets are still translated, unless flow-timeout is longer. */
#define QLB_DEPARTURE_TIME	(15UL * 60 * HZ)

/* The services have passed qlb_validate_addresses(). @old is the configuration in force. */
int qlb_assign_roles(struct qlb_config *config, const struct qlb_config *old,
		     struct qlb_refusal *refusal);

#endif
