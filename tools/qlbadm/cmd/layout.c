// SPDX-License-Identifier: GPL-2.0-only
/* layout add and del. */
#include "common/model/names.h"
#include "edit.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/file/reader.h"

static int layout_add(struct call *call)
{
	struct edit_scope scope = { call->args[0], .without_backends = true };
	bool force = call_switch(call, "force");
	struct layout layout = {};
	int ret;

	read_layout(&call->flags.root, &layout);
	ret = edit_prepare(call, &scope) ?: layout_load_key(&layout, ".", &call->err);
	if (!ret) {
		edit_layout(call->nl, scope.service, &layout);
		if (force)
			nl_put_flag(call->nl, QLB_A_LAYOUT_FORCE);
		ret = edit_send_and_print(call, &scope);
	}
	layout_free(&layout);
	return ret;
}

static int layout_del(struct call *call)
{
	struct edit_scope scope = { call->args[0], .without_backends = true };
	const struct node *id = call_flag(call, "config-id") ?: call_flag(call, "version");
	uint32_t format = node_word(call_flag(call, "format"), format_names, QLB_FORMAT_MVFST);
	uint8_t config_id = node_uint(id, 0, 6, 0);
	bool force = call_switch(call, "force");
	int ret;

	if (!id && format != QLB_FORMAT_MSQUIC)
		node_require(&call->flags.root, "config-id");
	ret = edit_prepare(call, &scope);
	if (ret)
		return ret;
	nl_start(call->nl, QLB_CMD_LAYOUT_DEL);
	nl_put_str(call->nl, QLB_A_LAYOUT_SERVICE, scope.service);
	nl_put_u8(call->nl, QLB_A_LAYOUT_CONFIG_ID, config_id);
	if (call_flag(call, "format") || call_flag(call, "version"))
		nl_put_u32(call->nl, QLB_A_LAYOUT_FORMAT, format);
	if (force)
		nl_put_flag(call->nl, QLB_A_LAYOUT_FORCE);
	return edit_send_and_print(call, &scope);
}

const struct command layout_add_command = {
	.name = "layout add",
	.args = "SERVICE",
	.min_args = 1,
	.max_args = 1,
	.summary = "add a CID layout, or replace one",
	.details = "To rotate a key, add a layout under a free config ID, save the file, move the\n"
		   "servers, and delete the old layout once \"qlbadm show\" finds it unused.",
	.settings = layout_settings,
	.flags = (const struct flag[]){
		{ "force", NULL, "replace a layout that is in use", false },
		{}
	},
	.examples = "qlbadm layout add web --config-id 1 --server-id-length 4 --nonce-length 12 \\\n"
		    "    --key-file /etc/qlb/web-1.key\n"
		    "qlbadm layout add web --format mvfst --version 2",
	.run = layout_add,
};

const struct command layout_del_command = {
	.name = "layout del",
	.args = "SERVICE",
	.min_args = 1,
	.max_args = 1,
	.summary = "remove a CID layout",
	.flags = (const struct flag[]){
		{ "config-id", "N", "which one", false },
		{ "format", "FORMAT", "if two layouts have that config ID", false },
		{ "version", "N", "for mvfst, in place of --config-id", false },
		{ "force", NULL, "even if it was used within flow-timeout", false },
		{}
	},
	.examples = "qlbadm layout del web --config-id 0",
	.run = layout_del,
};
