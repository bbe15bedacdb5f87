// SPDX-License-Identifier: GPL-2.0-only
/* Questions about a backend's state. */

#include "backend.h"

bool qlb_backend_is_open(const struct qlb_backend *backend)
{
	return backend->set.state == QLB_STATE_ACTIVE && backend->set.weight;
}

bool qlb_backend_is_unhealthy(const struct qlb_backend *backend)
{
	return READ_ONCE(backend->verdict.health) == QLB_HEALTH_UNHEALTHY;
}

unsigned long qlb_backend_last_sent(const struct qlb_backend *backend)
{
	unsigned long last = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		last = max(last, READ_ONCE(per_cpu_ptr(backend->cpu, cpu)->last_sent));
	return last;
}
