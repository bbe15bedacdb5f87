// SPDX-License-Identifier: GPL-2.0-only
/* Puts a draft in force: all that can fail comes first, and then one pointer is changed. */

#include <linux/ipv6.h>
#include <linux/slab.h>

#include "commit.h"
#include "config.h"
#include "health.h"
#include "in-use.h"
#include "namespaces.h"
#include "roles.h"
#include "service.h"

/*
 * A kernel that was booted with ipv6.disable=1 has IPv6's functions but none of its tables,
 * and a route lookup there would crash it.
 */
static int refuse_if_unsupported(const struct qlb_service_view *service,
				 struct qlb_refusal *refusal)
{
	static const char no_ipv6[] =
		"IPv6 is off in this kernel, which was booted with ipv6.disable=1";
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

struct commit {
	struct qlb_net *qn;
	const struct qlb_config *old;
	struct qlb_config *new;
	unsigned int flags;
	bool from_file;
	struct qlb_refusal *refusal;
};

static bool fits_zones(const struct qlb_config *config, const struct qlb_service *service)
{
	return service->set.mode != QLB_MODE_NAT || service->zones_needed <= qlb_zone_count(config);
}

static void add_service(struct qlb_config *config, struct qlb_service *service)
{
	config->services[config->service_count++] = service;
	config->backend_count += service->backend_count;
}

static int build_service(struct commit *commit, const struct qlb_draft_service *draft)
{
	struct qlb_service *running = qlb_service_by_name(commit->old, draft->name), *service;
	unsigned int zone_count = qlb_zone_count(commit->new);
	int err;

	if (running && fits_zones(commit->new, running) &&
	    qlb_service_is_unchanged(draft, running)) {
		add_service(commit->new, qlb_service_get(running));
		return 0;
	}

	service = qlb_service_new(draft, running);
	if (!service)
		return -ENOMEM;
	add_service(commit->new, service);

	err = qlb_validate_service(&service->view, zone_count, commit->refusal);
	err = err ?: refuse_if_unsupported(&service->view, commit->refusal);
	err = err ?: qlb_service_complete(service, draft, running, zone_count);
	if (!err && running && !(commit->flags & QLB_COMMIT_FORCE))
		err = qlb_refuse_if_in_use(service, running, commit->from_file, commit->refusal);
	if (!err && !(commit->flags & QLB_COMMIT_DRY_RUN))
		err = qlb_health_prepare(commit->qn, service, running);
	return err;
}

/* A service that was not edited must still be rebuilt, if its zones have been taken away. */
static int edit_misfits(struct commit *commit, struct qlb_draft *draft)
{
	unsigned int i;

	for (i = 0; draft->base && i < draft->base->service_count; i++) {
		const struct qlb_service *service = draft->base->services[i];
		struct qlb_refusal removed;

		if (!fits_zones(commit->new, service) &&
		    qlb_draft_edit_service(draft, service->name, &removed) == ERR_PTR(-ENOMEM))
			return -ENOMEM;
	}
	return 0;
}

/* Merges the draft's services into its base's. Both are in the order of their names. */
static int build_services(struct commit *commit, const struct qlb_draft *draft)
{
	const struct qlb_draft_service *edited = qlb_draft_service_at(rb_first(&draft->services));
	unsigned int i = 0, count = draft->base ? draft->base->service_count : 0;
	int order, err = 0;

	while (!err && (edited || i < count)) {
		if (edited && i < count)
			order = strcmp(edited->name, draft->base->services[i]->name);
		else
			order = edited ? -1 : 1;

		if (order > 0) {
			add_service(commit->new, qlb_service_get(draft->base->services[i]));
		} else {
			err = edited->removed ? 0 : build_service(commit, edited);
			edited = qlb_draft_service_at(rb_next(&edited->node));
		}
		i += order >= 0;
		cond_resched();
	}
	return err;
}

static int validate_addresses(const struct qlb_config *config, struct qlb_refusal *refusal)
{
	const struct qlb_service_view **views;
	unsigned int i;
	int err;

	views = kvcalloc(config->service_count, sizeof(*views), GFP_KERNEL);
	if (!views)
		return -ENOMEM;

	for (i = 0; i < config->service_count; i++)
		views[i] = &config->services[i]->view;
	err = qlb_validate_addresses(views, config->service_count, refusal);
	kvfree(views);
	return err;
}

static bool is_same(const struct qlb_config *a, const struct qlb_config *b)
{
	return a->zone_min == b->zone_min && a->zone_max == b->zone_max &&
	       !memcmp(&a->xdp_devices, &b->xdp_devices, sizeof(a->xdp_devices)) &&
	       a->service_count == b->service_count &&
	       !memcmp(a->services, b->services, a->service_count * sizeof(*a->services));
}

static int put_in_force(struct qlb_net *qn, struct qlb_config *config, struct qlb_changes *changes)
{
	const struct qlb_config *old = qlb_running(qn);
	int err = qlb_net_prepare(qn, config);
	unsigned int i;

	if (err)
		return err;

	config->generation = old->generation + 1;
	qlb_changes_between(changes, old, config);
	for (i = 0; i < config->service_count; i++)
		qlb_service_reset_usage(config->services[i],
				      qlb_service_by_name(old, config->services[i]->name));
	qlb_net_publish(qn, config);
	return 0;
}

static void note_named(const struct qlb_config *config, const struct qlb_draft *draft)
{
	const struct qlb_draft_service *service;

	qlb_draft_for_each_service(service, draft) {
		qlb_service_note_named(qlb_service_by_name(config, service->name), service);
		cond_resched();
	}
}

int qlb_commit(struct qlb_net *qn, struct qlb_draft *draft, unsigned int flags,
	       struct qlb_changes *changes, struct qlb_refusal *refusal)
{
	struct commit commit = {
		.qn = qn, .old = qlb_running(qn), .flags = flags, .refusal = refusal
	};
	int err;

	if (draft->base && draft->base != commit.old)
		return qlb_refuse(refusal, -EAGAIN, "another change came first; try again");

	commit.from_file = !draft->base;
	err = commit.from_file ? qlb_draft_keep_others(draft, commit.old, refusal) : 0;
	if (err)
		return err;

	commit.new = qlb_config_new(draft->service_count);
	if (!commit.new)
		return -ENOMEM;
	commit.new->zone_min = draft->zone_min;
	commit.new->zone_max = draft->zone_max;
	commit.new->xdp_devices = draft->xdp_devices;

	err = edit_misfits(&commit, draft) ?: build_services(&commit, draft);
	if (!err && !is_same(commit.new, commit.old)) {
		err = validate_addresses(commit.new, refusal) ?:
		      qlb_assign_roles(commit.new, commit.old, refusal);
		if (!err && !(flags & QLB_COMMIT_DRY_RUN))
			err = put_in_force(qn, commit.new, changes);
	}
	if (!err && commit.from_file && !(flags & QLB_COMMIT_DRY_RUN))
		note_named(commit.new, draft);
	qlb_config_put(commit.new);
	return err;
}
