// SPDX-License-Identifier: GPL-2.0-only
/* Builds the requests that change the configuration, and reports what changed. */
#include "common/model/setting-netlink.h"
#include "edit.h"
#include "qlbadm/forward/control.h"
#include "qlbadm/output/changes.h"
#include "qlbadm/state-file/snapshot.h"

void edit_service(struct nl *nl, const struct service *s)
{
	nl_start(nl, QLB_CMD_SERVICE_SET);
	nl_put_str(nl, QLB_A_SERVICE_NAME, s->name);
	settings_put(nl, service_settings, s, 0);
}

void edit_layout(struct nl *nl, const char *service, const struct layout *l)
{
	nl_start(nl, QLB_CMD_LAYOUT_SET);
	nl_put_str(nl, QLB_A_LAYOUT_SERVICE, service);
	settings_put(nl, layout_settings, l, 0);
	if (l->keyed)
		nl_put(nl, QLB_A_LAYOUT_KEY, l->key, l->key_len);
}

/* What is absent may stay as it is, so a default that the user gave is sent too. */
void edit_backend(struct nl *nl, uint8_t cmd, const char *service, const struct backend *b)
{
	nl_start(nl, cmd);
	nl_put_str(nl, QLB_A_BACKEND_SERVICE, service);
	nl_put_str(nl, QLB_A_BACKEND_NAME, b->name);
	settings_put(nl, backend_settings, b, b->given);
}

int edit_suggest_force(int ret, struct error *err)
{
	if (ret != -EBUSY)
		return ret;
	return error_set(err, ret, "%s; use --force if its connections may break", err->text);
}

static int read_scope(struct call *call, const struct edit_scope *scope, struct config *state)
{
	int ret = -ENOENT;

	if (!scope->without_backends)
		ret = state_read(call->nl, scope->service, scope->backend, state, &call->err);
	if (ret == -ENOENT)
		ret = state_read_service(call->nl, scope->service, state, &call->err);
	return ret;
}

int edit_prepare(struct call *call, const struct edit_scope *scope)
{
	return call_connect(call) ?: read_scope(call, scope, &call->state);
}

/* The lock comes first, lest a stop slip in between and what it wrote be replaced. */
static int send_and_record(struct call *call)
{
	struct state_file file;
	int ret;

	state_file_open(&file);
	ret = nl_call(call->nl, NULL, NULL, &call->err);
	if (!ret)
		snapshot_take(&file, call->nl);
	state_file_close(&file);
	if (!ret)
		guards_catch_up();
	return ret;
}

int edit_send(struct call *call, const struct edit_scope *scope, struct json_object **changes)
{
	int ret = send_and_record(call);
	struct config after = {};

	if (ret)
		return edit_suggest_force(ret, &call->err);
	ret = read_scope(call, scope, &after);
	if (ret == -ENOENT)
		ret = state_read_settings(call->nl, &after, &call->err);
	if (ret)
		return error_prefix(&call->err, ret, "the change was made, but cannot be shown");
	*changes = changes_between(&call->state, &after);
	config_free(&after);
	return 0;
}

int edit_send_and_print(struct call *call, const struct edit_scope *scope)
{
	struct json_object *changes = NULL;
	int ret = edit_send(call, scope, &changes);

	if (!ret)
		changes_print(changes, call->json);
	return ret;
}
