// SPDX-License-Identifier: GPL-2.0-only
/* apply, start and stop: each sends the kernel a whole configuration, as one change. */
#include <stdio.h>
#include <stdlib.h>

#include "edit.h"
#include "qlbadm/file/advice.h"
#include "qlbadm/file/include.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/file/reader.h"
#include "qlbadm/file/rules.h"
#include "qlbadm/forward/control.h"
#include "qlbadm/ipvs/takeover.h"
#include "qlbadm/output/changes.h"
#include "qlbadm/restart/handover.h"
#include "qlbadm/xdp/devices.h"
#include "resume.h"

struct application {
	const char *name;		/* of the file, for messages */
	struct config config;
	bool check, force, exit_code;
	struct state_file state_file;	/* open, except for a check */
	enum { APPLY, START, STOP } command;
	struct handover handover;
};

/* A relative key-file starts where the file that names it is. */
static int load_keys(struct service *service, const char *path, const char *name, struct error *err)
{
	char *directory = file_directory(service->file ?: path);
	int ret = 0;

	for_each(layout, service->layouts, ret ? 0 : service->n_layouts)
		if (layout_load_key(layout, *directory ? directory : ".", err))
			ret = error_prefix(err, -EINVAL, "%s:%u", service->file ?: name,
					   layout->key_line);
	free(directory);
	return ret;
}

static int load_file(const char *path, struct config *config, struct error *err)
{
	struct document doc;

	document_read(&doc, path, err);
	includes_read(&doc, path);
	read_config(&doc, config);
	document_free(&doc);
	if (doc.failed)
		return -EINVAL;
	for_each(service, config->services, config->n_services)
		if (load_keys(service, path, doc.name, err))
			return -EINVAL;
	for_each(service, config->services, config->n_services)
		advise_on_service(service);
	return 0;
}

static bool has_files_backends(const struct service *service)
{
	for_each(backend, service->backends, service->n_backends)
		if (backend_is_files(backend))
			return true;
	return false;
}

/* A key without a value is how a file ends that was cut short. */
static int refuse_blanks(const struct application *app, const struct config *before,
			 struct error *err)
{
	for_each(service, app->config.services, app->config.n_services) {
		const struct service *old = config_service(before, service->name);

		if (old && service->blank_backends_line && has_files_backends(old))
			return error_set(err, -EINVAL,
					 "%s:%u: backends: is empty; write \"backends: {}\" to remove them all",
					 service->file ?: app->name, service->blank_backends_line);
		if (old && service->blank_layouts_line && old->n_layouts)
			return error_set(err, -EINVAL,
					 "%s:%u: cid-layouts: is empty; write \"cid-layouts: []\" to remove them all",
					 service->file ?: app->name, service->blank_layouts_line);
	}
	return 0;
}

/* A file that was renamed, or a directory that is not mounted, must not take its services along. */
static int refuse_lost_files(const struct application *app, const struct config *running,
			     struct error *err)
{
	const struct service *lost = app->force ? NULL : includes_find_loss(running, &app->config);

	if (!lost)
		return 0;
	return error_set(err, -EBUSY,
			 "%s: %s is no longer included, and its service %s has had traffic within flow-timeout; put the file back, or remove the service with \"qlbadm service del\" or --force",
			 app->name, lost->included_by, lost->name);
}

static int refuse_dead_cutover(struct call *call, const struct application *app)
{
	return app->force ? 0 : takeover_require_forwarding(&call->state, &app->config, &call->err);
}

/* Predicts what the kernel does with a backend whose state is left out, and with others'. */
static struct json_object *predict_changes(struct config *running, struct config *config)
{
	for_each(service, config->services, config->n_services) {
		struct service *old = config_service(running, service->name);
		struct backend **predecessors;

		if (!old)
			continue;
		service_keep_backends(old, backend_is_files);
		predecessors = backend_predecessors(old, service);
		for (size_t i = 0; i < service->n_backends; i++)
			if (predecessors[i] && !backend_state_is_given(&service->backends[i]))
				service->backends[i].state = predecessors[i]->state;
		free(predecessors);
	}
	return changes_between(running, config);
}

static bool blames_unnamed_layout(const struct service *service, const struct culprit *at)
{
	for_each(layout, service->layouts, service->n_layouts)
		if (layout->config_id == at->config_id && layout->unnamed)
			return true;
	return false;
}

