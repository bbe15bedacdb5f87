// SPDX-License-Identifier: GPL-2.0-only
/* A backend's settings, and the record that follows it from one version to the next. */

#include <linux/slab.h>

#include "backend.h"

static struct qlb_backend_record *record_new(void)
{
	struct qlb_backend_record *record = kzalloc(sizeof(*record), GFP_KERNEL);
	int cpu;

	if (!record)
		return NULL;

	record->cpu = alloc_percpu(struct qlb_backend_cpu);
	if (!record->cpu) {
		kfree(record);
		return NULL;
	}
	refcount_set(&record->refs, 1);
	for_each_possible_cpu(cpu)
		per_cpu_ptr(record->cpu, cpu)->last_sent = jiffies;
	return record;
}

/* No packet may be using them. */
void qlb_backend_forget_routes(const struct qlb_backend_record *record, int cpu)
{
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++)
		qlb_route_forget(&per_cpu_ptr(record->cpu, cpu)->routes[v6]);
}

static void record_put(struct qlb_backend_record *record)
{
	int cpu;

	if (!record || !refcount_dec_and_test(&record->refs))
		return;

	for_each_possible_cpu(cpu)
		qlb_backend_forget_routes(record, cpu);
	free_percpu(record->cpu);
	kfree(record);
}

struct qlb_backend *qlb_backend_new(const char *name, const struct qlb_backend_settings *set)
{
	struct qlb_backend *backend = kzalloc(sizeof(*backend), GFP_KERNEL);

	if (backend) {
		strscpy(backend->name, name, sizeof(backend->name));
		memcpy(&backend->set, set, sizeof(*set));
	}
	return backend;
}

static bool has_moved(const struct qlb_backend *backend, const struct qlb_backend *running)
{
	return memcmp(backend->set.address, running->set.address, sizeof(running->set.address));
}

/* Shares the record of the running backend of the same name, if there is one. */
int qlb_backend_adopt(struct qlb_backend *backend, const struct qlb_backend *running)
{
	backend->state_since = jiffies;
	backend->closed_since = jiffies;
	if (running) {
		backend->record = running->record;
		refcount_inc(&backend->record->refs);
		if (backend->set.state == running->set.state)
			backend->state_since = running->state_since;
		if (!qlb_backend_is_open(running))
			backend->closed_since = running->closed_since;
		if (!has_moved(backend, running))
			backend->next_health = backend->record->health;
	} else {
		backend->record = record_new();
		if (!backend->record)
			return -ENOMEM;
	}
	backend->cpu = backend->record->cpu;
	return 0;
}

/* Once nothing can stop the commit. What was found at the old address no longer holds. */
void qlb_backend_take_over(const struct qlb_backend *backend, const struct qlb_backend *running)
{
	struct qlb_backend_record *record = backend->record;

	if (!running || !has_moved(backend, running))
		return;

	WRITE_ONCE(record->health, QLB_HEALTH_UNCHECKED);
	record->cid_check = QLB_CID_CHECK_UNCHECKED;
	record->detail[0] = '\0';
}

void qlb_backend_free(struct qlb_backend *backend)
{
	record_put(backend->record);
	kfree(backend);
}

void qlb_backend_drop_id(struct qlb_backend *backend, const struct qlb_server_id *id)
{
	struct qlb_backend_settings *set = &backend->set;
	unsigned int i, kept = 0;

	for (i = 0; i < set->id_count; i++)
		if (!qlb_server_id_equal(&set->ids[i], id))
			set->ids[kept++] = set->ids[i];
	for (i = kept; i < set->id_count; i++)
		memset(&set->ids[i], 0, sizeof(*id));
	set->id_count = kept;
}

void qlb_backend_reset_usage(const struct qlb_backend *backend, unsigned int index)
{
	int cpu;

	for_each_possible_cpu(cpu)
		WRITE_ONCE(per_cpu_ptr(backend->cpu, cpu)->usage[index].packets, 0);
}

unsigned long qlb_backend_last_sent(const struct qlb_backend *backend)
{
	unsigned long last = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		last = max(last, READ_ONCE(per_cpu_ptr(backend->cpu, cpu)->last_sent));
	return last;
}
