/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_ATTACH_H
#define QLB_ATTACH_H

#include "namespaces.h"

/* Adds what @config needs. After a failure, qlb_detach_unneeded() takes back what was added. */
int qlb_attach_needed(struct qlb_net *qn, const struct qlb_config *config);
void qlb_detach_unneeded(struct qlb_net *qn, const struct qlb_config *config);

#endif
