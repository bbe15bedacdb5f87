// SPDX-License-Identifier: GPL-2.0-only
/* A device cannot go while a cached route holds it, and the kernel does not loosen every such hold. */

#include <linux/netdevice.h>

#include "devices.h"
#include "forward/route/cache.h"

static int device_changed(struct notifier_block *block, unsigned long event, void *data)
{
	if (event == NETDEV_UNREGISTER)
		qlb_route_keeper_wake(qlb_net(dev_net(netdev_notifier_info_to_dev(data))));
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
