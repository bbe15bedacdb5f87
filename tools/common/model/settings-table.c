// SPDX-License-Identifier: GPL-2.0-only
/*
 * Every setting, described once. The file reader, flags, help, completion, netlink,
 * show, save and the diff all work from these rows, in this order. A new setting
 * needs a member in config.h and a row here.
 */
#include <string.h>

#include "../../../module/rules/settings.h"
#include "config.h"
#include "names.h"

#define MEMBER(type, member)	(((struct type *)0)->member)

/* Where the value is kept. A list is an array or a pointer, with a count. */
#define IN(type, member)	.offset = offsetof(struct type, member), \
				.size = sizeof(MEMBER(type, member))
#define LIST_IN(type, member, count, limit) \
	.offset = offsetof(struct type, member), .size = sizeof(*MEMBER(type, member)), \
	.count_offset = offsetof(struct type, count), .max_items = (limit), \
	.on_heap = __builtin_types_compatible_p(typeof(MEMBER(type, member)), \
						typeof(&*MEMBER(type, member)))
/* Where a number goes if a rule in module/rules looks at it. */
#define RULES(type, member)	.rules_offset = offsetof(struct qlb_##type##_settings, member), \
				.rules_size = sizeof(MEMBER(qlb_##type##_settings, member))
#define ATTR(name)		.attr = QLB_A_##name, .attr_name = "QLB_A_" #name
#define OFF_ATTR(name)		.off_attr = QLB_A_##name, .off_attr_name = "QLB_A_" #name

#define NUMBER(least, most)	.type = SETTING_NUMBER, .min = (least), .max = (most)
#define TIMEOUT			.type = SETTING_DURATION, .min = 1, .max = QLB_TIMEOUT_MAX
#define WORD(list)		.type = SETTING_WORD, .words = (list)
#define SWITCH			.type = SETTING_SWITCH, .words = switch_names

_Static_assert((int)QLB_OWNER_SEARCH_ALWAYS == SWITCH_ON, "owner-search is a switch");
_Static_assert((int)QLB_OWNER_SEARCH_NEVER == SWITCH_OFF, "owner-search is a switch");

#define DIGITS			"0123456789"
#define LOWER_CASE		"abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE		"ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LABEL_MAX		63
#define DNS_NAME_MAX		253

static const char *device_fault(const char *name)
{
	if (!strcmp(name, ".") || !strcmp(name, "..") || strpbrk(name, "/: \t\n\v\f\r"))
		return "is not the name of a network device";
	return NULL;
}

/* Returns what follows a DNS label of those characters, or NULL if there is none. */
static const char *skip_label(const char *text, const char *characters)
{
	size_t len = strspn(text, characters);

	return len && len <= LABEL_MAX && *text != '-' && text[len - 1] != '-' ? text + len : NULL;
}

const char *dns_name_fault(const char *name)
{
	const char *rest = name;
	struct address address;

	if (!address_parse(name, &address))
		return "is an address; put it under backends";
	do {
		rest = skip_label(rest, LOWER_CASE UPPER_CASE DIGITS "-_");
	} while (rest && *rest == '.' && *++rest);
	if (rest && *rest == ':')
		return "is not a DNS name; a port goes under \"port\"";
	if (!rest || *rest || rest - name - (rest[-1] == '.') > DNS_NAME_MAX)
		return "is not a DNS name";
	return NULL;
}

static const char *skip_kubernetes_name(const char *text)
{
	return skip_label(text, LOWER_CASE DIGITS "-");
}

static const char *kubernetes_service_fault(const char *text)
{
	const char *rest = skip_kubernetes_name(text);

	rest = rest && *rest == '/' ? skip_kubernetes_name(rest + 1) : NULL;
	return rest && !*rest ? NULL :
	       "is not NAMESPACE/SERVICE, in lower-case letters, digits and -";
}

static const char *discover_port_fault(const char *text)
{
	const char *rest = skip_kubernetes_name(text);
	uint64_t port;

	if (strpbrk(text, LOWER_CASE) ? rest && !*rest :
					text_to_uint(text, UINT16_MAX, &port) && port)
		return NULL;
	return "is neither a port from 1 to 65535 nor the name of a Kubernetes port";
}

static const struct setting zone_settings[] = {
	{ "first", NUMBER(1, UINT16_MAX), .initial = QLB_DEFAULT_ZONE_MIN,
	  IN(config, zone_min), ATTR(CONFIG_ZONE_MIN) },
	{ "last", NUMBER(1, UINT16_MAX), .initial = QLB_DEFAULT_ZONE_MAX,
	  IN(config, zone_max), ATTR(CONFIG_ZONE_MAX) },
	{}
};

const struct setting config_settings[] = {
	{ "services", .type = SETTING_CHILDREN, .help = "each under its name" },
	{ "include", .type = SETTING_CHILDREN, .help = "patterns of files with more services" },
	{ "conntrack-zones", .type = SETTING_RANGE, .members = zone_settings,
	  .help = "the range of zones that qlb may use" },
	{ "xdp", .type = SETTING_TEXT, .fault = device_fault,
	  LIST_IN(config, xdp, n_xdp, QLB_XDP_DEVICES_MAX), ATTR(CONFIG_XDP),
	  .help = "devices whose driver serves the services with fast-path: true" },
	{}
};

static const struct setting cid_table_settings[] = {
	{ "length", NUMBER(QLB_CID_TABLE_LENGTH_MIN, QLB_CID_MAX), .traits = SETTING_REQUIRED,
	  IN(service, cid_table.length), RULES(service, cid_length),
	  ATTR(SERVICE_CID_TABLE_LENGTH), .help = "how many of a CID's bytes are looked up" },
	{ "learn", .type = SETTING_FLAG, IN(service, cid_table.learn), RULES(service, learn),
	  ATTR(SERVICE_CID_TABLE_LEARN), .help = "fill it from the traffic" },
	{ "size", NUMBER(1, QLB_TABLE_MAX), .initial = QLB_DEFAULT_CID_TABLE_SIZE,
	  IN(service, cid_table.size), ATTR(SERVICE_CID_TABLE_SIZE), .help = "the most entries" },
	{ "ttl", TIMEOUT, .initial = QLB_DEFAULT_CID_TABLE_TTL_MS, IN(service, cid_table.ttl_ms),
	  ATTR(SERVICE_CID_TABLE_TTL_MS), .help = "how long an entry lasts" },
	{}
};

static const struct setting zero_rtt_settings[] = {
	{ "packets", NUMBER(1, QLB_ZERO_RTT_PACKETS_MAX), .traits = SETTING_REQUIRED,
	  IN(service, zero_rtt.packets), ATTR(SERVICE_ZERO_RTT_PACKETS), .help = "how many" },
	{ "per", TIMEOUT, .initial = QLB_DEFAULT_ZERO_RTT_PERIOD_MS, .traits = SETTING_ALWAYS_SHOWN,
	  IN(service, zero_rtt.period_ms), ATTR(SERVICE_ZERO_RTT_PERIOD_MS),
	  .help = "in how long" },
	{}
};

static const struct setting source_nat_settings[] = {
	{ "on", .type = SETTING_FLAG, IN(service, source_nat.on), ATTR(SERVICE_SOURCE_NAT) },
	{ "addresses", .type = SETTING_ADDRESS,
	  LIST_IN(service, source_nat.addresses, source_nat.n_addresses, QLB_SOURCE_NAT_MAX),
	  ATTR(SERVICE_SOURCE_NAT_ADDRESS) },
	{}
};

static const struct setting discover_settings[] = {
	{ "dns", .type = SETTING_TEXT, .traits = SETTING_OPTIONAL, .fault = dns_name_fault,
	  IN(service, discover.dns), ATTR(SERVICE_DISCOVER_DNS),
	  .help = "a name with A, AAAA or SRV records" },
	{ "kubernetes", .type = SETTING_TEXT, .traits = SETTING_OPTIONAL,
	  .fault = kubernetes_service_fault, IN(service, discover.kubernetes),
	  ATTR(SERVICE_DISCOVER_KUBERNETES), .help = "NAMESPACE/SERVICE" },
	{ "type", WORD(record_type_names), .traits = SETTING_OPTIONAL, IN(service, discover.type),
	  ATTR(SERVICE_DISCOVER_TYPE), .help = "which DNS records to ask for" },
	{ "port", .type = SETTING_TEXT, .traits = SETTING_OPTIONAL, .fault = discover_port_fault,
	  IN(service, discover.port), ATTR(SERVICE_DISCOVER_PORT),
	  .help = "a number, or the name of a Kubernetes port" },
	{ "tcp-port", .type = SETTING_TEXT, .traits = SETTING_OPTIONAL,
	  .fault = discover_port_fault, IN(service, discover.tcp_port),
	  ATTR(SERVICE_DISCOVER_TCP_PORT),
	  .help = "the same for listen-tcp" },
	{ "server-id", WORD(id_source_names), IN(service, discover.server_id),
	  ATTR(SERVICE_DISCOVER_SERVER_ID) },
	{}
};

const struct setting service_settings[] = {
	{ "listen", .type = SETTING_ADDRESS, .traits = SETTING_PORT_RANGE,
	  LIST_IN(service, listen, n_listen, QLB_LISTENERS_MAX), ATTR(SERVICE_LISTEN),
	  .help = "addresses for QUIC, each with a port or a range" },
	{ "listen-tcp", .type = SETTING_ADDRESS, .traits = SETTING_PORT_RANGE,
	  LIST_IN(service, listen_tcp, n_listen_tcp, QLB_LISTENERS_MAX), ATTR(SERVICE_LISTEN_TCP),
	  .help = "the same for TCP" },
	{ "mode", WORD(mode_names), IN(service, mode), RULES(service, mode), ATTR(SERVICE_MODE) },
	{ "fast-path", SWITCH, IN(service, fast_path_switch), ATTR(SERVICE_FAST_PATH),
	  OFF_ATTR(SERVICE_NO_FAST_PATH), .help = "skip the host's forwarding path" },
	{ "source-nat", .type = SETTING_FLAG_OR_LIST, .members = source_nat_settings,
	  .help = "true, or the addresses that backends see as the source" },
	{ "hairpin", WORD(hairpin_names), IN(service, hairpin), ATTR(SERVICE_HAIRPIN),
	  .help = "for clients on the backends' own subnet" },
	{ "hide-rebinding", .type = SETTING_FLAG, IN(service, hide_rebinding),
	  RULES(service, hide_rebinding), ATTR(SERVICE_HIDE_REBINDING),
	  .help = "keep showing backends a client's old port when only that changes" },
	{ "placement", WORD(placement_names), IN(service, placement), RULES(service, placement),
	  ATTR(SERVICE_PLACEMENT), .help = "how a new connection gets its backend" },
	{ "slow-start", .type = SETTING_DURATION, .max = QLB_TIMEOUT_MAX,
	  IN(service, slow_start_ms), ATTR(SERVICE_SLOW_START_MS),
	  .help = "how long a new backend takes to reach its share" },
	{ "affinity", WORD(affinity_names), IN(service, affinity), ATTR(SERVICE_AFFINITY),
	  .help = "what is hashed" },
	{ "unknown-id", WORD(unknown_id_names), IN(service, unknown_id), RULES(service, unknown_id),
	  ATTR(SERVICE_UNKNOWN_ID), .help = "for a CID that names no backend" },
	{ "owner-search", SWITCH, IN(service, owner_search), RULES(service, owner_search),
	  ATTR(SERVICE_OWNER_SEARCH),
	  .help = "ask the backends who owns an unknown CID" },
	{ "search-budget", NUMBER(1, QLB_SEARCH_BUDGET_MAX), .initial = QLB_DEFAULT_SEARCH_BUDGET,
	  IN(service, search_budget), ATTR(SERVICE_SEARCH_BUDGET),
	  .help = "the most copies that a backend gets in a second" },
	{ "handshake-timeout", TIMEOUT, .initial = QLB_DEFAULT_HANDSHAKE_TIMEOUT_MS,
	  IN(service, handshake_timeout_ms), ATTR(SERVICE_HANDSHAKE_TIMEOUT_MS),
	  .help = "how long a handshake is remembered" },
	{ "flow-timeout", TIMEOUT, .initial = QLB_DEFAULT_FLOW_TIMEOUT_MS,
	  IN(service, flow_timeout_ms), ATTR(SERVICE_FLOW_TIMEOUT_MS),
	  .help = "how long an idle flow is remembered" },
	{ "flow-limit", NUMBER(1, QLB_TABLE_MAX), .traits = SETTING_OPTIONAL,
	  IN(service, flow_limit), ATTR(SERVICE_FLOW_LIMIT), .help = "the most conntrack entries" },
	{ "pin-limit", NUMBER(1, QLB_TABLE_MAX), .initial = QLB_DEFAULT_PIN_LIMIT,
	  IN(service, pin_limit), ATTR(SERVICE_PIN_LIMIT), .help = "the most pins of each kind" },
	{ "cid-layouts", .type = SETTING_CHILDREN,
	  .help = "a list; see \"qlbadm layout add --help\"" },
	{ "cid-table", .type = SETTING_GROUP, .members = cid_table_settings,
	  .traits = SETTING_OPTIONAL, .help = "route CIDs that no layout decodes" },
	{ "bypass-guard", WORD(bypass_guard_names), IN(service, bypass_guard),
	  ATTR(SERVICE_BYPASS_GUARD) },
	{ "zero-rtt-limit", .type = SETTING_GROUP, .members = zero_rtt_settings,
	  .traits = SETTING_OPTIONAL, .help = "limit 0-RTT from each source" },
	{ "guard-action", WORD(guard_action_names), IN(service, guard_action),
	  ATTR(SERVICE_GUARD_ACTION) },
	{ "discover", .type = SETTING_GROUP, .members = discover_settings,
	  .traits = SETTING_OPTIONAL, .help = "have qlbd find backends" },
	{ "included-by", .type = SETTING_TEXT, .traits = SETTING_OPTIONAL | SETTING_NO_KEY,
	  IN(service, included_by), ATTR(SERVICE_INCLUDED_BY) },
	{ "backends", .type = SETTING_CHILDREN,
	  .help = "by name; see \"qlbadm backend add --help\"" },
	{}
};

const struct setting layout_settings[] = {
	{ "format", WORD(format_names), IN(layout, format), ATTR(LAYOUT_FORMAT),
	  .value_name = "FORMAT" },
	{ "version", NUMBER(1, 3), .traits = SETTING_OPTIONAL, IN(layout, version),
	  ATTR(LAYOUT_VERSION), .value_name = "N", .help = "for mvfst, 1 to 3" },
	{ "config-id", NUMBER(0, 6), .traits = SETTING_ALWAYS_SHOWN, IN(layout, config_id),
	  ATTR(LAYOUT_CONFIG_ID), .value_name = "N", .help = "0 by default" },
	{ "server-id-length", NUMBER(1, QLB_SERVER_ID_MAX), IN(layout, server_id_len),
	  ATTR(LAYOUT_SERVER_ID_LENGTH), .value_name = "BYTES", .help = "for quic-lb, 1 to 15" },
	{ "nonce-length", NUMBER(4, QLB_CID_MAX - 2), .traits = SETTING_OPTIONAL,
	  IN(layout, nonce_len), ATTR(LAYOUT_NONCE_LENGTH), .value_name = "BYTES",
	  .help = "for quic-lb, 4 to 18" },
	{ "key-file", .type = SETTING_TEXT, .traits = SETTING_OPTIONAL, IN(layout, key_file),
	  ATTR(LAYOUT_KEY_FILE), .value_name = "FILE",
	  .help = "one line of hex, from \"qlbadm key gen\"" },
	{ "plaintext", .type = SETTING_FLAG, .traits = SETTING_OPTIONAL, IN(layout, plaintext),
	  .help = "quic-lb without a key" },
	{}
};

const struct setting backend_settings[] = {
	{ "address", .type = SETTING_ADDRESS,
	  LIST_IN(backend, addresses, n_addresses, QLB_FAMILIES),
	  ATTR(BACKEND_ADDRESS), .value_name = "ADDRESS[:PORT]", .help = "one for each family" },
	{ "preferred-address", .type = SETTING_ADDRESS,
	  LIST_IN(backend, preferred, n_preferred, QLB_FAMILIES), ATTR(BACKEND_PREFERRED_ADDRESS),
	  .value_name = "ADDRESS", .help = "for the guards to cover, or none" },
	{ "server-id", .type = SETTING_SERVER_ID,
	  LIST_IN(backend, server_ids, n_server_ids, QLB_SERVER_IDS_MAX), ATTR(BACKEND_SERVER_ID),
	  .value_name = "ID", .help = "0x..., base64:... or none" },
	{ "weight", NUMBER(0, UINT16_MAX), .initial = QLB_DEFAULT_WEIGHT, IN(backend, weight),
	  ATTR(BACKEND_WEIGHT), .value_name = "N",
	  .help = "its share of new connections; 1 at first" },
	{ "backup", .type = SETTING_BOOL, IN(backend, backup), ATTR(BACKEND_BACKUP),
	  .help = "only while no other is usable; undo with --backup=false" },
	{ "tcp-port", .type = SETTING_PORT, .max = UINT16_MAX, .traits = SETTING_OPTIONAL,
	  IN(backend, tcp_port), RULES(backend, tcp_port), ATTR(BACKEND_TCP_PORT),
	  .value_name = "PORT", .help = "for listen-tcp; 0 means the UDP port" },
	{ "state", WORD(state_names), IN(backend, state), ATTR(BACKEND_STATE),
	  .value_name = "STATE" },
	{ "owner", .type = SETTING_TEXT, .traits = SETTING_OPTIONAL | SETTING_NO_KEY,
	  IN(backend, owner), ATTR(BACKEND_OWNER), .value_name = "NAME",
	  .help = "whose backend it is; the file's by default" },
	{}
};