/* Says where the fault is, and for something in use how to keep it. */
static int explain_refusal(struct call *call, const struct application *app, int ret)
{
	const struct culprit *at = nl_culprit(call->nl);
	const struct service *running = config_service(&call->state, at->service);
	const struct service *wanted = config_service(&app->config, at->service);
	unsigned int line = line_of(&app->config, at->service, at->backend, at->config_id);
	struct error *err = &call->err;

	if (ret == -EBUSY && running && blames_unnamed_layout(running, at))
		error_set(err, ret,
			  "%s; a command added it, so put it in the file, as \"qlbadm save\" does",
			  err->text);
	else if (ret == -EBUSY && *at->backend && !*at->server_id.s)
		error_set(err, ret,
			  "%s; to keep it, put it in the file, as \"qlbadm save\" does, or add such backends with --owner; --force removes it",
			  err->text);
	else
		edit_suggest_force(ret, err);
	return line ? error_prefix(err, ret, "%s:%u", wanted->file ?: app->name, line) :
		      error_prefix(err, ret, "%s", app->name);
}

static int send_config(struct call *call, struct application *app)
{
	int ret = refuse_blanks(app, &call->state, &call->err) ?:
		  refuse_lost_files(app, &call->state, &call->err);

	if (ret)
		return ret;
	ret = resume_send(call->nl, &app->config, app->check, app->force, &call->err);
	return ret ? explain_refusal(call, app, ret) : 0;
}

static bool starts_a_service(const struct config *config, const struct config *running)
{
	for_each(service, config->services, config->n_services)
		if (!config_service(running, service->name))
			return true;
	return false;
}

static void recall(struct call *call, struct application *app, struct snapshot *memory)
{
	resume_recall(&app->state_file, &call->state, memory);
	app->handover.stopped |= memory->stopped && memory->same_boot &&
				 memory->config.n_services && !call->state.n_services;
}

/* These three take what is running from call->state. */
static int apply_and_record(struct call *call, struct application *app)
{
	struct snapshot memory = {};
	int ret;

	if (starts_a_service(&app->config, &call->state))
		recall(call, app, &memory);
	ret = refuse_blanks(app, &memory.config, &call->err);
	if (!ret)
		resume_merge(&app->config, &call->state, &memory);
	config_free(&memory.config);

	ret = ret ?: send_config(call, app);
	if (!ret)
		snapshot_take(&app->state_file, call->nl);
	return ret;
}

static int apply_file(struct call *call, struct application *app)
{
	return refuse_dead_cutover(call, app) ?: apply_and_record(call, app);
}

static int record_and_stop(struct call *call, struct application *app)
{
	int ret;

	if (!call->state.n_services)
		return send_config(call, app);

	snapshot_write(&app->state_file, &call->state, true);
	handover_before_stop(&app->handover, &call->state);
	ret = send_config(call, app);
	handover_after_stop(&app->handover, &call->state, !ret);
	if (ret)
		snapshot_write(&app->state_file, &call->state, false);
	return ret;
}

static int change_with_flows(struct call *call, struct application *app,
			     int (*change)(struct call *call, struct application *app))
{
	int ret;

	app->handover = (struct handover){ .state_file = &app->state_file, .nl = call->nl };
	if (app->command == STOP)
		return change(call, app);

	handover_before_start(&app->handover, &call->state);
	ret = change(call, app);
	handover_after_start(&app->handover, app->command == START, ret);
	return ret;
}

