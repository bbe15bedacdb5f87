// SPDX-License-Identifier: GPL-2.0-only
/* The words for the netlink family's enums, each list in its enum's order. */
#include <stddef.h>

#include "names.h"

const char *const mode_names[] = {
	"nat", "stateless-nat", "direct", "ipip", "gue", "handoff", NULL
};

const char *const cid_check_names[] = {
	"unchecked", "ok", "wrong-key", "wrong-id", "wrong-length", "no-layout", NULL
};

/* Of each bit in turn. */
const char *const move_names[] = {
	"rebinding", "migration", "bare-rebinding", "bare-migration", NULL
};

const char *const stray_answer_names[] = { "unknown", "silence", "reset", "erratic", NULL };
const char *const id_source_names[] = { "none", "from-address", NULL };
const char *const record_type_names[] = { "auto", "srv", "address", NULL };
const char *const affinity_names[] = { "tuple", "address", NULL };
const char *const unknown_id_names[] = { "fallback", "drop", NULL };
const char *const switch_names[] = { "auto", "true", "false", NULL };
const char *const bypass_guard_names[] = { "none", "lone-initial", "any-initial", NULL };
const char *const guard_action_names[] = { "drop", "count", NULL };
const char *const hairpin_names[] = { "translate", "keep-source", NULL };
const char *const placement_names[] = { "hash", "least-connections", NULL };
const char *const format_names[] = { "quic-lb", "aws-nlb", "mvfst", "msquic", "hmac", NULL };
const char *const state_names[] = { "active", "draining", "disabled", NULL };
const char *const health_names[] = { "unchecked", "healthy", "unhealthy", NULL };
const char *const packet_names[] = { "short", "initial", "zero-rtt", "handshake", NULL };
const char *const action_names[] = { "added", "changed", "removed", NULL };
const char *const ejection_names[] = { "none", "handshake-fails", "no-client-completes", NULL };
const char *const flow_action_names[] = { "begin", "move", "end", NULL };
const char *const flow_reason_names[] = {
	"handshake", "hashed", "cid", "learned", "searched", "restored", "rebinding",
	"idle", "incomplete", "closed", "backend-gone", "backend-unhealthy", "evicted",
	"source-lost", "replaced", NULL
};
