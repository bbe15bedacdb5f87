// SPDX-License-Identifier: GPL-2.0-only
/* Finds what loses the connections of clients that move: in the owner search, or in the servers. */
#include <sys/param.h>

#include "../../../module/rules/settings.h"
#include "common/model/state.h"
#include "doctor.h"
#include "qlbadm/file/advice.h"

/* For the client's path, the one before it, qlbd's, and the client's next. */
#define CIDS_FOR_SEARCH 4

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
				    count > 1 ? text_format(" and %zu more do", count - 1).s :
						" does",
				    loss->whom, loss->advice);
	}
}

/* The subject of a sentence about the backends that @fits picks; empty if there are none. */
static struct long_text backends_that(const struct service *service,
				      bool (*fits)(const struct backend *backend))
{
	const struct backend *first = NULL;
	struct long_text who = {};
	size_t count = 0;

	for_each(backend, service->backends, service->n_backends)
		if (backend->state != QLB_STATE_DISABLED && fits(backend) && !count++)
			first = backend;
	if (first)
		text_add(&who, "", "backend %s/%s", service->name, first->name);
	if (count > 1)
		text_add(&who, " ", "and %zu more", count - 1);
	return who;
}

static bool loses_rebindings(const struct backend *backend)
{
	return moves_lost(backend->moves) & (QLB_MOVE_REBINDING | QLB_MOVE_BARE_REBINDING);
}

static void examine_rebindings(struct doctor *doctor, const struct service *service)
{
	struct long_text who = backends_that(service, loses_rebindings);

	if (*who.s && service->mode == QLB_MODE_NAT && !service->hide_rebinding)
		doctor_note(doctor,
			    "%s can lose a client whose NAT changes its port; with \"hide-rebinding: true\" the server goes on seeing the old port, but cannot validate the new one",
			    who.s);
}

static bool is_searchable(const struct backend *backend)
{
	return backend->searchable;
}

/* The server takes one of the client's CIDs for each path, and qlbd's copy makes one more path. */
static bool holds_too_few_cids(const struct backend *backend)
{
	return backend->searchable && backend->cid_limit && backend->cid_limit < CIDS_FOR_SEARCH;
}

static void examine_search_from_qlbd(struct doctor *doctor, const struct service *service)
{
	bool published = service->cid_table.length && !service->cid_table.learn;
	struct long_text who = backends_that(service, holds_too_few_cids);
	size_t askable = count_askable(service);

	if (!qlb_mode_leaves_search_to_qlbd(service->mode, service->owner_search))
		return;
	if (*who.s)
		doctor_note(doctor,
			    "%s cannot follow every client that qlbd's owner search finds, which takes an active_connection_id_limit of %d; for nginx, set \"quic_active_connection_id_limit 8\"",
			    who.s, CIDS_FOR_SEARCH);
	if (!published && askable > 1 && !*backends_that(service, is_searchable).s)
		doctor_note(doctor,
			    "service %s has %zu backends without routable CIDs and no owner search, so a client that migrates may be lost; run qlbd with a QUIC check%s",
			    service->name, askable,
			    service->mode != QLB_MODE_STATELESS_NAT ? "" :
			    ", or if it carries only QUIC, and all replies come through this host, set \"owner-search: true\"");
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
		examine_budget(doctor, service);
		examine_moves(doctor, service);
		examine_rebindings(doctor, service);
		examine_search_from_qlbd(doctor, service);
	}
}
