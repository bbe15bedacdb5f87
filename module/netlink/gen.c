// SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause)
/* Do not edit directly, auto-generated from: */
/*	uapi/qlb.yaml */
/* YNL-GEN kernel source */

#include <net/netlink.h>
#include <net/genetlink.h>

#include "gen.h"

#include <linux/qlb.h>

/* Common nested types */
const struct nla_policy qlb_address_nl_policy[QLB_A_ADDRESS_LAST_PORT + 1] = {
	[QLB_A_ADDRESS_IPV4] = { .type = NLA_U32, },
	[QLB_A_ADDRESS_IPV6] = NLA_POLICY_EXACT_LEN(16),
	[QLB_A_ADDRESS_PORT] = { .type = NLA_U16, },
	[QLB_A_ADDRESS_LAST_PORT] = { .type = NLA_U16, },
};

const struct nla_policy qlb_claim_nl_policy[QLB_A_CLAIM_LINK + 1] = {
	[QLB_A_CLAIM_LIFETIME_MS] = { .type = NLA_U32, },
	[QLB_A_CLAIM_IDLE_MS] = { .type = NLA_U32, },
	[QLB_A_CLAIM_STANDING] = NLA_POLICY_MAX(NLA_U8, 2),
	[QLB_A_CLAIM_STANDING_AGE_MS] = { .type = NLA_U32, },
	[QLB_A_CLAIM_NOTES] = NLA_POLICY_MASK(NLA_U32, 0x7ff),
	[QLB_A_CLAIM_KIND] = NLA_POLICY_MAX(NLA_U8, 4),
	[QLB_A_CLAIM_CID_HASHES] = NLA_POLICY_EXACT_LEN(16),
	[QLB_A_CLAIM_NEXT_HASH] = { .type = NLA_U8, },
	[QLB_A_CLAIM_UNPROVEN] = { .type = NLA_U8, },
	[QLB_A_CLAIM_SPILLED] = { .type = NLA_U8, },
	[QLB_A_CLAIM_CID_LENGTH] = NLA_POLICY_MAX(NLA_U8, 20),
	[QLB_A_CLAIM_FORMER_CID_LENGTH] = NLA_POLICY_MAX(NLA_U8, 20),
	[QLB_A_CLAIM_HANDSHAKE_MS] = { .type = NLA_U32, },
	[QLB_A_CLAIM_SERVER] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_CLAIM_SOURCE] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_CLAIM_ORIGIN] = NLA_POLICY_MAX(NLA_U8, 2),
	[QLB_A_CLAIM_LINK] = { .type = NLA_U32, },
};

const struct nla_policy qlb_flow_nl_policy[QLB_A_FLOW_TRANSLATION + 1] = {
	[QLB_A_FLOW_CLIENT] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_FLOW_LISTENER] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_FLOW_PROTOCOL] = { .type = NLA_U8, },
	[QLB_A_FLOW_CID] = { .type = NLA_BINARY, },
	[QLB_A_FLOW_CID_HASH] = { .type = NLA_U32, },
	[QLB_A_FLOW_BACKEND] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_FLOW_PIN] = NLA_POLICY_NESTED(qlb_claim_nl_policy),
	[QLB_A_FLOW_TRANSLATION] = NLA_POLICY_NESTED(qlb_claim_nl_policy),
};

const struct nla_policy qlb_id_use_nl_policy[QLB_A_ID_USE_IDLE_MS + 1] = {
	[QLB_A_ID_USE_SERVER_ID] = { .type = NLA_BINARY, },
	[QLB_A_ID_USE_IDLE_MS] = { .type = NLA_U64, },
};

const struct nla_policy qlb_mapping_nl_policy[QLB_A_MAPPING_TTL_MS + 1] = {
	[QLB_A_MAPPING_CID] = { .type = NLA_BINARY, },
	[QLB_A_MAPPING_BACKEND] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_MAPPING_TTL_MS] = { .type = NLA_U32, },
};

