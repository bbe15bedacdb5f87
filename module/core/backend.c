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

int qlb_backend_cid_len(const struct qlb_backend *backend)
{
	const struct qlb_traits *traits = &backend->record->traits;

	/* The length is written first. */
	return smp_load_acquire(&traits->certainty) == QLB_UNSEEN ? -1 : READ_ONCE(traits->cid_len);
}

/* Zero if there has been none since the service was started. */
static unsigned long last_packet(const struct qlb_backend *backend)
{
	struct qlb_backend_traffic __percpu *traffic;
	unsigned long last = 0;
	int kind, cpu;

	for (kind = 0; kind < 2 * QLB_FAMILIES; kind++) {
		traffic = backend->cpu.traffic[kind / 2][kind % 2];
		if (traffic)
			for_each_possible_cpu(cpu)
				last = max(last, READ_ONCE(per_cpu_ptr(traffic, cpu)->last_sent));
	}
	return last;
}

bool qlb_backend_was_used(const struct qlb_backend *backend)
{
	return backend->record->used_earlier || last_packet(backend);
}

unsigned long qlb_backend_last_sent(const struct qlb_backend *backend)
{
	return last_packet(backend) ?: backend->record->idle_since;
}
