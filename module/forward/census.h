/* SPDX-License-Identifier: GPL-2.0-only */
/* qlb's share of the conntrack table: counting its entries, and evicting them at a limit. */
#ifndef QLB_FORWARD_CENSUS_H
#define QLB_FORWARD_CENSUS_H

#include "packet.h"

void qlb_census_init(struct qlb_net *qn);
/* Removes all of the namespace's entries. No packet may be in qlb's hooks. */
void qlb_census_stop(struct qlb_net *qn);

/* Before @config comes into force: gives each service that needs them its lists. */
int qlb_census_prepare(struct qlb_net *qn, const struct qlb_config *config);
/* For the service's record. @flows may be NULL. */
void qlb_flows_put(struct qlb_flows *flows);

/* Soon removes the entries that the configuration no longer has a backend for. */
void qlb_census_take(struct qlb_net *qn);

u32 qlb_census_count(const struct qlb_service *service, bool tcp);
u32 qlb_census_limit(const struct qlb_service *service, bool tcp);

/* Before an entry is allocated: evicts one of ours if the host's whole table is full. */
void qlb_census_relieve_host(const struct qlb_packet *pkt);
/* Before an entry is inserted: evicts one if a limit is reached. Fails if none may go. */
bool qlb_census_make_room(const struct qlb_packet *pkt);
/* Once it is in the table. If this fails, the entry has been removed again. */
/* The same for a search's copy. It evicts no connection, and so may fail. */
bool qlb_census_make_room_for_copy(const struct qlb_packet *pkt);
bool qlb_census_add(const struct qlb_packet *pkt, struct nf_conn *ct);

#endif
