// SPDX-License-Identifier: GPL-2.0-only
/* Notifications: one message for each commit or health report, however much it changed. */

#include "event.h"

struct qlb_nl_event *qlb_nl_event_new(void)
{
	struct qlb_nl_event *event = kvmalloc(sizeof(*event), GFP_KERNEL);

	if (!event)
		return NULL;

	event->changes.count = 0;
	event->skb = genlmsg_new(GENLMSG_DEFAULT_SIZE, GFP_KERNEL);
	if (!event->skb) {
		kvfree(event);
		return NULL;
	}
	return event;
}

void qlb_nl_event_free(struct qlb_nl_event *event)
{
	nlmsg_free(event->skb);
	kvfree(event);
}

/* Leaves room to count the changes that are omitted. */
static bool put_change(struct sk_buff *skb, const struct qlb_change *change)
{
	struct nlattr *nest = nla_nest_start(skb, QLB_A_EVENT_CHANGE);
	u8 what = change->what;

	if (!nest || nla_put_u32(skb, QLB_A_CHANGE_ACTION, change->action) ||
	    nla_put_string(skb, QLB_A_CHANGE_SERVICE, change->service) ||
	    (*change->backend && nla_put_string(skb, QLB_A_CHANGE_BACKEND, change->backend)) ||
	    (what & QLB_CHANGED_LAYOUT &&
	     nla_put_u8(skb, QLB_A_CHANGE_CONFIG_ID, change->config_id)) ||
	    (what & QLB_CHANGED_STATE && nla_put_u32(skb, QLB_A_CHANGE_STATE, change->state)) ||
	    (what & QLB_CHANGED_HEALTH && nla_put_u32(skb, QLB_A_CHANGE_HEALTH, change->health)) ||
	    (what & QLB_CHANGED_CID_CHECK &&
	     nla_put_u32(skb, QLB_A_CHANGE_CID_CHECK, change->cid_check)) ||
	    skb_tailroom(skb) < nla_total_size(sizeof(u32))) {
		nla_nest_cancel(skb, nest);
		return false;
	}
	nla_nest_end(skb, nest);
	return true;
}

void qlb_nl_event_send(struct qlb_nl_event *event, const struct qlb_net *qn)
{
	const struct qlb_changes *changes = &event->changes;
	struct sk_buff *skb = event->skb;
	unsigned int sent = 0;
	void *header;

	/* The message is empty, so there is room for these two. */
	header = genlmsg_put(skb, 0, 0, &qlb_nl_family, 0, QLB_CMD_CHANGE_NTF);
	nla_put_u32(skb, QLB_A_EVENT_GENERATION, qn->announced);

	while (sent < min_t(unsigned int, changes->count, QLB_CHANGES_MAX) &&
	       put_change(skb, &changes->list[sent]))
		sent++;
	if (sent < changes->count)
		nla_put_u32(skb, QLB_A_EVENT_OMITTED, changes->count - sent);
	genlmsg_end(skb, header);

	event->skb = NULL;
	genlmsg_multicast_netns(&qlb_nl_family, qn->net, skb, 0, QLB_NLGRP_CHANGES, GFP_KERNEL);
}

/* A report can come between a commit and this. Its event keeps the older generation. */
void qlb_nl_event_send_commit(struct qlb_nl_event *event, struct qlb_net *qn)
{
	mutex_lock(&qn->health_lock);
	qn->announced = qlb_running(qn)->generation;
	qlb_nl_event_send(event, qn);
	mutex_unlock(&qn->health_lock);
}
