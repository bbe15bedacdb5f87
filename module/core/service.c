// SPDX-License-Identifier: GPL-2.0-only
/* Questions about a service's backends. */

#include <linux/bsearch.h>

#include "service.h"

bool qlb_backend_is_askable(const struct qlb_service *service, const struct qlb_backend *backend)
{
	return backend->set.state != QLB_STATE_DISABLED &&
	       !(backend->set.id_count && service->view.layout_count);
}

bool qlb_is_in_range(const struct qlb_service *service, const struct qlb_endpoint *dst)
{
	const struct qlb_endpoint *listener;

	if (!service->has_ranges)
		return false;

	listener = qlb_listener_at(&service->set, dst);
	return listener && qlb_last_port(&service->set, listener);
}

struct qlb_endpoint qlb_destination(const struct qlb_service *service,
				    const struct qlb_backend *backend, const struct qlb_endpoint *dst)
{
	return qlb_is_in_range(service, dst) ? qlb_backend_endpoint_in_range(&backend->set, dst) :
					       qlb_backend_endpoint(&backend->set, dst);
}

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
