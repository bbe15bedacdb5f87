// SPDX-License-Identifier: GPL-2.0-only
/* takeover-begin and takeover-end. path/peers.c says what packets do in between. */

#include <net/sock.h>

#include "control/config.h"
#include "message.h"
#include "takeover.h"

static int begin(struct qlb_request *req, const struct sock *socket)
{
	struct qlb_net *qn = req->qn;

	if (qn->taker)
		return qlb_refuse(&req->refusal, -EBUSY, "a takeover is under way already");

	WRITE_ONCE(qn->taker, socket);
	rcu_assign_pointer(qn->before_takeover, qlb_config_get(req->config));
	return 0;
}

int qlb_nl_takeover_begin_doit(struct sk_buff *skb, struct genl_info *info)
{
	struct qlb_request req;

	qlb_nl_lock(&req, info);
	return qlb_nl_unlock(&req, begin(&req, NETLINK_CB(skb).sk));
}

/* Ends the takeover if it is @socket's, which may be NULL, or a closed socket's. */
static void end(struct qlb_net *qn, const struct sock *socket)
{
	struct qlb_config *before = NULL;

	if (!READ_ONCE(qn->taker))
		return;

	mutex_lock(&qn->lock);
	if (qn->taker && (qn->taker == socket || sock_flag(qn->taker, SOCK_DEAD))) {
		WRITE_ONCE(qn->taker, NULL);
		before = rcu_replace_pointer(qn->before_takeover, NULL, lockdep_is_held(&qn->lock));
	}
	mutex_unlock(&qn->lock);

	if (before) {
		synchronize_net();
		qlb_config_put(before);
	}
}

int qlb_nl_takeover_end_doit(struct sk_buff *skb, struct genl_info *info)
{
	end(qlb_net(genl_info_net(info)), NETLINK_CB(skb).sk);
	return 0;
}

void qlb_nl_end_abandoned_takeover(struct qlb_net *qn)
{
	end(qn, NULL);
}
