/* SPDX-License-Identifier: GPL-2.0-only */
/* The work that sends a service's copies, within its budget, and ends its searches. */
#ifndef QLB_SEARCH_ASKER_H
#define QLB_SEARCH_ASKER_H

#include "search.h"

/* Before @config is in force, gives each of its services that searches what that takes. */
int qlb_searches_prepare(struct qlb_net *qn, const struct qlb_config *config);
/* Takes NULL. No packet may still be using them. */
void qlb_searches_free(struct qlb_searches *searches);

#endif
