// SPDX-License-Identifier: GPL-2.0-only
/* Finding a service's backend by its name. */

#include <linux/bsearch.h>

#include "service.h"

static int compare_name(const void *name, const void *backend)
{
	return strcmp(name, ((const struct qlb_backend *)backend)->name);
}

struct qlb_backend *qlb_backend_by_name(const struct qlb_service *service, const char *name)
{
	if (!service)
		return NULL;
	return bsearch(name, service->backends, service->backend_count, sizeof(*service->backends),
		       compare_name);
}
