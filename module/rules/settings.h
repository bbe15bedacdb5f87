/* SPDX-License-Identifier: GPL-2.0-only */
/* The settings of a service and of a backend, their defaults, and what follows from the mode. */
#ifndef QLB_SETTINGS_H
#define QLB_SETTINGS_H

#include "../codec/cid.h"
#include "endpoint.h"

/* <linux/qlb.h> has the other limits. */
#define QLB_CID_TABLE_LENGTH_MIN		4
#define QLB_ZERO_RTT_PACKETS_MAX		65534
#define QLB_SEARCH_BUDGET_MAX			65534

#define QLB_DEFAULT_ZONE_MIN			32768
#define QLB_DEFAULT_ZONE_MAX			63999
#define QLB_DEFAULT_HANDSHAKE_TIMEOUT_MS	10000
#define QLB_DEFAULT_FLOW_TIMEOUT_MS		120000
#define QLB_DEFAULT_PIN_LIMIT			262144
#define QLB_DEFAULT_CID_TABLE_SIZE		262144
#define QLB_DEFAULT_CID_TABLE_TTL_MS		120000
#define QLB_DEFAULT_ZERO_RTT_PERIOD_MS		1000
#define QLB_DEFAULT_SEARCH_BUDGET		1000
#define QLB_DEFAULT_WEIGHT			1

/* What the owner of the configuration file's backends is called. */
#define QLB_FILE_OWNER				"file"

/* What the kernel only keeps for the tools. Unused bytes are zero. */
struct qlb_service_labels {
	char included_by[QLB_TEXT_MAX + 1];
	char discover_dns[QLB_TEXT_MAX + 1];
	char discover_kubernetes[QLB_TEXT_MAX + 1];
	char discover_port[QLB_NAME_MAX + 1];
	char discover_tcp_port[QLB_NAME_MAX + 1];
	u8 discover_server_id;
	u8 discover_type;
};

/* Likewise: the devices that should run the XDP program. */
struct qlb_xdp_devices {
	char names[QLB_XDP_DEVICES_MAX][QLB_DEVICE_NAME_MAX + 1];
	u32 count;
};

/* Both kinds of settings have no pointers and are zeroed first, so that they compare as bytes. */
struct qlb_service_settings {
	u8 mode;
	bool always_fast;	/* "fast-path: true" */
	bool never_fast;	/* "fast-path: false"; with neither, it is "auto" */
	u8 affinity;
	u8 unknown_id;
	u8 bypass_guard;
	u8 guard_action;
	u8 cid_length;		/* zero without a CID table */
	bool learn;
	u8 owner_search;
	u8 hairpin;
	u8 placement;
	bool hide_rebinding;
	bool source_nat;
	u8 source_count;	/* zero for the outgoing link's address */
	u32 search_budget;
	u32 slow_start_ms;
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
	__be16 last_ports[2 * QLB_LISTENERS_MAX];	/* by listener; zero unless it is a range */
	struct qlb_endpoint sources[QLB_SOURCE_NAT_MAX];	/* without port and protocol */
	struct qlb_service_labels labels;
};

/* The endpoints' protocol is UDP. */
struct qlb_backend_settings {
	struct qlb_endpoint address[QLB_FAMILIES];
	__be16 tcp_port;
	u16 weight;
	u8 state;
	u8 id_count;
	bool backup;
	struct qlb_endpoint preferred[QLB_FAMILIES];
	struct qlb_server_id ids[QLB_SERVER_IDS_MAX];
};

#define qlb_for_each_listener(listener, set)		\
	for ((listener) = (set)->listeners;		\
	     (listener) < (set)->listeners + (set)->listener_count; (listener)++)

#define qlb_for_each_source(source, set) \
	for ((source) = (set)->sources; (source) < (set)->sources + (set)->source_count; (source)++)

/* For one of the service's own listeners: where its range ends, or zero if it has a single port. */
static inline u16 qlb_last_port(const struct qlb_service_settings *set,
				const struct qlb_endpoint *listener)
{
	return ntohs(set->last_ports[listener - set->listeners]);
}

static inline bool qlb_discovers(const struct qlb_service_settings *set)
{
	return *set->labels.discover_dns || *set->labels.discover_kubernetes;
}

static inline bool qlb_mode_is_tunnel(u8 mode)
{
	return mode == QLB_MODE_IPIP || mode == QLB_MODE_GUE;
}

/* Direct server return: the backends hold the listeners' addresses, and answer from them. */
static inline bool qlb_mode_is_dsr(u8 mode)
{
	return mode == QLB_MODE_DIRECT || qlb_mode_is_tunnel(mode);
}

/* TCP cannot be handed off, so there it is translated as in nat mode. */
static inline bool qlb_mode_uses_conntrack(u8 mode, u8 protocol)
{
	return mode == QLB_MODE_NAT || (mode == QLB_MODE_HANDOFF && protocol == IPPROTO_TCP);
}

static inline bool qlb_mode_sees_replies(u8 mode, u8 protocol)
{
	return mode == QLB_MODE_STATELESS_NAT || qlb_mode_uses_conntrack(mode, protocol);
}

/* Only the operator can say that stateless-nat's replies all come back through this balancer. */
static inline bool qlb_mode_searches(u8 mode, u8 owner_search)
{
	return owner_search == QLB_OWNER_SEARCH_ALWAYS ||
	       (owner_search == QLB_OWNER_SEARCH_AUTO && mode == QLB_MODE_NAT);
}

/* Where the module does not search, qlbd does, for as long as it runs. */
static inline bool qlb_mode_leaves_search_to_qlbd(u8 mode, u8 owner_search)
{
	return owner_search == QLB_OWNER_SEARCH_AUTO &&
	       (qlb_mode_is_dsr(mode) || mode == QLB_MODE_STATELESS_NAT);
}

static inline __be16 qlb_gue_port(const struct qlb_endpoint *address)
{
	return address->port ?: htons(QLB_GUE_PORT);
}

/* The first listener of a family and protocol, or NULL. */
const struct qlb_endpoint *qlb_first_listener(const struct qlb_service_settings *set, bool v6,
					      u8 protocol);
/* The same among those with a single port. The second gives NULL if there are several. */
const struct qlb_endpoint *qlb_single_port_listener(const struct qlb_service_settings *set, bool v6,
						    u8 protocol);
const struct qlb_endpoint *qlb_only_listener(const struct qlb_service_settings *set, bool v6,
					     u8 protocol);

/* The listener that takes packets to @endpoint, or NULL. */
const struct qlb_endpoint *qlb_listener_at(const struct qlb_service_settings *set,
					   const struct qlb_endpoint *endpoint);

/* Where a single port's packets go, in the modes that rewrite their destination. */
struct qlb_endpoint qlb_backend_endpoint(const struct qlb_backend_settings *set,
					 const struct qlb_endpoint *listener);
/* The same for packets to a port in a range, which they keep. */
struct qlb_endpoint qlb_backend_endpoint_in_range(const struct qlb_backend_settings *set,
						  const struct qlb_endpoint *listener);

#endif
