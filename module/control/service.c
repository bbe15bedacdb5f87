// SPDX-License-Identifier: GPL-2.0-only
/* Building a version of a service from its draft, and from the version that it follows. */

#include <linux/slab.h>

#include "config.h"
#include "core/limiter.h"
#include "in-use.h"
#include "lookups.h"
#include "rules/succession.h"
#include "search/traits.h"
#include "service.h"

static void fill_in_settings(struct qlb_backend_settings *set,
			     const struct qlb_draft_backend *draft,
			     const struct qlb_backend *running)
{
	memcpy(set, &draft->set, sizeof(*set));
	if (set->state == QLB_STATE_UNSET)
		set->state = running ? running->set.state : QLB_STATE_ACTIVE;
}

bool qlb_service_is_unchanged(const struct qlb_draft_service *draft,
			      const struct qlb_service *running)
{
	const struct qlb_backend *old = running->backends;
	const struct qlb_draft_backend *backend;
	struct qlb_backend_settings set;
	unsigned int i;

	if (memcmp(&draft->set, &running->set, sizeof(draft->set)) ||
	    memcmp(draft->key_files, running->key_files, sizeof(draft->key_files)) ||
	    draft->backend_count != running->backend_count)
		return false;

	for (i = 0; i < QLB_CID_SLOTS; i++)
		if (!qlb_layout_equal(draft->layouts[i], running->layouts[i]))
			return false;

	qlb_draft_for_each_backend(backend, draft) {
		fill_in_settings(&set, backend, old);
		if (strcmp(backend->name, old->name) ||
		    strcmp(backend->owner, old->lasting->owner) ||
		    memcmp(&set, &old->set, sizeof(set)))
			return false;
		old++;
	}
	return true;
}

/* A layout that equals the running one is replaced by it, and so keeps its counters. */
static void add_layouts(struct qlb_service *service, const struct qlb_draft_service *draft,
			const struct qlb_service *running)
{
	unsigned int i, slot;

	memcpy(service->key_files, draft->key_files, sizeof(service->key_files));
	for (i = 0; i < QLB_CID_SLOTS; i++) {
		struct qlb_layout *layout = draft->layouts[i];

		if (!layout)
			continue;
		if (running && qlb_layout_equal(layout, running->layouts[i]))
			layout = running->layouts[i];

		service->layouts[i] = qlb_layout_get(layout);
		service->view.layout_count++;
		for (slot = 0; slot < QLB_CID_SLOTS; slot++)
			if (layout->codec.slots & BIT(slot))
				service->layout_by_slot[slot] = layout;
	}
}

/* Gives each of the service's backends, which are still blank, its predecessor. */
static int find_predecessors(struct qlb_service *service, const struct qlb_draft_service *draft,
			     const struct qlb_service *running)
{
	const struct qlb_draft_backend *source;
	const struct qlb_backend *backend;
	struct qlb_kin *old, *new, *kin;
	unsigned int i;
	bool ok;

	old = kvcalloc(running->backend_count + draft->backend_count, sizeof(*old), GFP_KERNEL);
	if (!old)
		return -ENOMEM;

	kin = old;
	qlb_for_each_backend(backend, running)
		*kin++ = (struct qlb_kin){ backend->name, backend->lasting->owner, &backend->set };
	new = kin;
	qlb_draft_for_each_backend(source, draft)
		*kin++ = (struct qlb_kin){ source->name, source->owner, &source->set };

	ok = qlb_match_backends(old, running->backend_count, new, draft->backend_count, strcmp);
	for (i = 0; i < draft->backend_count; i++)
		if (new[i].other)
			service->backends[i].predecessor = &running->backends[new[i].other - old];
	kvfree(old);
	return ok ? 0 : -ENOMEM;
}

