/* SPDX-License-Identifier: GPL-2.0-only */
/* Owner search for the services in which the module cannot see the backends' replies. */
#ifndef QLBD_SEARCH_SEARCHER_H
#define QLBD_SEARCH_SEARCHER_H

#include "common/model/config.h"

struct searcher;

/* Tells how many files the searches will take at most, if the process may have @file_limit. */
unsigned int searchers_init(uint64_t file_limit);
/* Whether any service leaves its owner search to qlbd. */
bool searchers_exist(void);

/*
 * For each reading of a service, while the reading before still exists. @searcher is the last
 * result or NULL, and the result is NULL for a service that qlbd does not search for.
 */
struct searcher *searcher_follow(struct searcher *searcher, const struct service *service);

/* These two take NULL. The first has what the checks now know of one of the service's backends. */
void searcher_note(struct searcher *searcher, const struct backend *backend,
		   const struct traits *traits, enum qlb_cid_check cid_check);
void searcher_free(struct searcher *searcher);

#endif
