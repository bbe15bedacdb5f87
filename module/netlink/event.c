// SPDX-License-Identifier: GPL-2.0-only
/* Notifications: one message for each change, however large that is. */

#include "event.h"

int qlb_nl_event_start(struct qlb_nl_event *event, u32 generation)
{
	*event = (struct qlb_nl_event){ genlmsg_new(GENLMSG_DEFAULT_SIZE, GFP_KERNEL) };
	if (!event->skb)
		return -ENOMEM;

	event->header = genlmsg_put(event->skb, 0, 0, &qlb_nl_family, 0, QLB_CMD_CHANGE_NTF);
	if (!event->header || nla_put_u32(event->skb, QLB_A_EVENT_GENERATION, generation)) {
		qlb_nl_event_cancel(event);
		return -EMSGSIZE;
	}
	return 0;
}

static int put_change(struct sk_buff *skb, const struct qlb_change *change)
{
	const struct qlb_backend *backend = change->backend;
	const struct qlb_layout *layout = change->layout;

	if (nla_put_u32(skb, QLB_A_CHANGE_ACTION, change->action) ||
	    nla_put_string(skb, QLB_A_CHANGE_SERVICE, change->service->name) ||
	    (backend && nla_put_string(skb, QLB_A_CHANGE_BACKEND, backend->name)) ||
	    (layout && nla_put_u8(skb, QLB_A_CHANGE_CONFIG_ID, layout->codec.spec.config_id)) ||
	    (change->state && nla_put_u32(skb, QLB_A_CHANGE_STATE, backend->set.state)) ||
	    (change->health && nla_put_u32(skb, QLB_A_CHANGE_HEALTH, backend->next_health)) ||
	    (change->cid_check &&
	     nla_put_u32(skb, QLB_A_CHANGE_CID_CHECK, backend->record->cid_check)))
		return -EMSGSIZE;
	return 0;
}

void qlb_nl_event_add(struct qlb_nl_event *event, const struct qlb_change *change)
{
	struct sk_buff *skb = event->skb;
	struct nlattr *nest = event->omitted ? NULL : nla_nest_start(skb, QLB_A_EVENT_CHANGE);

	event->changes++;
	/* There must be room left to count what is omitted. */
	if (nest && !put_change(skb, change) && skb_tailroom(skb) >= nla_total_size(sizeof(u32))) {
		nla_nest_end(skb, nest);
		return;
	}
	nla_nest_cancel(skb, nest);
	event->omitted++;
}

static enum qlb_action action_of(const void *old, const void *new)
{
	if (!old)
		return QLB_ACTION_ADDED;
	return new ? QLB_ACTION_CHANGED : QLB_ACTION_REMOVED;
}

static void add_layouts(struct qlb_nl_event *event, const struct qlb_service *old,
			const struct qlb_service *new)
{
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *before = old ? old->layouts[i] : NULL;
		const struct qlb_layout *after = new->layouts[i];

		if (before != after || (before && strcmp(old->key_files[i], new->key_files[i])))
			qlb_nl_event_add(event, &(struct qlb_change){
				action_of(before, after), new, .layout = after ?: before
			});
	}
}

static void add_backends(struct qlb_nl_event *event, const struct qlb_service *old,
			 const struct qlb_service *new)
{
	const struct qlb_backend *before, *after;

	qlb_for_each_backend(after, new) {
		before = qlb_service_find(old, after->name);
		if (!before || memcmp(&before->set, &after->set, sizeof(after->set)))
			qlb_nl_event_add(event, &(struct qlb_change){
				action_of(before, after), new, after,
				.state = before && before->set.state != after->set.state,
				.health = before && before->next_health != after->next_health,
			});
	}
	if (!old)
		return;

	qlb_for_each_backend(before, old)
		if (!qlb_service_find(new, before->name))
			qlb_nl_event_add(event,
					 &(struct qlb_change){ QLB_ACTION_REMOVED, new, before });
}

void qlb_nl_event_add_differences(struct qlb_nl_event *event, const struct qlb_config *old,
				  const struct qlb_config *new)
{
	const struct qlb_service *before, *after;
	unsigned int i;

	for (i = 0; i < old->service_count; i++) {
		before = old->services[i];
		if (!qlb_config_find(new, before->name))
			qlb_nl_event_add(event, &(struct qlb_change){ QLB_ACTION_REMOVED, before });
	}
	for (i = 0; i < new->service_count; i++) {
		after = new->services[i];
		before = qlb_config_find(old, after->name);
		if (before == after)
			continue;

		if (!before || memcmp(&before->set, &after->set, sizeof(after->set)))
			qlb_nl_event_add(event,
					 &(struct qlb_change){ action_of(before, after), after });
		add_layouts(event, before, after);
		add_backends(event, before, after);
	}
}

void qlb_nl_event_send(struct qlb_nl_event *event, struct net *net)
{
	if (event->omitted)
		nla_put_u32(event->skb, QLB_A_EVENT_OMITTED, event->omitted);
	genlmsg_end(event->skb, event->header);
	genlmsg_multicast_netns(&qlb_nl_family, net, event->skb, 0, QLB_NLGRP_CHANGES, GFP_KERNEL);
}

void qlb_nl_event_cancel(struct qlb_nl_event *event)
{
	nlmsg_free(event->skb);
}
