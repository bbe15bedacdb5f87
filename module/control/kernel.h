/* SPDX-License-Identifier: GPL-2.0-only */
/* Refuses a valid service that the running kernel cannot serve. */
#ifndef QLB_CONTROL_KERNEL_H
#define QLB_CONTROL_KERNEL_H

#include "rules/rules.h"

/* For a service that has passed qlb_validate_service(). */
int qlb_refuse_if_unsupported(const struct qlb_service_view *service, struct qlb_refusal *refusal);

#endif
