// SPDX-License-Identifier: GPL-2.0-only
/* A network namespace's state, and how a configuration comes into force there. */

#include <linux/module.h>
#include <net/net_namespace.h>
#include <net/netns/generic.h>

#include "core/last-backend.h"
#include "devices.h"
#include "draft.h"
#include "forward/conntrack.h"
#include "forward/nat.h"
#include "namespaces.h"
#include "netfilter.h"

struct workqueue_struct *qlb_workqueue __read_mostly;
static unsigned int net_id __read_mostly;

/* Shared by the namespaces that have never had a commit. Nothing writes to it. */
static struct qlb_config *no_config __read_mostly;

struct qlb_net *qlb_net(const struct net *net)
{
	return net_generic(net, net_id);
}

/* Does all that can fail. On success, qlb_net_publish() must follow. */
int qlb_net_prepare(struct qlb_net *qn, const struct qlb_config *config)
{
	int err;

	if (!config->service_count)
		return 0;

	if (!qn->hints)
		qn->hints = qlb_hints_new();
	if (!qn->templates)
		qn->templates = qlb_nat_templates_new(qn->net);
	if (!qn->hints || !qn->templates)
		return -ENOMEM;

	err = qlb_attach_needed(qn, config);
	if (!err && !qlb_running(qn)->service_count && !try_module_get(THIS_MODULE))
		err = -ENODEV;
	if (err)
		qlb_detach_unneeded(qn, qlb_running(qn));
	return err;
}

static void hand_over_tables(const struct qlb_config *old, const struct qlb_config *new)
{
	unsigned int i;

	for (i = 0; i < old->service_count; i++)
		if (!qlb_config_find(new, old->services[i]->name))
			qlb_table_follow(&old->services[i]->record->table, NULL);
	for (i = 0; i < new->service_count; i++)
		qlb_table_follow(&new->services[i]->record->table, new->services[i]);
}

/* A draft or a dump may keep a removed backend for long, and must not keep its devices. */
static void forget_routes(const struct qlb_service *old, const struct qlb_service *new)
{
	const struct qlb_backend *backend;
	int cpu;

	if (old == new)
		return;

	qlb_for_each_backend(backend, old) {
		if (!qlb_service_find(new, backend->name))
			for_each_possible_cpu(cpu)
				qlb_backend_forget_routes(backend->record, cpu);
		cond_resched();
	}
}

/* When this returns, no packet follows the old configuration. */
void qlb_net_publish(struct qlb_net *qn, struct qlb_config *config)
{
	struct qlb_config *old = qlb_running(qn);
	bool last = old->service_count && !config->service_count;
	unsigned int i;

	hand_over_tables(old, config);
	rcu_assign_pointer(qn->config, config);
	if (old == no_config)
		return;

	synchronize_net();
	qlb_detach_unneeded(qn, config);
	if ((old->needs[0] | old->needs[1]) & BIT(QLB_NEED_CONNTRACK))
		qlb_flows_clean(qn);
	for (i = 0; i < old->service_count; i++)
		forget_routes(old->services[i], qlb_config_find(config, old->services[i]->name));
	qlb_config_free(old);
	if (last)
		module_put(THIS_MODULE);
}

static int __net_init net_init(struct net *net)
{
	struct qlb_net *qn = qlb_net(net);

	qn->net = net;
	RCU_INIT_POINTER(qn->config, no_config);
	mutex_init(&qn->lock);
	spin_lock_init(&qn->drafts_lock);
	INIT_LIST_HEAD(&qn->drafts);
	qlb_flows_init(qn);
	qlb_devices_init(qn);
	return 0;
}

/* A grace period passes between this and net_exit(). */
static void __net_exit net_pre_exit(struct net *net)
{
	struct qlb_net *qn = qlb_net(net);

	mutex_lock(&qn->lock);
	qlb_drafts_discard(qn);
	qlb_net_publish(qn, no_config);
	mutex_unlock(&qn->lock);
}

static void __net_exit net_exit(struct net *net)
{
	struct qlb_net *qn = qlb_net(net);

	qlb_devices_stop(qn);
	qlb_flows_stop(qn);
	qlb_nat_templates_free(qn->templates);
	qlb_hints_free(qn->hints);
}

static struct pernet_operations pernet_ops = {
	.init		= net_init,
	.pre_exit	= net_pre_exit,
	.exit		= net_exit,
	.id		= &net_id,
	.size		= sizeof(struct qlb_net),
};

int __init qlb_net_register(void)
{
	int err = -ENOMEM;

	qlb_workqueue = alloc_workqueue("qlb", WQ_UNBOUND, 0);
	if (!qlb_workqueue)
		return err;

	no_config = qlb_config_new(NULL);
	if (no_config)
		err = qlb_matcher_init(&no_config->matcher, 0) ?:
		      register_pernet_subsys(&pernet_ops);
	if (err) {
		qlb_config_free(no_config);
		destroy_workqueue(qlb_workqueue);
	}
	return err;
}

void qlb_net_unregister(void)
{
	unregister_pernet_subsys(&pernet_ops);
	qlb_config_free(no_config);
	destroy_workqueue(qlb_workqueue);
}
