// SPDX-License-Identifier: GPL-2.0-only
/* The rules within one service: its name, settings, layouts, addresses and server IDs. */

#include "holders.h"
#include "rules.h"

static bool is_name_character(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
	       strchr("_.-:@", c);
}

/* Such a name needs no quoting in a shell, a metric's label or a trace. */
const char *qlb_name_fault(const char *name)
{
	const char *end = name;

	while (*end && is_name_character(*end))
		end++;
	if (!*name || *name == '-' || *end)
		return "a name is made of letters, digits and _.-:@ and does not start with -";
	return end - name > QLB_NAME_MAX ? "a name has at most 63 characters" : NULL;
}

const char *qlb_zones_fault(u16 zone_min, u16 zone_max)
{
	if (!zone_min || zone_min > zone_max)
		return "conntrack-zones must be a range within 1-65535";
	return NULL;
}

const char *qlb_key_fault(const struct qlb_cid_layout *layout, size_t key_len)
{
	if (key_len == layout->key_len)
		return NULL;
	return layout->key_len == QLB_AES_KEY_LEN ? "the key must be 16 bytes long" :
						    "the key must be 32 bytes long";
}

const char *qlb_overlap_fault(const struct qlb_cid_layout *a, const struct qlb_cid_layout *b)
{
	if (a->slots & b->slots)
		return "it overlaps another layout: a CID's first byte must select only one";
	return NULL;
}

static const char *listener_fault(const struct qlb_service_settings *set,
				  const struct qlb_endpoint *listener)
{
	u16 last = qlb_last_port(set, listener);

	if (!listener->port)
		return "a listener needs a port";
	if (last && last < ntohs(listener->port))
		return "a range of ports cannot end before it begins";
	return qlb_address_fault(listener);
}

static const char *backend_address_fault(u8 mode, const struct qlb_endpoint *address)
{
	if (!address->port && !qlb_mode_is_dsr(mode))
		return "a backend's address needs a port in this mode";
	if (qlb_is_loopback(address) && mode != QLB_MODE_NAT)
		return "a loopback address needs mode nat";
	return qlb_address_fault(address);
}

static const char *reach_fault(const struct qlb_service_settings *service,
			       const struct qlb_backend_settings *set,
			       const struct qlb_endpoint *listener)
{
	u8 mode = service->mode;

	/* A client may migrate to any listener, so each must reach every backend. */
	if (!set->address[qlb_is_v6(listener)].family && !qlb_mode_is_tunnel(mode))
		return "the backend has no address in this listener's family";
	if (listener->protocol == IPPROTO_TCP && qlb_mode_is_dsr(mode) && set->tcp_port &&
	    set->tcp_port != listener->port && !qlb_last_port(service, listener))
		return "this mode does not change ports, so tcp-port must be the listener's";
	return NULL;
}

/* Points @address at the one that is at fault, if the fault lies in one. */
static const char *backend_fault(const struct qlb_service_settings *service,
				 const struct qlb_backend_settings *set,
				 const struct qlb_endpoint **address)
{
	const char *fault = NULL;
	int v6;

	*address = NULL;
	if (!set->address[0].family && !set->address[1].family)
		return "a backend needs an address";
	if (!set->id_count && service->unknown_id == QLB_UNKNOWN_ID_DROP)
		return "unknown-id: drop needs every backend to have a server-id";

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		*address = &set->address[v6];
		if (set->address[v6].family)
			fault = backend_address_fault(service->mode, *address);
		if (!fault && set->preferred[v6].family) {
			*address = &set->preferred[v6];
			fault = qlb_address_fault(*address);
		}
		if (fault)
			return fault;
	}
	qlb_for_each_listener(*address, service) {
		fault = reach_fault(service, set, *address);
		if (fault)
			return fault;
	}
	return NULL;
}

static const char *settings_fault(const struct qlb_service_view *service, unsigned int zone_count)
{
	const struct qlb_service_settings *set = service->set;

	if (!set->listener_count)
		return "a service needs a listener";
	if (set->mode == QLB_MODE_NAT && service->backend_count > zone_count)
		return "each backend needs a zone, and conntrack-zones has too few";
	if (set->owner_search == QLB_OWNER_SEARCH_ALWAYS && set->mode != QLB_MODE_NAT &&
	    set->mode != QLB_MODE_STATELESS_NAT)
		return "owner-search needs the backends' replies, which this mode never sees";
	if (set->source_nat && set->mode != QLB_MODE_NAT)
		return "source-nat needs mode nat";
	if (set->hide_rebinding && set->mode != QLB_MODE_NAT)
		return "hide-rebinding needs mode nat";
	if (set->placement == QLB_PLACEMENT_LEAST_CONNECTIONS && set->mode != QLB_MODE_NAT &&
	    (service->layout_count || (set->cid_length && !set->learn)))
		return "least-connections has nothing to count: outside mode nat, qlb keeps no record of flows with routable CIDs";
	if (set->source_count && !set->source_nat)
		return "source-nat has addresses, but is off";
	if (set->learn && !set->cid_length)
		return "learning needs the CID table's length";
	if (set->unknown_id == QLB_UNKNOWN_ID_DROP && !service->layout_count)
		return "unknown-id: drop needs a CID layout";
	if (*set->labels.discover_dns && *set->labels.discover_kubernetes)
		return "discover takes either dns or kubernetes";
	if ((*set->labels.discover_port || *set->labels.discover_tcp_port ||
	     set->labels.discover_server_id || set->labels.discover_type) && !qlb_discovers(set))
		return "discover needs a source: dns or kubernetes";
	return NULL;
}

