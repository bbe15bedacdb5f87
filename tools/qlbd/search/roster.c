// SPDX-License-Identifier: GPL-2.0-only
/* Keeps a candidate for each of a service's backends. */
#include <stdlib.h>

#include "../../../module/rules/settings.h"
#include "common/util/duration.h"
#include "roster.h"

#define ORDER_TRUSTED_MS 1000
#define PATHS_TRUSTED_MS 10000

static bool is_routable(const struct service *service, const struct backend *backend,
			enum qlb_cid_check cid_check)
{
	return backend->n_server_ids && service->n_layouts &&
	       (cid_check == QLB_CID_CHECK_OK || cid_check == QLB_CID_CHECK_UNCHECKED);
}

void roster_free(struct roster *roster)
{
	for_each(candidate, roster->candidates, roster->count)
		free(candidate->paths.items);
	free(roster->candidates);
	free(roster->order);
}

struct candidate *roster_find(const struct roster *roster, const char *name)
{
	const struct service *service = roster->service;
	const struct backend *backend = service ? service_backend(service, name) : NULL;

	return backend ? &roster->candidates[backend - service->backends] : NULL;
}

void roster_follow(struct roster *roster, const struct service *service)
{
	struct roster next = {
		.service = service,
		.candidates = xcalloc(service->n_backends, sizeof(*next.candidates)),
		.order = xcalloc(service->n_backends, sizeof(*next.order)),
	};

	for_each(backend, service->backends, service->n_backends) {
		const struct candidate *old = roster_find(roster, backend->name);
		struct candidate *candidate = &next.candidates[next.count];

		/* The module has kept what earlier handshakes showed, even an earlier qlbd's. */
		candidate->backend = backend;
		candidate->traits = backend->traits;
		candidate->routable = is_routable(service, backend, backend->cid_check);
		if (old) {
			candidate->copies = old->copies;
			candidate->found_ms = old->found_ms;
		}
		next.order[next.count++] = candidate;
	}
	roster_free(roster);
	*roster = next;
}

/*
 * A backend that has passed no handshake may serve another protocol, where a copy would run a
 * request twice. One whose CIDs are short, or whose resets differ, could pass for any owner.
 */
bool candidate_may_be_asked(const struct candidate *candidate, bool greased)
{
	const struct traits *traits = &candidate->traits;

	return candidate->backend->state != QLB_STATE_DISABLED && !candidate->routable &&
	       traits->known && traits->cid_length >= QLB_CID_TABLE_LENGTH_MIN &&
	       traits->stray_answer != QLB_STRAY_ANSWER_ERRATIC && (!greased || traits->greases);
}

static uint8_t length_if_asked(const struct candidate *candidate)
{
	return candidate_may_be_asked(candidate, false) ? candidate->traits.cid_length : 0;
}

/* A backend that has begun to fail its checks keeps its connections, and so it keeps its traits. */
bool roster_note(struct roster *roster, const struct backend *backend, const struct traits *traits,
		 enum qlb_cid_check cid_check)
{
	struct candidate *candidate = &roster->candidates[backend - roster->service->backends];
	uint8_t before = length_if_asked(candidate);
	struct traits old = candidate->traits;

	candidate->routable = is_routable(roster->service, backend, cid_check);
	if (traits->known)
		candidate->traits = *traits;
	if (candidate->traits.stray_answer == QLB_STRAY_ANSWER_UNKNOWN &&
	    candidate->traits.cid_length == old.cid_length)
		candidate->traits.stray_answer = old.stray_answer;
	return length_if_asked(candidate) != before;
}

uint8_t roster_cid_length(const struct roster *roster)
{
	uint8_t shortest = 0;

	for_each(candidate, roster->candidates, roster->count) {
		uint8_t length = length_if_asked(candidate);

		if (length && (!shortest || length < shortest))
			shortest = length;
	}
	return shortest;
}

/*
 * After a change of the pool, the lost connections are those of a few backends, so the latest
 * owners come first. Next are those to which the hash never leads, and then the heaviest.
 */
static int compare_likelihood(const void *left, const void *right)
{
	const struct candidate *a = *(struct candidate *const *)left;
	const struct candidate *b = *(struct candidate *const *)right;

	if (a->found_ms != b->found_ms)
		return a->found_ms > b->found_ms ? -1 : 1;
	return backend_is_usable(a->backend) - backend_is_usable(b->backend) ?:
	       b->backend->weight - a->backend->weight;
}

struct candidate *const *roster_order(struct roster *roster)
{
	uint64_t now = monotonic_ms();

	if (!roster->sorted_ms || now >= roster->sorted_ms + ORDER_TRUSTED_MS) {
		sort(roster->order, roster->count, sizeof(*roster->order), compare_likelihood);
		roster->sorted_ms = now;
	}
	return roster->order;
}

/* Where the mode rewrites, a single port leads to the backend's own, and a range keeps the port. */
static bool keeps_port(const struct service *service, const struct address *listener)
{
	for_each(own, service->listen, service->n_listen)
		if (own->last_port && address_covers(own, listener))
			return true;
	return !mode_rewrites(service->mode);
}

/* The checks' paths serve, but for the port. The checks also report why one cannot be found. */
bool candidate_path(const struct roster *roster, struct candidate *candidate,
		    const struct address *listener, struct path *path)
{
	const struct service *service = roster->service;
	struct error err;

	if (monotonic_ms() >= candidate->paths_expire_ms) {
		free(candidate->paths.items);
		paths_find(service, candidate->backend, (struct path_wish){}, &candidate->paths,
			   &err);
		candidate->paths_expire_ms = monotonic_ms() + PATHS_TRUSTED_MS;
	}
	for_each(known, candidate->paths.items, candidate->paths.count) {
		if (mode_rewrites(service->mode) ? known->to.family != listener->family :
						   !address_same_host(&known->to, listener))
			continue;
		*path = *known;
		if (keeps_port(service, listener))
			path->to.port = listener->port;
		return true;
	}
	return false;
}
