// SPDX-License-Identifier: GPL-2.0-only
/*
 * What the running kernel cannot serve. One that was booted with ipv6.disable=1 has
 * IPv6's functions but none of its tables, and a route lookup there would crash it.
 */

#include <linux/ipv6.h>

#include "kernel.h"

static const char no_ipv6[] = "IPv6 is off in this kernel, which was booted with ipv6.disable=1";

int qlb_refuse_if_unsupported(const struct qlb_service_view *service, struct qlb_refusal *refusal)
{
	const struct qlb_endpoint *listener;
	unsigned int i;

	if (ipv6_mod_enabled())
		return 0;

	qlb_for_each_listener(listener, service->set)
		if (qlb_is_v6(listener))
			return qlb_refuse(refusal, -EAFNOSUPPORT, no_ipv6, .service = service->name,
					  .address = listener);

	/* Behind IPv4 listeners, only a tunnel uses IPv6, to a backend that has nothing else. */
	for (i = 0; i < service->backend_count; i++) {
		const struct qlb_backend_view *backend = &service->backends[i];

		if (!backend->set->address[0].family)
			return qlb_refuse(refusal, -EAFNOSUPPORT, no_ipv6, .service = service->name,
					  .backend = backend->name,
					  .address = &backend->set->address[1]);
	}
	return 0;
}
