// SPDX-License-Identifier: GPL-2.0-only
/* save: prints the running configuration as a file. */
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/output/yaml.h"
#include "resume.h"

/* The file only names the keys, so it is no better than the files that hold them. */
static void check_keys(struct service *service)
{
	struct error err;

	for_each(layout, service->layouts, service->n_layouts)
		if (layout_reload_key(layout, &err))
			warning("service %s: %s", service->name, err.text);
}

static void warn_of_includes(const struct config *config)
{
	for_each(service, config->services, config->n_services) {
		if (!*service->included_by)
			continue;
		warning("the output has no \"include\", and itself holds the services of included files, such as %s of %s",
			service->name, service->included_by);
		return;
	}
}

static int print_config(struct call *call, struct config *config)
{
	for_each(service, config->services, config->n_services) {
		service_keep_backends(service, backend_is_files);
		check_keys(service);
	}
	warn_of_includes(config);
	return config_print(config, call->json, &call->err);
}

/* In "save >FILE" the shell has emptied the file already, so a refusal comes too late for it. */
static int refuse(struct call *call)
{
	struct snapshot memory = {};
	struct state_file file;
	struct stat output;

	if (!fstat(STDOUT_FILENO, &output) && S_ISREG(output.st_mode) && !output.st_size) {
		state_file_open(&file);
		resume_recall(&file, &call->state, &memory);
		state_file_close(&file);
	}
	call->answered = memory.config.n_services && !print_config(call, &memory.config);
	config_free(&memory.config);
	return error_set(&call->err, -ENODATA,
			 "no service is running, so there is nothing to save%s",
			 call->answered ? "; the output holds what last ran" : "");
}

static int save(struct call *call)
{
	int ret = call_read_state(call, NULL, NULL);

	if (ret)
		return ret;
	return call->state.n_services ? print_config(call, &call->state) : refuse(call);
}

const struct command save_command = {
	.name = "save",
	.summary = "print what apply reads",
	.details = "Defaults and other owners' backends are left out, and keys appear only as the names\n"
		   "of their files. The services of included files are in it too.\n"
		   "It is refused while no service is running.",
	.examples = "qlbadm save >/etc/qlb/qlb.new && mv /etc/qlb/qlb.new /etc/qlb/qlb.yaml",
	.run = save,
};
