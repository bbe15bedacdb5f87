// SPDX-License-Identifier: GPL-2.0-only
/* import ipvs: prints IPVS's services as a file. It needs neither privilege nor the module. */
#include "command.h"
#include "qlbadm/ipvs/convert.h"
#include "qlbadm/output/yaml.h"

static int import_ipvs(struct call *call)
{
	struct ipvs_saved saved;
	struct config config = {};
	int ret;

	if (call->flags.failed)
		return -EINVAL;
	ret = ipvs_saved_read(call->args[0], &saved, &call->err) ?:
	      ipvs_convert(&saved, &config, &call->err) ?:
	      config_print(&config, call->json, &call->err);
	config_free(&config);
	ipvs_saved_free(&saved);
	return ret;
}

const struct command import_ipvs_command = {
	.name = "import ipvs",
	.args = "FILE|-",
	.min_args = 1,
	.max_args = 1,
	.summary = "print IPVS's services as a file for apply",
	.details = "It reads what \"ipvsadm-save -n\" prints, changes nothing, and warns of each thing\n"
		   "that has no equivalent. Applying the result keeps IPVS's connections.",
	.examples = "ipvsadm-save -n | qlbadm import ipvs - >/etc/qlb/qlb.yaml",
	.run = import_ipvs,
};
