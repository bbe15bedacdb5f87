// SPDX-License-Identifier: GPL-2.0-only
/* The counters' names and totals. */

#include "stats.h"

/* The names are the interface: tools and metrics show them as they are. */
const char *const qlb_rule_names[] = {
	[QLB_RULE_DECODED]	= "decoded",
	[QLB_RULE_PUBLISHED]	= "published",
	[QLB_RULE_PINNED]	= "pinned",
	[QLB_RULE_LEARNED]	= "learned",
	[QLB_RULE_SEARCHED]	= "searched",
	[QLB_RULE_HASHED]	= "hashed",
};

const char *const qlb_drop_names[] = {
	[QLB_DROP_TOO_SHORT]		= "too-short",
	[QLB_DROP_MALFORMED]		= "malformed",
	[QLB_DROP_BAD_CHECKSUM]		= "bad-checksum",
	[QLB_DROP_BAD_SOURCE]		= "bad-source",
	[QLB_DROP_UNKNOWN_ID]		= "unknown-id",
	[QLB_DROP_NO_BACKEND]		= "no-backend",
	[QLB_DROP_FLOW_LIMIT]		= "flow-limit",
	[QLB_DROP_CONNTRACK]		= "conntrack",
	[QLB_DROP_NO_MEMORY]		= "no-memory",
	[QLB_DROP_NO_ROUTE]		= "no-route",
	[QLB_DROP_TTL_EXCEEDED]		= "ttl-exceeded",
	[QLB_DROP_TOO_BIG]		= "too-big",
	[QLB_DROP_ORPHAN_REPLY]		= "orphan-reply",
	[QLB_DROP_ICMP_UNROUTABLE]	= "icmp-unroutable",
	[QLB_DROP_ICMP_RATE_LIMIT]	= "icmp-rate-limit",
	[QLB_DROP_BYPASS_GUARD]		= "bypass-guard",
	[QLB_DROP_ZERO_RTT_LIMIT]	= "zero-rtt-limit",
	[QLB_DROP_NOT_OWNER]		= "not-owner",
	[QLB_DROP_NO_SOURCE_PORT]	= "no-source-port",
	[QLB_DROP_REBINDING_BUSY]	= "rebinding-busy",
};

const char *const qlb_event_names[] = {
	[QLB_EVENT_UNKNOWN_ID]		= "unknown-id",
	[QLB_EVENT_PIN_TABLE_FULL]	= "pin-table-full",
	[QLB_EVENT_BATCH_SPLIT]		= "batch-split",
	[QLB_EVENT_REASSEMBLED]		= "reassembled",
	[QLB_EVENT_ICMP_FORWARDED]	= "icmp-forwarded",
	[QLB_EVENT_ICMP_COPIED]		= "icmp-copied",
	[QLB_EVENT_UNTRACKED_REPLY]	= "untracked-reply",
	[QLB_EVENT_SLOW_PATH]		= "slow-path",
	[QLB_EVENT_TCP_CONNECTION]	= "tcp-connection",
	[QLB_EVENT_CID_TABLE_HIT]	= "cid-table-hit",
	[QLB_EVENT_CID_TABLE_MISS]	= "cid-table-miss",
	[QLB_EVENT_CID_TABLE_FULL]	= "cid-table-full",
	[QLB_EVENT_CID_TABLE_EXPIRED]	= "cid-table-expired",
	[QLB_EVENT_BYPASS_SEEN]		= "bypass-seen",
	[QLB_EVENT_ZERO_RTT_OVER_LIMIT]	= "zero-rtt-over-limit",
	[QLB_EVENT_ZERO_RTT_BLANKED]	= "zero-rtt-blanked",
	[QLB_EVENT_FLOW_EVICTED]	= "flow-evicted",
	[QLB_EVENT_FLOW_RESTORED]	= "flow-restored",
	[QLB_EVENT_FLOW_ADOPTED]	= "flow-adopted",
	[QLB_EVENT_HAIRPIN]		= "hairpin",
	[QLB_EVENT_REDIRECT_WITHHELD]	= "redirect-withheld",
	[QLB_EVENT_LEFT_TO_PREDECESSOR]	= "left-to-predecessor",
	[QLB_EVENT_PIN_EVICTED]		= "pin-evicted",
	[QLB_EVENT_SEARCH_STARTED]	= "search-started",
	[QLB_EVENT_SEARCH_FOUND]	= "search-found",
	[QLB_EVENT_SEARCH_VOID]		= "search-void",
	[QLB_EVENT_SEARCH_OVER_BUDGET]	= "search-over-budget",
	[QLB_EVENT_SEARCH_COPY]		= "search-copy",
	[QLB_EVENT_SEARCH_NOT_HELD]	= "search-not-held",
	[QLB_EVENT_NO_OWNER]		= "no-owner",
	[QLB_EVENT_REBINDING_HIDDEN]	= "rebinding-hidden",
};

const char *const qlb_detour_names[] = {
	[QLB_NO_DETOUR]			= "served",
	[QLB_DETOUR_NO_FAST_PATH]	= "no-fast-path",
	[QLB_DETOUR_TCP]		= "tcp",
	[QLB_DETOUR_HANDSHAKE]		= "handshake",
	[QLB_DETOUR_ODD_PACKET]		= "odd-packet",
	[QLB_DETOUR_UNDECIDED]		= "undecided",
	[QLB_DETOUR_NEW_FLOW]		= "new-flow",
	[QLB_DETOUR_INGRESS_LINK]	= "ingress-link",
	[QLB_DETOUR_VLAN_OFFLOAD]	= "vlan-offload",
	[QLB_DETOUR_MARK_RULE]		= "mark-rule",
	[QLB_DETOUR_ROUTE]		= "route",
	[QLB_DETOUR_NEIGHBOUR]		= "neighbour",
	[QLB_DETOUR_EGRESS_LINK]	= "egress-link",
	[QLB_DETOUR_NO_QUEUE]		= "no-queue",
	[QLB_DETOUR_NO_HEADROOM]	= "no-headroom",
	[QLB_DETOUR_MULTI_BUFFER]	= "multi-buffer",
	[QLB_DETOUR_BEHIND_HANDSHAKE]	= "behind-handshake",
};

u64 qlb_sum(const u64 __percpu *counter)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr(counter, cpu));
	return sum;
}

struct qlb_use qlb_sum_use(const struct qlb_use __percpu *use)
{
	struct qlb_use sum = {};
	int cpu;

	for_each_possible_cpu(cpu) {
		const struct qlb_use *part = per_cpu_ptr(use, cpu);
		unsigned long last = READ_ONCE(part->last);
		u64 packets = READ_ONCE(part->packets);

		if (packets && (!sum.packets || time_after(last, sum.last)))
			sum.last = last;
		sum.packets += packets;
	}
	return sum;
}
