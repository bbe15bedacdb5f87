/* SPDX-License-Identifier: GPL-2.0-only */
/* Where packets meet owner search: a client's may start one, and a backend's may decide it. */
#ifndef QLB_PATH_OWNER_SEARCH_H
#define QLB_PATH_OWNER_SEARCH_H

#include "core/choose.h"
#include "search/search.h"

/*
 * For a client's packet whose plan has been committed. A search that has ended may change the
 * plan's backend. NF_ACCEPT lets the packet go on; any other verdict is final.
 */
unsigned int qlb_search_request(struct qlb_packet *pkt, struct qlb_plan *plan);

unsigned int __qlb_search_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
				const struct qlb_tuple *request);

/* Likewise for a reply of @backend to @request. A handshake's packet matters even while no search is under way. */
static __always_inline unsigned int qlb_search_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
						     const struct qlb_tuple *request)
{
	const struct qlb_searches *searches = pkt->service->searches;

	if (!searches || likely(!atomic_read(&searches->table.nelems) && !qlb_answers_handshake(pkt, false)))
		return NF_ACCEPT;
	return __qlb_search_reply(pkt, backend, request);
}

/* For an error that this host sends about a packet, whose entry it carries. It may be a copy's. */
unsigned int qlb_search_own_error(struct qlb_packet *pkt);

#endif
