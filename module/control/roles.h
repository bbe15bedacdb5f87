/* SPDX-License-Identifier: GPL-2.0-only */
/* Building a configuration's matcher, and working out which hooks it needs. */
#ifndef QLB_CONTROL_ROLES_H
#define QLB_CONTROL_ROLES_H

#include "core/config.h"

/* The services have passed qlb_validate_addresses(). */
int qlb_assign_roles(struct qlb_config *config, struct qlb_refusal *refusal);

#endif
