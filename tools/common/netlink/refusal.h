/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_TOOLS_REFUSAL_H
#define QLB_TOOLS_REFUSAL_H

#include <libmnl/libmnl.h>
#include <linux/qlb.h>

#include "common/util/error.h"

/* The object at fault; empty where the kernel named nothing. */
struct culprit {
	char service[QLB_NAME_MAX + 1];
	char backend[QLB_NAME_MAX + 1];
	int config_id;			/* or -1 */
};

struct refusal {
	struct culprit culprit;
	char subject[256];		/* "service web, backend be1" */
	char rival[160];		/* what it conflicts with */
	const char *cause;		/* the extack text, or NULL */
	const char *attribute;		/* the constant of the attribute at fault, or NULL */
};

void refusal_reset(struct refusal *refusal);
void refusal_read_culprit(struct refusal *refusal, const struct nlmsghdr *msg);
int refusal_explain(const struct refusal *refusal, int code, struct error *err);

/* Says why the kernel has no qlb family. */
int refusal_explain_no_module(struct error *err);

#endif
