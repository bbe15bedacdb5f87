/* SPDX-License-Identifier: GPL-2.0-only */
/* The flows that begin, move and end, on their way to a reader. netlink/journal.c sends them. */
#ifndef QLB_CORE_JOURNAL_H
#define QLB_CORE_JOURNAL_H

#include <linux/llist.h>
#include <linux/mutex.h>

#include "core/flows.h"

/* It has copies of the names, since the service may be gone by the time that it is sent. */
struct qlb_flow_event {
	struct llist_node node;
	u64 time_ns;			/* since 1970 */
	struct qlb_tuple request;
	struct qlb_endpoint source;	/* this and the next have no family if they are unknown */
	struct qlb_endpoint former_client;
	u32 idle;			/* in jiffies; of a flow that ends */
	u8 action, reason;
	char service[QLB_NAME_MAX + 1];
	char backend[QLB_NAME_MAX + 1];	/* empty if it has gone */
};

struct qlb_journal_queue {
	struct llist_head events;
	atomic_t length;
	atomic_t dropped;		/* for want of room */
} ____cacheline_aligned_in_smp;

/* A namespace has one from its first subscriber on. */
struct qlb_journal {
	struct mutex lock;		/* for the sender, and for turning the reports on */
	struct delayed_work sender;
	struct net *net;
	u64 sequence;			/* counts the events, whether they were sent or dropped */
	unsigned long sent_at;
	struct qlb_journal_queue queues[QLB_SHARDS_MAX];
};

/* @journal may be NULL. Its sender must have stopped, and its flow table must be gone. */
void qlb_journal_free(struct qlb_journal *journal);

#endif
