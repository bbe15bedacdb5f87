/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_BACKEND_H
#define QLB_BACKEND_H

#include <linux/rbtree.h>
#include <linux/refcount.h>

#include "codec/cid.h"
#include "forward/route.h"
#include "stats.h"

/* In a draft: whatever state the running backend has. */
#define QLB_STATE_UNSET		U8_MAX

/* Has no pointers and is zeroed first, so that it compares as bytes. */
struct qlb_backend_settings {
	struct qlb_endpoint address[QLB_FAMILIES];
	__be16 tcp_port;
	u16 weight;
	u8 state;
	u8 id_count;
	struct qlb_endpoint preferred[QLB_FAMILIES];
	struct qlb_server_id ids[QLB_SERVER_IDS_MAX];
};

struct qlb_backend_cpu {
	unsigned long last_sent;
	struct qlb_traffic traffic;
	struct qlb_route routes[QLB_FAMILIES];
	struct qlb_use usage[QLB_CID_SLOTS];	/* by the layout's index */
};

/* What outlives a change of the configuration. */
struct qlb_backend_record {
	refcount_t refs;
	struct qlb_backend_cpu __percpu *cpu;

	u8 health;
	u8 cid_check;
	unsigned long unhealthy_since;
	unsigned long reported_at;
	unsigned long report_ttl;	/* zero if it never goes stale */
	char detail[QLB_TEXT_MAX + 1];
};

/* Belongs to one version of a service. All but the settings is filled in at commit. */
struct qlb_backend {
	struct qlb_backend_cpu __percpu *cpu;
	u64 ref;			/* see qlb_service_deref() */
	struct qlb_backend_settings set;

	struct qlb_backend_record *record;
	u8 next_health;			/* the record's, but for while a pool is being built */
	unsigned long state_since;
	unsigned long closed_since;	/* while it is draining or has no weight */
	struct rb_node node;
	char name[QLB_NAME_MAX + 1];
};

/* A reference is a serial number above the slot, which also gives the zone. */
#define QLB_SLOT_BITS		16

static inline u16 qlb_backend_slot(const struct qlb_backend *backend)
{
	return backend->ref & GENMASK(QLB_SLOT_BITS - 1, 0);
}

static inline bool qlb_backend_is_open(const struct qlb_backend *backend)
{
	return backend->set.state == QLB_STATE_ACTIVE && backend->set.weight;
}

static inline bool qlb_backend_is_unhealthy(const struct qlb_backend *backend)
{
	return READ_ONCE(backend->record->health) == QLB_HEALTH_UNHEALTHY;
}

/* Its address in a family. Only a tunnel's end may lack that, and then it is the other. */
static inline const struct qlb_endpoint *qlb_backend_address(const struct qlb_backend *backend,
							     bool v6)
{
	return &backend->set.address[backend->set.address[v6].family ? v6 : !v6];
}

static inline __be16 qlb_gue_port(const struct qlb_endpoint *address)
{
	return address->port ?: htons(QLB_GUE_PORT);
}

/* The backend's address for a listener, in the modes that rewrite. */
static inline struct qlb_endpoint qlb_backend_endpoint(const struct qlb_backend *backend,
						       const struct qlb_endpoint *listener)
{
	struct qlb_endpoint endpoint = backend->set.address[qlb_is_v6(listener)];

	if (listener->protocol == IPPROTO_TCP) {
		endpoint.protocol = IPPROTO_TCP;
		endpoint.port = backend->set.tcp_port ?: endpoint.port;
	}
	return endpoint;
}

struct qlb_backend *qlb_backend_new(const char *name, const struct qlb_backend_settings *set);
int qlb_backend_adopt(struct qlb_backend *backend, const struct qlb_backend *running);
void qlb_backend_take_over(const struct qlb_backend *backend, const struct qlb_backend *running);
void qlb_backend_free(struct qlb_backend *backend);
void qlb_backend_forget_routes(const struct qlb_backend_record *record, int cpu);
void qlb_backend_drop_id(struct qlb_backend *backend, const struct qlb_server_id *id);
void qlb_backend_reset_usage(const struct qlb_backend *backend, unsigned int index);
unsigned long qlb_backend_last_sent(const struct qlb_backend *backend);

#endif
