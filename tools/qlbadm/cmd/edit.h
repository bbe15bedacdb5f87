/* SPDX-License-Identifier: GPL-2.0-only */
/* Changing a service, a layout or a backend. */
#ifndef QLB_TOOLS_EDIT_H
#define QLB_TOOLS_EDIT_H

#include "command.h"
#include "qlbadm/output/json.h"

/* These build one request each. */
void edit_service(struct nl *nl, const struct service *service);
void edit_layout(struct nl *nl, const char *service, const struct layout *layout);
void edit_backend(struct nl *nl, uint8_t cmd, const char *service, const struct backend *backend);

/* Adds the way out to a refusal that --force overrides. */
int edit_suggest_force(int ret, struct error *err);

/* What an edit can change, and so what is compared to report it. */
struct edit_scope {
	const char *service;
	const char *backend;		/* NULL for all */
	bool without_backends;
};

/* Reads the scope into call->state. It is no failure if the backend is not there. */
int edit_prepare(struct call *call, const struct edit_scope *scope);

/* Sends the request that was built since, updates the state file, and returns what changed. */
int edit_send(struct call *call, const struct edit_scope *scope, struct json_object **changes);
int edit_send_and_print(struct call *call, const struct edit_scope *scope);

#endif
