// SPDX-License-Identifier: GPL-2.0-only
/* Compares two configurations, and prints the differences. */
#include <stdio.h>
#include <string.h>

#include "changes.h"
#include "common/model/names.h"
#include "settings.h"

static struct json_object *member(struct json_object *object, const char *key)
{
	return json_object_object_get(object, key);
}

static void note_difference(struct json_object *differences, const char *key,
			    struct json_object *before, struct json_object *after)
{
	struct json_object *difference;

	if (json_object_equal(member(before, key), member(after, key)))
		return;
	difference = json_put_object(differences, key);
	json_object_object_add(difference, "from", json_object_get(member(before, key)));
	json_object_object_add(difference, "to", json_object_get(member(after, key)));
}

/* Frees both. Returns NULL if they are equal. */
static struct json_object *differences_of(struct json_object *before, struct json_object *after)
{
	struct json_object *differences = NULL;
	struct json_object_iter it;

	if (!json_object_equal(before, after)) {
		differences = json_object_new_object();
		json_object_object_foreachC(after, it)
			note_difference(differences, it.key, before, after);
		json_object_object_foreachC(before, it)
			note_difference(differences, it.key, before, after);
	}
	json_object_put(before);
	json_object_put(after);
	return differences;
}

struct subject {
	const struct service *service;
	const struct layout *layout;
	const struct backend *backend;
};

static struct json_object *settings_of(struct subject subject, const void *object)
{
	if (subject.layout)
		return layout_with_key_json(object);
	if (subject.backend)
		return settings_json(backend_settings, object, ALL_SETTINGS);
	if (subject.service)
		return service_settings_json(object, COMPARED_SETTINGS);
	return settings_json(config_settings, object, COMPARED_SETTINGS);
}

/* @old and @new are the subject before and after; one of them may be NULL. */
static void compare(struct json_object *changes, struct subject subject, const void *old,
		    const void *new)
{
	enum qlb_action action = !old ? QLB_ACTION_ADDED : !new ? QLB_ACTION_REMOVED :
				 QLB_ACTION_CHANGED;
	struct json_object *change, *differences = NULL;

	if (action == QLB_ACTION_CHANGED) {
		differences = differences_of(settings_of(subject, old), settings_of(subject, new));
		if (!differences)
			return;
	}
	change = json_append_object(changes);
	json_put_text(change, "action", action_names[action]);
	if (subject.service)
		json_put_text(change, "service", subject.service->name);
	if (subject.backend)
		json_put_text(change, "backend", subject.backend->name);
	if (subject.layout) {
		json_put_uint(change, "config-id", subject.layout->config_id);
		json_put_text(change, "format", words_at(format_names, subject.layout->format));
	}
	if (differences)
		json_object_object_add(change, "settings", differences);
}

static void compare_members(struct json_object *changes, const struct service *before,
			    const struct service *after)
{
	for_each(old, before->layouts, before->n_layouts)
		if (!service_layout(after, old->format, old->config_id))
			compare(changes, (struct subject){ before, .layout = old }, old, NULL);
	for_each(new, after->layouts, after->n_layouts)
		compare(changes, (struct subject){ after, .layout = new },
			service_layout(before, new->format, new->config_id), new);

	for_each(old, before->backends, before->n_backends)
		if (!service_backend(after, old->name))
			compare(changes, (struct subject){ before, .backend = old }, old, NULL);
	for_each(new, after->backends, after->n_backends)
		compare(changes, (struct subject){ after, .backend = new },
			service_backend(before, new->name), new);
}

struct json_object *changes_between(const struct config *before, const struct config *after)
{
	struct json_object *changes = json_object_new_array();
	static const struct service empty;

	compare(changes, (struct subject){}, before, after);
	for_each(old, before->services, before->n_services)
		if (!config_service(after, old->name))
			compare(changes, (struct subject){ .service = old }, old, NULL);
	for_each(new, after->services, after->n_services) {
		const struct service *old = config_service(before, new->name);

		compare(changes, (struct subject){ .service = new }, old, new);
		compare_members(changes, old ?: &empty, new);
	}
	return changes;
}

struct long_text value_text(struct json_object *value)
{
	struct long_text text = {};
	struct json_object_iter it;

	if (json_object_is_type(value, json_type_array)) {
		for (size_t i = 0; i < json_object_array_length(value); i++)
			text_add(&text, ", ", "%.256s",
				 json_object_get_string(json_object_array_get_idx(value, i)));
	} else if (json_object_is_type(value, json_type_object)) {
		json_object_object_foreachC(value, it)
			text_add(&text, ", ", "%s %.256s", it.key, json_object_get_string(it.val));
	} else if (value) {
		text_add(&text, "", "%.256s", json_object_get_string(value));
	}
	return text_escape(*text.s ? text.s : "none");
}

static void print_subject(struct json_object *change)
{
	const char *service = json_get_text(change, "service");

	if (member(change, "backend"))
		printf("backend %s/%s", service, json_get_text(change, "backend"));
	else if (member(change, "config-id"))
		printf("layout %s/%s", service, json_get_text(change, "config-id"));
	else if (service)
		printf("service %s", service);
	else
		printf("settings");
	if (member(change, "format"))
		printf(" (%s)", json_get_text(change, "format"));
}

/* Of a group such as cid-table, only the members that differ. */
static void print_difference(const char *key, struct json_object *from, struct json_object *to)
{
	struct json_object *members;
	const char *separator = "";
	struct json_object_iter it;

	printf(" %s", key);
	if (!json_object_is_type(from, json_type_object) ||
	    !json_object_is_type(to, json_type_object)) {
		printf(" %s -> %s", value_text(from).s, value_text(to).s);
		return;
	}
	members = differences_of(json_object_get(from), json_object_get(to));
	json_object_object_foreachC(members, it) {
		fputs(separator, stdout);
		print_difference(it.key, member(it.val, "from"), member(it.val, "to"));
		separator = ",";
	}
	json_object_put(members);
}

void change_print(struct json_object *change)
{
	static const char *const news[] = { "state", "health", "cid-check" };
	struct json_object *settings = member(change, "settings");
	const char *separator = ":";
	struct json_object_iter it;

	printf("%s ", json_get_text(change, "action"));
	print_subject(change);
	for_each(key, news, ARRAY_SIZE(news)) {
		if (!member(change, *key))
			continue;
		printf("%s %s %s", separator, *key, json_get_text(change, *key));
		separator = ";";
	}
	if (settings) {
		json_object_object_foreachC(settings, it) {
			/* A person is shown the file's word, and not the boolean. */
			if (!strcmp(it.key, "fast-path"))
				continue;
			fputs(separator, stdout);
			print_difference(strcmp(it.key, FAST_PATH_SETTING) ? it.key : "fast-path",
					 member(it.val, "from"), member(it.val, "to"));
			separator = ";";
		}
	}
	putchar('\n');
}

void changes_print(struct json_object *changes, bool json)
{
	size_t count = json_object_array_length(changes);

	if (json) {
		struct json_object *report = json_object_new_object();

		json_object_object_add(report, "changes", changes);
		json_print(report);
		return;
	}
	for (size_t i = 0; i < count; i++)
		change_print(json_object_array_get_idx(changes, i));
	if (!count)
		puts("no changes");
	json_object_put(changes);
}
