/* SPDX-License-Identifier: GPL-2.0-only */
/* Looks for faults in a host's set-up. */
#ifndef QLBADM_DOCTOR_DOCTOR_H
#define QLBADM_DOCTOR_DOCTOR_H

#include "findings.h"

/* @doctor starts zeroed. Free it whether or not this fails. */
int doctor_examine(struct doctor *doctor, struct nl *qlb, struct error *err);
void doctor_free(struct doctor *doctor);

#endif
