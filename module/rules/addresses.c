// SPDX-License-Identifier: GPL-2.0-only
/*
 * The rules between services. A packet is recognised by its endpoints alone, so
 * each endpoint must mean one thing to qlb in the whole namespace.
 */

#include "holders.h"
#include "rules.h"

/* What an endpoint is used as. The last three say who translates a backend's replies. */
enum use {
	UNUSED,
	LISTENER,
	CONNTRACK_BACKEND,
	STATELESS_BACKEND,
	HANDOFF_BACKEND,
};

static const char backend_is_listener[] = "a backend's address cannot be a listener";

static int hold_listeners(struct qlb_holders *table, const struct qlb_service_view *service,
			  struct qlb_refusal *refusal)
{
	const struct qlb_endpoint *listener;
	struct qlb_holder *holder;

	qlb_for_each_listener(listener, service->set) {
		holder = qlb_holder_of(table, listener, sizeof(*listener));
		if (holder->use)
			return qlb_refuse(refusal, -EADDRINUSE, "duplicate listener",
					  .service = service->name, .address = listener,
					  .other_service = holder->service);
		holder->use = LISTENER;
		holder->service = service->name;
	}
	return 0;
}

static enum use use_of(u8 mode, u8 protocol)
{
	if (qlb_mode_uses_conntrack(mode, protocol))
		return CONNTRACK_BACKEND;
	return mode == QLB_MODE_HANDOFF ? HANDOFF_BACKEND : STATELESS_BACKEND;
}

static const char *clash_fault(const struct qlb_holder *holder, const char *service, enum use use,
			       bool one_listener)
{
	if (holder->use == LISTENER)
		return backend_is_listener;
	if ((use == STATELESS_BACKEND || holder->use == STATELESS_BACKEND) &&
	    (!one_listener || (holder->use && holder->service != service)))
		return "in stateless-nat mode a backend address serves one listener, since a reply must tell which";
	if (holder->use && holder->use != use)
		return "a backend address cannot serve both nat and handoff mode";
	return NULL;
}

/* Holds the endpoints from which the backends answer one family and protocol. */
static int hold_backends(struct qlb_holders *table, const struct qlb_service_view *service,
			 bool v6, u8 protocol, struct qlb_refusal *refusal)
{
	const struct qlb_endpoint *listener = qlb_first_listener(service->set, v6, protocol);
	bool one_listener = qlb_only_listener(service->set, v6, protocol);
	enum use use = use_of(service->set->mode, protocol);
	unsigned int i;

	for (i = 0; listener && i < service->backend_count; i++) {
		const struct qlb_backend_view *backend = &service->backends[i];
		struct qlb_endpoint address = qlb_backend_endpoint(backend->set, listener);
		struct qlb_holder *holder = qlb_holder_of(table, &address, sizeof(address));
		const char *fault = clash_fault(holder, service->name, use, one_listener);

		if (fault)
			return qlb_refuse(refusal, -EADDRINUSE, fault, .service = service->name,
					  .backend = backend->name, .address = &address,
					  .other_service = holder->service,
					  .other_backend = holder->backend);
		if (!holder->use) {
			holder->use = use;
			holder->service = service->name;
			holder->backend = backend->name;
		}
	}
	return 0;
}

/* qlb would balance its own wrapped packets again. */
static int refuse_gue_to_listener(struct qlb_holders *table, const struct qlb_service_view *service,
				  bool v6, struct qlb_refusal *refusal)
{
	unsigned int i;

	for (i = 0; i < service->backend_count; i++) {
		struct qlb_endpoint end = service->backends[i].set->address[v6];
		const struct qlb_holder *holder;

		if (!end.family)
			continue;

		end.port = qlb_gue_port(&end);
		holder = qlb_holder_of(table, &end, sizeof(end));
		if (holder->use == LISTENER)
			return qlb_refuse(refusal, -EADDRINUSE, backend_is_listener,
					  .service = service->name,
					  .backend = service->backends[i].name, .address = &end,
					  .other_service = holder->service);
	}
	return 0;
}

static int hold_service(struct qlb_holders *table, const struct qlb_service_view *service,
			struct qlb_refusal *refusal)
{
	if (service->set->mode == QLB_MODE_GUE)
		return refuse_gue_to_listener(table, service, false, refusal) ?:
		       refuse_gue_to_listener(table, service, true, refusal);
	if (qlb_mode_is_dsr(service->set->mode))
		return 0;
	return hold_backends(table, service, false, IPPROTO_UDP, refusal) ?:
	       hold_backends(table, service, true, IPPROTO_UDP, refusal) ?:
	       hold_backends(table, service, false, IPPROTO_TCP, refusal) ?:
	       hold_backends(table, service, true, IPPROTO_TCP, refusal);
}

/* A backend has an endpoint for each kind of listener, or one for each end of a tunnel. */
static size_t most_endpoints(const struct qlb_service_view *service)
{
	size_t each = service->set->listener_count > 2 ? 2 * QLB_FAMILIES : QLB_FAMILIES;

	return service->set->listener_count + each * service->backend_count;
}

int qlb_validate_addresses(const struct qlb_service_view *const *services, unsigned int count,
			   struct qlb_refusal *refusal)
{
	struct qlb_holders table;
	size_t capacity = 0;
	unsigned int i;
	int err;

	for (i = 0; i < count; i++)
		capacity += most_endpoints(services[i]);

	err = qlb_holders_init(&table, capacity) ? 0 : -ENOMEM;
	for (i = 0; !err && i < count; i++)
		err = hold_listeners(&table, services[i], refusal);
	for (i = 0; !err && i < count; i++)
		err = hold_service(&table, services[i], refusal);
	qlb_holders_destroy(&table);
	return err;
}
