/* SPDX-License-Identifier: GPL-2.0-only */
/* A service's backends as its searches see them: whom to ask, in which order, and by which path. */
#ifndef QLBD_SEARCH_ROSTER_H
#define QLBD_SEARCH_ROSTER_H

#include "budget.h"
#include "qlbd/probe/path.h"

struct candidate {
	const struct backend *backend;
	struct traits traits;
	bool routable;			/* its CIDs lead to it without a search */
	struct budget copies;
	uint64_t found_ms;		/* when it last turned out to be an owner; 0 if never */
	struct paths paths;
	uint64_t paths_expire_ms;
};

struct roster {
	const struct service *service;
	struct candidate *candidates;	/* in the order of the service's backends */
	struct candidate **order;
	size_t count;
	uint64_t sorted_ms;
};

/* The roster starts out zeroed. Its last service must still exist, and its candidates end here. */
void roster_follow(struct roster *roster, const struct service *service);
void roster_free(struct roster *roster);

/* NULL if the service has no such backend. */
struct candidate *roster_find(const struct roster *roster, const char *name);
/* Takes in what a check has found, and tells whether that changes roster_cid_length(). */
bool roster_note(struct roster *roster, const struct backend *backend, const struct traits *traits,
		 enum qlb_cid_check cid_check);

/* The shortest CID length of the backends that may be asked, or zero if there are none. */
uint8_t roster_cid_length(const struct roster *roster);
/* All candidates, with the likeliest owners first. */
struct candidate *const *roster_order(struct roster *roster);

/* @greased is for a packet without QUIC's fixed bit. */
bool candidate_may_be_asked(const struct candidate *candidate, bool greased);
/* Finds the way to the server socket that would get a client's packet to @listener. */
bool candidate_path(const struct roster *roster, struct candidate *candidate,
		    const struct address *listener, struct path *path);

#endif
