// SPDX-License-Identifier: GPL-2.0-only
/* Turns settings into JSON, under the file's keys and in the file's spelling. */
#include "common/model/names.h"
#include "common/util/duration.h"
#include "settings.h"

static struct json_object *item_json(const struct setting *s, const void *item)
{
	switch (s->type) {
	case SETTING_FLAG:
	case SETTING_BOOL:
		return json_object_new_boolean(*(const bool *)item);
	case SETTING_DURATION:
		return json_text(duration_text(number_load(item, s->size)).s);
	case SETTING_WORD:
		return json_text(words_at(s->words, number_load(item, s->size)));
	case SETTING_SWITCH:
		if (number_load(item, s->size) == SWITCH_AUTO)
			return json_text(s->words[SWITCH_AUTO]);
		return json_object_new_boolean(number_load(item, s->size) == SWITCH_ON);
	case SETTING_TEXT:
		return json_text(item);
	case SETTING_ADDRESS:
		return json_text(address_text(item).s);
	case SETTING_SERVER_ID:
		return json_text(server_id_text(item).s);
	default:
		return json_object_new_uint64(number_load(item, s->size));
	}
}

static struct json_object *value_json(const struct setting *s, const void *object,
				      enum selection selection)
{
	const struct setting *ends = s->members;
	struct json_object *list;

	if (s->type == SETTING_GROUP)
		return settings_json(s->members, object, selection);
	if (s->type == SETTING_FLAG_OR_LIST)
		return value_json(&s->members[!!setting_count(&s->members[1], object)], object,
				  selection);
	if (s->type == SETTING_RANGE)
		return json_text(text_format("%u-%u",
					     number_load(object + ends[0].offset, ends[0].size),
					     number_load(object + ends[1].offset, ends[1].size)).s);
	if (!s->max_items)
		return item_json(s, setting_item(s, object, 0));
	list = json_object_new_array_ext(2);
	for (size_t i = 0; i < setting_count(s, object); i++)
		json_object_array_add(list, item_json(s, setting_item(s, object, i)));
	return list;
}

static bool is_selected(const struct setting *s, const void *object, enum selection selection)
{
	bool with_defaults = selection == ALL_SETTINGS || selection == COMPARED_SETTINGS;
	bool keys_only = selection == SAVED_SETTINGS || selection == COMPARED_SETTINGS;

	if (s->type == SETTING_CHILDREN || (s->traits & SETTING_FILE_ONLY) ||
	    (keys_only && (s->traits & SETTING_NO_KEY)))
		return false;
	return !setting_is_default(s, object) || (s->traits & SETTING_ALWAYS_SHOWN) ||
	       (with_defaults && !(s->traits & SETTING_OPTIONAL));
}

struct json_object *settings_json(const struct setting *table, const void *object,
				  enum selection selection)
{
	struct json_object *o = json_object_new_object();

	for_each_setting(s, table)
		if (is_selected(s, object, selection))
			json_object_object_add(o, s->name, value_json(s, object, selection));
	return o;
}

struct json_object *service_settings_json(const struct service *service, enum selection selection)
{
	struct json_object *o = settings_json(service_settings, service, selection);

	json_put_bool(o, "fast-path", service->fast_path_switch == SWITCH_ON);
	json_put_text(o, FAST_PATH_SETTING, switch_names[service->fast_path_switch]);
	return o;
}

struct json_object *layout_with_key_json(const struct layout *l)
{
	struct json_object *o = settings_json(layout_settings, l, ALL_SETTINGS);

	if (l->keyed) {
		/* Even if it is empty: another program may add a key without naming its file. */
		json_put_text(o, "key-file", l->key_file);
		json_put_text(o, "fingerprint", text_hex(l->fingerprint, sizeof(l->fingerprint)).s);
	}
	return o;
}

void json_put_traits(struct json_object *object, const struct traits *traits)
{
	struct json_object *o;

	if (!traits->known)
		return;
	o = json_put_object(object, "traits");
	json_put_uint(o, "cid-length", traits->cid_length);
	json_put_text(o, "stray-answer", words_at(stray_answer_names, traits->stray_answer));
	json_put_bool(o, "greases", traits->greases);
}

struct json_object *saved_layout_json(const struct layout *layout)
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
