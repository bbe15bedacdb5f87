// SPDX-License-Identifier: GPL-2.0-only
/* Setting up each network namespace, and bringing a configuration into force there. */

#include <linux/module.h>
#include <net/net_namespace.h>

#include "config.h"
#include "core/limiter.h"
#include "core/observe/journal.h"
#include "forward/conntrack.h"
#include "forward/route/cache.h"
#include "health.h"
#include "namespaces.h"
#include "netfilter.h"
#include "path/sample.h"
#include "roles.h"
#include "search/asker.h"

unsigned int qlb_net_id __read_mostly;
struct workqueue_struct *qlb_workqueue __read_mostly;

/* Shared by the namespaces that have never had a commit. They hold no reference. */
static struct qlb_config *no_config __read_mostly;

/* Hooks go only when no packet can be following a configuration that needs them. */
static void prune_hooks(struct qlb_net *qn)
{
	if (!qn->retiring)
		qlb_netfilter_prune(qn, qlb_running(qn));
}

int qlb_net_prepare(struct qlb_net *qn, const struct qlb_config *config)
{
	unsigned int i;
	int err;

	if (!config->service_count)
		return 0;

	if (!qn->flows)
		qn->flows = qlb_flows_new(&qn->config);
	if (!qn->templates)
		qn->templates = qlb_ct_templates_new(qn->net);
	if (!qn->flows || !qn->templates || qlb_searches_prepare(qn, config))
		return -ENOMEM;

	for (i = 0; i < config->service_count; i++)
		if (!config->services[i]->flows)
			config->services[i]->flows = qn->flows;

	err = qlb_netfilter_register(qn, config);
	if (!err && !qlb_running(qn)->service_count && !try_module_get(THIS_MODULE))
		err = -ENODEV;
	if (err)
		prune_hooks(qn);
	return err;
}

/* After the last service has gone, the hooks stay only for as long as its backends may speak. */
static void unhook_when_silent(struct work_struct *work)
{
	struct qlb_net *qn = container_of(work, struct qlb_net, unhooker.work);
	const struct qlb_config *config;
	unsigned int i;
	long wait;

	mutex_lock(&qn->lock);
	config = qlb_running(qn);
	wait = qn->retiring ? HZ : 0;
	for (i = 0; i < config->departure_count; i++)
		wait = max_t(long, wait, config->departures[i].until - jiffies);
	if (!config->service_count && wait)
		queue_delayed_work(qlb_workqueue, &qn->unhooker, wait);
	else if (!config->service_count)
		qlb_netfilter_prune(qn, no_config);
	mutex_unlock(&qn->lock);
}

/* The flow table learns which versions are in force before any packet can follow them. */
static void hand_over_accounts(const struct qlb_config *old, const struct qlb_config *new)
{
	unsigned int i;

	for (i = 0; i < old->service_count; i++)
		if (!qlb_service_by_name(new, old->services[i]->name))
			RCU_INIT_POINTER(old->services[i]->account->service, NULL);
	for (i = 0; i < new->service_count; i++)
		rcu_assign_pointer(new->services[i]->account->service, new->services[i]);
}

void qlb_net_publish(struct qlb_net *qn, struct qlb_config *config)
{
	struct qlb_config *old = qlb_running(qn);

	if (!config->service_count && config->departure_count)
		mod_delayed_work(qlb_workqueue, &qn->unhooker, QLB_DEPARTURE_TIME);
	hand_over_accounts(old, config);
	mutex_lock(&qn->health_lock);
	qlb_health_catch_up(qn, config);
	rcu_assign_pointer(qn->config, config == no_config ? config : qlb_config_get(config));
	mutex_unlock(&qn->health_lock);

	if (old != no_config) {
		old->successor = qlb_config_get(config);
		qn->retiring++;
	}
}

void qlb_net_retire(struct qlb_net *qn, struct qlb_config *old)
{
	struct qlb_config *new = old->successor;
	bool last;

	if (old == no_config)
		return;

	synchronize_net();
	mutex_lock(&qn->lock);
	qn->retiring--;
	prune_hooks(qn);
	mutex_unlock(&qn->lock);

	if ((old->needs[0] | old->needs[1]) & BIT(QLB_NEED_CONNTRACK))
		qlb_flows_reconfigured(qn->flows);

	last = old->service_count && !new->service_count;
	qlb_config_put(new);
	qlb_config_put(old);
	if (last)
		module_put(THIS_MODULE);
}

static int __net_init net_init(struct net *net)
{
	struct qlb_net *qn = qlb_net(net);

	qn->net = net;
	RCU_INIT_POINTER(qn->config, no_config);
	mutex_init(&qn->lock);
	qlb_health_init(qn);
	INIT_DELAYED_WORK(&qn->unhooker, unhook_when_silent);
	qlb_route_keeper_init(qn);
	return 0;
}

/* A grace period passes between this and net_exit(). */
static void __net_exit net_pre_exit(struct net *net)
{
	struct qlb_net *qn = qlb_net(net);
	struct qlb_config *old;

	mutex_lock(&qn->lock);
	old = qlb_running(qn);
	qlb_net_publish(qn, no_config);
	mutex_unlock(&qn->lock);
	qlb_net_retire(qn, old);
}

static void __net_exit net_exit(struct net *net)
{
	struct qlb_net *qn = qlb_net(net);

	/* The socket of a takeover may outlive the module. */
	qlb_config_put(rcu_dereference_protected(qn->before_takeover, true));
	qlb_health_stop(qn);
	qlb_route_keeper_stop(qn);
	cancel_delayed_work_sync(&qn->unhooker);
	/* The journal's sender uses the flow table, whose sweepers use the journal. */
	if (qn->journal)
		cancel_delayed_work_sync(&qn->journal->sender);
	qlb_flows_free(qn->flows);
	qlb_journal_free(qn->journal);
	qlb_limiter_free(qn->searchers);
	qlb_sampler_free(qn->sampler);
	qlb_ct_templates_free(qn->templates);
}

static struct pernet_operations pernet_ops = {
	.init		= net_init,
	.pre_exit	= net_pre_exit,
	.exit		= net_exit,
	.id		= &qlb_net_id,
	.size		= sizeof(struct qlb_net),
};

int __init qlb_net_register(void)
{
	int err = -ENOMEM;

	qlb_workqueue = alloc_workqueue("qlb", WQ_UNBOUND, 0);
	if (!qlb_workqueue)
		return err;

	no_config = qlb_config_new(0);
	if (no_config)
		err = qlb_matcher_init(&no_config->matcher, 0) ?:
		      register_pernet_subsys(&pernet_ops);
	if (err) {
		qlb_config_put(no_config);
		destroy_workqueue(qlb_workqueue);
	}
	return err;
}

void qlb_net_unregister(void)
{
	unregister_pernet_subsys(&pernet_ops);
	qlb_config_put(no_config);
	/* Retired pools reach the workqueue by way of RCU. */
	rcu_barrier();
	destroy_workqueue(qlb_workqueue);
}
