// SPDX-License-Identifier: GPL-2.0-only
/* Questions about a service and its backends. */

#include <linux/bsearch.h>

#include "service.h"

bool qlb_backend_is_open(const struct qlb_backend *backend)
{
	return backend->set.state == QLB_STATE_ACTIVE && backend->set.weight;
}

bool qlb_backend_is_unhealthy(const struct qlb_backend *backend)
{
	return READ_ONCE(backend->verdict.health) == QLB_HEALTH_UNHEALTHY;
}

int qlb_backend_cid_len(const struct qlb_backend *backend)
{
	const struct qlb_traits *traits = &backend->lasting->traits;

	/* The length is written first. */
	return smp_load_acquire(&traits->certainty) == QLB_UNSEEN ? -1 : READ_ONCE(traits->cid_len);
}

/* Zero if there has been none since the service was started. */
static unsigned long last_packet(const struct qlb_backend *backend)
{
	struct qlb_backend_traffic __percpu *traffic;
	unsigned long last = 0;
	int kind, cpu;

	for (kind = 0; kind < 2 * QLB_FAMILIES; kind++) {
		traffic = backend->cpu.traffic[kind / 2][kind % 2];
		if (traffic)
			for_each_possible_cpu(cpu)
				last = max(last, READ_ONCE(per_cpu_ptr(traffic, cpu)->last_sent));
	}
	return last;
}

bool qlb_backend_was_used(const struct qlb_backend *backend)
{
	return backend->lasting->used_earlier || last_packet(backend);
}

unsigned long qlb_backend_last_sent(const struct qlb_backend *backend)
{
	return last_packet(backend) ?: backend->lasting->idle_since;
}

bool qlb_backend_is_askable(const struct qlb_service *service, const struct qlb_backend *backend)
{
	u8 check = READ_ONCE(backend->verdict.cid_check);

	if (backend->set.state == QLB_STATE_DISABLED)
		return false;
	if (!backend->set.id_count || !service->view.layout_count)
		return true;
	/*
	 * qlbd's word outranks what the traffic has shown, since the server may have been mended
	 * since.
	 */
	return check == QLB_CID_CHECK_UNCHECKED ? READ_ONCE(backend->lasting->traits.undecoded) :
						  check != QLB_CID_CHECK_OK;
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
				    const struct qlb_backend *backend,
				    const struct qlb_endpoint *dst)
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