static int add_backends(struct qlb_service *service, const struct qlb_draft_service *draft,
			const struct qlb_service *running)
{
	const struct qlb_draft_backend *source;
	struct qlb_backend_view *views;

	service->backends = kvcalloc(draft->backend_count, sizeof(*service->backends), GFP_KERNEL);
	views = kvcalloc(draft->backend_count, sizeof(*views), GFP_KERNEL);
	service->view.backends = views;
	if (!service->backends || !views || (running && find_predecessors(service, draft, running)))
		return -ENOMEM;

	qlb_draft_for_each_backend(source, draft) {
		struct qlb_backend *backend = &service->backends[service->backend_count++];

		strscpy(backend->name, source->name, sizeof(backend->name));
		fill_in_settings(&backend->set, source, backend->predecessor);
		backend->past = &source->past;
		*views++ = (struct qlb_backend_view){ backend->name, &backend->set };
		cond_resched();
	}
	service->view.backend_count = service->backend_count;
	return 0;
}

struct qlb_service *qlb_service_new(const struct qlb_draft_service *draft,
				    const struct qlb_service *running)
{
	struct qlb_service *service = kvzalloc(sizeof(*service), GFP_KERNEL);
	static atomic64_t last_version;

	if (!service)
		return NULL;

	refcount_set(&service->refs, 1);
	service->version = atomic64_inc_return(&last_version);
	strscpy(service->name, draft->name, sizeof(service->name));
	memcpy(&service->set, &draft->set, sizeof(service->set));
	service->handshake_timeout = msecs_to_jiffies(service->set.handshake_timeout_ms);
	service->flow_timeout = msecs_to_jiffies(service->set.flow_timeout_ms);
	service->cid_ttl = msecs_to_jiffies(service->set.cid_ttl_ms);
	service->slow_start = msecs_to_jiffies(service->set.slow_start_ms);
	service->weighs_connections = service->set.placement == QLB_PLACEMENT_LEAST_CONNECTIONS &&
				      service->set.affinity != QLB_AFFINITY_ADDRESS;
	if (service->weighs_connections || service->slow_start)
		service->places_below = service->set.pin_limit / 2;
	service->has_ranges = memchr_inv(service->set.last_ports, 0,
					 sizeof(service->set.last_ports));
	service->view.name = service->name;
	service->view.set = &service->set;

	add_layouts(service, draft, running);
	if (add_backends(service, draft, running)) {
		qlb_service_put(service);
		return NULL;
	}
	return service;
}

static int inherit_record(struct qlb_service *service, const struct qlb_service *running)
{
	struct qlb_lasting_service *lasting =
		running ? running->lasting : qlb_lasting_service_new();

	if (!lasting)
		return -ENOMEM;
	if (running)
		refcount_inc(&lasting->refs);
	service->lasting = lasting;
	service->stats = lasting->stats;
	service->account = lasting->account;

	if (service->set.zero_rtt_packets && !lasting->limiter) {
		lasting->limiter = qlb_limiter_new();
		if (!lasting->limiter)
			return -ENOMEM;
	}
	return 0;
}

static int start_backend(const struct qlb_service *service, struct qlb_backend *backend,
			 const struct qlb_draft_backend *source)
{
	const struct qlb_backend_past *past = &source->past;

	backend->lasting = qlb_lasting_backend_new();
	if (!backend->lasting)
		return -ENOMEM;

	backend->lasting->idle_since = past->last_sent ?: jiffies;
	backend->lasting->last_in_pool = jiffies;
	backend->lasting->used_earlier = past->used;
	strscpy(backend->lasting->owner, source->owner, sizeof(backend->lasting->owner));
	if (past->traits.certainty != QLB_UNSEEN)
		qlb_traits_report(service, backend, &past->traits);
	backend->state_since = past->state_since ?: jiffies;
	backend->closed_since = backend->set.state == QLB_STATE_ACTIVE ? jiffies :
									 backend->state_since;
	return 0;
}