const struct nla_policy qlb_pin_nl_policy[QLB_A_PIN_LIFETIME_MS + 1] = {
	[QLB_A_PIN_CLIENT] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_PIN_LISTENER] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_PIN_PROTOCOL] = { .type = NLA_U8, },
	[QLB_A_PIN_BACKEND] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_PIN_LIFETIME_MS] = { .type = NLA_U32, },
};

const struct nla_policy qlb_report_nl_policy[QLB_A_REPORT_EJECTION + 1] = {
	[QLB_A_REPORT_BACKEND] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_REPORT_HEALTH] = NLA_POLICY_MAX(NLA_U32, 2),
	[QLB_A_REPORT_CID_CHECK] = NLA_POLICY_MAX(NLA_U32, 5),
	[QLB_A_REPORT_DETAIL] = { .type = NLA_NUL_STRING, .len = QLB_TEXT_MAX, },
	[QLB_A_REPORT_UNCHECKABLE] = { .type = NLA_FLAG, },
	[QLB_A_REPORT_TRAITS] = NLA_POLICY_NESTED(qlb_traits_nl_policy),
	[QLB_A_REPORT_MOVES_TRIED] = NLA_POLICY_MASK(NLA_U32, 0xf),
	[QLB_A_REPORT_MOVES_FOLLOWED] = NLA_POLICY_MASK(NLA_U32, 0xf),
	[QLB_A_REPORT_IDLE_TIMEOUT_MS] = { .type = NLA_U32, },
	[QLB_A_REPORT_CID_LIMIT] = { .type = NLA_U8, },
	[QLB_A_REPORT_EJECTION] = NLA_POLICY_MAX(NLA_U32, 2),
};

const struct nla_policy qlb_traits_nl_policy[QLB_A_TRAITS_GREASES + 1] = {
	[QLB_A_TRAITS_CID_LENGTH] = { .type = NLA_U8, },
	[QLB_A_TRAITS_STRAY_ANSWER] = NLA_POLICY_MAX(NLA_U32, 3),
	[QLB_A_TRAITS_GREASES] = { .type = NLA_FLAG, },
};

/* QLB_CMD_BEGIN - do */
static const struct nla_policy qlb_begin_nl_policy[QLB_A_CONFIG_XDP + 1] = {
	[QLB_A_CONFIG_REPLACE] = { .type = NLA_FLAG, },
	[QLB_A_CONFIG_ZONE_MIN] = { .type = NLA_U16, },
	[QLB_A_CONFIG_ZONE_MAX] = { .type = NLA_U16, },
	[QLB_A_CONFIG_XDP] = { .type = NLA_STRING, .len = QLB_DEVICE_NAME_MAX, },
};

/* QLB_CMD_COMMIT - do */
static const struct nla_policy qlb_commit_nl_policy[QLB_A_CONFIG_FORCE + 1] = {
	[QLB_A_CONFIG_CHECK] = { .type = NLA_FLAG, },
	[QLB_A_CONFIG_FORCE] = { .type = NLA_FLAG, },
};

