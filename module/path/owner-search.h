/* SPDX-License-Identifier: GPL-2.0-only */
/* Where packets meet owner search: a client's may start one, and a backend's may decide it. */
#ifndef QLB_PATH_OWNER_SEARCH_H
#define QLB_PATH_OWNER_SEARCH_H

#include "core/choose.h"
#include "forward/conntrack.h"
#include "forward/nat.h"

/*
 * For a client's packet, once @choice has given @backend or none. A search that has ended
 * may change both. NF_ACCEPT lets the packet go on; any other verdict is final.
 */
unsigned int qlb_search_request(struct qlb_packet *pkt, struct qlb_choice *choice,
				const struct qlb_backend **backend);

/*
 * Likewise for a reply of @backend, in a service that has searches. Its entry @ct says whom
 * it answers, or else it goes to its own destination from @listener.
 */
unsigned int qlb_search_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
			      const struct nf_conn *ct, const struct qlb_endpoint *listener);

/* For an error that this host sends about a packet, whose entry it carries. It may be a copy's. */
unsigned int qlb_search_own_error(struct qlb_packet *pkt);

/* qlb_nat_reply(), unless a search keeps the reply from the client. It consumes the reference. */
static __always_inline unsigned int qlb_reply_by_entry(struct qlb_packet *pkt,
						       const struct qlb_match *from,
						       struct nf_conn *ct)
{
	const struct qlb_backend *backend = qlb_ct_replier(pkt, ct, from);
	unsigned int verdict;

	if (backend && pkt->service->searches) {
		verdict = qlb_search_reply(pkt, backend, ct, NULL);
		if (unlikely(verdict != NF_ACCEPT)) {
			nf_ct_put(ct);
			return verdict;
		}
	}
	return qlb_nat_reply(pkt, from, backend, ct);
}

#endif
