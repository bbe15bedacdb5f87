// SPDX-License-Identifier: GPL-2.0-only
/*
 * flow-watch, and the notifications that follow it. While somebody listens, a work item empties
 * the journal's queues, so a packet neither builds a message nor touches a subscriber's socket.
 */

#include "core/observe/journal.h"
#include "message.h"

#define SEND_PERIOD		(HZ / 20)
/* A message comes at least this often, so a reader soon learns of the last events that it lost. */
#define HEARTBEAT_PERIOD	HZ

static int put_if_known(struct sk_buff *skb, int type, const struct qlb_endpoint *endpoint)
{
	return endpoint->family ? qlb_nl_put_endpoint(skb, type, endpoint) : 0;
}

static bool put_event(struct sk_buff *skb, const struct qlb_flow_event *event)
{
	struct nlattr *nest = nla_nest_start(skb, QLB_A_JOURNAL_EVENT);

	if (!nest ||
	    nla_put_u64_64bit(skb, QLB_A_FLOW_EVENT_TIME_NS, event->time_ns,
			      QLB_A_FLOW_EVENT_PAD) ||
	    nla_put_u8(skb, QLB_A_FLOW_EVENT_ACTION, event->action) ||
	    nla_put_u8(skb, QLB_A_FLOW_EVENT_REASON, event->reason) ||
	    nla_put_string(skb, QLB_A_FLOW_EVENT_SERVICE, event->service) ||
	    (*event->backend && nla_put_string(skb, QLB_A_FLOW_EVENT_BACKEND, event->backend)) ||
	    nla_put_u8(skb, QLB_A_FLOW_EVENT_PROTOCOL, event->request.dst.protocol) ||
	    qlb_nl_put_endpoint(skb, QLB_A_FLOW_EVENT_CLIENT, &event->request.src) ||
	    qlb_nl_put_endpoint(skb, QLB_A_FLOW_EVENT_LISTENER, &event->request.dst) ||
	    put_if_known(skb, QLB_A_FLOW_EVENT_SOURCE, &event->source) ||
	    put_if_known(skb, QLB_A_FLOW_EVENT_FORMER_CLIENT, &event->former_client) ||
	    (event->action == QLB_FLOW_ACTION_END &&
	     nla_put_u32(skb, QLB_A_FLOW_EVENT_IDLE_MS, jiffies_to_msecs(event->idle)))) {
		nla_nest_cancel(skb, nest);
		return false;
	}
	nla_nest_end(skb, nest);
	return true;
}

/* Frees the first event of a list, and gives the rest. */
static struct llist_node *consume(struct qlb_journal *journal, struct llist_node *events)
{
	struct llist_node *rest = events->next;

	kfree(llist_entry(events, struct qlb_flow_event, node));
	journal->sequence++;
	return rest;
}

/* Sends the events that fit in one message, and gives the rest. Without memory, one is lost. */
static struct llist_node *send_some(struct qlb_journal *journal, struct llist_node *events)
{
	struct sk_buff *skb = genlmsg_new(GENLMSG_DEFAULT_SIZE, GFP_KERNEL);
	void *header;

	if (!skb)
		return events ? consume(journal, events) : NULL;

	/* The message is empty, so there is room for these two and for an event. */
	header = genlmsg_put(skb, 0, 0, &qlb_nl_family, 0, QLB_CMD_FLOW_NTF);
	nla_put_u64_64bit(skb, QLB_A_JOURNAL_SEQUENCE, journal->sequence, QLB_A_JOURNAL_PAD);
	while (events && put_event(skb, llist_entry(events, struct qlb_flow_event, node)))
		events = consume(journal, events);
	genlmsg_end(skb, header);

	genlmsg_multicast_netns(&qlb_nl_family, journal->net, skb, 0, QLB_NLGRP_FLOWS, GFP_KERNEL);
	journal->sent_at = jiffies;
	return events;
}

static void empty_queue(struct qlb_journal *journal, struct qlb_journal_queue *queue, bool heard)
{
	struct llist_node *events = llist_reverse_order(llist_del_all(&queue->events));
	u64 first = journal->sequence;

	while (events) {
		events = heard ? send_some(journal, events) : consume(journal, events);
		cond_resched();
	}
	atomic_sub(journal->sequence - first, &queue->length);
	journal->sequence += atomic_xchg(&queue->dropped, 0);
}

/* The kernel tells only whether the group has a member in any namespace, so this may run idly. */
static void send_events(struct work_struct *work)
{
	struct qlb_journal *journal = container_of(work, struct qlb_journal, sender.work);
	unsigned int i;
	bool heard;

	mutex_lock(&journal->lock);
	heard = genl_has_listeners(&qlb_nl_family, journal->net, QLB_NLGRP_FLOWS);
	if (!heard)
		WRITE_ONCE(qlb_net(journal->net)->flows->journal, NULL);
	for (i = 0; i < ARRAY_SIZE(journal->queues); i++)
		empty_queue(journal, &journal->queues[i], heard);
	if (heard && time_after_eq(jiffies, journal->sent_at + HEARTBEAT_PERIOD))
		send_some(journal, NULL);
	if (heard)
		queue_delayed_work(qlb_workqueue, &journal->sender, SEND_PERIOD);
	mutex_unlock(&journal->lock);
}

static struct qlb_journal *journal_new(struct net *net)
{
	struct qlb_journal *journal = kzalloc(sizeof(*journal), GFP_KERNEL);

	if (!journal)
		return NULL;

	mutex_init(&journal->lock);
	INIT_DELAYED_WORK(&journal->sender, send_events);
	journal->net = net;
	journal->sent_at = jiffies;
	return journal;
}

static int put_sequence(struct sk_buff *skb, const void *sequence)
{
	return nla_put_u64_64bit(skb, QLB_A_JOURNAL_SEQUENCE, *(const u64 *)sequence,
				 QLB_A_JOURNAL_PAD);
}

/* A subscriber may come before the first service does. */
static int subscribe(struct qlb_request *req)
{
	struct qlb_net *qn = req->qn;
	u64 sequence;

	if (!qn->flows)
		qn->flows = qlb_flows_new(&qn->config);
	if (!qn->journal)
		qn->journal = journal_new(qn->net);
	if (!qn->flows || !qn->journal)
		return -ENOMEM;

	mutex_lock(&qn->journal->lock);
	sequence = qn->journal->sequence;
	/* Pairs with enqueue() in core/observe/journal.c. */
	smp_store_release(&qn->flows->journal, qn->journal);
	queue_delayed_work(qlb_workqueue, &qn->journal->sender, SEND_PERIOD);
	mutex_unlock(&qn->journal->lock);
	return qlb_nl_reply(req->info, put_sequence, &sequence);
}

int qlb_nl_flow_watch_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, subscribe);
}
