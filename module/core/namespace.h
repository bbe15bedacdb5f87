/* SPDX-License-Identifier: GPL-2.0-only */
/* What qlb keeps for each network namespace. control/namespaces.c sets it up. */
#ifndef QLB_CORE_NAMESPACE_H
#define QLB_CORE_NAMESPACE_H

#include <linux/llist.h>
#include <linux/mutex.h>
#include <linux/netfilter.h>
#include <net/netns/generic.h>

#include "compat/local-lock.h"
#include "flows.h"

/* The namespace's cached routes; see forward/route/cache.c. */
struct qlb_route_keeper {
	struct llist_head newcomers;	/* until the work moves them to: */
	struct list_head routes;
	struct delayed_work work;
};

/* How conntrack is told a zone. A real-time kernel needs the lock. */
struct qlb_ct_template {
	local_lock_t lock;
	struct nf_conn *ct;
};

struct qlb_family_hooks {
	unsigned long met;		/* a mask of enum qlb_need */
	struct nf_hook_ops entry[2];
	struct nf_hook_ops postrouting;
	struct nf_hook_ops input;
	struct nf_hook_ops nat[3];
};

struct qlb_net {
	struct qlb_config __rcu *config;
	struct qlb_config __rcu *before_takeover;	/* during one; see path/peers.c */
	struct net *net;
	struct qlb_flows *flows;			/* from the first service on */
	struct qlb_ct_template __percpu *templates;	/* likewise */
	struct qlb_limiter *searchers;			/* what each prefix's searches cost */
	struct qlb_sampler *sampler;			/* once qlbd has asked for samples */
	unsigned long rebinding_until;			/* zero, or when the last one may be over */
	atomic_t address_changes;			/* on the host, so far */
	struct qlb_route_keeper route_keeper ____cacheline_aligned_in_smp;
	u64 no_local_backend[8];			/* see path/reply.c */
	u64 no_backend_address[QLB_FAMILIES];		/* likewise */

	/* Packets use nothing below. */
	struct mutex lock;		/* for all changes but verdicts */
	struct mutex health_lock;	/* for verdicts and pools; it nests inside the other */
	struct delayed_work health_keeper;
	u32 announced;			/* the generation of the last event, under health_lock */
	const struct sock *taker;	/* the socket whose takeover is under way */
	unsigned int retiring;		/* old configurations that packets may still follow */
	struct qlb_family_hooks hooks[QLB_FAMILIES];
	struct qlb_journal *journal;	/* from the first flow-watch on */
	struct delayed_work unhooker;	/* for once the last departed backend has fallen silent */
};

extern unsigned int qlb_net_id;

static inline struct qlb_net *qlb_net(const struct net *net)
{
	return net_generic(net, qlb_net_id);
}

/* The same for a caller that is in an RCU section already. */
static inline struct qlb_net *qlb_net_rcu(const struct net *net)
{
	return rcu_dereference(net->gen)->ptr[qlb_net_id];
}

/* The configuration in force, for holders of either mutex. */
static inline struct qlb_config *qlb_running(const struct qlb_net *qn)
{
	return rcu_dereference_protected(qn->config,
					 lockdep_is_held(&qn->lock) ||
					 lockdep_is_held(&qn->health_lock));
}

#endif
