/* SPDX-License-Identifier: GPL-2.0-only */
/* Findings about conntrack and IPVS. */
#ifndef QLBADM_DOCTOR_NETFILTER_H
#define QLBADM_DOCTOR_NETFILTER_H

#include "findings.h"

void examine_netfilter(struct doctor *doctor);

#endif
