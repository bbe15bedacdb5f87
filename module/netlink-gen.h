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
extern const struct nla_policy qlb_address_nl_policy[QLB_A_ADDRESS_PORT + 1];
extern const struct nla_policy qlb_mapping_nl_policy[QLB_A_MAPPING_TTL_MS + 1];
extern const struct nla_policy qlb_report_nl_policy[QLB_A_REPORT_DETAIL + 1];

extern const struct nla_policy qlb_config_get_nl_policy[QLB_A_CONFIG_PAD + 1];

extern const struct nla_policy qlb_begin_nl_policy[QLB_A_CONFIG_ZONE_MAX + 1];

extern const struct nla_policy qlb_commit_nl_policy[QLB_A_CONFIG_FORCE + 1];

extern const struct nla_policy qlb_service_set_nl_policy[QLB_A_SERVICE_GUARD_ACTION + 1];

extern const struct nla_policy qlb_service_del_nl_policy[QLB_A_SERVICE_NAME + 1];

extern const struct nla_policy qlb_layout_set_nl_policy[QLB_A_LAYOUT_FORCE + 1];

extern const struct nla_policy qlb_layout_del_nl_policy[QLB_A_LAYOUT_FORCE + 1];

extern const struct nla_policy qlb_backend_new_nl_policy[QLB_A_BACKEND_TAKE_IDS + 1];

extern const struct nla_policy qlb_backend_set_nl_policy[QLB_A_BACKEND_TAKE_IDS + 1];

extern const struct nla_policy qlb_backend_del_nl_policy[QLB_A_BACKEND_NAME + 1];

extern const struct nla_policy qlb_health_set_nl_policy[QLB_A_CHECKS_REPORT + 1];

extern const struct nla_policy qlb_cid_publish_nl_policy[QLB_A_CIDS_MAPPING + 1];

extern const struct nla_policy qlb_cid_withdraw_nl_policy[QLB_A_CIDS_MAPPING + 1];

extern const struct nla_policy qlb_explain_nl_policy[QLB_A_QUERY_PACKET + 1];

/* Ops table for qlb */
extern const struct genl_ops qlb_nl_ops[18];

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

enum {
	QLB_NLGRP_CHANGES,
};

#endif /* _LINUX_QLB_GEN_H */
