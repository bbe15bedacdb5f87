/* SPDX-License-Identifier: GPL-2.0-only */
/* The addresses and the mark with which a probe reaches a backend. */
#ifndef QLBD_PATH_H
#define QLBD_PATH_H

#include "common/model/config.h"
#include "common/util/error.h"

/* How a probe reaches a backend. */
struct path {
	struct address to;
	struct address from;	/* no family leaves the choice to the kernel */
	uint32_t mark;
	int vrf;		/* in which the replies arrive; 0 for none */
	/* than the first listener's, so it may have another protocol on top */
	bool other_port;
};

struct paths {
	struct path *items;
	size_t count;
};

struct path_wish {
	bool tcp;
	uint16_t port;		/* 0 for where the service's traffic goes */
};

void paths_init(void);
/* Takes over the list of all services' listeners, which are not to be a probe's source. */
void paths_avoid(struct address *listeners, size_t count);

/*
 * Finds a path for each place at which the backend is to serve clients; the caller frees the
 * items. An error says why this host cannot probe one of the places, and the others are found.
 */
int paths_find(const struct service *service, const struct backend *backend, struct path_wish wish,
	       struct paths *paths, struct error *err);

/* Finds each of the backend's own addresses, with @port or else the one on which it serves. */
struct paths paths_to_backend(const struct service *service, const struct backend *backend,
			      uint16_t port);

#endif