static const char *source_fault(const struct qlb_service_settings *set,
				const struct qlb_endpoint *source)
{
	const struct qlb_endpoint *earlier;

	if (source->port)
		return "source-nat takes addresses without ports";
	if (qlb_is_loopback(source))
		return "source-nat cannot use a loopback address";
	for (earlier = set->sources; earlier < source; earlier++)
		if (!memcmp(earlier, source, sizeof(*source)))
			return "source-nat lists an address twice";
	return qlb_address_fault(source);
}

/* Points @address at the one that is at fault. */
static const char *sources_fault(const struct qlb_service_settings *set,
				 const struct qlb_endpoint **address)
{
	bool listed[QLB_FAMILIES] = {};
	const char *fault;

	qlb_for_each_source(*address, set) {
		fault = source_fault(set, *address);
		if (fault)
			return fault;
		listed[qlb_is_v6(*address)] = true;
	}
	qlb_for_each_listener(*address, set)
		if (set->source_count && !listed[qlb_is_v6(*address)])
			return "source-nat has no address in this listener's family";
	return NULL;
}

static int hold_ids(struct qlb_holders *ids, const char *service,
		    const struct qlb_backend_view *backend, struct qlb_refusal *refusal)
{
	const struct qlb_server_id *id;
	struct qlb_holder *holder;

	for (id = backend->set->ids; id < backend->set->ids + backend->set->id_count; id++) {
		holder = qlb_holder_of(ids, id, sizeof(*id));
		if (holder->backend)
			return qlb_refuse(refusal, -EEXIST, "duplicate server ID",
					  .service = service, .backend = backend->name,
					  .server_id = id, .other_backend = holder->backend);
		holder->backend = backend->name;
	}
	return 0;
}

/* A disabled backend's IDs route nothing, but are still taken. */
static int validate_ids(const struct qlb_service_view *service, struct qlb_refusal *refusal)
{
	unsigned int i, count = 0;
	struct qlb_holders ids;
	int err;

	for (i = 0; i < service->backend_count; i++)
		count += service->backends[i].set->id_count;

	err = qlb_holders_init(&ids, count) ? 0 : -ENOMEM;
	for (i = 0; !err && i < service->backend_count; i++)
		err = hold_ids(&ids, service->name, &service->backends[i], refusal);
	qlb_holders_destroy(&ids);
	return err;
}

static int hold_hosts(struct qlb_holders *hosts, const struct qlb_service_view *service, bool v6,
		      struct qlb_refusal *refusal)
{
	struct qlb_endpoint host;
	struct qlb_holder *holder;
	unsigned int i;

	for (i = 0; i < service->backend_count; i++) {
		host = service->backends[i].set->address[v6];
		host.port = 0;
		holder = qlb_holder_of(hosts, &host, sizeof(host));
		if (holder->backend)
			return qlb_refuse(refusal, -EADDRINUSE,
					  "a range keeps the port, so no two backends can share an address",
					  .service = service->name,
					  .backend = service->backends[i].name,
					  .address = &host, .other_backend = holder->backend);
		holder->backend = service->backends[i].name;
	}
	return 0;
}

static int validate_hosts(const struct qlb_service_view *service, struct qlb_refusal *refusal)
{
	const struct qlb_endpoint *listener;
	bool ranges[QLB_FAMILIES] = {};
	struct qlb_holders hosts;
	int v6, err;

	qlb_for_each_listener(listener, service->set)
		if (qlb_last_port(service->set, listener))
			ranges[qlb_is_v6(listener)] = true;
	if (qlb_mode_is_dsr(service->set->mode) || (!ranges[0] && !ranges[1]))
		return 0;

	err = qlb_holders_init(&hosts, QLB_FAMILIES * service->backend_count) ? 0 : -ENOMEM;
	for (v6 = 0; !err && v6 < QLB_FAMILIES; v6++)
		err = ranges[v6] ? hold_hosts(&hosts, service, v6, refusal) : 0;
	qlb_holders_destroy(&hosts);
	return err;
}

int qlb_validate_service(const struct qlb_service_view *service, unsigned int zone_count,
			 struct qlb_refusal *refusal)
{
	const char *fault = settings_fault(service, zone_count);
	const struct qlb_endpoint *address;
	unsigned int i;

	if (fault)
		return qlb_refuse(refusal, -EINVAL, fault, .service = service->name);

	qlb_for_each_listener(address, service->set) {
		fault = listener_fault(service->set, address);
		if (fault)
			return qlb_refuse(refusal, -EINVAL, fault, .service = service->name,
					  .address = address);
	}
	fault = sources_fault(service->set, &address);
	if (fault)
		return qlb_refuse(refusal, -EINVAL, fault, .service = service->name,
				  .address = address);

	for (i = 0; i < service->backend_count; i++) {
		fault = backend_fault(service->set, service->backends[i].set, &address);
		if (fault)
			return qlb_refuse(refusal, -EINVAL, fault, .service = service->name,
					  .backend = service->backends[i].name, .address = address);
	}
	return validate_ids(service, refusal) ?: validate_hosts(service, refusal);
}
