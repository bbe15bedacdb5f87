/* SPDX-License-Identifier: GPL-2.0-only */
/* Where packets meet owner search: a client's may start one, and a backend's may decide it. */
#ifndef QLB_PATH_OWNER_SEARCH_H
#define QLB_PATH_OWNER_SEARCH_H

#include "core/choose.h"
#include "search/search.h"

/*
 * Shows the search a client's packet whose plan has been committed. If a search has found the
 * owner, this may change the plan's backend. NF_ACCEPT lets the packet go on; any other verdict is
 * final.
 */
unsigned int qlb_search_request(struct qlb_packet *pkt, struct qlb_plan *plan);

unsigned int __qlb_search_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
				const struct qlb_tuple *request);

/*
 * The same for a reply of @backend to @request. Long headers are examined even while no search is
 * under way, since they show the backend's traits.
 */
static __always_inline unsigned int qlb_search_reply(struct qlb_packet *pkt,
						     const struct qlb_backend *backend,
						     const struct qlb_tuple *request)
{
	const struct qlb_searches *searches = pkt->service->searches;

	if (!searches ||
	    likely(!atomic_read(&searches->table.nelems) && !qlb_answers_handshake(pkt, false)))
		return NF_ACCEPT;
	return __qlb_search_reply(pkt, backend, request);
}

/*
 * For an ICMP error that this host sends, which carries the conntrack entry of the packet that
 * caused it. If that packet was a search's copy, the error must not reach the client.
 */
unsigned int qlb_search_own_error(struct qlb_packet *pkt);

#endif
