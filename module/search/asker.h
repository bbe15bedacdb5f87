/* SPDX-License-Identifier: GPL-2.0-only */
/* The asker: the work item that sends a service's copies within budget, and ends its searches. */
#ifndef QLB_SEARCH_ASKER_H
#define QLB_SEARCH_ASKER_H

#include "search.h"

/* Before @config is in force, allocates the search state of each of its services that needs one. */
int qlb_searches_prepare(struct qlb_net *qn, const struct qlb_config *config);
/* @searches may be NULL. No packet may still be using it. */
void qlb_searches_free(struct qlb_searches *searches);

#endif
