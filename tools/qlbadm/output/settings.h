/* SPDX-License-Identifier: GPL-2.0-only */
/* An object's settings as JSON, from which show, save and the diff are all made. */
#ifndef QLB_TOOLS_SETTINGS_H
#define QLB_TOOLS_SETTINGS_H

#include "common/model/config.h"
#include "json.h"

enum selection {
	ALL_SETTINGS,
	COMPARED_SETTINGS,	/* all that a file can hold */
	OWN_SETTINGS,		/* without the defaults */
	SAVED_SETTINGS,		/* and only what a file can hold */
};

struct json_object *settings_json(const struct setting *table, const void *object,
				  enum selection selection);

/* All of them, and the key's fingerprint if there is a key. */
struct json_object *layout_with_key_json(const struct layout *layout);

/* What a file needs to say of it. */
struct json_object *saved_layout_json(const struct layout *layout);

/* Adds the member "traits", if they are known. */
void json_put_traits(struct json_object *object, const struct traits *traits);

/* For scripts, which know "fast-path" as a boolean. The file's word for it is in this field. */
#define FAST_PATH_SETTING "fast-path-setting"
struct json_object *service_settings_json(const struct service *service, enum selection selection);

#endif
