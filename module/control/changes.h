/* SPDX-License-Identifier: GPL-2.0-only */
/* A list of what a commit or a health report changed, from which netlink/ makes a notification. */
#ifndef QLB_CONTROL_CHANGES_H
#define QLB_CONTROL_CHANGES_H

#include "core/config.h"

/* At least as many as fit in one notification, which has up to 8 KiB. */
#define QLB_CHANGES_MAX	400

enum qlb_changed {
	QLB_CHANGED_LAYOUT	= BIT(0),
	QLB_CHANGED_STATE	= BIT(1),
	QLB_CHANGED_HEALTH	= BIT(2),
	QLB_CHANGED_CID_CHECK	= BIT(3),
};

struct qlb_change {
	enum qlb_action action;
	u8 what;			/* enum qlb_changed: which of the next four apply */
	u8 config_id, state, health, cid_check;
	char service[QLB_NAME_MAX + 1];
	char backend[QLB_NAME_MAX + 1];	/* empty if it is the service's or a layout's */
};

struct qlb_changes {
	unsigned int count;		/* it goes on counting once the list is full */
	struct qlb_change list[QLB_CHANGES_MAX];
};

void qlb_changes_add_backend(struct qlb_changes *changes, enum qlb_action action,
			     const struct qlb_service *service, const struct qlb_backend *backend,
			     u8 what);
void qlb_changes_between(struct qlb_changes *changes, const struct qlb_config *old,
			 const struct qlb_config *new);

#endif
