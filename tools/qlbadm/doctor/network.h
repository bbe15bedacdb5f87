/* SPDX-License-Identifier: GPL-2.0-only */
/* Findings about addresses, routes and forwarding. */
#ifndef QLBADM_DOCTOR_NETWORK_H
#define QLBADM_DOCTOR_NETWORK_H

#include "findings.h"

void examine_network(struct doctor *doctor);

#endif
