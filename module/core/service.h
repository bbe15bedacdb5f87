/* SPDX-License-Identifier: GPL-2.0-only */
/* A service as packets see it. control/service.c makes one from a draft. */
#ifndef QLB_CORE_SERVICE_H
#define QLB_CORE_SERVICE_H

#include <linux/hash.h>

#include "backend.h"
#include "layout.h"
#include "matcher.h"
#include "rules/rules.h"

struct qlb_account;
struct qlb_flows;
struct qlb_id_use;
struct qlb_limiter;
struct qlb_pool;
struct qlb_searches;

/* Whether somebody checks a service's backends. control/health.c keeps this. */
struct qlb_checker {
	u8 checking;		/* enum qlb_checking */
	bool pool_outdated;	/* memory ran out when it was due to be replaced */
	unsigned long lease_end;
	spinlock_t lock;	/* lets a verdict be read whole without the health mutex */
};

/* How the source of a service's backends last answered. It is written like a verdict. */
struct qlb_discovery {
	bool answered;		/* ever */
	bool fresh;		/* the last report was of an answer */
	unsigned long answered_at;
	unsigned long ttl;	/* zero if it never goes stale */
	char detail[QLB_TEXT_MAX + 1];
};

#define QLB_SENDERS_REMEMBERED	8

/* What packets have lately found out about the hosts that balance too; see path/peers.c. */
struct qlb_peers {
	u64 own_backend[QLB_FAMILIES];	/* its reference, or zero */
	u64 version[QLB_FAMILIES];	/* of the service in which that was sought */
	unsigned long own_expires[QLB_FAMILIES];
	u64 senders[QLB_SENDERS_REMEMBERED];
};

/* The service's part in qlbd's owner search; see path/sample.c. */
struct qlb_sampling {
	u8 cid_len;		/* that tells connections apart; zero if qlbd wants no samples */
	u32 search_bytes;	/* as qlbd last reported */
	unsigned long period;	/* the number of the one in which so many were taken: */
	atomic_t taken;
};

/* The part of a service that outlives a change of its settings. All its versions share it. */
struct qlb_lasting_service {
	refcount_t refs;
	struct qlb_service_stats __percpu *stats;
	struct qlb_account *account;
	struct qlb_limiter *limiter;	/* from the first version that needs one */
	struct qlb_searches *searches;	/* likewise */
	bool speaks_quic;		/* a backend has been seen to speak QUIC */
	bool has_undecoded_backend;	/* a backend has been seen not to use its server ID */
	/* a bit for each CID length in the index of shared-tuple.c */
	unsigned long indexed_lengths;
	/* the answer in the lowest bit, and its epoch above that */
	u32 has_local_server[QLB_FAMILIES];
	unsigned long shared_until;	/* zero unless this host has sent from a listener's port */
	unsigned long eldest_joined;	/* when the longest-serving backend joined the pool */
	bool started;			/* it has been in force */
	struct qlb_peers peers;
	struct qlb_checker checker;
	struct qlb_discovery discovery;
	struct qlb_sampling sampling;
};

/* A bucket in the table of server IDs. */
struct qlb_id_bucket {
	struct qlb_server_id id;
	const struct qlb_backend *backend;	/* NULL in a free bucket */
	unsigned long __percpu *last_used;	/* in jiffies; zero if never */
};

/*
 * One version of a service. It is complete before a packet can see it, and from
 * then on only health changes it, by replacing the pool. Packets write only to
 * what the stats, the flows, the searches and @lasting point to.
 */
