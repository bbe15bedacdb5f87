// SPDX-License-Identifier: GPL-2.0-only
/* Finds what loses the connections of clients that move: in the owner search, or in the servers. */
#include <sys/param.h>

#include "../../../module/rules/settings.h"
#include "common/model/state.h"
#include "doctor.h"
#include "qlbadm/file/advice.h"

/* A server is told of under the first of these that fits. */
static const struct loss {
	uint8_t moves;
	const char *whom, *advice;
} losses[] = {
	{ QLB_MOVE_REBINDING, "a client whose address or port changes",
	  "nginx with several workers needs \"quic_bpf on\", and HAProxy 3.0 has no such setting" },
	{ QLB_MOVE_MIGRATION, "a client that migrates on purpose",
	  "the server must not send disable_active_migration, as Caddy 2.6 does and 2.11 does not" },
	{ QLB_MOVE_BARE_REBINDING | QLB_MOVE_BARE_MIGRATION,
	  "a client that moves and has an empty CID, as Chromium has",
	  "nginx has no setting for that" },
};

static const struct loss *worst_loss(const struct backend *backend)
{
	for_each(loss, losses, ARRAY_SIZE(losses))
		if (moves_lost(backend->moves) & loss->moves)
			return loss;
	return NULL;
}

/* Such a server works, and no balancer can mend it. So these are notes. */
static void examine_moves(struct doctor *doctor, const struct service *service)
{
	for_each(loss, losses, ARRAY_SIZE(losses)) {
		const struct backend *first = NULL;
		size_t count = 0;

		for_each(backend, service->backends, service->n_backends)
			if (backend->state != QLB_STATE_DISABLED && worst_loss(backend) == loss &&
			    !count++)
				first = backend;
		if (first)
			doctor_note(doctor, "backend %s/%s%s not follow %s; %s", service->name,
				    first->name,
				    count > 1 ? text_format(" and %zu more do", count - 1).s : " does",
				    loss->whom, loss->advice);
	}
}

static void examine_pool(struct doctor *doctor, const struct service *service)
{
	/* Servers that publish their CIDs need no search. */
	bool published = service->cid_table.length && !service->cid_table.learn;
	size_t askable = count_askable(service);

	if (service->owner_search != QLB_OWNER_SEARCH_AUTO || published || askable < 2)
		return;
	if (service->mode == QLB_MODE_STATELESS_NAT)
		doctor_note(doctor,
			    "service %s has %zu backends without routable CIDs, so a client that migrates may be lost; if it carries only QUIC, and all replies come through this host, set \"owner-search: true\"",
			    service->name, askable);
}

/* The traffic has been watched since the state was read, so a second reading shows what goes on. */
static void examine_budget(struct doctor *doctor, const struct service *service)
{
	uint64_t before = counter_value(&service->events, "search-over-budget"), now = before;
	struct config later;
	struct error err;

	if (!before)
		return;
	if (!state_read_service(doctor->qlb, service->name, &later, &err))
		now = counter_value(&later.services->events, "search-over-budget");
	config_free(&later);

	if (now <= before) {
		doctor_note(doctor,
			    "service %s has gone over its search-budget %s, though not while doctor watched",
			    service->name, count_text(before, "time").s);
		return;
	}
	doctor_find(doctor, "search-over-budget", service, NULL,
		    "its owner searches went over budget %s while doctor watched, so clients that move may be lost; unless it is a flood of junk, allow more",
		    count_text(now - before, "time").s);
	doctor_mend(doctor,
		    "qlbadm save --json | jq '.services.\"%s\".\"search-budget\" = %u' | qlbadm apply -  # and in qlb.yaml",
		    service->name, MIN(2 * service->search_budget, QLB_SEARCH_BUDGET_MAX));
}

void examine_migration(struct doctor *doctor)
{
	for_each(service, doctor->state.services, doctor->state.n_services) {
		if (!service->n_listen)
			continue;
		examine_pool(doctor, service);
		examine_budget(doctor, service);
		examine_moves(doctor, service);
	}
}
