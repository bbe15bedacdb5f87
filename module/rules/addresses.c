// SPDX-License-Identifier: GPL-2.0-only
/*
 * The rules between services. A packet is recognised by its endpoints alone, so
 * each endpoint must mean one thing to qlb in the whole namespace.
 */

#include "environment.h"
#include "holders.h"
#include "rules.h"
#include "spans.h"

/* What an endpoint is used as. The last three say who translates a backend's replies. */
enum use {
	UNUSED,
	LISTENER,
	CONNTRACK_BACKEND,
	STATELESS_BACKEND,
	HANDOFF_BACKEND,
};

/* Who holds each single endpoint, and each range of ports. */
struct holdings {
	struct qlb_holders singles;
	struct qlb_spans ranges;
	struct qlb_holder *range_holders;
};

static const char backend_is_listener[] = "a backend's address cannot be a listener";
static const char listeners_overlap[] = "the listener overlaps another's range of ports";

/* The holder of a range that has @endpoint, or else that of the endpoint itself. */
static struct qlb_holder *holder_at(struct holdings *table, const struct qlb_endpoint *endpoint)
{
	const struct qlb_span *range = qlb_span_at(&table->ranges, endpoint);

	return range ? range->object : qlb_holder_of(&table->singles, endpoint, sizeof(*endpoint));
}

static int hold_listeners(struct holdings *table, const struct qlb_service_view *service,
			  struct qlb_refusal *refusal)
{
	const struct qlb_endpoint *listener;
	struct qlb_holder *holder;

