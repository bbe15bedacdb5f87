/* SPDX-License-Identifier: GPL-2.0-only */
/* The limits on the flow table, and making room within them. It all needs the RCU read lock. */
#ifndef QLB_CORE_QUOTAS_H
#define QLB_CORE_QUOTAS_H

#include "flows.h"

extern const char *const qlb_quota_names[QLB_QUOTAS];

u32 qlb_quota_limit(const struct qlb_service *service, enum qlb_quota quota);

static inline int qlb_quota_count(const struct qlb_service *service, enum qlb_quota quota)
{
	return atomic_read(&service->account->count[quota]);
}

/* qlb_flow_set_pin(), after evicting another pin if the quota is used up. */
int qlb_pin_add(const struct qlb_service *service, struct qlb_lookup *at,
		const struct qlb_new_pin *pin);
/* Whether a proven pin would find room in @quota. @flow is the record that it is for, or NULL. */
bool qlb_pin_would_fit(const struct qlb_service *service, enum qlb_quota quota,
		       const struct qlb_flow *flow);

/* Before a conntrack entry is allocated: evicts one of ours if the host's whole table is full. */
void qlb_relieve_conntrack(const struct qlb_service *service, const struct net *net);
/* Before an entry is inserted. That of a search's @copy evicts no connection's. */
bool qlb_make_room_for_entry(const struct qlb_service *service, bool tcp, bool copy);
/* Before a translation is made. @service is NULL for a client that asks a backend's own address. */
bool qlb_make_room_for_translation(struct qlb_flows *flows, const struct qlb_service *service);

/*
 * How long a QUIC flow must have been silent before it gives up its translation, and so its port.
 */
static inline u32 qlb_idle_time(const struct qlb_service *service)
{
	return min(service->handshake_timeout, 30UL * HZ);
}

#endif
