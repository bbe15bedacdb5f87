// SPDX-License-Identifier: GPL-2.0-only
/* Building the tables in which a packet finds one of a service's backends. */

#include <linux/slab.h>

#include "lookups.h"

#define PLACES_PER_ID	4
#define PLACES_MIN	16U

static void give_number(struct qlb_service *service, struct qlb_backend *backend, u16 number)
{
	static atomic64_t last_serial;

	backend->ref = (u64)atomic64_inc_return(&last_serial) << QLB_BACKEND_NUMBER_BITS | number;
	service->backend_by_number[number] = backend;
}

/* A backend keeps its number, and its reference until it is disabled. */
static int number_backends(struct qlb_service *service, const struct qlb_service *running)
{
	unsigned int room = max(service->backend_count, running ? running->number_count : 0);
	const struct qlb_backend *old;
	struct qlb_backend *backend;
	unsigned int free = 0;

	service->backend_by_number = kvcalloc(room, sizeof(backend), GFP_KERNEL);
	if (!service->backend_by_number)
		return -ENOMEM;

	service->number_count = room;
	qlb_for_each_backend(backend, service) {
		old = backend->predecessor;
		if (!old)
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

/*
 * In nat mode a backend keeps its zone, unless that has been taken away. Its pins stay either way.
 */
static int assign_zones(struct qlb_service *service, unsigned int zone_count)
{
	struct qlb_backend *backend;
	unsigned long *taken;
	unsigned int free = 0;

	if (service->set.mode != QLB_MODE_NAT) {
		qlb_for_each_backend(backend, service)
			backend->zone_offset = qlb_backend_number(backend);
		return 0;
	}
	taken = bitmap_zalloc(zone_count, GFP_KERNEL);
	if (!taken)
		return -ENOMEM;

	qlb_for_each_backend(backend, service) {
		backend->zone_offset = backend->predecessor ?
				       backend->predecessor->zone_offset : U16_MAX;
		if (backend->zone_offset < zone_count)
			__set_bit(backend->zone_offset, taken);
	}
	qlb_for_each_backend(backend, service) {
		if (backend->zone_offset >= zone_count) {
			free = find_next_zero_bit(taken, zone_count, free);
			backend->zone_offset = free++;
		}
		service->zones_needed = max(service->zones_needed, backend->zone_offset + 1U);
	}
	bitmap_free(taken);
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
			*qlb_id_bucket(service, &backend->set.ids[i]) =
				(struct qlb_id_bucket){ backend->set.ids[i], backend };
		cond_resched();
	}
	return 0;
}

static void list_server(struct qlb_service *service, const struct qlb_backend *backend,
			const struct qlb_endpoint *key)
{
	struct qlb_match *match = qlb_matcher_add(&service->servers, key);

	match->roles = QLB_ROLE_TRACKED;
	match->backend = backend;
}

/* For the ranges' sake, each is listed without a port too. */
static void list_servers(struct qlb_service *service, const struct qlb_endpoint *listener)
{
	const struct qlb_backend *backend;
	struct qlb_endpoint key;

	qlb_for_each_backend(backend, service) {
		if (backend->set.state == QLB_STATE_DISABLED)
			continue;
		key = qlb_backend_endpoint(&backend->set, listener);
		list_server(service, backend, &key);
		key.port = 0;
		if (service->has_ranges)
			list_server(service, backend, &key);
	}
}

/* A translation names its backend by address alone, and so outlives any renaming. */
static int index_servers(struct qlb_service *service)
{
	const struct qlb_endpoint *listeners[2 * QLB_FAMILIES];
	unsigned int kind, count = 0;

	for (kind = 0; kind < ARRAY_SIZE(listeners); kind++) {
		u8 protocol = kind / QLB_FAMILIES ? IPPROTO_TCP : IPPROTO_UDP;

		listeners[count] = qlb_first_listener(&service->set, kind % QLB_FAMILIES, protocol);
		count += listeners[count] && qlb_mode_uses_conntrack(service->set.mode, protocol);
	}
	if (count &&
	    qlb_matcher_init(&service->servers,
			     count * service->backend_count << service->has_ranges))
		return -ENOMEM;

	while (count--)
		list_servers(service, listeners[count]);
	return 0;
}

int qlb_build_lookups(struct qlb_service *service, const struct qlb_service *running,
		      unsigned int zone_count)
{
	const struct qlb_backend *backend;

	qlb_for_each_backend(backend, service)
		service->has_stock_backend |= qlb_backend_is_askable(service, backend);
	return number_backends(service, running) ?: assign_zones(service, zone_count) ?:
	       index_server_ids(service) ?: index_servers(service);
}
