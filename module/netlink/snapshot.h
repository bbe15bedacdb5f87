/* SPDX-License-Identifier: GPL-2.0-only */
/* Which configuration a request reads: its socket's snapshot, or the one in force. */
#ifndef QLB_NETLINK_SNAPSHOT_H
#define QLB_NETLINK_SNAPSHOT_H

#include "core/config.h"

struct sk_buff;

/* @skb is the request's. The caller gets a reference, and never waits for a commit. */
struct qlb_config *qlb_nl_config_get(const struct sk_buff *skb);

/* Those of sockets that have been closed. */
void qlb_nl_drop_abandoned_snapshots(void);
void qlb_nl_snapshots_exit(void);

#endif
