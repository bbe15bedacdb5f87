// SPDX-License-Identifier: GPL-2.0-only
/* Sending a whole configuration, with what the state file remembers of it. */
#include <stdlib.h>

#include "common/model/draft.h"
#include "common/model/names.h"
#include "common/util/duration.h"
#include "edit.h"
#include "qlbadm/file/include.h"
#include "qlbadm/file/layout-codec.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/file/rules.h"
#include "qlbadm/ipvs/takeover.h"
#include "resume.h"

/* Time enough for qlbd to report again. */
#define VERDICT_TTL_MS		30000
#define VERDICTS_PER_REQUEST	256

void resume_recall(struct state_file *file, const struct config *running,
		   struct snapshot *memory)
{
	snapshot_read(file, memory);
	/* With no stop, reboot or fresh module to explain it, a missing service was deleted. */
	if (!memory->stopped && memory->same_boot && running->generation)
		config_free(&memory->config);
}

#define take(member) ({ typeof(member) taken = (member); (member) = 0; taken; })

static void merge_backend(struct backend *b, struct backend *old)
{
	if (!backend_state_is_given(b) && old->state != QLB_STATE_ACTIVE)
		b->state = old->state;
	b->remembered = true;
	b->state_age_ms = b->state == old->state ? old->state_age_ms : 0;
	b->idle_ms = old->idle_ms;
	b->used = old->used;
	b->id_uses = take(old->id_uses);
	b->n_id_uses = take(old->n_id_uses);

	/* What a check found at another address says nothing of this one. */
	if (b->n_addresses != old->n_addresses || address_compare(b->addresses, old->addresses) ||
	    address_compare(b->addresses + 1, old->addresses + 1))
		return;
	b->traits = old->traits;
	b->health = old->health;
	b->cid_check = old->cid_check;
	b->health_stale = old->health_stale;
	b->health_detail = take(old->health_detail);
}

static void merge_layouts(struct service *service, const struct service *old)
{
	for_each(l, service->layouts, service->n_layouts) {
		const struct layout *was = service_layout(old, l->format, l->config_id);

		if (was && was->server_id_len == l->server_id_len &&
		    was->nonce_len == l->nonce_len &&
		    !memcmp(was->fingerprint, l->fingerprint, sizeof(l->fingerprint))) {
			l->remembered = true;
			l->idle_ms = was->idle_ms;
		}
	}
}

static void merge_service(struct service *service, struct service *old)
{
	struct backend **predecessors = backend_predecessors(old, service);
	struct service named = *service;

	merge_layouts(service, old);
	for (size_t i = 0; i < service->n_backends; i++)
		if (predecessors[i])
			merge_backend(&service->backends[i], predecessors[i]);
	free(predecessors);

	for_each(b, old->backends, old->n_backends) {
		if (backend_is_files(b))
			continue;
		/* Only the file's own, which come first, are in order. */
		named.backends = service->backends;
		if (service_backend(&named, b->name)) {
			warning("backend %s/%s of owner %s is not put back: the file has taken its name",
				service->name, b->name, b->owner);
			continue;
		}
		*append(service->backends, service->n_backends) = *b;
		*b = (struct backend){};
	}
}

void resume_merge(struct config *config, const struct config *running, struct snapshot *memory)
{
	for_each(service, config->services, config->n_services) {
		struct service *old = config_service(&memory->config, service->name);

		if (old && !config_service(running, service->name))
			merge_service(service, old);
	}
	config_sort(config);
}

static void put_layout_past(struct nl *nl, const struct layout *l)
{
	if (l->idle_ms != NEVER)
		nl_put(nl, QLB_A_LAYOUT_IDLE_MS, &l->idle_ms, sizeof(l->idle_ms));
	if (l->unnamed)
		nl_put_flag(nl, QLB_A_LAYOUT_UNNAMED);
}

