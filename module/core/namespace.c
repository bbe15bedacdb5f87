// SPDX-License-Identifier: GPL-2.0-only
/* Finding a network namespace's state. */

#include "namespace.h"

unsigned int qlb_net_id __read_mostly;
struct workqueue_struct *qlb_workqueue __read_mostly;

struct qlb_net *qlb_net(const struct net *net)
{
	return net_generic(net, qlb_net_id);
}

struct qlb_config *qlb_running(const struct qlb_net *qn)
{
	return rcu_dereference_protected(qn->config, lockdep_is_held(&qn->lock) ||
						     lockdep_is_held(&qn->health_lock));
}
