/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_TOOLS_SETTINGS_H
#define QLB_TOOLS_SETTINGS_H

#include "common/model/config.h"
#include "json.h"

/* An object's own settings under the file's keys, defaults included. */
struct json_object *config_settings(const struct config *config);
struct json_object *service_settings(const struct service *service);
struct json_object *layout_settings(const struct layout *layout);
struct json_object *backend_settings(const struct backend *backend);

/* The same without the defaults. */
struct json_object *config_own_settings(const struct config *config);
struct json_object *service_own_settings(const struct service *service);
struct json_object *layout_own_settings(const struct layout *layout);
struct json_object *backend_own_settings(const struct backend *backend);

/* Adds the key's fingerprint, which is no setting, if there is a key. */
void put_fingerprint(struct json_object *object, const struct layout *layout);

#endif