	qlb_for_each_listener(listener, service->set) {
		if (qlb_last_port(service->set, listener))
			continue;

		holder = holder_at(table, listener);
		if (holder->use)
			return qlb_refuse(refusal, -EADDRINUSE,
					  holder->backend ? backend_is_listener :
					  qlb_span_at(&table->ranges, listener) ?
					  listeners_overlap : "duplicate listener",
					  .service = service->name, .address = listener,
					  .other_service = holder->service,
					  .other_backend = holder->backend);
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
static int hold_backends(struct holdings *table, const struct qlb_service_view *service,
			 bool v6, u8 protocol, struct qlb_refusal *refusal)
{
	const struct qlb_endpoint *listener = qlb_single_port_listener(service->set, v6, protocol);
	bool one_listener = qlb_only_listener(service->set, v6, protocol);
	enum use use = use_of(service->set->mode, protocol);
	unsigned int i;

	for (i = 0; listener && i < service->backend_count; i++) {
		const struct qlb_backend_view *backend = &service->backends[i];
		struct qlb_endpoint address = qlb_backend_endpoint(backend->set, listener);
		struct qlb_holder *holder = holder_at(table, &address);
		const char *fault = clash_fault(holder, service->name, use,
						one_listener &&
						!qlb_span_at(&table->ranges, &address));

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
static int refuse_gue_to_listener(struct holdings *table, const struct qlb_service_view *service,
				  bool v6, struct qlb_refusal *refusal)
{
	unsigned int i;

	for (i = 0; i < service->backend_count; i++) {
		struct qlb_endpoint end = service->backends[i].set->address[v6];
		const struct qlb_holder *holder;

		if (!end.family)
			continue;

		end.port = qlb_gue_port(&end);
		holder = holder_at(table, &end);
		if (holder->use == LISTENER)
			return qlb_refuse(refusal, -EADDRINUSE, backend_is_listener,
					  .service = service->name,
					  .backend = service->backends[i].name, .address = &end,
					  .other_service = holder->service);
	}
	return 0;
}

static int hold_service(struct holdings *table, const struct qlb_service_view *service,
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

/* A range is the listener's, and in the modes that rewrite it is each backend's too. */
static size_t count_ranges(const struct qlb_service_view *service)
{
	const struct qlb_endpoint *listener;
	size_t count = 0;

	qlb_for_each_listener(listener, service->set)
		count += !!qlb_last_port(service->set, listener);
	return qlb_mode_is_dsr(service->set->mode) ? count : count * (1 + service->backend_count);
}

static void hold_range(struct holdings *table, const struct qlb_endpoint *first, u16 last,
		       struct qlb_holder holder)
{
	struct qlb_holder *place = &table->range_holders[table->ranges.count];

	*place = holder;
	qlb_spans_add(&table->ranges, first, last, place);
}

static void hold_ranges(struct holdings *table, const struct qlb_service_view *service)
{
	const struct qlb_endpoint *listener;
	u8 mode = service->set->mode;
	struct qlb_endpoint first;
	unsigned int i;

	qlb_for_each_listener(listener, service->set) {
		struct qlb_holder holder = { .use = LISTENER, .service = service->name };
		u16 last = qlb_last_port(service->set, listener);

		if (!last)
			continue;

		hold_range(table, listener, last, holder);
		holder.use = use_of(mode, listener->protocol);
		for (i = 0; !qlb_mode_is_dsr(mode) && i < service->backend_count; i++) {
			holder.backend = service->backends[i].name;
			first = qlb_backend_endpoint_in_range(service->backends[i].set, listener);
			hold_range(table, &first, last, holder);
		}
	}
}

static const char *overlap_fault(const struct qlb_holder *earlier, const struct qlb_holder *later)
{
	if (later->use == LISTENER)
		return earlier->use == LISTENER ? listeners_overlap : backend_is_listener;
	return clash_fault(earlier, later->service, later->use, false);
}

/* Ranges that may overlap have the same use, so it is enough to compare each with one other. */
static int refuse_overlaps(const struct qlb_spans *ranges, struct qlb_refusal *refusal)
{
	const struct qlb_holder *earlier, *later;
	const struct qlb_span *span, *other;
	const char *fault;

	for (span = ranges->list; span < ranges->list + ranges->count; span++) {
		other = qlb_span_overlapped(ranges, span);
		if (!other)
			continue;

		earlier = other->object < span->object ? other->object : span->object;
		later = other->object < span->object ? span->object : other->object;
		fault = overlap_fault(earlier, later);
		if (fault)
			return qlb_refuse(refusal, -EADDRINUSE, fault, .service = later->service,
					  .backend = later->backend, .address = &span->first,
					  .other_service = earlier->service,
					  .other_backend = earlier->backend);
	}
	return 0;
}

static int hold_all(struct holdings *table, const struct qlb_service_view *const *services,
		    unsigned int count, struct qlb_refusal *refusal)
{
	unsigned int i;
	int err;

	for (i = 0; i < count; i++)
		hold_ranges(table, services[i]);
	qlb_spans_sort(&table->ranges);

	err = refuse_overlaps(&table->ranges, refusal);
	for (i = 0; !err && i < count; i++)
		err = hold_listeners(table, services[i], refusal);
	for (i = 0; !err && i < count; i++)
		err = hold_service(table, services[i], refusal);
	return err;
}

int qlb_validate_addresses(const struct qlb_service_view *const *services, unsigned int count,
			   struct qlb_refusal *refusal)
{
	size_t singles = 0, ranges = 0;
	struct holdings table = {};
	int err = -ENOMEM;
	unsigned int i;

	for (i = 0; i < count; i++) {
		singles += most_endpoints(services[i]);
		ranges += count_ranges(services[i]);
		if (ranges > QLB_SPANS_MAX)
			return qlb_refuse(refusal, -ENOSPC,
					  "at most 131072 ranges of ports, with a listener's counted for each backend too",
					  .service = services[i]->name);
	}

	table.range_holders = allocate(ranges + 1, sizeof(*table.range_holders));
	if (table.range_holders && qlb_spans_init(&table.ranges, ranges) &&
	    qlb_holders_init(&table.singles, singles))
		err = hold_all(&table, services, count, refusal);
	qlb_holders_destroy(&table.singles);
	qlb_spans_destroy(&table.ranges);
	kvfree(table.range_holders);
	return err;
}
