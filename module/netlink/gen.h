/* SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause) */
/* Do not edit directly, auto-generated from: */
/*	uapi/qlb.yaml */
/* YNL-GEN kernel header */

#ifndef _LINUX_QLB_GEN_H
#define _LINUX_QLB_GEN_H

#include <net/netlink.h>
#include <net/genetlink.h>

#include <linux/qlb.h>

/* Common nested types */
extern const struct nla_policy qlb_address_nl_policy[QLB_A_ADDRESS_LAST_PORT + 1];
extern const struct nla_policy qlb_claim_nl_policy[QLB_A_CLAIM_LINK + 1];
extern const struct nla_policy qlb_flow_nl_policy[QLB_A_FLOW_TRANSLATION + 1];
extern const struct nla_policy qlb_id_use_nl_policy[QLB_A_ID_USE_IDLE_MS + 1];
extern const struct nla_policy qlb_mapping_nl_policy[QLB_A_MAPPING_TTL_MS + 1];
extern const struct nla_policy qlb_pin_nl_policy[QLB_A_PIN_LIFETIME_MS + 1];
extern const struct nla_policy qlb_report_nl_policy[QLB_A_REPORT_EJECTION + 1];
extern const struct nla_policy qlb_traits_nl_policy[QLB_A_TRAITS_GREASES + 1];

int qlb_nl_service_get_start(struct netlink_callback *cb);
int qlb_nl_entry_get_start(struct netlink_callback *cb);
int qlb_nl_flow_get_start(struct netlink_callback *cb);
int qlb_nl_dump_done(struct netlink_callback *cb);
int qlb_nl_entry_get_done(struct netlink_callback *cb);
int qlb_nl_flow_get_done(struct netlink_callback *cb);

int qlb_nl_config_get_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_begin_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_commit_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_service_set_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_service_del_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_service_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb);
int qlb_nl_layout_set_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_layout_del_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_layout_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb);
int qlb_nl_backend_new_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_backend_set_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_backend_del_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_backend_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb);
int qlb_nl_health_set_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_cid_publish_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_cid_withdraw_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_entry_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb);
int qlb_nl_explain_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_snapshot_take_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_snapshot_drop_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_pin_add_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_discovery_set_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_takeover_begin_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_takeover_end_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_flow_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb);
int qlb_nl_flow_add_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_sample_listen_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_search_set_doit(struct sk_buff *skb, struct genl_info *info);
int qlb_nl_load_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb);
int qlb_nl_flow_watch_doit(struct sk_buff *skb, struct genl_info *info);

enum {
	QLB_NLGRP_CHANGES,
	QLB_NLGRP_FLOWS,
};

extern struct genl_family qlb_nl_family;

#endif /* _LINUX_QLB_GEN_H */
