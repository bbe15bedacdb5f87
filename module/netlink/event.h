/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_NETLINK_EVENT_H
#define QLB_NETLINK_EVENT_H

#include "message.h"

/* A notification. Only starting it can fail, so a change is never made in silence. */
struct qlb_nl_event {
	struct sk_buff *skb;
	void *header;
	unsigned int changes, omitted;
};

struct qlb_change {
	enum qlb_action action;
	const struct qlb_service *service;
	const struct qlb_backend *backend;
	const struct qlb_layout *layout;
	bool state, health, cid_check;	/* which of the backend's have changed */
};

int qlb_nl_event_start(struct qlb_nl_event *event, u32 generation);
void qlb_nl_event_add(struct qlb_nl_event *event, const struct qlb_change *change);
void qlb_nl_event_add_differences(struct qlb_nl_event *event, const struct qlb_config *old,
				  const struct qlb_config *new);
void qlb_nl_event_send(struct qlb_nl_event *event, struct net *net);
void qlb_nl_event_cancel(struct qlb_nl_event *event);

#endif
