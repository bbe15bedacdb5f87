// SPDX-License-Identifier: GPL-2.0-only
/*
 * Begins and commits a draft. Neither request shares a batch with the edits, because the kernel
 * goes on with a batch after a refusal: edits without a draft would take effect one by one, and
 * a commit would put half of a draft in force.
 */
#include "draft.h"
#include "setting-netlink.h"

int draft_begin(struct nl *nl, const struct config *replacement, struct error *err)
{
	nl_start(nl, QLB_CMD_BEGIN);
	if (replacement) {
		nl_put_flag(nl, QLB_A_CONFIG_REPLACE);
		settings_put(nl, config_settings, replacement, 0);
	}
	return nl_call(nl, NULL, NULL, err);
}

int draft_commit(struct nl *nl, unsigned int options, struct error *err)
{
	int ret = nl_flush(nl, err);

	if (ret)
		return ret;
	nl_start(nl, QLB_CMD_COMMIT);
	if (options & DRAFT_CHECK)
		nl_put_flag(nl, QLB_A_CONFIG_CHECK);
	if (options & DRAFT_FORCE)
		nl_put_flag(nl, QLB_A_CONFIG_FORCE);
	return nl_call(nl, NULL, NULL, err);
}
