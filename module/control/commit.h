/* SPDX-License-Identifier: GPL-2.0-only */
/* From a draft to the running configuration. */
#ifndef QLB_CONTROL_COMMIT_H
#define QLB_CONTROL_COMMIT_H

#include "changes.h"
#include "core/namespace.h"
#include "draft.h"

enum qlb_commit_flag {
	QLB_COMMIT_DRY_RUN	= BIT(0),
	QLB_COMMIT_FORCE	= BIT(1),
};

/*
 * With the namespace's mutex held. It changes all or nothing, and says what in
 * @changes. The draft is only fit to be freed afterwards. If another configuration
 * is then running, the caller owes qlb_net_retire() for the one before.
 */
int qlb_commit(struct qlb_net *qn, struct qlb_draft *draft, unsigned int flags,
	       struct qlb_changes *changes, struct qlb_refusal *refusal);

#endif
