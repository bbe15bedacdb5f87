// SPDX-License-Identifier: GPL-2.0-only
/*
 * What traffic depends on, and refusing a change that would cut it by accident.
 * The force flag overrides a refusal.
 */

#include <linux/slab.h>

#include "in-use.h"
#include "rules/succession.h"

/* Shared by the versions of a service that have the ID, whichever backend holds it. */
struct qlb_id_use {
	refcount_t refs;
	unsigned long __percpu *last;
	unsigned long earlier;		/* before the service was last started */
};

static unsigned long later(unsigned long a, unsigned long b)
{
	return !a || (b && time_after(b, a)) ? b : a;
}

static struct qlb_id_use *id_use(const struct qlb_service *service, const struct qlb_server_id *id)
{
	return service ? service->id_uses[qlb_id_bucket(service, id) - service->ids] : NULL;
}

static struct qlb_id_use *id_use_new(unsigned long earlier)
{
	struct qlb_id_use *use = kmalloc(sizeof(*use), GFP_KERNEL);

	if (!use)
		return NULL;

	use->last = alloc_percpu(unsigned long);
	if (!use->last) {
		kfree(use);
		return NULL;
	}
	refcount_set(&use->refs, 1);
	use->earlier = earlier;
	return use;
}

static int track_id(struct qlb_service *service, const struct qlb_service *running,
		    const struct qlb_server_id *id, unsigned long earlier)
{
	struct qlb_id_bucket *bucket = qlb_id_bucket(service, id);
	struct qlb_id_use *use = id_use(running, id);

	if (!bucket->backend)
		return 0;

	if (use)
		refcount_inc(&use->refs);
	else
		use = id_use_new(earlier);
	if (!use)
		return -ENOMEM;

	service->id_uses[bucket - service->ids] = use;
	bucket->last_used = use->last;
	return 0;
}

int qlb_track_ids(struct qlb_service *service, const struct qlb_service *running)
{
	const struct qlb_backend *backend;
	unsigned int i;

	service->id_uses = kvcalloc(service->id_mask + 1, sizeof(*service->id_uses), GFP_KERNEL);
	if (!service->id_uses)
		return -ENOMEM;

	qlb_for_each_backend(backend, service) {
		for (i = 0; i < backend->set.id_count; i++)
			if (track_id(service, running, &backend->set.ids[i],
				     backend->past->id_used[i]))
				return -ENOMEM;
		cond_resched();
	}
	return 0;
}

void qlb_untrack_ids(struct qlb_service *service)
{
	unsigned int i;

	for (i = 0; service->id_uses && i <= service->id_mask; i++) {
		struct qlb_id_use *use = service->id_uses[i];

		if (!use || !refcount_dec_and_test(&use->refs))
			continue;
		free_percpu(use->last);
		kfree(use);
		cond_resched();
	}
	kvfree(service->id_uses);
}

unsigned long qlb_id_last_used(const struct qlb_service *service, const struct qlb_server_id *id)
{
	const struct qlb_id_use *use = id_use(service, id);
	unsigned long last;
	int cpu;

	if (!use)
		return 0;

	last = use->earlier;
	for_each_possible_cpu(cpu)
		last = later(last, READ_ONCE(*per_cpu_ptr(use->last, cpu)));
	return last;
}

unsigned long qlb_layout_last_used(const struct qlb_layout *layout)
{
	struct qlb_use use = qlb_sum_use(&layout->stats->use);

	return use.packets ? use.last : layout->used_earlier;
}

static bool is_recent(const struct qlb_service *running, unsigned long used)
{
	return used && jiffies - used < running->flow_timeout;
}

static int check_layouts(const struct qlb_service *service, const struct qlb_service *running,
			 struct qlb_refusal *refusal)
{
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *layout = running->layouts[i];

		if (layout && layout != service->layouts[i] &&
		    is_recent(running, qlb_layout_last_used(layout)))
			return qlb_refuse(refusal, -EBUSY,
					  "the layout has routed traffic within flow-timeout",
					  .service = service->name, .layout = &layout->codec.spec);
	}
	return 0;
}

/* To remove, disable or replace a server is to give its connections up on purpose. */
static int check_ids(const struct qlb_service *service, const struct qlb_service *running,
		     struct qlb_refusal *refusal)
{
	const struct qlb_backend *backend, *old;
	const struct qlb_server_id *id;

	qlb_for_each_backend(backend, service) {
		old = backend->predecessor;
		if (!old || backend->set.state == QLB_STATE_DISABLED ||
		    !qlb_share_address(&old->set, &backend->set))
			continue;

		for (id = old->set.ids; id < old->set.ids + old->set.id_count; id++)
			if (!id_use(service, id) &&
			    is_recent(running, qlb_id_last_used(running, id)))
				return qlb_refuse(refusal, -EBUSY,
						  "the server ID has routed traffic within flow-timeout, and no backend would hold it",
						  .service = service->name,
						  .backend = backend->name, .server_id = id);
		cond_resched();
	}
	return 0;
}

static int check_unnamed(const struct qlb_service *service, const struct qlb_service *running,
			 struct qlb_refusal *refusal)
{
	const struct qlb_backend *old;

	qlb_for_each_backend(old, running)
		if (!old->lasting->named && !*old->lasting->owner &&
		    old->lasting->newest_version != service->version &&
		    old->set.state != QLB_STATE_DISABLED && qlb_backend_was_used(old) &&
		    is_recent(running, qlb_backend_last_sent(old)))
			return qlb_refuse(refusal, -EBUSY,
					  "a command added the backend, it has had traffic within flow-timeout, and the file lacks it",
					  .service = service->name, .backend = old->name);
	return 0;
}

int qlb_refuse_if_in_use(const struct qlb_service *service, const struct qlb_service *running,
			 bool from_file, struct qlb_refusal *refusal)
{
	return check_layouts(service, running, refusal) ?: check_ids(service, running, refusal) ?:
	       from_file ? check_unnamed(service, running, refusal) : 0;
}
