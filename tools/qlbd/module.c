// SPDX-License-Identifier: GPL-2.0-only
/* Looking the family up loads the module, which would get in the way of whoever replaces it. */
#include <errno.h>
#include <unistd.h>

#include "module.h"

int module_open(struct nl **nl, struct error *err)
{
	*nl = NULL;
	if (!access("/sys/module", F_OK) && access("/sys/module/qlb", F_OK))
		return error_set(err, -ENOENT, "the qlb module is not loaded");
	return nl_open(nl, err);
}
