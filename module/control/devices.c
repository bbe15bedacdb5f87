// SPDX-License-Identifier: GPL-2.0-only
/* Following the host's devices and addresses, on which cached routes and translations depend. */

#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <net/addrconf.h>

#include "devices.h"
#include "forward/route/cache.h"

/*
 * A device cannot go while a cached route holds it, and the kernel does not loosen every such hold.
 */
static int device_changed(struct notifier_block *block, unsigned long event, void *data)
{
	if (event == NETDEV_UNREGISTER)
		qlb_route_keeper_wake(qlb_net(dev_net(netdev_notifier_info_to_dev(data))));
	return NOTIFY_DONE;
}

/* Each flow with a translated source then checks, at its next packet, that it still has that. */
static int address_changed(const struct net_device *dev)
{
	atomic_inc_return_release(&qlb_net(dev_net(dev))->address_changes);
	return NOTIFY_DONE;
}

static int ipv4_address_changed(struct notifier_block *block, unsigned long event, void *data)
{
	return address_changed(((const struct in_ifaddr *)data)->ifa_dev->dev);
}

static int ipv6_address_changed(struct notifier_block *block, unsigned long event, void *data)
{
	return address_changed(((const struct inet6_ifaddr *)data)->idev->dev);
}

static struct notifier_block device_notifier = {
	.notifier_call = device_changed,
};

/* It runs after routing's own notifier, which adds or removes the address's local route. */
static struct notifier_block ipv4_notifier = {
	.notifier_call = ipv4_address_changed,
	.priority = -1,
};

static struct notifier_block ipv6_notifier = {
	.notifier_call = ipv6_address_changed,
};

int qlb_devices_register(void)
{
	int err = register_netdevice_notifier(&device_notifier);

	/* These two fail only for a block that is registered already. */
	if (!err) {
		register_inetaddr_notifier(&ipv4_notifier);
		register_inet6addr_notifier(&ipv6_notifier);
	}
	return err;
}

void qlb_devices_unregister(void)
{
	unregister_inet6addr_notifier(&ipv6_notifier);
	unregister_inetaddr_notifier(&ipv4_notifier);
	unregister_netdevice_notifier(&device_notifier);
}