/* QLB_CMD_SERVICE_SET - do */
static const struct nla_policy qlb_service_set_nl_policy[QLB_A_SERVICE_SLOW_START_MS + 1] = {
	[QLB_A_SERVICE_NAME] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_SERVICE_LISTEN] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_SERVICE_LISTEN_TCP] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_SERVICE_MODE] = NLA_POLICY_MAX(NLA_U32, 5),
	[QLB_A_SERVICE_FAST_PATH] = { .type = NLA_FLAG, },
	[QLB_A_SERVICE_AFFINITY] = NLA_POLICY_MAX(NLA_U32, 1),
	[QLB_A_SERVICE_UNKNOWN_ID] = NLA_POLICY_MAX(NLA_U32, 1),
	[QLB_A_SERVICE_HANDSHAKE_TIMEOUT_MS] = { .type = NLA_U32, },
	[QLB_A_SERVICE_FLOW_TIMEOUT_MS] = { .type = NLA_U32, },
	[QLB_A_SERVICE_FLOW_LIMIT] = { .type = NLA_U32, },
	[QLB_A_SERVICE_PIN_LIMIT] = { .type = NLA_U32, },
	[QLB_A_SERVICE_CID_TABLE_LENGTH] = { .type = NLA_U8, },
	[QLB_A_SERVICE_CID_TABLE_LEARN] = { .type = NLA_FLAG, },
	[QLB_A_SERVICE_CID_TABLE_SIZE] = { .type = NLA_U32, },
	[QLB_A_SERVICE_CID_TABLE_TTL_MS] = { .type = NLA_U32, },
	[QLB_A_SERVICE_BYPASS_GUARD] = NLA_POLICY_MAX(NLA_U32, 2),
	[QLB_A_SERVICE_ZERO_RTT_PACKETS] = { .type = NLA_U32, },
	[QLB_A_SERVICE_ZERO_RTT_PERIOD_MS] = { .type = NLA_U32, },
	[QLB_A_SERVICE_GUARD_ACTION] = NLA_POLICY_MAX(NLA_U32, 1),
	[QLB_A_SERVICE_OWNER_SEARCH] = NLA_POLICY_MAX(NLA_U32, 2),
	[QLB_A_SERVICE_SEARCH_BUDGET] = { .type = NLA_U32, },
	[QLB_A_SERVICE_SOURCE_NAT] = { .type = NLA_FLAG, },
	[QLB_A_SERVICE_SOURCE_NAT_ADDRESS] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_SERVICE_INCLUDED_BY] = { .type = NLA_NUL_STRING, .len = QLB_TEXT_MAX, },
	[QLB_A_SERVICE_DISCOVER_DNS] = { .type = NLA_NUL_STRING, .len = QLB_TEXT_MAX, },
	[QLB_A_SERVICE_DISCOVER_KUBERNETES] = { .type = NLA_NUL_STRING, .len = QLB_TEXT_MAX, },
	[QLB_A_SERVICE_DISCOVER_PORT] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_SERVICE_DISCOVER_SERVER_ID] = NLA_POLICY_MAX(NLA_U32, 1),
	[QLB_A_SERVICE_HAIRPIN] = NLA_POLICY_MAX(NLA_U32, 1),
	[QLB_A_SERVICE_DISCOVER_TYPE] = NLA_POLICY_MAX(NLA_U32, 2),
	[QLB_A_SERVICE_DISCOVER_TCP_PORT] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_SERVICE_NO_FAST_PATH] = { .type = NLA_FLAG, },
	[QLB_A_SERVICE_HIDE_REBINDING] = { .type = NLA_FLAG, },
	[QLB_A_SERVICE_PLACEMENT] = NLA_POLICY_MAX(NLA_U32, 1),
	[QLB_A_SERVICE_SLOW_START_MS] = { .type = NLA_U32, },
};

