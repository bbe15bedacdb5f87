// SPDX-License-Identifier: GPL-2.0-only
/* Questions about a namespace's configuration. */

#include <linux/bsearch.h>

#include "config.h"

unsigned int qlb_zone_count(const struct qlb_config *config)
{
	return config->zone_max - config->zone_min + 1;
}

const struct qlb_backend *qlb_backend_at(const struct qlb_config *config,
					 const struct qlb_endpoint *listener,
					 const struct qlb_endpoint *server,
					 const struct qlb_service **service)
{
	const struct qlb_match *match =
		qlb_matcher_find(&config->matcher, listener, QLB_ROLE_LISTENER);
	struct qlb_endpoint key = *server;

	*service = match ? match->service : NULL;
	if (!match || !qlb_mode_uses_conntrack(match->service->set.mode, listener->protocol))
		return NULL;

	if (unlikely(match->roles & QLB_ROLE_RANGE) && server->port == listener->port)
		key.port = 0;
	match = qlb_matcher_find(&match->service->servers, &key, QLB_ROLE_TRACKED);
	return match ? match->backend : NULL;
}

static int compare_service_name(const void *name, const void *element)
{
	const struct qlb_service *const *service = element;

	return strcmp(name, (*service)->name);
}

struct qlb_service *qlb_service_by_name(const struct qlb_config *config, const char *name)
{
	struct qlb_service **found = bsearch(name, config->services, config->service_count,
					     sizeof(*config->services), compare_service_name);

	return found ? *found : NULL;
}
