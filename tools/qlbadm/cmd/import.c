// SPDX-License-Identifier: GPL-2.0-only
/*
 * import ipvs, import keepalived and ipvs replaced: the first and the last step of moving from
 * IPVS.
 */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "qlbadm/ipvs/convert.h"
#include "qlbadm/ipvs/live.h"
#include "qlbadm/keepalived/servers.h"
#include "qlbadm/output/yaml.h"

/*
 * Prints @config, or else @checks. qlbd's file is YAML even with --json, which is about the output.
 */
static int print(struct call *call, const struct config *config, struct json_object *checks)
{
	int ret = config ? config_print(config, call->json, &call->err) :
			   yaml_print(checks, &call->err);

	return ret ?: output_flush(&call->err);
}

/* Prints into a new file. Replacing one would remove its services at the next reload. */
static int print_into(struct call *call, const struct config *config, struct json_object *checks,
		      const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), old_output, ret;

	if (fd < 0 && errno == EEXIST)
		return error_set(&call->err, -EEXIST,
				 "%s exists and is left as it is; import into another file, and merge the two",
				 path);
	if (fd < 0)
		return error_set(&call->err, -errno, "%s: %s", path, strerror(errno));

	/* qlbd does not run as root, and would check with its defaults if a umask hid its file. */
	if (checks)
		fchmod(fd, 0644);
	old_output = dup(STDOUT_FILENO);
	dup2(fd, STDOUT_FILENO);
	ret = print(call, config, checks);
	dup2(old_output, STDOUT_FILENO);
	close(old_output);
	close(fd);
	if (!ret)
		return 0;
	unlink(path);
	return error_prefix(&call->err, ret, "%s", path);
}

static int read_quic_ports(struct call *call, struct ipvs_import *import)
{
	const struct node *ports;
	size_t n_ports = node_items(call_flag(call, "quic-port"), &ports);

	for_each(port, ports, n_ports)
		*append(import->quic_ports, import->n_quic_ports) =
			node_uint(port, 1, UINT16_MAX, 0);
	return call->flags.failed ? -EINVAL : 0;
}

/* @keeper is the program that has to go on serving what is left out. */
static int deliver(struct call *call, const struct ipvs_import *import,
		   const struct ipvs_saved *saved, const char *keeper)
{
	const char *output = node_text(call_flag(call, "output"), NULL);
	int ret = output ? print_into(call, &import->config, NULL, output) :
			   print(call, &import->config, NULL);

	if (!ret && import->n_left_out) {
		warnx("left out %zu of %zu services; keep %s running for what is left out",
		      import->n_left_out, import->n_left_out + saved->n_services, keeper);
		call->status = EXIT_DIFFERS;
	}
	return ret;
}

static int import_ipvs(struct call *call)
{
	struct ipvs_import import = {};
	struct ipvs_saved saved = {};
	int ret;

	ret = read_quic_ports(call, &import) ?:
	      ipvs_saved_read(call->args[0], &saved, &call->err) ?:
	      ipvs_convert(&saved, &import, &call->err) ?: deliver(call, &import, &saved, "IPVS");
	config_free(&import.config);
	free(import.quic_ports);
	ipvs_saved_free(&saved);
	return ret;
}

/* The checks come first, since a file can be taken back and standard output cannot. */
static int deliver_with_checks(struct call *call, const struct ipvs_import *import,
			       struct keepalived *keepalived)
{
	struct json_object *checks = keepalived_checks(keepalived, &import->config);
	const char *path = node_text(call_flag(call, "checks"), NULL);
	int ret = path ? print_into(call, NULL, checks, path) : 0;

	json_object_put(checks);
	if (ret)
		return ret;
	ret = deliver(call, import, &keepalived->saved, "keepalived");
	if (ret && path)
		unlink(path);
	if (!ret && !path)
		warnx("the health checks are not written; --checks FILE writes them for qlbd");
	return ret;
}

static int import_keepalived(struct call *call)
{
	const char *config_id = node_text(call_flag(call, "config-id"), NULL);
	struct keepalived keepalived = {};
	struct ipvs_import import = {};
	int ret;

	ret = read_quic_ports(call, &import) ?:
	      keepalived_read(call->args[0], config_id, &keepalived, &call->err) ?:
	      ipvs_convert(&keepalived.saved, &import, &call->err) ?:
	      deliver_with_checks(call, &import, &keepalived);
	config_free(&import.config);
	free(import.quic_ports);
	keepalived_free(&keepalived);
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
		{ .name = "output", .value = "FILE",
		  .help = "write a new file; never replaces one" },
		{ .name = "quic-port", .value = "PORT", .is_list = true,
		  .help = "a UDP port that carries QUIC, beside 443 and 853" },
		{}
	},
	.examples = "ipvsadm-save -n | qlbadm import ipvs - --output /etc/qlb/qlb.yaml\n"
		    "qlbadm import ipvs saved.rules --quic-port 4433",
	.run = import_ipvs,
};

const struct command import_keepalived_command = {
	.name = "import keepalived",
	.args = "FILE|-",
	.min_args = 1,
	.max_args = 1,
	.summary = "print keepalived's virtual servers as a file for apply",
	.details = "It reads keepalived.conf and its includes, and needs neither privilege nor the module.\n"
		   "A service that qlb cannot serve or check as keepalived did is left out, and the status\n"
		   "is then 3. Applying the result keeps IPVS's connections.",
	.flags = (const struct flag[]){
		{ .name = "output", .value = "FILE",
		  .help = "write a new file; never replaces one" },
		{ .name = "checks", .value = "FILE",
		  .help = "write the health checks as a new qlbd.yaml" },
		{ .name = "config-id", .value = "NAME",
		  .help = "the name that lines with @ are for; by default this host's" },
		{ .name = "quic-port", .value = "PORT", .is_list = true,
		  .help = "a UDP port that carries QUIC, beside 443 and 853" },
		{}
	},
	.examples = "qlbadm import keepalived /etc/keepalived/keepalived.conf\n"
		    "qlbadm import keepalived director.conf --output qlb.yaml --checks qlbd.yaml",
	.run = import_keepalived,
};

const struct command ipvs_replaced_command = {
	.name = "ipvs replaced",
	.summary = "print commands that delete what qlb took from IPVS",
	.details = "It names each IPVS service on whose address and port qlb is listening now.",
	.examples = "qlbadm ipvs replaced | sh",
	.run = list_replaced,
};
