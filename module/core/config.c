// SPDX-License-Identifier: GPL-2.0-only
/* The set of a namespace's services. Configurations share the versions that they agree on. */

#include <linux/slab.h>

#include "config.h"

/* A configuration to edit, with the services of @base if that is not NULL. */
struct qlb_config *qlb_config_new(const struct qlb_config *base)
{
	struct qlb_config *config = kzalloc(sizeof(*config), GFP_KERNEL);
	unsigned int i;

	if (!config)
		return NULL;

	config->services = kvcalloc(QLB_SERVICES_MAX, sizeof(*config->services), GFP_KERNEL);
	if (!config->services) {
		kfree(config);
		return NULL;
	}
	config->zone_min = base ? base->zone_min : QLB_DEFAULT_ZONE_MIN;
	config->zone_max = base ? base->zone_max : QLB_DEFAULT_ZONE_MAX;
	if (base) {
		config->backend_count = base->backend_count;
		config->service_count = base->service_count;
		for (i = 0; i < base->service_count; i++)
			config->services[i] = qlb_service_get(base->services[i]);
	}
	return config;
}

void qlb_config_free(struct qlb_config *config)
{
	unsigned int i;

	if (!config)
		return;

	for (i = 0; i < config->service_count; i++)
		qlb_service_put(config->services[i]);
	qlb_matcher_destroy(&config->matcher);
	kvfree(config->services);
	kfree(config);
}

/* Sets @at to where @name is, or else to where it belongs. */
static bool search(const struct qlb_config *config, const char *name, unsigned int *at)
{
	unsigned int low = 0, high = config->service_count;

	while (low < high) {
		int order;

		*at = (low + high) / 2;
		order = strcmp(name, config->services[*at]->name);
		if (!order)
			return true;
		if (order < 0)
			high = *at;
		else
			low = *at + 1;
	}
	*at = low;
	return false;
}

struct qlb_service *qlb_config_find(const struct qlb_config *config, const char *name)
{
	unsigned int at;

	return search(config, name, &at) ? config->services[at] : NULL;
}

/* The caller has checked that the name is new and that there is room. */
struct qlb_service *qlb_config_add(struct qlb_config *config, const char *name)
{
	struct qlb_service *service = qlb_service_new(name);
	unsigned int at;

	if (!service)
		return ERR_PTR(-ENOMEM);

	search(config, name, &at);
	memmove(&config->services[at + 1], &config->services[at],
		(config->service_count++ - at) * sizeof(service));
	config->services[at] = service;
	return service;
}

/* The service as a version that only @config holds. */
struct qlb_service *qlb_config_edit(struct qlb_config *config, const char *name)
{
	struct qlb_service *copy;
	unsigned int at;

	if (!search(config, name, &at))
		return ERR_PTR(-ENOENT);
	if (!qlb_service_is_committed(config->services[at]))
		return config->services[at];

	copy = qlb_service_copy(config->services[at]);
	if (!copy)
		return ERR_PTR(-ENOMEM);

	qlb_service_put(config->services[at]);
	config->services[at] = copy;
	return copy;
}

void qlb_config_remove(struct qlb_config *config, const char *name)
{
	unsigned int at;

	if (!search(config, name, &at))
		return;

	config->backend_count -= config->services[at]->backend_count;
	qlb_service_put(config->services[at]);
	memmove(&config->services[at], &config->services[at + 1],
		(--config->service_count - at) * sizeof(*config->services));
}
