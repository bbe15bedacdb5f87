// SPDX-License-Identifier: GPL-2.0-only
/* A version of a service, and the record that follows it from one to the next. */

#include <linux/slab.h>

#include "limiter.h"
#include "pool.h"
#include "service.h"

static struct qlb_service_record *record_new(void)
{
	struct qlb_service_record *record = kzalloc(sizeof(*record), GFP_KERNEL);

	if (!record)
		return NULL;

	record->stats = alloc_percpu(struct qlb_service_stats);
	if (!record->stats || qlb_table_init(&record->table)) {
		free_percpu(record->stats);
		kfree(record);
		return NULL;
	}
	refcount_set(&record->refs, 1);
	return record;
}

static void record_put(struct qlb_service_record *record)
{
	if (!record || !refcount_dec_and_test(&record->refs))
		return;

	qlb_table_destroy(&record->table);
	qlb_limiter_free(record->limiter);
	free_percpu(record->stats);
	kfree(record);
}

struct qlb_service *qlb_service_new(const char *name)
{
	struct qlb_service *service = kvzalloc(sizeof(*service), GFP_KERNEL);

	if (service) {
		refcount_set(&service->refs, 1);
		strscpy(service->name, name, sizeof(service->name));
	}
	return service;
}

/* A version to edit, with the settings of @service. */
struct qlb_service *qlb_service_copy(const struct qlb_service *service)
{
	struct qlb_service *copy = qlb_service_new(service->name);
	const struct qlb_backend *backend;
	unsigned int i;

	if (!copy)
		return NULL;

	memcpy(&copy->set, &service->set, sizeof(copy->set));
	for (i = 0; i < QLB_CID_SLOTS; i++)
		if (service->layouts[i])
			qlb_service_set_layout(copy, i, qlb_layout_get(service->layouts[i]),
					       service->key_files[i]);

	qlb_for_each_backend(backend, service) {
		struct qlb_backend *twin = qlb_backend_new(backend->name, &backend->set);

		if (!twin) {
			qlb_service_put(copy);
			return NULL;
		}
		qlb_service_add(copy, twin);
		cond_resched();
	}
	return copy;
}

struct qlb_service *qlb_service_get(struct qlb_service *service)
{
	refcount_inc(&service->refs);
	return service;
}

void qlb_service_put(struct qlb_service *service)
{
	struct qlb_backend *backend, *next;
	unsigned int i;

	if (!refcount_dec_and_test(&service->refs))
		return;

	record_put(service->record);
	rbtree_postorder_for_each_entry_safe(backend, next, &service->tree, node) {
		qlb_backend_free(backend);
		cond_resched();
	}
	for (i = 0; i < QLB_CID_SLOTS; i++)
		qlb_layout_put(service->layouts[i]);
	qlb_pool_free(rcu_dereference_protected(service->pool, true));
	qlb_matcher_destroy(&service->tcp_backends);
	kvfree(service->owners);
	kvfree(service->backend_by_slot);
	kvfree(service->backends);
	kvfree(service);
}

bool qlb_service_equal(const struct qlb_service *a, const struct qlb_service *b)
{
	const struct qlb_backend *x, *y;
	unsigned int i;

	if (memcmp(&a->set, &b->set, sizeof(a->set)) || a->backend_count != b->backend_count ||
	    memcmp(a->key_files, b->key_files, sizeof(a->key_files)))
		return false;

	for (i = 0; i < QLB_CID_SLOTS; i++)
		if (!qlb_layout_equal(a->layouts[i], b->layouts[i]))
			return false;

	qlb_for_each_backend(x, a) {
		y = qlb_service_find(b, x->name);
		if (!y || memcmp(&x->set, &y->set, sizeof(x->set)))
			return false;
	}
	return true;
}

static int compare_name(const void *name, const struct rb_node *node)
{
	return strcmp(name, rb_entry(node, struct qlb_backend, node)->name);
}

static bool name_less(struct rb_node *a, const struct rb_node *b)
{
	return compare_name(qlb_backend_at(a)->name, b) < 0;
}

/* @service may be NULL. */
struct qlb_backend *qlb_service_find(const struct qlb_service *service, const char *name)
{
	return service ? qlb_backend_at(rb_find(name, &service->tree, compare_name)) : NULL;
}

void qlb_service_add(struct qlb_service *service, struct qlb_backend *backend)
{
	rb_add(&backend->node, &service->tree, name_less);
	service->backend_count++;
}

