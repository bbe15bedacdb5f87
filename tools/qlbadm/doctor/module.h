/* SPDX-License-Identifier: GPL-2.0-only */
/* Findings about a module that is not loaded. */
#ifndef QLBADM_DOCTOR_MODULE_H
#define QLBADM_DOCTOR_MODULE_H

#include "findings.h"

void examine_missing_module(struct doctor *doctor, bool installed);

#endif
