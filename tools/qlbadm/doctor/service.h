/* SPDX-License-Identifier: GPL-2.0-only */
/* Findings about a service's own settings and backends. */
#ifndef QLBADM_DOCTOR_SERVICE_H
#define QLBADM_DOCTOR_SERVICE_H

#include "findings.h"

void examine_services(struct doctor *doctor);

#endif
