/* SPDX-License-Identifier: GPL-2.0-only */
/* Refusing a change that would cut live connections by accident. */
#ifndef QLB_CONTROL_IN_USE_H
#define QLB_CONTROL_IN_USE_H

#include "core/service.h"

/* Zero, or -EBUSY if traffic depends on something that @running has and @service lacks. */
int qlb_refuse_if_in_use(const struct qlb_service *service, const struct qlb_service *running,
			 struct qlb_refusal *refusal);

#endif
