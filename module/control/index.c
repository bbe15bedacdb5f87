// SPDX-License-Identifier: GPL-2.0-only
/* Builds the tables in which a packet finds a service's backends. */

#include <linux/slab.h>

#include "commit.h"

#define PLACES_PER_ID	4
#define PLACES_MIN	16U

static void take_slot(struct qlb_service *service, struct qlb_backend *backend, unsigned int slot)
{
	backend->ref = ++service->record->last_serial << QLB_SLOT_BITS | slot;
	service->backend_by_slot[slot] = backend;
}

/* A backend keeps its slot and so its zone, and its reference until it is disabled. */
static int assign_slots(const struct qlb_config *config, struct qlb_service *service,
			const struct qlb_service *running)
{
	unsigned int room = max(service->backend_count, running ? running->slot_count : 0);
	const struct qlb_backend *old;
	struct qlb_backend *backend;
	unsigned int free = 0;

	if (service->set.mode == QLB_MODE_NAT)
		room = min(room, qlb_config_zone_count(config));
	service->backend_by_slot = kvcalloc(room, sizeof(backend), GFP_KERNEL);
	if (!service->backend_by_slot)
		return -ENOMEM;

	service->slot_count = room;
	qlb_for_each_backend(backend, service) {
		old = qlb_service_find(running, backend->name);
		if (!old || qlb_backend_slot(old) >= room)
			continue;
		take_slot(service, backend, qlb_backend_slot(old));
		if (backend->set.state != QLB_STATE_DISABLED)
			backend->ref = old->ref;
	}
	qlb_for_each_backend(backend, service) {
		if (backend->ref)
			continue;
		while (service->backend_by_slot[free])
			free++;
		take_slot(service, backend, free);
	}
	return 0;
}

static int list_owners(struct genl_info *info, struct qlb_service *service, bool disabled_too)
{
	const struct qlb_backend *backend;
	struct qlb_owner *owner;
	unsigned int i;

	memset(service->owners, 0, (service->owner_mask + 1) * sizeof(*owner));
	qlb_for_each_backend(backend, service) {
		if (backend->set.state == QLB_STATE_DISABLED && !disabled_too)
			continue;

		for (i = 0; i < backend->set.id_count; i++) {
			owner = qlb_service_owner(service, &backend->set.ids[i]);
			if (owner->backend)
				return qlb_refuse(info, -EEXIST, "duplicate server ID", service,
						  backend, .server_id = &owner->id,
						  .other_backend = owner->backend);
			*owner = (struct qlb_owner){ backend->set.ids[i], backend };
		}
		cond_resched();
	}
	return 0;
}

static int index_server_ids(struct genl_info *info, struct qlb_service *service)
{
	const struct qlb_backend *backend;
	unsigned int count = 0, bits;

	qlb_for_each_backend(backend, service)
		count += backend->set.id_count;

	bits = order_base_2(max(count * PLACES_PER_ID, PLACES_MIN));
	service->owner_shift = 64 - bits;
	service->owner_mask = BIT(bits) - 1;
	service->owners = kvmalloc_array(BIT(bits), sizeof(*service->owners), GFP_KERNEL);
	if (!service->owners)
		return -ENOMEM;

	/* A disabled backend's IDs route nothing, but are still taken. */
	return list_owners(info, service, true) ?: list_owners(info, service, false);
}

static void list_tcp_backends(struct qlb_service *service, const struct qlb_endpoint *listener)
{
	const struct qlb_backend *backend;
	struct qlb_endpoint key;
	struct qlb_match *match;

	qlb_for_each_backend(backend, service) {
		if (backend->set.state == QLB_STATE_DISABLED)
			continue;
		key = qlb_backend_endpoint(backend, listener);
		match = qlb_matcher_add(&service->tcp_backends, &key);
		match->roles = QLB_ROLE_TRACKED;
		match->backend = backend;
	}
}

/* A TCP connection's entry names its backend by address alone. */
static int index_tcp_backends(struct qlb_service *service)
{
	const struct qlb_endpoint *ipv4 = qlb_service_listener(service, false, IPPROTO_TCP);
	const struct qlb_endpoint *ipv6 = qlb_service_listener(service, true, IPPROTO_TCP);

	if (!qlb_service_tracks(service, IPPROTO_TCP) || (!ipv4 && !ipv6))
		return 0;
	if (qlb_matcher_init(&service->tcp_backends, QLB_FAMILIES * service->backend_count))
		return -ENOMEM;

	if (ipv4)
		list_tcp_backends(service, ipv4);
	if (ipv6)
		list_tcp_backends(service, ipv6);
	return 0;
}

int qlb_index_service(struct genl_info *info, const struct qlb_config *config,
		      struct qlb_service *service, const struct qlb_service *running)
{
	return assign_slots(config, service, running) ?: index_server_ids(info, service) ?:
	       index_tcp_backends(service);
}
