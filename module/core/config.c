// SPDX-License-Identifier: GPL-2.0-only
/* Questions about a namespace's configuration. */

#include <linux/bsearch.h>

#include "config.h"

unsigned int qlb_zone_count(const struct qlb_config *config)
{
	return config->zone_max - config->zone_min + 1;
}

static int compare_name(const void *name, const void *element)
{
	const struct qlb_service *const *service = element;

	return strcmp(name, (*service)->name);
}

struct qlb_service *qlb_service_by_name(const struct qlb_config *config, const char *name)
{
	struct qlb_service **found = bsearch(name, config->services, config->service_count,
					     sizeof(*config->services), compare_name);

	return found ? *found : NULL;
}