static void put_backend_past(struct nl *nl, const struct backend *b)
{
	nl_put(nl, QLB_A_BACKEND_STATE_AGE_MS, &b->state_age_ms, sizeof(b->state_age_ms));
	nl_put(nl, QLB_A_BACKEND_IDLE_MS, &b->idle_ms, sizeof(b->idle_ms));
	if (b->used)
		nl_put_flag(nl, QLB_A_BACKEND_USED);
	if (b->unnamed)
		nl_put_flag(nl, QLB_A_BACKEND_UNNAMED);
	traits_put(nl, QLB_A_BACKEND_TRAITS, &b->traits);
	for_each(use, b->id_uses, b->n_id_uses) {
		struct nlattr *nest = nl_nest(nl, QLB_A_BACKEND_ID_USE);

		nl_put(nl, QLB_A_ID_USE_SERVER_ID, use->id.bytes, use->id.len);
		nl_put(nl, QLB_A_ID_USE_IDLE_MS, &use->idle_ms, sizeof(use->idle_ms));
		nl_nest_end(nl, nest);
	}
}

static int queue_service(struct nl *nl, const struct service *service, struct error *err)
{
	int ret;

	edit_service(nl, service);
	ret = nl_queue(nl, err);
	for_each(layout, service->layouts, ret ? 0 : service->n_layouts) {
		edit_layout(nl, service->name, layout);
		if (layout->remembered)
			put_layout_past(nl, layout);
		ret = nl_queue(nl, err);
	}
	for_each(backend, service->backends, ret ? 0 : service->n_backends) {
		edit_backend(nl, QLB_CMD_BACKEND_NEW, service->name, backend);
		if (backend->remembered)
			put_backend_past(nl, backend);
		ret = nl_queue(nl, err);
	}
	return ret;
}

static int send_draft(struct nl *nl, const struct config *config, unsigned int options,
		      struct error *err)
{
	int ret = draft_begin(nl, config, err);

	for (size_t i = 0; !ret && i < config->n_services; i++)
		ret = queue_service(nl, &config->services[i], err);
	return ret ?: draft_commit(nl, options, err);
}

static bool is_wanted(const struct backend *backend)
{
	return backend_is_files(backend) || backend->remembered;
}

/* The warnings wait for the commit, since nothing is lost if the file is refused after all. */
struct losses {
	struct error *warnings;
	size_t count;
};

/* False unless it is a remembered backend of another owner. */
static bool drop_backend(struct service *service, const char *name, struct losses *losses,
			 const struct error *why)
{
	struct backend *b = service ? service_backend(service, name) : NULL;

	if (!b || backend_is_files(b) || !b->remembered)
		return false;
	error_set(append(losses->warnings, losses->count), 0,
		  "backend %s/%s of owner %s is not put back: %s", service->name, b->name, b->owner,
		  why->text);
	b->remembered = false;
	service_keep_backends(service, is_wanted);
	return true;
}

static bool drop_culprit(struct config *config, const struct culprit *at, struct losses *losses,
			 const struct error *why)
{
	const char *other_service = *at->other_service ? at->other_service : at->service;

	return drop_backend(config_service(config, at->service), at->backend, losses, why) ||
	       drop_backend(config_service(config, other_service), at->other_backend, losses, why);
}

static void put_verdict(struct nl *nl, const struct backend *b)
{
	struct nlattr *nest = nl_nest(nl, QLB_A_CHECKS_REPORT);

	nl_put_str(nl, QLB_A_REPORT_BACKEND, b->name);
	nl_put_u32(nl, QLB_A_REPORT_HEALTH, b->health);
	nl_put_u32(nl, QLB_A_REPORT_CID_CHECK, b->cid_check);
	nl_put_str(nl, QLB_A_REPORT_DETAIL, b->health_detail ?: "");
	nl_nest_end(nl, nest);
}

static void send_verdicts(struct nl *nl, const struct service *service, bool stale)
{
	struct error err;
	size_t count = 0;
	int ret = 0;

	for_each(b, service->backends, ret ? 0 : service->n_backends) {
		if (!backend_has_verdict(b) || b->health_stale != stale)
			continue;
		if (!count) {
			nl_start(nl, QLB_CMD_HEALTH_SET);
			nl_put_str(nl, QLB_A_CHECKS_SERVICE, service->name);
			nl_put_u32(nl, QLB_A_CHECKS_TTL_MS, stale ? 1 : VERDICT_TTL_MS);
		}
		put_verdict(nl, b);
		count = (count + 1) % VERDICTS_PER_REQUEST;
		ret = count ? 0 : nl_flush(nl, &err);
	}
	if (ret ?: nl_flush(nl, &err))
		warning("the health verdicts are not put back: %s", err.text);
}

