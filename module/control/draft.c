// SPDX-License-Identifier: GPL-2.0-only
/* A change that takes many messages. It belongs to a socket, and dies with it. */

#include <net/sock.h>

#include "draft.h"

#define DRAFTS_MAX	16

struct draft {
	struct list_head node;
	const struct sock *owner;	/* alive until socket_released() has returned */
	struct qlb_config *config;	/* NULL once an edit has failed */
	u32 base_generation;
	bool replace;
	unsigned int flags;
};

static struct draft *find(struct qlb_net *qn, const struct sk_buff *request)
{
	struct draft *draft;

	list_for_each_entry(draft, &qn->drafts, node)
		if (draft->owner == NETLINK_CB(request).sk)
			return draft;
	return NULL;
}

static void discard(struct qlb_net *qn, struct draft *draft)
{
	spin_lock(&qn->drafts_lock);
	list_del(&draft->node);
	spin_unlock(&qn->drafts_lock);
	qlb_config_free(draft->config);
	kfree(draft);
}

static struct draft *add(struct qlb_net *qn, const struct sk_buff *request, struct genl_info *info)
{
	unsigned int count = 0;
	struct draft *draft;

	list_for_each_entry(draft, &qn->drafts, node)
		count++;
	if (count == DRAFTS_MAX)
		return ERR_PTR(qlb_nl_refuse_attr(info, -ENOSPC,
						  "too many changes are under way; try again", NULL));

	draft = kzalloc(sizeof(*draft), GFP_KERNEL);
	if (!draft)
		return ERR_PTR(-ENOMEM);

	draft->owner = NETLINK_CB(request).sk;
	spin_lock(&qn->drafts_lock);
	list_add(&draft->node, &qn->drafts);
	spin_unlock(&qn->drafts_lock);
	return draft;
}

static int refuse_void(struct genl_info *info)
{
	return qlb_nl_refuse_attr(info, -ECANCELED, "an earlier part of this change was refused",
				  NULL);
}

static int edit_or_void(struct genl_info *info, struct qlb_config **config, qlb_edit *edit)
{
	int err = *config ? edit(info, *config) : -ENOMEM;

	if (err) {
		qlb_config_free(*config);
		*config = NULL;
	}
	return err;
}

int qlb_draft_begin(const struct sk_buff *request, struct genl_info *info, qlb_edit *edit,
		    bool replace)
{
	struct qlb_net *qn = qlb_net(genl_info_net(info));
	struct draft *draft;
	int err;

	mutex_lock(&qn->lock);
	draft = find(qn, request) ?: add(qn, request, info);
	err = PTR_ERR_OR_ZERO(draft);
	if (!err) {
		qlb_config_free(draft->config);
		draft->config = qlb_config_new(replace ? NULL : qlb_running(qn));
		draft->base_generation = qlb_running(qn)->generation;
		draft->replace = replace;
		draft->flags = 0;
		err = edit_or_void(info, &draft->config, edit);
	}
	mutex_unlock(&qn->lock);
	return err;
}

int qlb_draft_edit(const struct sk_buff *request, struct genl_info *info, qlb_edit *edit,
		   unsigned int flags)
{
	struct qlb_net *qn = qlb_net(genl_info_net(info));
	struct qlb_config *config;
	struct draft *draft;
	int err;

	mutex_lock(&qn->lock);
	draft = find(qn, request);
	if (!draft) {
		config = qlb_config_new(qlb_running(qn));
		err = edit_or_void(info, &config, edit) ?: qlb_commit(info, qn, config, flags);
	} else if (draft->config) {
		draft->flags |= flags;
		err = edit_or_void(info, &draft->config, edit);
	} else {
		err = refuse_void(info);
	}
	mutex_unlock(&qn->lock);
	return err;
}

static int commit(struct genl_info *info, struct qlb_net *qn, struct draft *draft,
		  unsigned int flags)
{
	struct qlb_config *config = draft->config;

	if (!config)
		return refuse_void(info);
	if (!draft->replace && draft->base_generation != qlb_running(qn)->generation)
		return qlb_nl_refuse_attr(info, -EAGAIN, "another change came first; try again", NULL);

	draft->config = NULL;
	return qlb_commit(info, qn, config, draft->flags | flags);
}

int qlb_draft_commit(const struct sk_buff *request, struct genl_info *info, unsigned int flags)
{
	struct qlb_net *qn = qlb_net(genl_info_net(info));
	struct draft *draft;
	int err;

	mutex_lock(&qn->lock);
	draft = find(qn, request);
	if (draft) {
		err = commit(info, qn, draft, flags);
		discard(qn, draft);
	} else {
		err = qlb_nl_refuse_attr(info, -EINVAL, "commit without begin", NULL);
	}
	mutex_unlock(&qn->lock);
	return err;
}

void qlb_drafts_discard(struct qlb_net *qn)
{
	struct draft *draft, *next;

	list_for_each_entry_safe(draft, next, &qn->drafts, node)
		discard(qn, draft);
}

/* Not by port ID, which a new socket may have taken already. */
static struct draft *find_abandoned(struct qlb_net *qn)
{
	struct draft *draft, *found = NULL;

	spin_lock(&qn->drafts_lock);
	list_for_each_entry(draft, &qn->drafts, node)
		if (sock_flag(draft->owner, SOCK_DEAD))
			found = draft;
	spin_unlock(&qn->drafts_lock);
	return found;
}

static int socket_released(struct notifier_block *block, unsigned long event, void *data)
{
	const struct netlink_notify *notify = data;
	struct draft *draft;
	struct qlb_net *qn;

	if (event != NETLINK_URELEASE || notify->protocol != NETLINK_GENERIC)
		return NOTIFY_DONE;

	/* Other programs' sockets should not wait for a commit. */
	qn = qlb_net(notify->net);
	if (!find_abandoned(qn))
		return NOTIFY_DONE;

	mutex_lock(&qn->lock);
	while ((draft = find_abandoned(qn)))
		discard(qn, draft);
	mutex_unlock(&qn->lock);
	return NOTIFY_DONE;
}

static struct notifier_block socket_notifier = {
	.notifier_call = socket_released,
};

int qlb_drafts_register(void)
{
	return netlink_register_notifier(&socket_notifier);
}

void qlb_drafts_unregister(void)
{
	netlink_unregister_notifier(&socket_notifier);
}
