// SPDX-License-Identifier: GPL-2.0-only
/* Writes a configuration as a file: as a JSON tree, and that as YAML through libyaml. */
#include <ctype.h>
#include <errno.h>
#include <yaml.h>

#include "common/util/duration.h"
#include "settings.h"
#include "yaml.h"

/* The depths of the root, "services", a service, and its members */
#define SERVICE_MEMBER_DEPTH 3

/* Whether every YAML reader would take it for text without quotes. */
static bool is_plain(const char *text)
{
	static const char *const reserved[] = {
		"true", "false", "yes", "no", "on", "off", "y", "n", "null", NULL
	};
	uint64_t ms;

	if (isalpha((unsigned char)*text) || *text == '/')
		return words_find(reserved, text) < 0 && !strchr(text, ':');
	return !duration_parse(text, &ms) && isalpha((unsigned char)text[strlen(text) - 1]);
}

static int add_scalar(yaml_document_t *doc, const char *text, bool plain)
{
	return yaml_document_add_scalar(doc, NULL, (yaml_char_t *)text, -1, plain ?
					YAML_PLAIN_SCALAR_STYLE : YAML_DOUBLE_QUOTED_SCALAR_STYLE);
}

static int add_value(yaml_document_t *doc, struct json_object *value, int depth);

static int add_sequence(yaml_document_t *doc, struct json_object *array, int depth)
{
	bool block = json_object_is_type(json_object_array_get_idx(array, 0), json_type_object);
	int node = yaml_document_add_sequence(doc, NULL, block ? YAML_BLOCK_SEQUENCE_STYLE :
							       YAML_FLOW_SEQUENCE_STYLE);

	for (size_t i = 0; node && i < json_object_array_length(array); i++) {
		int item = add_value(doc, json_object_array_get_idx(array, i), depth + 1);

		if (!item || !yaml_document_append_sequence_item(doc, node, item))
			return 0;
	}
	return node;
}

static int add_mapping(yaml_document_t *doc, struct json_object *object, int depth)
{
	int node = yaml_document_add_mapping(doc, NULL, depth > SERVICE_MEMBER_DEPTH ?
					     YAML_FLOW_MAPPING_STYLE : YAML_BLOCK_MAPPING_STYLE);
	struct json_object_iter it;

	json_object_object_foreachC(object, it) {
		int key = add_scalar(doc, it.key, is_plain(it.key));
		int value = add_value(doc, it.val, depth + 1);

		if (!node || !key || !value ||
		    !yaml_document_append_mapping_pair(doc, node, key, value))
			return 0;
	}
	return node;
}

/* Returns the node's number, or 0 when memory runs out. */
static int add_value(yaml_document_t *doc, struct json_object *value, int depth)
{
	const char *text;

	if (json_object_is_type(value, json_type_object))
		return add_mapping(doc, value, depth);
	if (json_object_is_type(value, json_type_array))
		return add_sequence(doc, value, depth);
	text = json_object_get_string(value);
	return add_scalar(doc, text,
			  !json_object_is_type(value, json_type_string) || is_plain(text));
}

int yaml_print(struct json_object *root, struct error *err)
{
	yaml_emitter_t emitter;
	yaml_document_t doc;
	int ret = 0;

	if (!yaml_emitter_initialize(&emitter) ||
	    !yaml_document_initialize(&doc, NULL, NULL, NULL, 1, 1) || !add_value(&doc, root, 0))
		return error_set(err, -ENOMEM, "out of memory");
	yaml_emitter_set_output_file(&emitter, stdout);
	yaml_emitter_set_width(&emitter, -1);
	if (!yaml_emitter_dump(&emitter, &doc) || !yaml_emitter_close(&emitter))
		ret = error_set(err, -EIO, "cannot write the output: %s", strerror(errno));
	yaml_emitter_delete(&emitter);
	return ret;
}

static struct json_object *saved_service(const struct service *service)
{
	struct json_object *saved = settings_json(service_settings, service, SAVED_SETTINGS);
	struct json_object *layouts, *backends;

	layouts = service->n_layouts ? json_put_array(saved, "cid-layouts") : NULL;
	for_each(layout, service->layouts, service->n_layouts)
		json_object_array_add(layouts, saved_layout_json(layout));
	backends = json_put_object(saved, "backends");
	for_each(backend, service->backends, service->n_backends)
		json_object_object_add(backends, backend->name,
				       settings_json(backend_settings, backend, SAVED_SETTINGS));
	return saved;
}

int config_print(const struct config *config, bool as_json, struct error *err)
{
	struct json_object *root = settings_json(config_settings, config, SAVED_SETTINGS);
	struct json_object *services = json_put_object(root, "services");
	int ret;

	for_each(service, config->services, config->n_services)
		json_object_object_add(services, service->name, saved_service(service));
	if (as_json) {
		json_print(root);
		return 0;
	}
	ret = yaml_print(root, err);
	json_object_put(root);
	return ret;
}
