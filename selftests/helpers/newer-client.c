// SPDX-License-Identifier: GPL-2.0-only
/* Sends what a later release might, and prints how the tools' client explains the refusals. */

#include <stdio.h>

#include "common/netlink/netlink.h"

#define QLB_A_SERVICE_NEW_SETTING	1000
#define QLB_CMD_NEW_REQUEST		200

int main(void)
{
	struct error err;
	struct nl *nl;

	if (nl_open(&nl, &err)) {
		error_print(&err);
		return 1;
	}

	/* As in an apply, the refused request is not the last of its batch. */
	nl_start(nl, QLB_CMD_SERVICE_SET);
	nl_put_str(nl, QLB_A_SERVICE_NAME, "web");
	nl_put_u32(nl, QLB_A_SERVICE_NEW_SETTING, 1);
	nl_start(nl, QLB_CMD_CONFIG_GET);
	if (nl_flush(nl, &err))
		puts(err.text);

	nl_start(nl, QLB_CMD_NEW_REQUEST);
	if (nl_call(nl, NULL, NULL, &err))
		puts(err.text);
	nl_close(nl);
	return 0;
}
