/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_STATS_H
#define QLB_STATS_H

#include <linux/in.h>
#include <linux/percpu.h>

#include "endpoint.h"

/* The names are the interface: tools and metrics show them as they are. */
#define QLB_RULES(X)					\
	X(DECODED,		"decoded")		\
	X(PUBLISHED,		"published")		\
	X(PINNED,		"pinned")		\
	X(LEARNED,		"learned")		\
	X(HASHED,		"hashed")

#define QLB_DROPS(X)					\
	X(TOO_SHORT,		"too-short")		\
	X(MALFORMED,		"malformed")		\
	X(BAD_CHECKSUM,		"bad-checksum")		\
	X(BAD_SOURCE,		"bad-source")		\
	X(UNKNOWN_ID,		"unknown-id")		\
	X(NO_BACKEND,		"no-backend")		\
	X(FLOW_LIMIT,		"flow-limit")		\
	X(CONNTRACK,		"conntrack")		\
	X(NO_MEMORY,		"no-memory")		\
	X(NO_ROUTE,		"no-route")		\
	X(TTL_EXCEEDED,		"ttl-exceeded")		\
	X(TOO_BIG,		"too-big")		\
	X(ORPHAN_REPLY,		"orphan-reply")		\
	X(ICMP_UNROUTABLE,	"icmp-unroutable")	\
	X(ICMP_RATE_LIMIT,	"icmp-rate-limit")	\
	X(BYPASS_GUARD,		"bypass-guard")		\
	X(ZERO_RTT_LIMIT,	"zero-rtt-limit")

#define QLB_EVENTS(X)					\
	X(UNKNOWN_ID,		"unknown-id")		\
	X(PIN_TABLE_FULL,	"pin-table-full")	\
	X(BATCH_SPLIT,		"batch-split")		\
	X(REASSEMBLED,		"reassembled")		\
	X(ICMP_FORWARDED,	"icmp-forwarded")	\
	X(ICMP_COPIED,		"icmp-copied")		\
	X(UNTRACKED_REPLY,	"untracked-reply")	\
	X(SLOW_PATH,		"slow-path")		\
	X(TCP_CONNECTION,	"tcp-connection")	\
	X(CID_TABLE_HIT,	"cid-table-hit")	\
	X(CID_TABLE_MISS,	"cid-table-miss")	\
	X(CID_TABLE_FULL,	"cid-table-full")	\
	X(CID_TABLE_EXPIRED,	"cid-table-expired")	\
	X(BYPASS_SEEN,		"bypass-seen")		\
	X(ZERO_RTT_OVER_LIMIT,	"zero-rtt-over-limit")	\
	X(ZERO_RTT_BLANKED,	"zero-rtt-blanked")

#define QLB_RULE_ID(id, name)	QLB_RULE_##id,
#define QLB_DROP_ID(id, name)	QLB_DROP_##id,
#define QLB_EVENT_ID(id, name)	QLB_EVENT_##id,

enum qlb_rule { QLB_RULES(QLB_RULE_ID) QLB_RULE_COUNT };
enum qlb_drop { QLB_DROPS(QLB_DROP_ID) QLB_DROP_COUNT };
enum qlb_event { QLB_EVENTS(QLB_EVENT_ID) QLB_EVENT_COUNT };

extern const char *const qlb_rule_names[QLB_RULE_COUNT];
extern const char *const qlb_drop_names[QLB_DROP_COUNT];
extern const char *const qlb_event_names[QLB_EVENT_COUNT];

enum qlb_direction {
	QLB_IN,		/* from a client */
	QLB_OUT,
	QLB_DIRECTIONS
};

struct qlb_volume {
	u64 packets;
	u64 bytes;
};

/* By family, then by "is TCP". */
struct qlb_traffic {
	struct qlb_volume of[QLB_FAMILIES][2][QLB_DIRECTIONS];
};

struct qlb_use {
	u64 packets;
	unsigned long last;	/* in jiffies; meaningless until there are packets */
};

struct qlb_service_stats {
	struct qlb_traffic traffic;
	u64 routed[QLB_RULE_COUNT];
	u64 dropped[QLB_DROP_COUNT];
	u64 events[QLB_EVENT_COUNT];
};

u64 qlb_sum(const u64 __percpu *counter);
struct qlb_use qlb_sum_use(const struct qlb_use __percpu *use);

#endif
