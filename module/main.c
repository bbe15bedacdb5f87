// SPDX-License-Identifier: GPL-2.0-only
/*
 * qlb: a QUIC load balancer that routes by connection ID. This file only starts and stops the
 * parts.
 *
 * A packet's way begins in path/receive.c. core/choose.c decides on its backend, and
 * forward/forward.h sends it there. A change of the configuration begins in netlink/transaction.c.
 * docs/architecture.md lists the folders, and has a glossary.
 */

#include <linux/module.h>

#include "control/devices.h"
#include "control/namespaces.h"
#include "core/place/place.h"
#include "core/pool.h"
#include "netlink/snapshot.h"
#include "netlink/transaction.h"
#include "path/sample.h"
#include "path/xdp.h"

/* A draft, a snapshot, a takeover and the samples each belong to a socket, and end with it. */
static int socket_released(struct notifier_block *block, unsigned long event, void *data)
{
	const struct netlink_notify *notify = data;

	if (event == NETLINK_URELEASE && notify->protocol == NETLINK_GENERIC) {
		qlb_nl_discard_abandoned_drafts(qlb_net(notify->net));
		qlb_nl_drop_abandoned_snapshots();
		qlb_nl_end_abandoned_takeover(qlb_net(notify->net));
		qlb_sampler_detach(qlb_net(notify->net), notify->portid);
	}
	return NOTIFY_DONE;
}

static struct notifier_block socket_notifier = {
	.notifier_call = socket_released,
};

static int __init qlb_init(void)
{
	int err;

	err = qlb_flows_init();
	if (err)
		return err;

	err = qlb_net_register();
	if (err)
		goto undo_flows;
	qlb_pool_init(qlb_workqueue);
	qlb_place_init();

	err = qlb_devices_register();
	if (err)
		goto undo_net;

	err = qlb_nl_transactions_register();
	if (err)
		goto undo_devices;

	err = netlink_register_notifier(&socket_notifier);
	if (err)
		goto undo_transactions;

	err = genl_register_family(&qlb_nl_family);
	if (err)
		goto undo_notifier;

	qlb_kfunc_register();
	return 0;

undo_notifier:
	netlink_unregister_notifier(&socket_notifier);
undo_transactions:
	qlb_nl_transactions_unregister();
undo_devices:
	qlb_devices_unregister();
undo_net:
	qlb_net_unregister();
undo_flows:
	qlb_flows_exit();
	return err;
}

static void __exit qlb_exit(void)
{
	genl_unregister_family(&qlb_nl_family);
	netlink_unregister_notifier(&socket_notifier);
	qlb_nl_snapshots_exit();
	qlb_nl_transactions_unregister();
	qlb_devices_unregister();
	qlb_net_unregister();
	qlb_flows_exit();
}

module_init(qlb_init);
module_exit(qlb_exit);

MODULE_DESCRIPTION("QUIC load balancer that routes by connection ID");
MODULE_LICENSE("GPL");
MODULE_VERSION(QLB_VERSION);
/* Or a generic AES would be taken although the processor has a faster one. */
MODULE_SOFTDEP("pre: aes");
MODULE_ALIAS_GENL_FAMILY(QLB_FAMILY_NAME);
/* Not MODULE_IMPORT_NS(), whose argument became a string in Linux 6.13. */
MODULE_INFO(import_ns, "CRYPTO_INTERNAL");
