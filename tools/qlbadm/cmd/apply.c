// SPDX-License-Identifier: GPL-2.0-only
/* apply: sends a whole file to the kernel as one change. */
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/model/setting-netlink.h"
#include "edit.h"
#include "qlbadm/file/advice.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/file/reader.h"
#include "qlbadm/file/rules.h"
#include "qlbadm/output/changes.h"

static void load_keys(struct document *doc, const char *path, struct config *config)
{
	char *copy = xstrndup(path, strlen(path));
	/* A pipe such as /dev/stdin has no directory of its own. */
	const char *directory = strncmp(path, "/dev/fd/", 8) && strcmp(path, "/dev/stdin") ?
				dirname(copy) : ".";
	struct error err;

	for_each(service, config->services, config->n_services)
		for_each(layout, service->layouts, service->n_layouts)
			if (!doc->failed && layout_load_key(layout, directory, &err))
				document_fail(doc, layout->key_line, "%s", err.text);
	free(copy);
}

static int load_file(const char *path, struct config *config, struct error *err)
{
	struct document doc;

	document_read(&doc, path, err);
	read_config(&doc, config);
	document_free(&doc);
	load_keys(&doc, path, config);
	if (doc.failed)
		return -EINVAL;
	for_each(service, config->services, config->n_services)
		advise_on_service(service);
	return 0;
}

static int queue_service(struct nl *nl, const struct service *service, struct error *err)
{
	int ret;

	edit_service(nl, service);
	ret = nl_queue(nl, err);
	for (size_t i = 0; !ret && i < service->n_layouts; i++) {
		edit_layout(nl, service->name, &service->layouts[i]);
		ret = nl_queue(nl, err);
	}
	for (size_t i = 0; !ret && i < service->n_backends; i++) {
		edit_backend(nl, QLB_CMD_BACKEND_NEW, service->name, &service->backends[i]);
		ret = nl_queue(nl, err);
	}
	return ret;
}

/* Begin and commit travel alone: an edit without a draft would take effect at once. */
static int send_config(struct nl *nl, const struct config *config, bool check, bool force,
		       struct error *err)
{
	int ret;

	nl_start(nl, QLB_CMD_BEGIN);
	nl_put_flag(nl, QLB_A_CONFIG_REPLACE);
	settings_put(nl, config_settings, config, 0);
	ret = nl_call(nl, NULL, NULL, err);
	for (size_t i = 0; !ret && i < config->n_services; i++)
		ret = queue_service(nl, &config->services[i], err);
	ret = ret ?: nl_flush(nl, err);
	if (ret)
		return ret;

	nl_start(nl, QLB_CMD_COMMIT);
	if (check)
		nl_put_flag(nl, QLB_A_CONFIG_CHECK);
	if (force)
		nl_put_flag(nl, QLB_A_CONFIG_FORCE);
	return edit_suggest_force(nl_call(nl, NULL, NULL, err), err);
}

/* Predicts what the kernel does with a backend whose state is left out. */
static void inherit_states(struct config *config, const struct config *running)
{
	uint64_t state_bit = setting_bit(backend_settings, setting_named(backend_settings, "state"));

	for_each(service, config->services, config->n_services) {
		const struct service *old = config_service(running, service->name);

		for_each(backend, service->backends, old ? service->n_backends : 0) {
			const struct backend *kept = service_backend(old, backend->name);

			if (kept && !(backend->given & state_bit))
				backend->state = kept->state;
		}
	}
}

/* @changes is NULL if the kernel could not be asked, and then call->err says why. */
static void print_check(struct call *call, const char *name, struct json_object *changes)
{
	struct json_object *report;

	if (call->json) {
		report = json_object_new_object();
		json_put_bool(report, "valid", true);
		json_put_bool(report, "kernel-checked", changes);
		if (changes)
			json_object_object_add(report, "changes", changes);
		json_print(report);
	} else if (changes) {
		printf("%s is valid; applying it would give:\n", text_escape(name).s);
		changes_print(changes, false);
	} else {
		printf("%s is valid; the kernel was not asked (%s)\n", text_escape(name).s,
		       call->err.text);
	}
}

static int apply_config(struct call *call, struct config *config, bool check, bool force)
{
	const char *name = strcmp(call->args[0], "-") ? call->args[0] : "stdin";
	int ret = call_read_state(call, NULL, NULL);

	if (check && (ret == -ENOENT || ret == -ENOEXEC || ret == -EPERM)) {
		print_check(call, name, NULL);
		return 0;
	}
	if (ret)
		return ret;

	ret = send_config(call->nl, config, check, force, &call->err);
	if (ret) {
		const struct culprit *at = nl_culprit(call->nl);
		unsigned int line = line_of(config, at->service, at->backend, at->config_id);

		return line ? error_prefix(&call->err, ret, "%s:%u", name, line) :
			      error_prefix(&call->err, ret, "%s", name);
	}
	inherit_states(config, &call->state);
	if (check)
		print_check(call, name, changes_between(&call->state, config));
	else
		changes_print(changes_between(&call->state, config), call->json);
	return 0;
}

static int apply(struct call *call)
{
	bool check = call_switch(call, "check"), force = call_switch(call, "force");
	struct config config;
	int ret;

	if (call->flags.failed)
		return -EINVAL;
	ret = load_file(call->args[0], &config, &call->err) ?:
	      apply_config(call, &config, check, force);
	config_free(&config);
	return ret;
}

const struct command apply_command = {
	.name = "apply",
	.args = "FILE|-",
	.min_args = 1,
	.max_args = 1,
	.summary = "make the namespace match a file",
	.details = "The change is all or nothing, and flows, counters and drain state outlive it.\n"
		   "--check needs neither privilege nor the module, but asks the kernel if it can.",
	.lists_keys = true,
	.flags = (const struct flag[]){
		{ .name = "check", .help = "change nothing; print what would change" },
		{ .name = "force", .help = "rekey or remove a layout that is in use" },
		{}
	},
	.examples = "qlbadm apply --check /etc/qlb/qlb.yaml\n"
		    "qlbadm apply /etc/qlb/qlb.yaml\n"
		    "echo 'services: {}' | qlbadm apply -",
	.run = apply,
};
