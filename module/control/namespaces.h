/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_NET_H
#define QLB_NET_H

#include <linux/mutex.h>
#include <linux/netfilter.h>

#include "core/config.h"

struct nf_conn;
struct qlb_hints;

extern struct workqueue_struct *qlb_workqueue;

/* A namespace's conntrack entries, as flows.c estimates them. */
struct qlb_flows {
	struct qlb_flow_count counts[2];	/* by "is TCP" */
	struct delayed_work walker;
	unsigned long rested_at;	/* when the next walk may start */
	bool hurried;
};

struct qlb_family_hooks {
	unsigned long met;		/* a mask of enum qlb_need */
	struct nf_hook_ops entry[2];
	struct nf_hook_ops postrouting;
	struct nf_hook_ops nat[2];
};

struct qlb_net {
	struct qlb_config __rcu *config;
	struct net *net;
	struct qlb_hints *hints;	/* from the first service on */
	struct nf_conn *__percpu *templates;

	struct mutex lock;		/* for all changes */
	struct list_head drafts;
	spinlock_t drafts_lock;		/* lets the list be read without the mutex */
	struct qlb_family_hooks hooks[QLB_FAMILIES];
	struct work_struct route_flusher;

	struct qlb_flows flows ____cacheline_aligned_in_smp;
};

struct qlb_net *qlb_net(const struct net *net);

/* For holders of the mutex. */
static inline struct qlb_config *qlb_running(const struct qlb_net *qn)
{
	return rcu_dereference_protected(qn->config, lockdep_is_held(&qn->lock));
}

int qlb_net_prepare(struct qlb_net *qn, const struct qlb_config *config);
void qlb_net_publish(struct qlb_net *qn, struct qlb_config *config);

int qlb_net_register(void);
void qlb_net_unregister(void);

#endif
