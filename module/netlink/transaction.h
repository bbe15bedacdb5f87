/* SPDX-License-Identifier: GPL-2.0-only */
/* Which draft a request edits: its socket's own, or one that is committed at once. */
#ifndef QLB_NETLINK_TRANSACTION_H
#define QLB_NETLINK_TRANSACTION_H

#include "control/commit.h"
#include "message.h"

/* Reads a request's attributes into the draft. */
typedef int qlb_nl_editor(struct qlb_request *req, struct qlb_draft *draft);

/* These are whole operations. @skb is the request's, and @flags are a commit's. */
int qlb_nl_begin(const struct sk_buff *skb, struct genl_info *info, qlb_nl_editor *editor,
		 bool replace);
int qlb_nl_edit(const struct sk_buff *skb, struct genl_info *info, qlb_nl_editor *editor,
		unsigned int flags);
int qlb_nl_commit(const struct sk_buff *skb, struct genl_info *info, unsigned int flags);

/* Those of sockets that have been closed. */
void qlb_nl_discard_abandoned_drafts(struct qlb_net *qn);

int qlb_nl_transactions_register(void);
void qlb_nl_transactions_unregister(void);

struct qlb_net;

void qlb_nl_end_abandoned_takeover(struct qlb_net *qn);

#endif