/* Runs @change with the state file locked, and prints what it changed. */
static int change_all(struct call *call, struct application *app,
		      int (*change)(struct call *call, struct application *app))
{
	int ret;

	state_file_open(&app->state_file);
	ret = call_read_state(call, NULL, NULL) ?: change_with_flows(call, app, change);
	if (!ret)
		xdp_follow(&app->config, call->state.n_xdp);
	state_file_close(&app->state_file);
	/* A start that fails may still have put the last configuration back. */
	guards_catch_up();
	if (!ret)
		changes_print(predict_changes(&call->state, &app->config), call->json);
	return ret;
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

static int check_config(struct call *call, struct application *app)
{
	int ret = call_read_state(call, NULL, NULL);
	struct json_object *changes;

	if (ret && app->exit_code)
		return error_prefix(&call->err, ret, "%s is valid, but cannot be compared",
				    app->name);
	if (ret == -ENOENT || ret == -ENOEXEC || ret == -EPERM) {
		print_check(call, app->name, NULL);
		return 0;
	}
	ret = ret ?: refuse_dead_cutover(call, app) ?: send_config(call, app);
	if (ret)
		return ret;
	xdp_foresee(&app->config);
	changes = predict_changes(&call->state, &app->config);
	if (app->exit_code && json_object_array_length(changes))
		call->status = EXIT_DIFFERS;
	print_check(call, app->name, changes);
	return 0;
}

static int apply(struct call *call)
{
	struct application app = {
		.name = strcmp(call->args[0], "-") ? call->args[0] : "stdin",
		.check = call_switch(call, "check"),
		.force = call_switch(call, "force"),
		.exit_code = call_switch(call, "exit-code"),
	};
	int ret;

	if (app.exit_code && !app.check)
		return call_misuse(call, "--exit-code needs --check");
	if (call->flags.failed)
		return -EINVAL;
	ret = load_file(call->args[0], &app.config, &call->err);
	if (!ret && app.check)
		ret = check_config(call, &app);
	else if (!ret)
		ret = change_all(call, &app, apply_file);
	config_free(&app.config);
	return ret;
}

/* If nothing is running, puts back what last ran; if @only_in_use, only for its connections. */
static void restore(struct call *call, struct application *app, bool only_in_use)
{
	struct snapshot memory = {};
	struct error err;
	bool degraded;

	if (!call->state.n_services)
		recall(call, app, &memory);
	if (memory.config.n_services && (!only_in_use || resume_has_connections(&memory))) {
		if (resume_all(call->nl, &memory, &degraded, &err))
			warning("the last configuration cannot be put back: %s", err.text);
		else if (!degraded)
			snapshot_take(&app->state_file, call->nl);
		config_free(&call->state);
		state_read(call->nl, NULL, NULL, &call->state, &err);
	}
	config_free(&memory.config);
}

static bool ran_before_this_boot(struct application *app)
{
	struct snapshot memory = {};
	bool ran;

	snapshot_read(&app->state_file, &memory);
	ran = memory.config.n_services && !memory.same_boot;
	config_free(&memory.config);
	return ran;
}

/* Applied over what last ran, the file is refused for all that a reload would be. */
static int start_from_file(struct call *call, struct application *app)
{
	int ret = load_file(call->args[0], &app->config, &call->err);
	struct error why;

	/*
	 * IPVS goes on serving after this refusal, so nothing is put back. A boot is no cut-over,
	 * though it may load old rules into IPVS, and turns forwarding on only after qlb has
	 * started.
	 */
	if (!ret && refuse_dead_cutover(call, app) && !ran_before_this_boot(app))
		return -ENETDOWN;
	if (!ret && !app->force)
		restore(call, app, true);
	ret = ret ?: apply_and_record(call, app);
	if (!ret)
		return 0;

	restore(call, app, false);
	if (!call->state.n_services)
		return ret;
	xdp_follow(&call->state, call->state.n_xdp);
	if (resume_is_degraded(&app->state_file, &call->state, &why))
		return error_set(&call->err, ret, "%s; a degraded configuration is serving: %s",
				 call->err.text, why.text);
	return error_set(&call->err, ret, "%s; the last good configuration is serving",
			 call->err.text);
}

static int start(struct call *call)
{
	struct application app = { .name = call->args[0], .force = call_switch(call, "force"),
				   .command = START };
	int ret = change_all(call, &app, start_from_file);

	config_free(&app.config);
	return ret;
}

static int stop(struct call *call)
{
	struct application app = { .name = "stop", .force = true, .command = STOP };

	settings_init(config_settings, &app.config);
	return change_all(call, &app, record_and_stop);
}

const struct command apply_command = {
	.name = "apply",
	.args = "FILE|-",
	.min_args = 1,
	.max_args = 1,
	.summary = "make the namespace match a file",
	.details = "The change is all or nothing. Flows, counters, drains and other owners' backends\n"
		   "outlive it.\n"
		   "--check needs neither privilege nor the module, but asks the kernel if it can.",
	.lists_keys = true,
	.flags = (const struct flag[]){
		{ .name = "check", .help = "change nothing; print what would change" },
		{ .name = "exit-code", .help = "with --check, exit 3 if anything would change" },
		{ .name = "force", .help = "even if something that is in use is lost" },
		{}
	},
	.examples = "qlbadm apply --check /etc/qlb/qlb.yaml\n"
		    "qlbadm apply /etc/qlb/qlb.yaml\n"
		    "echo 'services: {}' | qlbadm apply -",
	.run = apply,
};

const struct command start_command = {
	.name = "start",
	.args = "FILE",
	.min_args = 1,
	.max_args = 1,
	.summary = "apply a file, or else what last ran",
	.details = "If the file is refused, the last good configuration serves, and the status is 1.",
	.flags = (const struct flag[]){
		{ .name = "force", .help = "as for apply" },
		{}
	},
	.examples = "qlbadm start /etc/qlb/qlb.yaml",
	.run = start,
};

const struct command stop_command = {
	.name = "stop",
	.summary = "remove all services, but remember their state",
	.details = "The next start or apply brings back flows, drains, health and other owners' backends.\n"
		   "Until then, but for 30 seconds at most, nothing answers on the listeners.",
	.examples = "qlbadm stop && rmmod qlb && qlbadm start /etc/qlb/qlb.yaml",
	.run = stop,
};