/* The file does not show these, and they may be long forgotten. */
static void tell_of_drains(const struct service *service)
{
	for_each(b, service->backends, service->n_backends)
		if (b->remembered && b->state != QLB_STATE_ACTIVE)
			fprintf(stderr,
				"qlbadm: backend %s/%s is still %s, as it has been for %s\n",
				service->name, b->name, words_at(state_names, b->state),
				duration_rough(b->state_age_ms).s);
}

int resume_send(struct nl *nl, struct config *config, bool check, bool force, struct error *err)
{
	unsigned int options = (check ? DRAFT_CHECK : 0) | (force ? DRAFT_FORCE : 0);
	struct losses losses = {};
	struct takeover *takeover;
	int ret = takeover_begin(&takeover, nl, config, check, err);

	if (ret)
		return ret;
	/* EBUSY names what would be lost, so dropping more cannot help. */
	do {
		ret = send_draft(nl, config, options, err);
	} while (ret && ret != -EBUSY && drop_culprit(config, nl_culprit(nl), &losses, err));
	for_each(loss, losses.warnings, ret ? 0 : losses.count)
		warning("%s", loss->text);
	free(losses.warnings);

	for_each(service, config->services, ret || check ? 0 : config->n_services) {
		send_verdicts(nl, service, false);
		send_verdicts(nl, service, true);
		tell_of_drains(service);
	}
	takeover_finish(takeover, config, !ret);
	return ret;
}

bool resume_has_connections(const struct snapshot *memory)
{
	for_each(s, memory->config.services, memory->config.n_services) {
		if (included_service_is_busy(s, memory->age_ms))
			return true;
		for_each(layout, s->layouts, s->n_layouts)
			if (layout->idle_ms < s->flow_timeout_ms)
				return true;
		for_each(b, s->backends, s->n_backends)
			if (b->unnamed && b->used &&
			    b->idle_ms + memory->age_ms < s->flow_timeout_ms)
				return true;
	}
	return false;
}

static void reload_keys(struct service *service, bool *degraded)
{
	size_t kept = 0;
	struct error err;

	for_each(layout, service->layouts, service->n_layouts) {
		int ret = layout_reload_key(layout, &err);

		if (ret) {
			warning("service %s: %s", service->name, err.text);
			*degraded = true;
		}
		/* The file holds another key now, which no connection has used. */
		if (ret == -ESTALE)
			layout->idle_ms = NEVER;
		if (!ret || ret == -ESTALE)
			service->layouts[kept++] = *layout;
	}
	service->n_layouts = kept;
	if (!kept)
		service->unknown_id = QLB_UNKNOWN_ID_FALLBACK;
}

int resume_all(struct nl *nl, struct snapshot *memory, bool *degraded, struct error *err)
{
	*degraded = false;
	for_each(service, memory->config.services, memory->config.n_services)
		reload_keys(service, degraded);
	return resume_send(nl, &memory->config, false, false, err);
}

static bool lacks_layout(const struct service *service, struct service *good, struct error *why)
{
	for_each(was, good->layouts, good->n_layouts) {
		const struct layout *l = service_layout(service, was->format, was->config_id);

		if (l && !memcmp(l->fingerprint, was->fingerprint, sizeof(l->fingerprint)))
			continue;
		if (!layout_reload_key(was, why))
			error_set(why, 0, "it comes back once the file is accepted");
		error_prefix(why, 0, "service %s lacks its layout %s", service->name,
			     layout_text(was).s);
		return true;
	}
	return false;
}

bool resume_is_degraded(struct state_file *file, const struct config *running, struct error *why)
{
	struct snapshot memory;
	bool degraded = false;

	snapshot_read(file, &memory);
	for_each(good, memory.config.services, memory.config.n_services) {
		const struct service *service = config_service(running, good->name);

		degraded = degraded || (service && lacks_layout(service, good, why));
	}
	config_free(&memory.config);
	return degraded;
}
