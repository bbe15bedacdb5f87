// SPDX-License-Identifier: GPL-2.0-only
/* import ipvs and ipvs replaced: the first and the last step of moving from IPVS. */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "command.h"
#include "qlbadm/ipvs/convert.h"
#include "qlbadm/ipvs/live.h"
#include "qlbadm/output/yaml.h"

/* Prints into a new file. Replacing one would remove its services at the next reload. */
static int write_config(struct call *call, const struct config *config, const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), old_output, ret;

	if (fd < 0 && errno == EEXIST)
		return error_set(&call->err, -EEXIST,
				 "%s exists and is left as it is; import into another file, and merge the two",
				 path);
	if (fd < 0)
		return error_set(&call->err, -errno, "%s: %s", path, strerror(errno));

	old_output = dup(STDOUT_FILENO);
	dup2(fd, STDOUT_FILENO);
	ret = config_print(config, call->json, &call->err) ?: output_flush(&call->err);
	dup2(old_output, STDOUT_FILENO);
	close(old_output);
	close(fd);
	if (!ret)
		return 0;
	unlink(path);
	return error_prefix(&call->err, ret, "%s", path);
}

static int import_ipvs(struct call *call)
{
	const char *output = node_text(call_flag(call, "output"), NULL);
	struct ipvs_import import = {};
	struct ipvs_saved saved = {};
	const struct node *ports;
	size_t n_ports = node_items(call_flag(call, "quic-port"), &ports);
	int ret;

	for_each(port, ports, n_ports)
		*append(import.quic_ports, import.n_quic_ports) = node_uint(port, 1, UINT16_MAX, 0);

	ret = call->flags.failed ? -EINVAL : ipvs_saved_read(call->args[0], &saved, &call->err);
	ret = ret ?: ipvs_convert(&saved, &import, &call->err);
	if (!ret)
		ret = output ? write_config(call, &import.config, output) :
			       config_print(&import.config, call->json, &call->err);
	if (!ret && import.n_left_out) {
		warnx("left out %zu of %zu services; keep IPVS running for what is left out",
		      import.n_left_out, import.n_left_out + saved.n_services);
		call->status = EXIT_DIFFERS;
	}
	config_free(&import.config);
	free(import.quic_ports);
	ipvs_saved_free(&saved);
	return ret;
}

/*
 * It goes by what is running and not by a file, so after a failed cut-over it names nothing.
 * It prints whole commands and no rules, since ipvsadm-restore begins by deleting every service.
 */
static int list_replaced(struct call *call)
{
	int ret = call_read_state(call, NULL, NULL);
	struct json_object *report, *commands;
	struct ipvs_key *keys;
	size_t count;

	if (ret)
		return ret;
	report = json_object_new_object();
	commands = json_put_array(report, "commands");
	count = ipvs_list_services(&keys);
	for_each(key, keys, count) {
		struct text command = text_format("ipvsadm -D -%c '%s'",
						  key->protocol == IPPROTO_TCP ? 't' : 'u',
						  address_text(&key->address).s);

		if (!config_service_at(&call->state, &key->address, key->protocol))
			continue;
		if (call->json)
			json_object_array_add(commands, json_text(command.s));
		else
			puts(command.s);
	}
	free(keys);
	if (call->json)
		json_print(report);
	else
		json_object_put(report);
	return 0;
}

const struct command import_ipvs_command = {
	.name = "import ipvs",
	.args = "FILE|-",
	.min_args = 1,
	.max_args = 1,
	.summary = "print IPVS's services as a file for apply",
	.details = "It reads what \"ipvsadm-save -n\" prints, and needs neither privilege nor the module.\n"
		   "A service that qlb cannot serve as IPVS did is left out, and the status is then 3.\n"
		   "Applying the result keeps IPVS's connections.",
	.flags = (const struct flag[]){
		{ .name = "output", .value = "FILE", .help = "write a new file; never replaces one" },
		{ .name = "quic-port", .value = "PORT", .is_list = true,
		  .help = "a UDP port that carries QUIC, beside 443 and 853" },
		{}
	},
	.examples = "ipvsadm-save -n | qlbadm import ipvs - --output /etc/qlb/qlb.yaml\n"
		    "qlbadm import ipvs saved.rules --quic-port 4433",
	.run = import_ipvs,
};

const struct command ipvs_replaced_command = {
	.name = "ipvs replaced",
	.summary = "print commands that delete what qlb took from IPVS",
	.details = "It names each IPVS service on whose address and port qlb is listening now.",
	.examples = "qlbadm ipvs replaced | sh",
	.run = list_replaced,
};
