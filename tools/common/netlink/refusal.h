/* SPDX-License-Identifier: GPL-2.0-only */
/* Turning what the kernel says about a refused request into one sentence. */
#ifndef QLB_TOOLS_REFUSAL_H
#define QLB_TOOLS_REFUSAL_H

#include <libmnl/libmnl.h>
#include <linux/qlb.h>

#include "common/util/address.h"
#include "common/util/error.h"

/* The object at fault; empty where nothing is named. */
struct culprit {
	char service[QLB_NAME_MAX + 1];
	char backend[QLB_NAME_MAX + 1];
	int config_id;			/* or -1 */
	struct address address;
	struct text server_id;		/* in hex */

	/* What it conflicts with */
	char other_service[QLB_NAME_MAX + 1];
	char other_backend[QLB_NAME_MAX + 1];
	unsigned int other_line;
	const char *other_file;		/* NULL if it is the same */
	char owner[QLB_NAME_MAX + 1];	/* the backend's, if that is the obstacle */
};

/* Turns the cause in @err into "service web, backend be1: cause (conflicts with ...)". */
void culprit_blame(const struct culprit *culprit, struct error *err);

struct refusal {
	struct culprit culprit;
	const char *cause;		/* the extack text, or NULL */
	const char *attribute;		/* the constant of the attribute at fault, or NULL */
};

void refusal_reset(struct refusal *refusal);
void refusal_read_culprit(struct refusal *refusal, const struct nlmsghdr *msg);
/* Returns @code, or -EOPNOTSUPP if the module is too old to know a part of the request. */
int refusal_explain(const struct refusal *refusal, int code, struct error *err);

/* Says why the kernel has no qlb family. */
int refusal_explain_no_module(struct error *err);

#endif
