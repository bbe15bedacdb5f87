/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_DRAFT_H
#define QLB_DRAFT_H

#include "commit.h"

/* After a failure, @config is only fit to be freed. */
typedef int qlb_edit(struct genl_info *info, struct qlb_config *config);

/* These act on the draft of the socket that sent @request. */
int qlb_draft_begin(const struct sk_buff *request, struct genl_info *info, qlb_edit *edit,
		    bool replace);
int qlb_draft_edit(const struct sk_buff *request, struct genl_info *info, qlb_edit *edit,
		   unsigned int flags);
int qlb_draft_commit(const struct sk_buff *request, struct genl_info *info, unsigned int flags);

int qlb_drafts_register(void);
void qlb_drafts_unregister(void);
void qlb_drafts_discard(struct qlb_net *qn);

#endif
