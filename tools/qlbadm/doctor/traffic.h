/* SPDX-License-Identifier: GPL-2.0-only */
/* Findings that come from watching packets. */
#ifndef QLBADM_DOCTOR_TRAFFIC_H
#define QLBADM_DOCTOR_TRAFFIC_H

#include "findings.h"

/* Takes a second if there is traffic or a firewall. */
void examine_traffic(struct doctor *doctor);

#endif
