// SPDX-License-Identifier: GPL-2.0-only
/* Building the tables in which a packet finds one of a service's backends. */

#include <linux/slab.h>

#include "lookups.h"

#define PLACES_PER_ID	4
#define PLACES_MIN	16U

static void give_number(struct qlb_service *service, struct qlb_backend *backend, u16 number)
{
	backend->ref = ++service->record->last_serial << QLB_BACKEND_NUMBER_BITS | number;
	service->backend_by_number[number] = backend;
}

/* A backend keeps its number and so its zone, and its reference until it is disabled. */
static int number_backends(struct qlb_service *service, const struct qlb_service *running,
			   unsigned int zone_count)
{
	unsigned int room = max(service->backend_count, running ? running->number_count : 0);
	const struct qlb_backend *old;
	struct qlb_backend *backend;
	unsigned int free = 0;

	if (service->set.mode == QLB_MODE_NAT)
		room = min(room, zone_count);
	service->backend_by_number = kvcalloc(room, sizeof(backend), GFP_KERNEL);
	if (!service->backend_by_number)
		return -ENOMEM;

	service->number_count = room;
	qlb_for_each_backend(backend, service) {
		old = backend->predecessor;
		if (!old || qlb_backend_number(old) >= room)
			continue;
		give_number(service, backend, qlb_backend_number(old));
		if (backend->set.state != QLB_STATE_DISABLED)
			backend->ref = old->ref;
	}
	qlb_for_each_backend(backend, service) {
		if (backend->ref)
			continue;
		while (service->backend_by_number[free])
			free++;
		give_number(service, backend, free);
	}
	return 0;
}

static int index_server_ids(struct qlb_service *service)
{
	const struct qlb_backend *backend;
	unsigned int i, count = 0, bits;

	qlb_for_each_backend(backend, service)
		count += backend->set.id_count;

	bits = order_base_2(max(count * PLACES_PER_ID, PLACES_MIN));
	service->id_shift = 64 - bits;
	service->id_mask = BIT(bits) - 1;
	service->ids = kvcalloc(BIT(bits), sizeof(*service->ids), GFP_KERNEL);
	if (!service->ids)
		return -ENOMEM;

	qlb_for_each_backend(backend, service) {
		if (backend->set.state == QLB_STATE_DISABLED)
			continue;
		for (i = 0; i < backend->set.id_count; i++)
			*qlb_id_place(service, &backend->set.ids[i]) =
				(struct qlb_id_place){ backend->set.ids[i], backend };
		cond_resched();
	}
	return 0;
}

static void list_tcp_backend(struct qlb_service *service, const struct qlb_backend *backend,
			     const struct qlb_endpoint *key)
{
	struct qlb_match *match = qlb_matcher_add(&service->tcp_backends, key);

	match->roles = QLB_ROLE_TRACKED;
	match->backend = backend;
}

/* For the ranges' sake, each is listed without a port too. */
static void list_tcp_backends(struct qlb_service *service, const struct qlb_endpoint *listener)
{
	const struct qlb_backend *backend;
	struct qlb_endpoint key;

	qlb_for_each_backend(backend, service) {
		if (backend->set.state == QLB_STATE_DISABLED)
			continue;
		key = qlb_backend_endpoint(&backend->set, listener);
		list_tcp_backend(service, backend, &key);
		key.port = 0;
		if (service->has_ranges)
			list_tcp_backend(service, backend, &key);
	}
}

/* A TCP connection's entry names its backend by address alone. */
static int index_tcp_backends(struct qlb_service *service)
{
	const struct qlb_endpoint *ipv4 = qlb_first_listener(&service->set, false, IPPROTO_TCP);
	const struct qlb_endpoint *ipv6 = qlb_first_listener(&service->set, true, IPPROTO_TCP);

	if (!qlb_mode_uses_conntrack(service->set.mode, IPPROTO_TCP) || (!ipv4 && !ipv6))
		return 0;
	if (qlb_matcher_init(&service->tcp_backends,
			     QLB_FAMILIES * service->backend_count << service->has_ranges))
		return -ENOMEM;

	if (ipv4)
		list_tcp_backends(service, ipv4);
	if (ipv6)
		list_tcp_backends(service, ipv6);
	return 0;
}

/* A pool that is too large for a search has none. */
static int list_askable(struct qlb_service *service)
{
	const struct qlb_backend *backend;
	unsigned int count = 0;

	if (!qlb_mode_searches(service->set.mode, service->set.owner_search))
		return 0;

	qlb_for_each_backend(backend, service)
		count += qlb_backend_is_askable(service, backend);
	if (!count || count > QLB_SEARCH_POOL_MAX)
		return 0;

	service->askable = kcalloc(count, sizeof(backend), GFP_KERNEL);
	if (!service->askable)
		return -ENOMEM;

	qlb_for_each_backend(backend, service)
		if (qlb_backend_is_askable(service, backend))
			service->askable[service->askable_count++] = backend;
	return 0;
}

int qlb_build_lookups(struct qlb_service *service, const struct qlb_service *running,
		      unsigned int zone_count)
{
	return number_backends(service, running, zone_count) ?: index_server_ids(service) ?:
	       index_tcp_backends(service) ?: list_askable(service);
}
