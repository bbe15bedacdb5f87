/* SPDX-License-Identifier: GPL-2.0-only */
/* A backend as packets see it. control/service.c makes these. */
#ifndef QLB_CORE_BACKEND_H
#define QLB_CORE_BACKEND_H

#include <linux/refcount.h>

#include "rules/settings.h"
#include "stats.h"

struct qlb_cached_route;

/* By the packet's family. forward/route/cache.c keeps these. */
struct qlb_backend_routes {
	struct qlb_cached_route __rcu *shared[QLB_FAMILIES];
	struct qlb_cached_route __rcu *last_made[QLB_FAMILIES];
};

/* Of one family and protocol. */
struct qlb_backend_traffic {
	struct qlb_volume volumes[QLB_DIRECTIONS];
	unsigned long last_sent;	/* in jiffies; zero if never */
	u64 handshakes_sent;		/* each for the first on its pin */
	u64 handshakes_answered;
	u64 client_initials;		/* datagrams, in every mode; qlbd compares these two */
	u64 client_handshakes;
};

/*
 * All that a packet writes about its backend. Each CPU has its own, which adds up on a
 * large machine, so a part is NULL until a version of the service has a use for it.
 */
struct qlb_backend_cpu {
	struct qlb_backend_traffic __percpu *traffic[QLB_FAMILIES][2];	/* then by "is TCP" */
	struct qlb_use __percpu *usage[QLB_CID_SLOTS];	/* by the layout's index */
};

enum qlb_certainty {
	QLB_UNSEEN,
	QLB_LIKELY,	/* from an Initial */
	QLB_CERTAIN,	/* from a Handshake packet, or a checker */
};

/* What is known of the server's QUIC. search/traits.c keeps this. */
struct qlb_traits {
	u8 certainty;		/* how sure @cid_len is */
	u8 cid_len;
	bool greases;		/* its clients may clear the fixed bit */
	bool undecoded;		/* no layout has found its server ID in two CIDs that it chose */
	u8 stray_answer;	/* to a CID that is not its own; enum qlb_stray_answer */
	u16 first_undecoded;	/* the hash of the first CID that did not decode, or zero */
	u8 silences;		/* others' CIDs that it ignored while @stray_answer was unknown */
};

/* For "placement: least-connections". It changes with connections, and not with each packet. */
struct qlb_load {
	atomic_t connections;	/* observe/census.c counts them */
	u32 expected;		/* more that place/place.c has sent; CPUs may lose an update */
	u32 expected_at;	/* when it last did, in jiffies */
};

/* The part of a backend that outlives a change of its settings. All its versions share it. */
struct qlb_lasting_backend {
	refcount_t refs;
	struct qlb_traits traits;
	struct qlb_backend_routes routes;
	u32 is_local[QLB_FAMILIES];	/* the answer in the lowest bit, and its epoch above that */
	struct qlb_backend_cpu cpu;
	u64 newest_version;		/* of the service, in force or not, that has the backend */
	unsigned long idle_since;	/* until a packet comes */
	unsigned long last_in_pool;	/* or when it was added; it lags while it is there */
	bool used_earlier;		/* before the service was last started */
	bool named;			/* by a file */
	char owner[QLB_NAME_MAX + 1];	/* empty for the file */
	unsigned long joined;		/* the pool, for slow start; zero while it is out */
	struct qlb_load load;		/* far from what every packet reads */
};

/* The last report of a checker. It changes in place, under the health mutex. */
struct qlb_verdict {
	u8 health;
	u8 cid_check;
	u8 ejection;
	u8 moves_tried, moves_followed;
	u8 cid_limit;		/* how many of a client's CIDs the server holds; zero if unknown */
	bool uncheckable;	/* so it does not wait for a first pass */
	u32 address_generation;	/* the commit that gave the backend its address */
	u32 idle_timeout_ms;	/* the server's; zero if it is not known, or there is none */
	u32 idle_timeout;	/* the same in jiffies */
	unsigned long unhealthy_since;
	unsigned long reported_at;
	unsigned long ttl;	/* zero if it never goes stale */
	char detail[QLB_TEXT_MAX + 1];
};

/* What a backend brings along from before a stop. The times are in jiffies, or zero. */
struct qlb_backend_past {
	bool unnamed;		/* no file has named it, though a file's draft has it */
	bool used;
	struct qlb_traits traits;
	unsigned long last_sent;
	unsigned long state_since;
	unsigned long id_used[QLB_SERVER_IDS_MAX];	/* in the order of its IDs */
};

/* Belongs to one version of a service. Once that is in force, only @verdict and @in_pool change. */
struct qlb_backend {
	u64 ref;			/* see qlb_backend_by_ref() */
	struct qlb_backend_routes *routes;	/* those of @lasting */
	struct qlb_backend_cpu cpu;	/* copied from @lasting at the commit */
	struct qlb_backend_settings set;
	unsigned long closed_since;	/* while it is draining or has no weight */
	struct qlb_verdict verdict;
	char name[QLB_NAME_MAX + 1];
	struct qlb_lasting_backend *lasting;
	bool in_pool;
	u16 zone_offset;		/* in conntrack-zones */

	/* Packets use nothing below. */
	unsigned long state_since;

	/* These hold only until its commit ends. */
	const struct qlb_backend *predecessor;	/* the running version, or NULL */
	const struct qlb_backend *verdict_source;	/* the same, if it has the same addresses */
	const struct qlb_backend_past *past;
} ____cacheline_aligned;

/*
 * A backend has a number that is unique in its service. Numbers are reused, so a reference
 * has a serial number above these bits, which no backend of any service shares.
 */
#define QLB_BACKEND_NUMBER_BITS	16

static inline u16 qlb_backend_number(const struct qlb_backend *backend)
{
	return backend->ref & GENMASK(QLB_BACKEND_NUMBER_BITS - 1, 0);
}

static inline u32 qlb_backend_connections(const struct qlb_backend *backend)
{
	return atomic_read(&backend->lasting->load.connections);
}

/* Whether its settings let it take new connections. */
bool qlb_backend_is_open(const struct qlb_backend *backend);
bool qlb_backend_is_unhealthy(const struct qlb_backend *backend);
/* The length of its CIDs; negative until it has been seen to speak QUIC. */
int qlb_backend_cid_len(const struct qlb_backend *backend);

/* Its address in a family. Only a tunnel's end may lack that, and then it is the other. */
static inline const struct qlb_endpoint *qlb_backend_address(const struct qlb_backend *backend,
							     bool v6)
{
	return &backend->set.address[backend->set.address[v6].family ? v6 : !v6];
}

/* Whether it was ever sent a packet; and when last, or else when it was added. */
bool qlb_backend_was_used(const struct qlb_backend *backend);
unsigned long qlb_backend_last_sent(const struct qlb_backend *backend);

#endif
