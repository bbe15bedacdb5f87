/* SPDX-License-Identifier: GPL-2.0-only */
/* qlb's share of the conntrack table. */
#ifndef QLB_FORWARD_CENSUS_H
#define QLB_FORWARD_CENSUS_H

#include "packet.h"

void qlb_census_init(struct qlb_net *qn);
void qlb_census_stop(struct qlb_net *qn);

/* Soon removes the entries that the configuration no longer has a backend for. */
void qlb_census_take(struct qlb_net *qn);

u32 qlb_census_limit(const struct qlb_service *service, bool tcp);
bool qlb_census_has_room(const struct qlb_packet *pkt, bool routable);
void qlb_census_add(struct qlb_net *qn, const struct qlb_service *service,
		    const struct nf_conn *ct);

#endif
