/* SPDX-License-Identifier: GPL-2.0-only */
/* Taking over the conntrack entries that another balancer on this host has left. */
#ifndef QLB_NAT_ADOPT_H
#define QLB_NAT_ADOPT_H

#include "forward/conntrack.h"

/* Whether pins were seeded so lately that their connections may not all have spoken yet. */
static inline bool qlb_is_adopting(const struct qlb_service *service)
{
	unsigned long until = READ_ONCE(service->record->adopting_until);

	return unlikely(until) && time_before(jiffies, until);
}

/*
 * If @old, which is not ours, leads a pinned tuple to its backend, this replaces it
 * and gives the new entry, with a reference. Otherwise it gives NULL.
 */
struct nf_conn *qlb_adopt(const struct qlb_packet *pkt, struct nf_conn *old);

/* The same for the entry, if any, that a client's packet would have had without qlb. */
void qlb_adopt_request(const struct qlb_packet *pkt);

#endif
