// SPDX-License-Identifier: GPL-2.0-only
/* Filling in a refusal. */

#include "refusal.h"

static void copy_name(char to[QLB_NAME_MAX + 1], const char *name)
{
	if (name)
		memcpy(to, name, strnlen(name, QLB_NAME_MAX));
}

int qlb_refusal_fill(struct qlb_refusal *refusal, int err, const char *cause,
		     const struct qlb_culprit *culprit)
{
	memset(refusal, 0, sizeof(*refusal));
	refusal->cause = cause;
	copy_name(refusal->service, culprit->service);
	copy_name(refusal->backend, culprit->backend);
	copy_name(refusal->other_service, culprit->other_service);
	copy_name(refusal->other_backend, culprit->other_backend);
	copy_name(refusal->owner, culprit->owner);
	if (culprit->address)
		refusal->address = *culprit->address;
	if (culprit->server_id)
		refusal->server_id = *culprit->server_id;
	refusal->has_layout = culprit->layout;
	if (culprit->layout)
		refusal->layout = *culprit->layout;
	return err;
}
