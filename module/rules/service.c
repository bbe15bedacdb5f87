// SPDX-License-Identifier: GPL-2.0-only
/* Whether the parts of a service fit together. */

#include "control/commit.h"

static const char *address_fault(const struct qlb_endpoint *endpoint)
{
	__be32 ip = endpoint->addr.ip;
	int type;

	if (!qlb_is_v6(endpoint))
		return ipv4_is_zeronet(ip) || ipv4_is_multicast(ip) || ipv4_is_lbcast(ip) ?
		       "not a unicast address" : NULL;

	type = ipv6_addr_type(&endpoint->addr.in6);
	if (type & IPV6_ADDR_MAPPED)
		return "an IPv4-mapped address must be given as IPv4";
	if (!(type & IPV6_ADDR_UNICAST))
		return "not a unicast address";
	return type & IPV6_ADDR_LINKLOCAL ? "a link-local address cannot be used" : NULL;
}

static const char *backend_address_fault(const struct qlb_service *service,
					 const struct qlb_endpoint *address)
{
	if (!address->port && !qlb_service_is_dsr(service))
		return "a backend's address needs a port in this mode";
	if (qlb_is_loopback(address) && service->set.mode != QLB_MODE_NAT)
		return "a loopback address needs mode nat";
	return address_fault(address);
}

static const char *listener_fault(const struct qlb_service *service,
				  const struct qlb_backend *backend,
				  const struct qlb_endpoint *listener)
{
	const struct qlb_backend_settings *set = &backend->set;

	/* A client may migrate to any listener, so each must reach every backend. */
	if (!set->address[qlb_is_v6(listener)].family && !qlb_service_is_tunnel(service))
		return "the backend has no address in this listener's family";
	if (listener->protocol == IPPROTO_TCP && qlb_service_is_dsr(service) && set->tcp_port &&
	    set->tcp_port != listener->port)
		return "this mode does not change ports, so tcp-port must be the listener's";
	return NULL;
}

static int check_backend(struct genl_info *info, struct qlb_culprit *at)
{
	const struct qlb_backend_settings *set = &at->backend->set;
	const char *fault;
	int v6;

	if (!set->address[0].family && !set->address[1].family)
		return qlb_nl_refuse(info, -EINVAL, "a backend needs an address", at);
	if (!set->id_count && at->service->set.unknown_id == QLB_UNKNOWN_ID_DROP)
		return qlb_nl_refuse(info, -EINVAL,
				     "unknown-id: drop needs every backend to have a server-id", at);

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		at->address = &set->address[v6];
		fault = at->address->family ? backend_address_fault(at->service, at->address) : NULL;
		if (!fault && set->preferred[v6].family) {
			at->address = &set->preferred[v6];
			fault = address_fault(at->address);
		}
		if (fault)
			return qlb_nl_refuse(info, -EINVAL, fault, at);
	}
	qlb_for_each_listener(at->address, at->service) {
		fault = listener_fault(at->service, at->backend, at->address);
		if (fault)
			return qlb_nl_refuse(info, -EINVAL, fault, at);
	}
	return 0;
}

static const char *service_fault(const struct qlb_config *config,
				 const struct qlb_service *service)
{
	const struct qlb_service_settings *set = &service->set;

	if (!set->listener_count)
		return "a service needs a listener";
	if (set->mode == QLB_MODE_NAT && set->fast_path)
		return "fast-path needs a mode without conntrack";
	if (set->mode == QLB_MODE_NAT && service->backend_count > qlb_config_zone_count(config))
		return "each backend needs a zone, and conntrack-zones has too few";
	if (set->learn && !set->cid_length)
		return "learning needs the CID table's length";
	if (set->unknown_id == QLB_UNKNOWN_ID_DROP &&
	    !memchr_inv(service->layouts, 0, sizeof(service->layouts)))
		return "unknown-id: drop needs a CID layout";
	return NULL;
}

int qlb_check_service(struct genl_info *info, const struct qlb_config *config,
		      const struct qlb_service *service)
{
	const char *fault = service_fault(config, service);
	const struct qlb_endpoint *listener;
	const struct qlb_backend *backend;
	int err;

	if (fault)
		return qlb_refuse(info, -EINVAL, fault, service);

	qlb_for_each_listener(listener, service) {
		fault = listener->port ? address_fault(listener) : "a listener needs a port";
		if (fault)
			return qlb_refuse(info, -EINVAL, fault, service, .address = listener);
	}
	qlb_for_each_backend(backend, service) {
		err = check_backend(info, &(struct qlb_culprit){ service, backend });
		if (err)
			return err;
	}
	return 0;
}

/* Connections may still depend on a layout that @service no longer has. */
int qlb_check_layouts_idle(struct genl_info *info, const struct qlb_service *service,
			   const struct qlb_service *running)
{
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *layout = running->layouts[i];
		struct qlb_use use;

		if (!layout || qlb_layout_equal(layout, service->layouts[i]))
			continue;

		use = qlb_sum_use(&layout->stats->use);
		if (use.packets && time_before(jiffies, use.last + running->flow_timeout))
			return qlb_refuse(info, -EBUSY,
					  "the layout has routed traffic within flow-timeout",
					  service, .layout = &layout->codec.spec);
	}
	return 0;
}
