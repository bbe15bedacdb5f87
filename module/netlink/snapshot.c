// SPDX-License-Identifier: GPL-2.0-only
/* snapshot-take and snapshot-drop, with which several dumps show one configuration. */

#include <net/sock.h>

#include "compat/genetlink.h"
#include "control/config.h"
#include "gen.h"
#include "snapshot.h"

/* A socket has at most one. It keeps its namespace alive, so one list serves them all. */
struct snapshot {
	struct list_head node;
	const struct sock *socket;	/* alive until socket_released() has returned */
	struct qlb_config *config;
};

static LIST_HEAD(snapshots);
static DEFINE_SPINLOCK(snapshots_lock);

static struct qlb_config *running_config(const struct sk_buff *skb)
{
	return qlb_config_get_running(qlb_net(sock_net(skb->sk)));
}

struct qlb_config *qlb_nl_config_get(const struct sk_buff *skb)
{
	struct qlb_config *config = NULL;
	struct snapshot *snapshot;

	spin_lock(&snapshots_lock);
	list_for_each_entry(snapshot, &snapshots, node) {
		if (snapshot->socket == NETLINK_CB(skb).sk) {
			config = qlb_config_get(snapshot->config);
			break;
		}
	}
	spin_unlock(&snapshots_lock);
	return config ?: running_config(skb);
}

static void free_all(struct list_head *list)
{
	struct snapshot *snapshot, *next;

	list_for_each_entry_safe(snapshot, next, list, node) {
		qlb_config_put(snapshot->config);
		kfree(snapshot);
	}
}

/* Replaces the snapshot of @socket, and drops those of closed sockets. Both may be NULL. */
static void replace(const struct sock *socket, struct snapshot *new)
{
	struct snapshot *snapshot, *next;
	LIST_HEAD(dropped);

	spin_lock(&snapshots_lock);
	list_for_each_entry_safe(snapshot, next, &snapshots, node)
		if (snapshot->socket == socket || sock_flag(snapshot->socket, SOCK_DEAD))
			list_move(&snapshot->node, &dropped);
	if (new)
		list_add(&new->node, &snapshots);
	spin_unlock(&snapshots_lock);
	free_all(&dropped);
}

int qlb_nl_snapshot_take_doit(struct sk_buff *skb, struct genl_info *info)
{
	struct snapshot *snapshot = kmalloc(sizeof(*snapshot), GFP_KERNEL);

	if (!snapshot)
		return -ENOMEM;

	snapshot->socket = NETLINK_CB(skb).sk;
	snapshot->config = running_config(skb);
	replace(snapshot->socket, snapshot);
	return 0;
}

int qlb_nl_snapshot_drop_doit(struct sk_buff *skb, struct genl_info *info)
{
	replace(NETLINK_CB(skb).sk, NULL);
	return 0;
}

void qlb_nl_drop_abandoned_snapshots(void)
{
	replace(NULL, NULL);
}

/* Any that are left belong to sockets that have outlived the module. */
void qlb_nl_snapshots_exit(void)
{
	free_all(&snapshots);
}