/* QLB_CMD_SERVICE_DEL - do */
static const struct nla_policy qlb_service_del_nl_policy[QLB_A_SERVICE_NAME + 1] = {
	[QLB_A_SERVICE_NAME] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* QLB_CMD_SERVICE_GET - dump */
static const struct nla_policy qlb_service_get_nl_policy[QLB_A_SERVICE_NAME + 1] = {
	[QLB_A_SERVICE_NAME] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* QLB_CMD_LAYOUT_SET - do */
static const struct nla_policy qlb_layout_set_nl_policy[QLB_A_LAYOUT_UNNAMED + 1] = {
	[QLB_A_LAYOUT_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_LAYOUT_FORMAT] = NLA_POLICY_MAX(NLA_U32, 4),
	[QLB_A_LAYOUT_CONFIG_ID] = { .type = NLA_U8, },
	[QLB_A_LAYOUT_VERSION] = { .type = NLA_U8, },
	[QLB_A_LAYOUT_SERVER_ID_LENGTH] = { .type = NLA_U8, },
	[QLB_A_LAYOUT_NONCE_LENGTH] = { .type = NLA_U8, },
	[QLB_A_LAYOUT_KEY] = { .type = NLA_BINARY, },
	[QLB_A_LAYOUT_KEY_FILE] = { .type = NLA_NUL_STRING, .len = QLB_TEXT_MAX, },
	[QLB_A_LAYOUT_FORCE] = { .type = NLA_FLAG, },
	[QLB_A_LAYOUT_IDLE_MS] = { .type = NLA_U64, },
	[QLB_A_LAYOUT_UNNAMED] = { .type = NLA_FLAG, },
};

/* QLB_CMD_LAYOUT_DEL - do */
static const struct nla_policy qlb_layout_del_nl_policy[QLB_A_LAYOUT_FORCE + 1] = {
	[QLB_A_LAYOUT_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_LAYOUT_FORMAT] = NLA_POLICY_MAX(NLA_U32, 4),
	[QLB_A_LAYOUT_CONFIG_ID] = { .type = NLA_U8, },
	[QLB_A_LAYOUT_FORCE] = { .type = NLA_FLAG, },
};

/* QLB_CMD_LAYOUT_GET - dump */
static const struct nla_policy qlb_layout_get_nl_policy[QLB_A_LAYOUT_SERVICE + 1] = {
	[QLB_A_LAYOUT_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* QLB_CMD_BACKEND_NEW - do */
static const struct nla_policy qlb_backend_new_nl_policy[QLB_A_BACKEND_BACKUP + 1] = {
	[QLB_A_BACKEND_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_NAME] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_ADDRESS] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_BACKEND_PREFERRED_ADDRESS] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_BACKEND_SERVER_ID] = { .type = NLA_BINARY, },
	[QLB_A_BACKEND_WEIGHT] = { .type = NLA_U16, },
	[QLB_A_BACKEND_TCP_PORT] = { .type = NLA_U16, },
	[QLB_A_BACKEND_STATE] = NLA_POLICY_MAX(NLA_U32, 2),
	[QLB_A_BACKEND_TAKE_IDS] = { .type = NLA_FLAG, },
	[QLB_A_BACKEND_OWNER] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_STATE_AGE_MS] = { .type = NLA_U64, },
	[QLB_A_BACKEND_IDLE_MS] = { .type = NLA_U64, },
	[QLB_A_BACKEND_UNNAMED] = { .type = NLA_FLAG, },
	[QLB_A_BACKEND_USED] = { .type = NLA_FLAG, },
	[QLB_A_BACKEND_ID_USE] = NLA_POLICY_NESTED(qlb_id_use_nl_policy),
	[QLB_A_BACKEND_TRAITS] = NLA_POLICY_NESTED(qlb_traits_nl_policy),
	[QLB_A_BACKEND_BACKUP] = NLA_POLICY_MAX(NLA_U8, 1),
};

/* QLB_CMD_BACKEND_SET - do */
static const struct nla_policy qlb_backend_set_nl_policy[QLB_A_BACKEND_BACKUP + 1] = {
	[QLB_A_BACKEND_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_NAME] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_ADDRESS] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_BACKEND_PREFERRED_ADDRESS] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_BACKEND_SERVER_ID] = { .type = NLA_BINARY, },
	[QLB_A_BACKEND_WEIGHT] = { .type = NLA_U16, },
	[QLB_A_BACKEND_TCP_PORT] = { .type = NLA_U16, },
	[QLB_A_BACKEND_STATE] = NLA_POLICY_MAX(NLA_U32, 2),
	[QLB_A_BACKEND_TAKE_IDS] = { .type = NLA_FLAG, },
	[QLB_A_BACKEND_OWNER] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_FORCE] = { .type = NLA_FLAG, },
	[QLB_A_BACKEND_BACKUP] = NLA_POLICY_MAX(NLA_U8, 1),
};

/* QLB_CMD_BACKEND_DEL - do */
static const struct nla_policy qlb_backend_del_nl_policy[QLB_A_BACKEND_OWNER + 1] = {
	[QLB_A_BACKEND_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_NAME] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_OWNER] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* QLB_CMD_BACKEND_GET - dump */
