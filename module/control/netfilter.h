/* SPDX-License-Identifier: GPL-2.0-only */
/* Registering with netfilter, in a namespace and family only as far as its services need. */
#ifndef QLB_CONTROL_NETFILTER_H
#define QLB_CONTROL_NETFILTER_H

#include "core/namespace.h"

/* Adds what @config needs. After a failure, qlb_netfilter_prune() takes back what was added. */
int qlb_netfilter_register(struct qlb_net *qn, const struct qlb_config *config);
/* Removes what @config does not need. */
void qlb_netfilter_prune(struct qlb_net *qn, const struct qlb_config *config);

#endif
