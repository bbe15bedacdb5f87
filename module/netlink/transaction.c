// SPDX-License-Identifier: GPL-2.0-only
/* A change that takes many messages, from begin to commit. It dies with its socket. */

#include <net/netns/generic.h>
#include <net/sock.h>

#include "control/config.h"
#include "event.h"
#include "message.h"
#include "transaction.h"

/* In each namespace. */
#define TRANSACTIONS_MAX	16

struct transaction {
	struct list_head node;
	const struct sock *socket;	/* alive until socket_released() has returned */
	struct qlb_draft *draft;	/* NULL once an edit has failed */
	unsigned int flags;
};

/* Changed under both locks: this one, and the namespace's mutex. */
struct transactions {
	struct list_head list;
	spinlock_t lock;		/* lets the list be read without the mutex */
};

static unsigned int net_id __read_mostly;

static struct transactions *transactions_of(const struct qlb_net *qn)
{
	return net_generic(qn->net, net_id);
}

static struct transaction *find(const struct qlb_net *qn, const struct sk_buff *skb)
{
	struct transaction *transaction;

	list_for_each_entry(transaction, &transactions_of(qn)->list, node)
		if (transaction->socket == NETLINK_CB(skb).sk)
			return transaction;
	return NULL;
}

static void discard(const struct qlb_net *qn, struct transaction *transaction)
{
	spin_lock(&transactions_of(qn)->lock);
	list_del(&transaction->node);
	spin_unlock(&transactions_of(qn)->lock);
	qlb_draft_free(transaction->draft);
	kfree(transaction);
}

static struct transaction *add(struct qlb_request *req, const struct sk_buff *skb)
{
	struct transactions *all = transactions_of(req->qn);
	struct transaction *transaction;
	unsigned int count = 0;

	list_for_each_entry(transaction, &all->list, node)
		count++;
	if (count == TRANSACTIONS_MAX)
		return ERR_PTR(qlb_refuse(&req->refusal, -ENOSPC,
					  "too many changes are under way; try again"));

	transaction = kzalloc(sizeof(*transaction), GFP_KERNEL);
	if (!transaction)
		return ERR_PTR(-ENOMEM);

	transaction->socket = NETLINK_CB(skb).sk;
	spin_lock(&all->lock);
	list_add(&transaction->node, &all->list);
	spin_unlock(&all->lock);
	return transaction;
}

static int refuse_cancelled(struct qlb_request *req)
{
	return qlb_refuse(&req->refusal, -ECANCELED, "an earlier part of this change was refused");
}

/* A draft that could not be made, or whose edit failed halfway, becomes NULL. */
static int edit_or_cancel(struct qlb_request *req, struct qlb_draft **draft, qlb_nl_editor *editor)
{
	int err = *draft ? editor(req, *draft) : -ENOMEM;

	if (err) {
		qlb_draft_free(*draft);
		*draft = NULL;
	}
	return err;
}

static int commit(struct qlb_request *req, struct qlb_draft *draft, unsigned int flags)
{
	struct qlb_nl_event *event = qlb_nl_event_new();
	int err;

	if (!event)
		return -ENOMEM;

	err = qlb_commit(req->qn, draft, flags, &event->changes, &req->refusal);
	req->committed = qlb_running(req->qn) != req->config;
	if (req->committed)
		qlb_nl_event_send_commit(event, req->qn);
	/* The same change may have come just before, and not be complete yet. */
	req->overtaken = !err && !req->committed && req->qn->retiring;
	qlb_nl_event_free(event);
	return err;
}

int qlb_nl_begin(const struct sk_buff *skb, struct genl_info *info, qlb_nl_editor *editor,
		 bool replace)
{
	struct transaction *transaction;
	struct qlb_request req;
	int err;

	qlb_nl_lock(&req, info);
	transaction = find(req.qn, skb) ?: add(&req, skb);
	err = PTR_ERR_OR_ZERO(transaction);
	if (!err) {
		qlb_draft_free(transaction->draft);
		transaction->draft = qlb_draft_new(replace ? NULL : qlb_running(req.qn));
		transaction->flags = 0;
		err = edit_or_cancel(&req, &transaction->draft, editor);
	}
	return qlb_nl_unlock(&req, err);
}

int qlb_nl_edit(const struct sk_buff *skb, struct genl_info *info, qlb_nl_editor *editor,
		unsigned int flags)
{
	struct transaction *transaction;
	struct qlb_draft *draft;
	struct qlb_request req;
	int err;

	qlb_nl_lock(&req, info);
	transaction = find(req.qn, skb);
	if (!transaction) {
		draft = qlb_draft_new(qlb_running(req.qn));
		err = edit_or_cancel(&req, &draft, editor) ?: commit(&req, draft, flags);
		qlb_draft_free(draft);
	} else if (transaction->draft) {
		transaction->flags |= flags;
		err = edit_or_cancel(&req, &transaction->draft, editor);
	} else {
		err = refuse_cancelled(&req);
	}
	return qlb_nl_unlock(&req, err);
}

int qlb_nl_commit(const struct sk_buff *skb, struct genl_info *info, unsigned int flags)
{
	struct transaction *transaction;
	struct qlb_request req;
	int err;

	qlb_nl_lock(&req, info);
	transaction = find(req.qn, skb);
	if (!transaction)
		return qlb_nl_unlock(&req,
				     qlb_refuse(&req.refusal, -EINVAL, "commit without begin"));

	err = transaction->draft ? commit(&req, transaction->draft, transaction->flags | flags) :
				   refuse_cancelled(&req);
	discard(req.qn, transaction);
	return qlb_nl_unlock(&req, err);
}

/* Not by port ID, which a new socket may have taken already. */
static struct transaction *find_abandoned(const struct qlb_net *qn)
{
	struct transaction *transaction, *found = NULL;
	struct transactions *all = transactions_of(qn);

	spin_lock(&all->lock);
	list_for_each_entry(transaction, &all->list, node)
		if (sock_flag(transaction->socket, SOCK_DEAD))
			found = transaction;
	spin_unlock(&all->lock);
	return found;
}

void qlb_nl_discard_abandoned_drafts(struct qlb_net *qn)
{
	struct transaction *transaction;

	/* Other programs' sockets should not wait for a commit. */
	if (!find_abandoned(qn))
		return;

	mutex_lock(&qn->lock);
	while ((transaction = find_abandoned(qn)))
		discard(qn, transaction);
	mutex_unlock(&qn->lock);
}

static int __net_init net_init(struct net *net)
{
	struct transactions *all = net_generic(net, net_id);

	INIT_LIST_HEAD(&all->list);
	spin_lock_init(&all->lock);
	return 0;
}

/* Any that are left belong to sockets that have outlived the module. */
static void __net_exit net_exit(struct net *net)
{
	struct transaction *transaction, *next;
	struct qlb_net *qn = qlb_net(net);

	list_for_each_entry_safe(transaction, next, &transactions_of(qn)->list, node)
		discard(qn, transaction);
}

static struct pernet_operations pernet_ops = {
	.init	= net_init,
	.exit	= net_exit,
	.id	= &net_id,
	.size	= sizeof(struct transactions),
};

int __init qlb_nl_transactions_register(void)
{
	return register_pernet_subsys(&pernet_ops);
}

void qlb_nl_transactions_unregister(void)
{
	unregister_pernet_subsys(&pernet_ops);
}

/* takeover-begin and takeover-end. path/peers.c says what packets do in between. */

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