static const struct nla_policy qlb_backend_get_nl_policy[QLB_A_BACKEND_NAME + 1] = {
	[QLB_A_BACKEND_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_BACKEND_NAME] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* QLB_CMD_HEALTH_SET - do */
static const struct nla_policy qlb_health_set_nl_policy[QLB_A_CHECKS_GENERATION + 1] = {
	[QLB_A_CHECKS_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_CHECKS_TTL_MS] = { .type = NLA_U32, },
	[QLB_A_CHECKS_REPORT] = NLA_POLICY_NESTED(qlb_report_nl_policy),
	[QLB_A_CHECKS_LEASE_MS] = { .type = NLA_U32, },
	[QLB_A_CHECKS_FIRST_ROUND] = { .type = NLA_FLAG, },
	[QLB_A_CHECKS_GENERATION] = { .type = NLA_U32, },
};

/* QLB_CMD_CID_PUBLISH - do */
static const struct nla_policy qlb_cid_publish_nl_policy[QLB_A_CIDS_MAPPING + 1] = {
	[QLB_A_CIDS_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_CIDS_MAPPING] = NLA_POLICY_NESTED(qlb_mapping_nl_policy),
};

/* QLB_CMD_CID_WITHDRAW - do */
static const struct nla_policy qlb_cid_withdraw_nl_policy[QLB_A_CIDS_MAPPING + 1] = {
	[QLB_A_CIDS_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_CIDS_MAPPING] = NLA_POLICY_NESTED(qlb_mapping_nl_policy),
};

/* QLB_CMD_ENTRY_GET - dump */
static const struct nla_policy qlb_entry_get_nl_policy[QLB_A_ENTRY_SERVICE + 1] = {
	[QLB_A_ENTRY_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* QLB_CMD_EXPLAIN - do */
static const struct nla_policy qlb_explain_nl_policy[QLB_A_QUERY_PACKET + 1] = {
	[QLB_A_QUERY_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_QUERY_CLIENT] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_QUERY_LISTENER] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_QUERY_CID] = { .type = NLA_BINARY, },
	[QLB_A_QUERY_PACKET] = NLA_POLICY_MAX(NLA_U32, 3),
};

/* QLB_CMD_PIN_ADD - do */
static const struct nla_policy qlb_pin_add_nl_policy[QLB_A_PINS_PIN + 1] = {
	[QLB_A_PINS_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_PINS_PIN] = NLA_POLICY_NESTED(qlb_pin_nl_policy),
};

/* QLB_CMD_DISCOVERY_SET - do */
static const struct nla_policy qlb_discovery_set_nl_policy[QLB_A_DISCOVERY_TTL_MS + 1] = {
	[QLB_A_DISCOVERY_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_DISCOVERY_FAILED] = { .type = NLA_FLAG, },
	[QLB_A_DISCOVERY_DETAIL] = { .type = NLA_NUL_STRING, .len = QLB_TEXT_MAX, },
	[QLB_A_DISCOVERY_TTL_MS] = { .type = NLA_U32, },
};

/* QLB_CMD_FLOW_GET - dump */
static const struct nla_policy qlb_flow_get_nl_policy[QLB_A_FLOWS_SERVICE + 1] = {
	[QLB_A_FLOWS_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* QLB_CMD_FLOW_ADD - do */
static const struct nla_policy qlb_flow_add_nl_policy[QLB_A_FLOWS_AGE_MS + 1] = {
	[QLB_A_FLOWS_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_FLOWS_FLOW] = NLA_POLICY_NESTED(qlb_flow_nl_policy),
	[QLB_A_FLOWS_AGE_MS] = { .type = NLA_U32, },
};

/* QLB_CMD_SEARCH_SET - do */
static const struct nla_policy qlb_search_set_nl_policy[QLB_A_SEARCH_OWNS + 1] = {
	[QLB_A_SEARCH_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_SEARCH_CID_LENGTH] = NLA_POLICY_MAX(NLA_U8, 20),
	[QLB_A_SEARCH_BYTES] = { .type = NLA_U32, },
	[QLB_A_SEARCH_STARTED] = { .type = NLA_U32, },
	[QLB_A_SEARCH_FOUND] = { .type = NLA_U32, },
	[QLB_A_SEARCH_COPIES] = { .type = NLA_U32, },
	[QLB_A_SEARCH_OVER_BUDGET] = { .type = NLA_U32, },
	[QLB_A_SEARCH_VOIDED] = { .type = NLA_U32, },
	[QLB_A_SEARCH_NO_OWNER] = { .type = NLA_U32, },
	[QLB_A_SEARCH_BACKEND] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
	[QLB_A_SEARCH_CLIENT] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_SEARCH_LISTENER] = NLA_POLICY_NESTED(qlb_address_nl_policy),
	[QLB_A_SEARCH_CID] = NLA_POLICY_EXACT_LEN(20),
	[QLB_A_SEARCH_OWNS] = { .type = NLA_FLAG, },
};

/* QLB_CMD_LOAD_GET - dump */
static const struct nla_policy qlb_load_get_nl_policy[QLB_A_BACKEND_SERVICE + 1] = {
	[QLB_A_BACKEND_SERVICE] = { .type = NLA_NUL_STRING, .len = QLB_NAME_MAX, },
};

/* Ops table for qlb */
static const struct genl_split_ops qlb_nl_ops[] = {
	{
		.cmd	= QLB_CMD_CONFIG_GET,
		.doit	= qlb_nl_config_get_doit,
		.flags	= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_BEGIN,
		.doit		= qlb_nl_begin_doit,
		.policy		= qlb_begin_nl_policy,
		.maxattr	= QLB_A_CONFIG_XDP,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_COMMIT,
		.doit		= qlb_nl_commit_doit,
		.policy		= qlb_commit_nl_policy,
		.maxattr	= QLB_A_CONFIG_FORCE,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_SERVICE_SET,
		.doit		= qlb_nl_service_set_doit,
		.policy		= qlb_service_set_nl_policy,
		.maxattr	= QLB_A_SERVICE_SLOW_START_MS,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_SERVICE_DEL,
		.doit		= qlb_nl_service_del_doit,
		.policy		= qlb_service_del_nl_policy,
		.maxattr	= QLB_A_SERVICE_NAME,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_SERVICE_GET,
		.start		= qlb_nl_service_get_start,
		.dumpit		= qlb_nl_service_get_dumpit,
		.done		= qlb_nl_dump_done,
		.policy		= qlb_service_get_nl_policy,
		.maxattr	= QLB_A_SERVICE_NAME,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= QLB_CMD_LAYOUT_SET,
		.doit		= qlb_nl_layout_set_doit,
		.policy		= qlb_layout_set_nl_policy,
		.maxattr	= QLB_A_LAYOUT_UNNAMED,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_LAYOUT_DEL,
		.doit		= qlb_nl_layout_del_doit,
		.policy		= qlb_layout_del_nl_policy,
		.maxattr	= QLB_A_LAYOUT_FORCE,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_LAYOUT_GET,
		.dumpit		= qlb_nl_layout_get_dumpit,
		.done		= qlb_nl_dump_done,
		.policy		= qlb_layout_get_nl_policy,
		.maxattr	= QLB_A_LAYOUT_SERVICE,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= QLB_CMD_BACKEND_NEW,
		.doit		= qlb_nl_backend_new_doit,
		.policy		= qlb_backend_new_nl_policy,
		.maxattr	= QLB_A_BACKEND_BACKUP,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_BACKEND_SET,
		.doit		= qlb_nl_backend_set_doit,
		.policy		= qlb_backend_set_nl_policy,
		.maxattr	= QLB_A_BACKEND_BACKUP,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_BACKEND_DEL,
		.doit		= qlb_nl_backend_del_doit,
		.policy		= qlb_backend_del_nl_policy,
		.maxattr	= QLB_A_BACKEND_OWNER,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_BACKEND_GET,
		.dumpit		= qlb_nl_backend_get_dumpit,
		.done		= qlb_nl_dump_done,
		.policy		= qlb_backend_get_nl_policy,
		.maxattr	= QLB_A_BACKEND_NAME,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= QLB_CMD_HEALTH_SET,
		.doit		= qlb_nl_health_set_doit,
		.policy		= qlb_health_set_nl_policy,
		.maxattr	= QLB_A_CHECKS_GENERATION,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_CID_PUBLISH,
		.doit		= qlb_nl_cid_publish_doit,
		.policy		= qlb_cid_publish_nl_policy,
		.maxattr	= QLB_A_CIDS_MAPPING,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_CID_WITHDRAW,
		.doit		= qlb_nl_cid_withdraw_doit,
		.policy		= qlb_cid_withdraw_nl_policy,
		.maxattr	= QLB_A_CIDS_MAPPING,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_ENTRY_GET,
		.start		= qlb_nl_entry_get_start,
		.dumpit		= qlb_nl_entry_get_dumpit,
		.done		= qlb_nl_entry_get_done,
		.policy		= qlb_entry_get_nl_policy,
		.maxattr	= QLB_A_ENTRY_SERVICE,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= QLB_CMD_EXPLAIN,
		.doit		= qlb_nl_explain_doit,
		.policy		= qlb_explain_nl_policy,
		.maxattr	= QLB_A_QUERY_PACKET,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd	= QLB_CMD_SNAPSHOT_TAKE,
		.doit	= qlb_nl_snapshot_take_doit,
		.flags	= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd	= QLB_CMD_SNAPSHOT_DROP,
		.doit	= qlb_nl_snapshot_drop_doit,
		.flags	= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_PIN_ADD,
		.doit		= qlb_nl_pin_add_doit,
		.policy		= qlb_pin_add_nl_policy,
		.maxattr	= QLB_A_PINS_PIN,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_DISCOVERY_SET,
		.doit		= qlb_nl_discovery_set_doit,
		.policy		= qlb_discovery_set_nl_policy,
		.maxattr	= QLB_A_DISCOVERY_TTL_MS,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd	= QLB_CMD_TAKEOVER_BEGIN,
		.doit	= qlb_nl_takeover_begin_doit,
		.flags	= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd	= QLB_CMD_TAKEOVER_END,
		.doit	= qlb_nl_takeover_end_doit,
		.flags	= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_FLOW_GET,
		.start		= qlb_nl_flow_get_start,
		.dumpit		= qlb_nl_flow_get_dumpit,
		.done		= qlb_nl_flow_get_done,
		.policy		= qlb_flow_get_nl_policy,
		.maxattr	= QLB_A_FLOWS_SERVICE,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DUMP,
	},
	{
		.cmd		= QLB_CMD_FLOW_ADD,
		.doit		= qlb_nl_flow_add_doit,
		.policy		= qlb_flow_add_nl_policy,
		.maxattr	= QLB_A_FLOWS_AGE_MS,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd	= QLB_CMD_SAMPLE_LISTEN,
		.doit	= qlb_nl_sample_listen_doit,
		.flags	= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_SEARCH_SET,
		.doit		= qlb_nl_search_set_doit,
		.policy		= qlb_search_set_nl_policy,
		.maxattr	= QLB_A_SEARCH_OWNS,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
	{
		.cmd		= QLB_CMD_LOAD_GET,
		.dumpit		= qlb_nl_load_get_dumpit,
		.done		= qlb_nl_dump_done,
		.policy		= qlb_load_get_nl_policy,
		.maxattr	= QLB_A_BACKEND_SERVICE,
		.flags		= GENL_ADMIN_PERM | GENL_CMD_CAP_DUMP,
	},
	{
		.cmd	= QLB_CMD_FLOW_WATCH,
		.doit	= qlb_nl_flow_watch_doit,
		.flags	= GENL_ADMIN_PERM | GENL_CMD_CAP_DO,
	},
};

static const struct genl_multicast_group qlb_nl_mcgrps[] = {
	[QLB_NLGRP_CHANGES] = { "changes", .flags = GENL_MCAST_CAP_NET_ADMIN },
	[QLB_NLGRP_FLOWS] = { "flows", .flags = GENL_MCAST_CAP_NET_ADMIN },
};

struct genl_family qlb_nl_family __ro_after_init = {
	.name		= QLB_FAMILY_NAME,
	.version	= QLB_FAMILY_VERSION,
	.netnsok	= true,
	.parallel_ops	= true,
	.module		= THIS_MODULE,
	.split_ops	= qlb_nl_ops,
	.n_split_ops	= ARRAY_SIZE(qlb_nl_ops),
	.mcgrps		= qlb_nl_mcgrps,
	.n_mcgrps	= ARRAY_SIZE(qlb_nl_mcgrps),
};
