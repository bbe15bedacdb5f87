// SPDX-License-Identifier: GPL-2.0-only
/* Questions about a service's listeners that both the rules and the packet path ask. */

#include "settings.h"

const struct qlb_endpoint *qlb_first_listener(const struct qlb_service_settings *set, bool v6,
					      u8 protocol)
{
	const struct qlb_endpoint *listener;

	qlb_for_each_listener(listener, set)
		if (qlb_is_v6(listener) == v6 && listener->protocol == protocol)
			return listener;
	return NULL;
}

static const struct qlb_endpoint *next_single_port(const struct qlb_service_settings *set,
						   const struct qlb_endpoint *listener, bool v6,
						   u8 protocol)
{
	for (; listener < set->listeners + set->listener_count; listener++)
		if (qlb_is_v6(listener) == v6 && listener->protocol == protocol &&
		    !qlb_last_port(set, listener))
			return listener;
	return NULL;
}

const struct qlb_endpoint *qlb_single_port_listener(const struct qlb_service_settings *set, bool v6,
						    u8 protocol)
{
	return next_single_port(set, set->listeners, v6, protocol);
}

const struct qlb_endpoint *qlb_only_listener(const struct qlb_service_settings *set, bool v6,
					     u8 protocol)
{
	const struct qlb_endpoint *first = qlb_single_port_listener(set, v6, protocol);

	return first && !next_single_port(set, first + 1, v6, protocol) ? first : NULL;
}

const struct qlb_endpoint *qlb_listener_at(const struct qlb_service_settings *set,
					   const struct qlb_endpoint *endpoint)
{
	const struct qlb_endpoint *listener;
	u16 port = ntohs(endpoint->port);

	qlb_for_each_listener(listener, set)
		if (port >= ntohs(listener->port) &&
		    port <= (qlb_last_port(set, listener) ?: ntohs(listener->port)) &&
		    qlb_differ_only_in_port(listener, endpoint))
			return listener;
	return NULL;
}

struct qlb_endpoint qlb_backend_endpoint(const struct qlb_backend_settings *set,
					 const struct qlb_endpoint *listener)
{
	struct qlb_endpoint endpoint = set->address[qlb_is_v6(listener)];

	if (listener->protocol == IPPROTO_TCP) {
		endpoint.protocol = IPPROTO_TCP;
		endpoint.port = set->tcp_port ?: endpoint.port;
	}
	return endpoint;
}

struct qlb_endpoint qlb_backend_endpoint_in_range(const struct qlb_backend_settings *set,
						  const struct qlb_endpoint *listener)
{
	struct qlb_endpoint endpoint = *listener;

	endpoint.addr = set->address[qlb_is_v6(listener)].addr;
	return endpoint;
}
