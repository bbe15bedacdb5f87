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

const struct qlb_endpoint *qlb_only_listener(const struct qlb_service_settings *set, bool v6,
					     u8 protocol)
{
	const struct qlb_endpoint *listener, *first = qlb_first_listener(set, v6, protocol);

	qlb_for_each_listener(listener, set)
		if (listener != first && qlb_is_v6(listener) == v6 && listener->protocol == protocol)
			return NULL;
	return first;
}

const struct qlb_endpoint *qlb_listener_at(const struct qlb_service_settings *set,
					   const struct qlb_endpoint *endpoint)
{
	const struct qlb_endpoint *listener;

	qlb_for_each_listener(listener, set)
		if (!memcmp(listener, endpoint, sizeof(*listener)))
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
