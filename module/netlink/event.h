/* SPDX-License-Identifier: GPL-2.0-only */
/* Notifications: one message for each commit or health report, however much it changed. */
#ifndef QLB_NETLINK_EVENT_H
#define QLB_NETLINK_EVENT_H

#include "control/changes.h"
#include "message.h"

/* It is allocated first and sending cannot fail, so a change is never made in silence. */
struct qlb_nl_event {
	struct sk_buff *skb;
	struct qlb_changes changes;
};

struct qlb_nl_event *qlb_nl_event_new(void);
/* With the health mutex held. */
void qlb_nl_event_send(struct qlb_nl_event *event, const struct qlb_net *qn);
/* With the other mutex. The first event of each generation is its commit's. */
void qlb_nl_event_send_commit(struct qlb_nl_event *event, struct qlb_net *qn);
void qlb_nl_event_free(struct qlb_nl_event *event);

#endif