static int inherit_backend(struct qlb_backend *backend, const struct qlb_backend *running)
{
	backend->lasting = running->lasting;
	refcount_inc(&backend->lasting->refs);
	backend->state_since = jiffies;
	backend->closed_since = jiffies;
	if (backend->set.state == running->set.state)
		backend->state_since = running->state_since;
	if (!qlb_backend_is_open(running))
		backend->closed_since = running->closed_since;
	if (READ_ONCE(running->in_pool))
		WRITE_ONCE(backend->lasting->last_in_pool, jiffies);
	/* The pins that disabling made void could not take themselves off the count. */
	if (running->set.state == QLB_STATE_DISABLED)
		atomic_set(&backend->lasting->load.connections, 0);
	/* What a check found at another address says nothing of this one. */
	if (!memcmp(backend->set.address, running->set.address, sizeof(running->set.address)))
		backend->verdict_source = running;
	return 0;
}

/* @listens says for which families and protocols the service has listeners. */
static int add_cpu_parts(struct qlb_backend *backend, const struct qlb_service *service,
			 bool listens[QLB_FAMILIES][2])
{
	struct qlb_backend_cpu *cpu = &backend->lasting->cpu;
	int v6, tcp, i;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		for (tcp = 0; tcp < 2; tcp++) {
			if (!listens[v6][tcp] || cpu->traffic[v6][tcp])
				continue;
			cpu->traffic[v6][tcp] = alloc_percpu(struct qlb_backend_traffic);
			if (!cpu->traffic[v6][tcp])
				return -ENOMEM;
		}
	}
	for (i = 0; backend->set.id_count && i < QLB_CID_SLOTS; i++) {
		if (!service->layouts[i] || cpu->usage[i])
			continue;
		cpu->usage[i] = alloc_percpu(struct qlb_use);
		if (!cpu->usage[i])
			return -ENOMEM;
	}
	backend->cpu = *cpu;
	return 0;
}

int qlb_service_complete(struct qlb_service *service, const struct qlb_draft_service *draft,
			 const struct qlb_service *running, unsigned int zone_count)
{
	struct qlb_backend *backend = service->backends;
	const struct qlb_draft_backend *source;
	const struct qlb_endpoint *listener;
	bool listens[QLB_FAMILIES][2] = {};
	int err;

	err = inherit_record(service, running);
	if (err)
		return err;

	qlb_for_each_listener(listener, &service->set)
		listens[qlb_is_v6(listener)][listener->protocol == IPPROTO_TCP] = true;

	qlb_draft_for_each_backend(source, draft) {
		err = backend->predecessor ? inherit_backend(backend, backend->predecessor) :
					     start_backend(service, backend, source);
		err = err ?: add_cpu_parts(backend, service, listens);
		if (err)
			return err;
		WRITE_ONCE(backend->lasting->newest_version, service->version);
		backend->routes = &backend->lasting->routes;
		backend++;
		cond_resched();
	}
	return qlb_build_lookups(service, running, zone_count) ?: qlb_track_ids(service, running);
}

void qlb_service_reset_usage(const struct qlb_service *service, const struct qlb_service *running)
{
	const struct qlb_backend *backend;
	unsigned int i;
	int cpu;

	for (i = 0; running && i < QLB_CID_SLOTS; i++) {
		if (!service->layouts[i] || service->layouts[i] == running->layouts[i])
			continue;

		qlb_for_each_backend(backend, service) {
			if (!backend->cpu.usage[i])
				continue;
			for_each_possible_cpu(cpu)
				WRITE_ONCE(per_cpu_ptr(backend->cpu.usage[i], cpu)->packets, 0);
			cond_resched();
		}
	}
}

/* The service was built from the draft, so their backends are in step. */
void qlb_service_note_named(const struct qlb_service *service,
			    const struct qlb_draft_service *draft)
{
	const struct qlb_backend *backend = service->backends;
	const struct qlb_draft_backend *source;
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++)
		if (draft->layouts[i] && !(draft->unnamed_layouts & BIT(i)))
			WRITE_ONCE(service->layouts[i]->named, true);

	qlb_draft_for_each_backend(source, draft) {
		if (!source->past.unnamed)
			WRITE_ONCE(backend->lasting->named, true);
		backend++;
	}
}