void qlb_service_remove(struct qlb_service *service, struct qlb_backend *backend)
{
	rb_erase(&backend->node, &service->tree);
	service->backend_count--;
	qlb_backend_free(backend);
}

/* Takes over the caller's reference to @layout, which may be NULL. */
void qlb_service_set_layout(struct qlb_service *service, unsigned int index,
			    struct qlb_layout *layout, const char *key_file)
{
	qlb_layout_put(service->layouts[index]);
	service->layouts[index] = layout;
	strscpy_pad(service->key_files[index], key_file, sizeof(service->key_files[index]));
}

/* The first listener of a family and protocol. */
const struct qlb_endpoint *qlb_service_listener(const struct qlb_service *service, bool v6,
						u8 protocol)
{
	const struct qlb_endpoint *listener;

	qlb_for_each_listener(listener, service)
		if (qlb_is_v6(listener) == v6 && listener->protocol == protocol)
			return listener;
	return NULL;
}

static unsigned int list_open(const struct qlb_service *service, bool unhealthy_too,
			      struct qlb_pool_member *members)
{
	const struct qlb_backend *backend;
	unsigned int count = 0;

	qlb_for_each_backend(backend, service)
		if (qlb_backend_is_open(backend) &&
		    (unhealthy_too || backend->next_health != QLB_HEALTH_UNHEALTHY))
			members[count++] = (struct qlb_pool_member){
				backend->name, backend->set.weight, backend
			};
	return count;
}

/* If every check fails, the checker is the likelier culprit, so then health is ignored. */
int qlb_service_build_pool(const struct qlb_service *service, struct qlb_pool **pool)
{
	struct qlb_pool_member *members;
	unsigned int count;

	members = kvcalloc(service->backend_count, sizeof(*members), GFP_KERNEL);
	if (!members)
		return -ENOMEM;

	count = list_open(service, false, members) ?: list_open(service, true, members);
	*pool = count ? qlb_pool_new(members, count) : NULL;
	kvfree(members);
	return count && !*pool ? -ENOMEM : 0;
}

static int adopt_record(struct qlb_service *service, const struct qlb_service *running)
{
	struct qlb_service_record *record = running ? running->record : record_new();

	if (!record)
		return -ENOMEM;
	if (running)
		refcount_inc(&record->refs);
	service->record = record;
	service->stats = record->stats;

	if (service->set.zero_rtt_packets && !record->limiter) {
		record->limiter = qlb_limiter_new();
		if (!record->limiter)
			return -ENOMEM;
	}
	return 0;
}

static void adopt_layouts(struct qlb_service *service, const struct qlb_service *running)
{
	unsigned int i, slot;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		if (!service->layouts[i])
			continue;

		if (running && qlb_layout_equal(service->layouts[i], running->layouts[i])) {
			qlb_layout_put(service->layouts[i]);
			service->layouts[i] = qlb_layout_get(running->layouts[i]);
		}
		for (slot = 0; slot < QLB_CID_SLOTS; slot++)
			if (service->layouts[i]->codec.slots & BIT(slot))
				service->layout_by_slot[slot] = service->layouts[i];
	}
}

static int adopt_backends(struct qlb_service *service, const struct qlb_service *running)
{
	struct qlb_backend *backend;
	unsigned int count = 0;
	int err;

	service->backends = kvcalloc(service->backend_count, sizeof(backend), GFP_KERNEL);
	if (!service->backends)
		return -ENOMEM;

	qlb_for_each_backend(backend, service) {
		err = qlb_backend_adopt(backend, qlb_service_find(running, backend->name));
		if (err)
			return err;
		service->backends[count++] = backend;
		cond_resched();
	}
	return 0;
}

/* Takes over the counters, tables and health of the running version, if there is one. */
int qlb_service_adopt(struct qlb_service *service, const struct qlb_service *running)
{
	static atomic64_t last_version;

	service->version = atomic64_inc_return(&last_version);
	service->handshake_timeout = msecs_to_jiffies(service->set.handshake_timeout_ms);
	service->flow_timeout = msecs_to_jiffies(service->set.flow_timeout_ms);
	service->cid_ttl = msecs_to_jiffies(service->set.cid_ttl_ms);
	adopt_layouts(service, running);
	return adopt_record(service, running) ?: adopt_backends(service, running);
}
