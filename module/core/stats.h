/* SPDX-License-Identifier: GPL-2.0-only */
/* The counters. Each CPU has its own, and a reader adds them up. */
#ifndef QLB_STATS_H
#define QLB_STATS_H

#include <linux/in.h>
#include <linux/percpu.h>

#include "tuple.h"

enum qlb_rule {
	QLB_RULE_DECODED,
	QLB_RULE_PUBLISHED,
	QLB_RULE_PINNED,
	QLB_RULE_LEARNED,
	QLB_RULE_SEARCHED,
	QLB_RULE_HASHED,
	QLB_RULE_COUNT
};

enum qlb_drop {
	QLB_DROP_TOO_SHORT,
	QLB_DROP_MALFORMED,
	QLB_DROP_BAD_CHECKSUM,
	QLB_DROP_BAD_SOURCE,
	QLB_DROP_UNKNOWN_ID,
	QLB_DROP_NO_BACKEND,
	QLB_DROP_FLOW_LIMIT,
	QLB_DROP_CONNTRACK,
	QLB_DROP_NO_MEMORY,
	QLB_DROP_NO_ROUTE,
	QLB_DROP_TTL_EXCEEDED,
	QLB_DROP_TOO_BIG,
	QLB_DROP_ORPHAN_REPLY,
	QLB_DROP_ICMP_UNROUTABLE,
	QLB_DROP_ICMP_RATE_LIMIT,
	QLB_DROP_BYPASS_GUARD,
	QLB_DROP_ZERO_RTT_LIMIT,
	QLB_DROP_NOT_OWNER,
	QLB_DROP_NO_SOURCE_PORT,
	QLB_DROP_REBINDING_BUSY,
	QLB_DROP_COUNT
};

enum qlb_event {
	QLB_EVENT_UNKNOWN_ID,
	QLB_EVENT_PIN_TABLE_FULL,
	QLB_EVENT_BATCH_SPLIT,
	QLB_EVENT_REASSEMBLED,
	QLB_EVENT_ICMP_FORWARDED,
	QLB_EVENT_ICMP_COPIED,
	QLB_EVENT_UNTRACKED_REPLY,
	QLB_EVENT_SLOW_PATH,
	QLB_EVENT_TCP_CONNECTION,
	QLB_EVENT_CID_TABLE_HIT,
	QLB_EVENT_CID_TABLE_MISS,
	QLB_EVENT_CID_TABLE_FULL,
	QLB_EVENT_CID_TABLE_EXPIRED,
	QLB_EVENT_BYPASS_SEEN,
	QLB_EVENT_ZERO_RTT_OVER_LIMIT,
	QLB_EVENT_ZERO_RTT_BLANKED,
	QLB_EVENT_FLOW_EVICTED,
	QLB_EVENT_FLOW_RESTORED,
	QLB_EVENT_FLOW_ADOPTED,
	QLB_EVENT_HAIRPIN,
	QLB_EVENT_REDIRECT_WITHHELD,
	QLB_EVENT_LEFT_TO_PREDECESSOR,
	QLB_EVENT_PIN_EVICTED,
	QLB_EVENT_SEARCH_STARTED,
	QLB_EVENT_SEARCH_FOUND,
	QLB_EVENT_SEARCH_VOID,
	QLB_EVENT_SEARCH_OVER_BUDGET,
	QLB_EVENT_SEARCH_COPY,
	QLB_EVENT_SEARCH_NOT_HELD,
	QLB_EVENT_NO_OWNER,
	QLB_EVENT_REBINDING_HIDDEN,
	QLB_EVENT_COUNT
};

/*
 * Why a packet does not go fast. XDP counts each frame under one of these, and passes it up to the
 * hook.
 */
enum qlb_detour {
	QLB_NO_DETOUR,
	QLB_DETOUR_NO_FAST_PATH,
	QLB_DETOUR_TCP,
	QLB_DETOUR_HANDSHAKE,
	QLB_DETOUR_ODD_PACKET,
	QLB_DETOUR_UNDECIDED,
	QLB_DETOUR_NEW_FLOW,
	QLB_DETOUR_INGRESS_LINK,
	QLB_DETOUR_VLAN_OFFLOAD,
	QLB_DETOUR_MARK_RULE,
	QLB_DETOUR_ROUTE,
	QLB_DETOUR_NEIGHBOUR,
	QLB_DETOUR_EGRESS_LINK,
	QLB_DETOUR_NO_QUEUE,
	QLB_DETOUR_NO_HEADROOM,
	QLB_DETOUR_MULTI_BUFFER,
	QLB_DETOUR_BEHIND_HANDSHAKE,
	QLB_DETOUR_COUNT
};

extern const char *const qlb_rule_names[QLB_RULE_COUNT];
extern const char *const qlb_drop_names[QLB_DROP_COUNT];
extern const char *const qlb_event_names[QLB_EVENT_COUNT];
extern const char *const qlb_detour_names[QLB_DETOUR_COUNT];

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

struct qlb_budget {
	unsigned long since;	/* in jiffies; meaningless until some is spent */
	unsigned int spent;
};

struct qlb_service_stats {
	struct qlb_traffic traffic;
	u64 routed[QLB_RULE_COUNT];
	u64 xdp[QLB_DETOUR_COUNT];
	u64 dropped[QLB_DROP_COUNT];
	u64 events[QLB_EVENT_COUNT];
	struct qlb_budget icmp_copies;
};

/*
 * For the packet path, which has bottom halves off. Unless the kernel is a real-time one,
 * that makes a plain add safe, where this_cpu_add() is an atomic one on arm64.
 */
#ifdef CONFIG_PREEMPT_RT
#define qlb_cpu_add	this_cpu_add
#else
#define qlb_cpu_add	__this_cpu_add
#endif

u64 qlb_sum(const u64 __percpu *counter);
struct qlb_use qlb_sum_use(const struct qlb_use __percpu *use);

#endif
