/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_SERVICE_H
#define QLB_SERVICE_H

#include <linux/hash.h>

#include "backend.h"
#include "layout.h"
#include "matcher.h"
#include "pins.h"

struct qlb_limiter;
struct qlb_pool;

/* Has no pointers and is zeroed first, so that it compares as bytes. */
struct qlb_service_settings {
	u8 mode;
	bool fast_path;
	u8 affinity;
	u8 unknown_id;
	u8 bypass_guard;
	u8 guard_action;
	u8 cid_length;		/* zero without a CID table */
	bool learn;
	u32 handshake_timeout_ms;
	u32 flow_timeout_ms;
	u32 flow_limit;		/* zero follows nf_conntrack_max */
	u32 pin_limit;
	u32 cid_limit;
	u32 cid_ttl_ms;
	u32 zero_rtt_packets;	/* zero without a limit */
	u32 zero_rtt_period_ms;
	u32 listener_count;
	struct qlb_endpoint listeners[2 * QLB_LISTENERS_MAX];	/* UDP, then TCP */
};

/* Conntrack entries, as flows.c estimates them. */
struct qlb_flow_count {
	atomic_t now;
	int before_walk;
	int seen;
};

/* What outlives a change of the configuration. */
struct qlb_service_record {
	refcount_t refs;
	struct qlb_service_stats __percpu *stats;
	struct qlb_limiter *limiter;	/* from the first version that needs one */
	struct qlb_table table;
	u64 last_serial;		/* of the backends' references */

	struct qlb_flow_count flows[2] ____cacheline_aligned_in_smp;	/* by "is TCP" */
};

struct qlb_owner {
	struct qlb_server_id id;
	const struct qlb_backend *backend;	/* NULL in a free place */
};

/*
 * One version of a service. A draft edits the settings, layouts and tree, and
 * its commit fills in the rest. From then on only the pool changes.
 */
struct qlb_service {
	struct qlb_service_stats __percpu *stats;
	struct qlb_layout *layout_by_slot[QLB_CID_SLOTS];
	struct qlb_owner *owners;	/* open addressing, by server ID */
	u32 owner_mask;
	u8 owner_shift;
	u64 version;			/* unique; it tags cached routes */
	unsigned long handshake_timeout;
	unsigned long flow_timeout;
	unsigned long cid_ttl;
	struct qlb_service_record *record;
	struct qlb_backend **backend_by_slot;
	unsigned int slot_count;
	struct qlb_pool __rcu *pool;	/* NULL if no backend takes new connections */
	struct qlb_matcher tcp_backends;

	struct qlb_service_settings set;
	struct rb_root tree;		/* the backends, by name */
	struct qlb_backend **backends;	/* in the tree's order */
	unsigned int backend_count;
	struct qlb_layout *layouts[QLB_CID_SLOTS];	/* by their index */
	char key_files[QLB_CID_SLOTS][QLB_TEXT_MAX + 1];
	refcount_t refs;
	char name[QLB_NAME_MAX + 1];
};

#define qlb_for_each_backend(backend, service)						\
	for (backend = qlb_backend_at(rb_first(&(service)->tree)); backend;		\
	     backend = qlb_backend_at(rb_next(&(backend)->node)))

#define qlb_for_each_listener(listener, service)					\
	for (listener = (service)->set.listeners;					\
	     listener < (service)->set.listeners + (service)->set.listener_count; listener++)

static inline struct qlb_backend *qlb_backend_at(struct rb_node *node)
{
	return rb_entry_safe(node, struct qlb_backend, node);
}

static inline bool qlb_service_is_committed(const struct qlb_service *service)
{
	return service->record;
}

static inline bool qlb_service_is_tunnel(const struct qlb_service *service)
{
	return service->set.mode == QLB_MODE_IPIP || service->set.mode == QLB_MODE_GUE;
}

/* Direct server return: the backends hold the listeners' addresses. */
static inline bool qlb_service_is_dsr(const struct qlb_service *service)
{
	return service->set.mode == QLB_MODE_DIRECT || qlb_service_is_tunnel(service);
}

/* TCP cannot be handed off, so there it is translated as in nat mode. */
static inline bool qlb_service_tracks(const struct qlb_service *service, u8 protocol)
{
	return service->set.mode == QLB_MODE_NAT ||
	       (service->set.mode == QLB_MODE_HANDOFF && protocol == IPPROTO_TCP);
}

static inline void qlb_count_event(const struct qlb_service *service, enum qlb_event event)
{
	this_cpu_inc(service->stats->events[event]);
}

/* Where the search for @id starts. */
static inline u32 qlb_owner_place(const struct qlb_service *service,
				  const struct qlb_server_id *id)
{
	u64 word = id->words[0] + id->words[1] * GOLDEN_RATIO_64;

	return ((word ^ word >> 29) * GOLDEN_RATIO_64) >> service->owner_shift;
}

/* The place that holds @id, or else the free one where it belongs. */
static inline struct qlb_owner *qlb_service_owner(const struct qlb_service *service,
						  const struct qlb_server_id *id)
{
	u32 place = qlb_owner_place(service, id);

	while (unlikely(!qlb_server_id_equal(&service->owners[place].id, id)) &&
	       service->owners[place].backend)
		place = (place + 1) & service->owner_mask;
	return &service->owners[place];
}

static inline const struct qlb_backend *qlb_service_slot(const struct qlb_service *service,
							 u16 slot)
{
	return slot < service->slot_count ? service->backend_by_slot[slot] : NULL;
}

/*
 * Tables hold references, not pointers. One is void from the moment that its
 * backend is removed or disabled, and nothing has to find it for that.
 */
static inline const struct qlb_backend *qlb_service_deref(const struct qlb_service *service,
							  u64 ref)
{
	const struct qlb_backend *backend = qlb_service_slot(service, ref);

	return backend && backend->ref == ref ? backend : NULL;
}

struct qlb_service *qlb_service_new(const char *name);
struct qlb_service *qlb_service_copy(const struct qlb_service *service);
struct qlb_service *qlb_service_get(struct qlb_service *service);
void qlb_service_put(struct qlb_service *service);
bool qlb_service_equal(const struct qlb_service *a, const struct qlb_service *b);

struct qlb_backend *qlb_service_find(const struct qlb_service *service, const char *name);
void qlb_service_add(struct qlb_service *service, struct qlb_backend *backend);
void qlb_service_remove(struct qlb_service *service, struct qlb_backend *backend);
void qlb_service_set_layout(struct qlb_service *service, unsigned int index,
			    struct qlb_layout *layout, const char *key_file);
int qlb_service_build_pool(const struct qlb_service *service, struct qlb_pool **pool);
const struct qlb_endpoint *qlb_service_listener(const struct qlb_service *service, bool v6,
						u8 protocol);

int qlb_service_adopt(struct qlb_service *service, const struct qlb_service *running);

#endif
