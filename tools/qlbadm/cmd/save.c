// SPDX-License-Identifier: GPL-2.0-only
/* save: prints the running configuration as a file. */
#include "command.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/output/settings.h"
#include "qlbadm/output/yaml.h"

static struct json_object *saved_layout(const struct layout *layout)
{
	struct json_object *o = settings_json(layout_settings, layout, SAVED_SETTINGS);

	if (layout->format == QLB_FORMAT_QUIC_LB)
		return o;
	/* The other formats fix these. */
	json_object_object_del(o, "server-id-length");
	json_object_object_del(o, "nonce-length");
	json_object_object_del(o, "plaintext");
	if (layout->format == QLB_FORMAT_MVFST || layout->format == QLB_FORMAT_MSQUIC)
		json_object_object_del(o, "config-id");
	return o;
}

static struct json_object *saved_service(const struct service *service)
{
	struct json_object *saved = settings_json(service_settings, service, SAVED_SETTINGS);
	struct json_object *layouts, *backends;

	layouts = service->n_layouts ? json_put_array(saved, "cid-layouts") : NULL;
	for_each(layout, service->layouts, service->n_layouts)
		json_object_array_add(layouts, saved_layout(layout));
	backends = json_put_object(saved, "backends");
	for_each(backend, service->backends, service->n_backends)
		json_object_object_add(backends, backend->name,
				       settings_json(backend_settings, backend, SAVED_SETTINGS));
	return saved;
}

/* The file only names the keys, so it is no better than the files that hold them. */
static void check_keys(struct service *service)
{
	struct error err;

	for_each(layout, service->layouts, service->n_layouts)
		if (layout_reload_key(layout, &err))
			warning("service %s: %s", service->name, err.text);
}

static int save(struct call *call)
{
	int ret = call_read_state(call, NULL, NULL);
	struct json_object *root, *services;

	if (ret)
		return ret;
	root = settings_json(config_settings, &call->state, SAVED_SETTINGS);
	services = json_put_object(root, "services");
	for_each(service, call->state.services, call->state.n_services) {
		json_object_object_add(services, service->name, saved_service(service));
		check_keys(service);
	}

	if (call->json) {
		json_print(root);
		return 0;
	}
	ret = yaml_print(root, &call->err);
	json_object_put(root);
	return ret;
}

const struct command save_command = {
	.name = "save",
	.summary = "print what apply reads",
	.details = "Defaults are left out, and keys appear only as the names of their files.",
	.examples = "qlbadm save >/etc/qlb/qlb.new && mv /etc/qlb/qlb.new /etc/qlb/qlb.yaml",
	.run = save,
};
