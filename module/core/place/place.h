/* SPDX-License-Identifier: GPL-2.0-only */
/* What may overrule the hash for a new connection: least-connections, and slow start. */
#ifndef QLB_CORE_PLACE_H
#define QLB_CORE_PLACE_H

#include "core/service.h"

/* The warmth of a backend that gets its whole share. A cold one has 1. */
#define QLB_WARM	1024U

void qlb_place_init(void);

/* Whether a new connection may go to another backend than the hash gives. */
static inline bool qlb_service_places(const struct qlb_service *service)
{
	return unlikely(service->places_below);
}

struct qlb_place {
	const struct qlb_backend *backend;	/* NULL if the service has no pool */
	bool lighter;				/* it was chosen for having fewer connections */
};

/* For such a service's Initial or SYN, whose tuple hashes to @hashed. It only reads. */
struct qlb_place qlb_place(const struct qlb_service *service, const struct qlb_tuple *tuple,
			   const struct qlb_backend *hashed);
/* Once a connection has been pinned to a backend that was chosen as the lighter one. */
void qlb_expect_connection(const struct qlb_service *service, const struct qlb_backend *backend);

/* Notes which backends have joined the pool. It needs the health mutex. */
void qlb_note_pool(const struct qlb_service *service);
u32 qlb_warmth(const struct qlb_service *service, const struct qlb_backend *backend);

#endif