struct qlb_service {
	struct qlb_service_stats __percpu *stats;
	const struct qlb_layout *layout_by_slot[QLB_CID_SLOTS];
	struct qlb_id_bucket *ids;	/* open addressing */
	u32 id_mask;
	u8 id_shift;
	bool has_ranges;		/* among its listeners */
	/* one whose CIDs no layout decodes, as was known at the commit */
	bool has_stock_backend;
	/* placement stops at this many handshake pins; 0 if it is off */
	u32 places_below;
	bool weighs_connections;	/* least-connections, without "affinity: address" */
	u64 version;			/* unique; it tags cached routes */
	unsigned long handshake_timeout;
	unsigned long flow_timeout;
	unsigned long cid_ttl;
	struct qlb_flows *flows;	/* the namespace's */
	struct qlb_account *account;	/* copied from @lasting */
	struct qlb_searches *searches;	/* NULL if the module does not search for it */
	struct qlb_lasting_service *lasting;
	const struct qlb_backend **backend_by_number;
	unsigned int number_count;
	unsigned int backend_count;
	struct qlb_backend *backends;	/* by name */
	struct qlb_pool __rcu *pool;	/* NULL if no backend takes new connections */
	unsigned long slow_start;
	struct qlb_matcher servers;	/* the backends, by where conntrack translates to */
	struct qlb_service_settings set;
	char name[QLB_NAME_MAX + 1];

	/* Packets use nothing below. */
	refcount_t refs;
	unsigned int zones_needed;			/* past its backends' highest offset */
	struct qlb_service_view view;
	struct qlb_id_use **id_uses;			/* by the ID's bucket */
	struct qlb_layout *layouts[QLB_CID_SLOTS];	/* by their index */
	char key_files[QLB_CID_SLOTS][QLB_TEXT_MAX + 1];
};

#define qlb_for_each_backend(backend, service)		\
	for ((backend) = (service)->backends;		\
	     (backend) < (service)->backends + (service)->backend_count; (backend)++)

static inline void qlb_count_event(const struct qlb_service *service, enum qlb_event event)
{
	this_cpu_inc(service->stats->events[event]);
}

/* A search needs a backend whose CIDs cannot be decoded, and a sign that the service is QUIC. */
static inline bool qlb_may_start_search(const struct qlb_service *service)
{
	const struct qlb_lasting_service *lasting = service->lasting;

	return service->searches &&
	       (service->has_stock_backend || READ_ONCE(lasting->has_undecoded_backend)) &&
	       (service->set.owner_search == QLB_OWNER_SEARCH_ALWAYS ||
		READ_ONCE(lasting->speaks_quic));
}

/* How long a QUIC flow lasts without a packet: at least as long as its server would wait. */
static inline u32 qlb_flow_timeout(const struct qlb_service *service,
				   const struct qlb_backend *backend)
{
	return max_t(u32, service->flow_timeout, READ_ONCE(backend->verdict.idle_timeout));
}

/* Whether @dst, at which the service listens, is in a range of ports. */
bool qlb_is_in_range(const struct qlb_service *service, const struct qlb_endpoint *dst);
/* Where a packet to @dst goes, in the modes that rewrite its destination. */
struct qlb_endpoint qlb_destination(const struct qlb_service *service,
				    const struct qlb_backend *backend,
				    const struct qlb_endpoint *dst);

/* The bucket that holds @id, or else the free one where it belongs. */
static __always_inline struct qlb_id_bucket *qlb_id_bucket(const struct qlb_service *service,
							   const struct qlb_server_id *id)
{
	u64 word = id->words[0] + id->words[1] * GOLDEN_RATIO_64;
	u32 bucket = ((word ^ word >> 29) * GOLDEN_RATIO_64) >> service->id_shift;

	while (unlikely(!qlb_server_id_equal(&service->ids[bucket].id, id)) &&
	       service->ids[bucket].backend)
		bucket = (bucket + 1) & service->id_mask;
	return &service->ids[bucket];
}

static inline const struct qlb_backend *qlb_backend_by_number(const struct qlb_service *service,
							      u16 number)
{
	return number < service->number_count ? service->backend_by_number[number] : NULL;
}

/*
 * Pins hold references, not pointers. A reference gives NULL from the moment that
 * its backend is removed or disabled, so a change need not search for the pins.
 */
static inline const struct qlb_backend *qlb_backend_by_ref(const struct qlb_service *service,
							   u64 ref)
{
	const struct qlb_backend *backend = qlb_backend_by_number(service, ref);

	return backend && backend->ref == ref ? backend : NULL;
}

/* Whether it could own a CID that no layout decodes. */
bool qlb_backend_is_askable(const struct qlb_service *service, const struct qlb_backend *backend);

/* @service may be NULL. */
struct qlb_backend *qlb_backend_by_name(const struct qlb_service *service, const char *name);

#endif
