// SPDX-License-Identifier: GPL-2.0-only
/* Finds what is amiss within a service: its server IDs and its backends. */
#include "common/model/names.h"
#include "common/util/duration.h"
#include "doctor.h"
#include "qlbadm/file/advice.h"

/* The share of all server IDs that may be in use. */
#define ID_SHARE_MAX 0.001

static void examine_layout(struct doctor *doctor, const struct service *service,
			   const struct layout *layout)
{
	unsigned int free_id = 0;
	double share;
	size_t count = 0;

	for_each(backend, service->backends, service->n_backends)
		for_each(id, backend->server_ids, backend->n_server_ids)
			count += id->len == layout->server_id_len;
	share = count;
	for (int i = 0; i < layout->server_id_len; i++)
		share /= 256;
	if (share <= ID_SHARE_MAX)
		return;

	while (free_id < 6 && service_layout(service, QLB_FORMAT_QUIC_LB, free_id))
		free_id++;
	doctor_find(doctor, "short-server-ids", service, NULL,
		    "with %zu server ID%s of %u byte%s, %.2g%% of the random CIDs that fit config ID %u name a backend by chance; move the servers to longer IDs",
		    count, count == 1 ? "" : "s", layout->server_id_len,
		    layout->server_id_len == 1 ? "" : "s", 100 * share, layout->config_id);
	doctor_mend(doctor,
		    "qlbadm layout add %s --config-id %u --server-id-length 4 --nonce-length 12 --key-file KEY_FILE",
		    service->name, free_id);
}

static void examine_backends(struct doctor *doctor, const struct service *service)
{
	bool stale = false, usable = false, awaited = false;

	for_each(backend, service->backends, service->n_backends) {
		bool explained = backend->health != QLB_HEALTH_UNHEALTHY && backend->health_detail;

		stale |= backend->health_stale;
		usable |= backend_is_usable(backend);
		awaited |= backend->waiting && backend->weight &&
			   backend->state == QLB_STATE_ACTIVE;
		if (backend->cid_check <= QLB_CID_CHECK_OK || backend->state != QLB_STATE_ACTIVE)
			continue;
		doctor_find(doctor, "unroutable-cids", service, backend, "%s: %s",
			    words_at(cid_check_names, backend->cid_check),
			    explained ? backend->health_detail : "its CIDs do not lead back to it");
		doctor_mend(doctor, "qlbadm backend drain %s %s  # until its server is set right",
			    service->name, backend->name);
	}
	if (stale) {
		doctor_find(doctor, "stale-health", service, NULL,
			    "health checks have stopped, and their last verdicts are still in force");
		doctor_mend(doctor, "systemctl restart qlbd");
	}
	/* Waiting is no fault, and ends with the backend's first verdict. */
	if (!usable && awaited) {
		doctor_note(doctor,
			    "cannot tell yet whether service %s has a usable backend: some are waiting for a first health check, so run doctor again",
			    service->name);
	} else if (!usable) {
		doctor_find(doctor, "no-usable-backend", service, NULL,
			    "no backend is active, healthy and given a weight");
		doctor_mend(doctor, "qlbadm backend enable %s BACKEND --wait", service->name);
	}
}

static void examine_discovery(struct doctor *doctor, const struct service *s)
{
	const char *source = *s->discover.dns ? s->discover.dns : s->discover.kubernetes;
	const char *detail = s->discovery.detail;

	if (!service_discovers(s) || (!s->discovery.stale && !detail))
		return;
	if (!s->discovery.stale)
		doctor_find(doctor, "partial-discovery", s, NULL, "%s answers, but: %s",
			    source, detail);
	else if (s->discovery.age_ms == NEVER)
		doctor_find(doctor, "stale-discovery", s, NULL, "%s has not answered yet: %s",
			    source, detail ?: "qlbd has reported nothing");
	else
		doctor_find(doctor, "stale-discovery", s, NULL,
			    "%s last answered %s ago, and the backends stay as they were: %s",
			    source, duration_rough(s->discovery.age_ms).s,
			    detail ?: "qlbd has stopped reporting");
	doctor_mend(doctor, detail ? "journalctl -u qlbd -n 20" : "systemctl restart qlbd");
}

static void find_no_effect(void *doctor, const struct service *service,
			   const struct backend *backend, const char *problem)
{
	doctor_find(doctor, "no-effect", service, backend, "%s", problem);
	doctor_mend(doctor, "EDITOR /etc/qlb/qlb.yaml && qlbadm apply /etc/qlb/qlb.yaml");
}

void examine_services(struct doctor *doctor)
{
	for_each(service, doctor->state.services, doctor->state.n_services) {
		for_each(layout, service->layouts, service->n_layouts)
			examine_layout(doctor, service, layout);
		examine_discovery(doctor, service);
		examine_backends(doctor, service);
		find_idle_settings(service, find_no_effect, doctor);
	}
}
