// SPDX-License-Identifier: GPL-2.0-only
/*
 * A device cannot go while a cached route holds it, and the kernel does not loosen
 * every such hold. So when one is removed, the namespace's routes are forgotten.
 */

#include <linux/cpu.h>
#include <linux/netdevice.h>

#include "devices.h"
#include "forward/route.h"

static void forget_routes_of(const struct qlb_net *qn, int cpu)
{
	const struct qlb_config *config;
	const struct qlb_backend *backend;
	unsigned int i;

	rcu_read_lock();
	config = rcu_dereference(qn->config);
	for (i = 0; i < config->service_count; i++)
		qlb_for_each_backend(backend, config->services[i])
			qlb_routes_forget(backend->record, cpu);
	rcu_read_unlock();
}

/* With bottom halves off, no packet is using this CPU's routes. */
static int forget_own_routes(void *qn)
{
	local_bh_disable();
	forget_routes_of(qn, smp_processor_id());
	local_bh_enable();
	return 0;
}

static void forget_routes(struct work_struct *work)
{
	struct qlb_net *qn = container_of(work, struct qlb_net, route_flusher);
	int cpu;

	cpus_read_lock();
	for_each_possible_cpu(cpu) {
		if (cpu_online(cpu))
			smp_call_on_cpu(cpu, forget_own_routes, qn, false);
		else
			forget_routes_of(qn, cpu);
	}
	cpus_read_unlock();
}

static int device_changed(struct notifier_block *block, unsigned long event, void *data)
{
	struct qlb_net *qn;

	if (event != NETDEV_UNREGISTER)
		return NOTIFY_DONE;

	qn = qlb_net(dev_net(netdev_notifier_info_to_dev(data)));
	rcu_read_lock();
	if (rcu_dereference(qn->config)->backend_count)
		queue_work(qlb_workqueue, &qn->route_flusher);
	rcu_read_unlock();
	return NOTIFY_DONE;
}

static struct notifier_block device_notifier = {
	.notifier_call = device_changed,
};

int qlb_devices_register(void)
{
	return register_netdevice_notifier(&device_notifier);
}

void qlb_devices_unregister(void)
{
	unregister_netdevice_notifier(&device_notifier);
}

void qlb_devices_init(struct qlb_net *qn)
{
	INIT_WORK(&qn->route_flusher, forget_routes);
}

void qlb_devices_stop(struct qlb_net *qn)
{
	cancel_work_sync(&qn->route_flusher);
}
