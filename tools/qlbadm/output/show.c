// SPDX-License-Identifier: GPL-2.0-only
/* Rates of traffic, for both forms of show's output. */
#include "show.h"

/* A counter starts again if its object was removed and added meanwhile. */
static uint64_t per_second(const struct view *view, uint64_t now, uint64_t then)
{
	return (now < then ? now : now - then) * 1000.0 / view->elapsed_ms + 0.5;
}

bool view_rate(const struct view *view, const struct service *service,
	       const struct backend *backend, struct traffic *rate)
{
	const struct backend *old_backend;
	const struct service *old;
	struct traffic now, then;

	old = view->earlier ? config_service(view->earlier, service->name) : NULL;
	old_backend = old && backend ? service_backend(old, backend->name) : NULL;
	if (!old || (backend && !old_backend))
		return false;
	now = traffic_total(backend ? &backend->traffic : &service->traffic);
	then = traffic_total(backend ? &old_backend->traffic : &old->traffic);
	*rate = (struct traffic){
		.in_packets = per_second(view, now.in_packets, then.in_packets),
		.in_bytes = per_second(view, now.in_bytes, then.in_bytes),
		.out_packets = per_second(view, now.out_packets, then.out_packets),
		.out_bytes = per_second(view, now.out_bytes, then.out_bytes),
	};
	return true;
}
