// SPDX-License-Identifier: GPL-2.0-only
/*
 * The lifetimes of what packets read. Packets hold no references: the namespace's
 * own is dropped only after a grace period, so the last put can free at once.
 */

#include <linux/slab.h>

#include "config.h"
#include "core/flows.h"
#include "core/limiter.h"
#include "core/pool.h"
#include "forward/route/cache.h"
#include "in-use.h"
#include "search/asker.h"

struct qlb_lasting_backend *qlb_lasting_backend_new(void)
{
	struct qlb_lasting_backend *lasting = kzalloc(sizeof(*lasting), GFP_KERNEL);

	if (lasting)
		refcount_set(&lasting->refs, 1);
	return lasting;
}

static void lasting_backend_put(struct qlb_lasting_backend *lasting)
{
	int i;

	if (!lasting || !refcount_dec_and_test(&lasting->refs))
		return;

	qlb_routes_forget(lasting);
	for (i = 0; i < QLB_FAMILIES; i++) {
		free_percpu(lasting->cpu.traffic[i][0]);
		free_percpu(lasting->cpu.traffic[i][1]);
	}
	for (i = 0; i < QLB_CID_SLOTS; i++)
		free_percpu(lasting->cpu.usage[i]);
	kfree(lasting);
}

static void lasting_service_put(struct qlb_lasting_service *lasting)
{
	if (!lasting || !refcount_dec_and_test(&lasting->refs))
		return;

	qlb_searches_free(lasting->searches);
	qlb_account_put(lasting->account);
	qlb_limiter_free(lasting->limiter);
	free_percpu(lasting->stats);
	kfree(lasting);
}

struct qlb_lasting_service *qlb_lasting_service_new(void)
{
	struct qlb_lasting_service *lasting = kzalloc(sizeof(*lasting), GFP_KERNEL);

	if (!lasting)
		return NULL;

	refcount_set(&lasting->refs, 1);
	spin_lock_init(&lasting->checker.lock);
	lasting->stats = alloc_percpu(struct qlb_service_stats);
	lasting->account = qlb_account_new();
	if (!lasting->stats || !lasting->account) {
		lasting_service_put(lasting);
		return NULL;
	}
	return lasting;
}

struct qlb_service *qlb_service_get(struct qlb_service *service)
{
	refcount_inc(&service->refs);
	return service;
}

/* The service may be only half built. */
void qlb_service_put(struct qlb_service *service)
{
	struct qlb_backend *backend;
	unsigned int i;

	if (!refcount_dec_and_test(&service->refs))
		return;

	lasting_service_put(service->lasting);
	qlb_for_each_backend(backend, service) {
		lasting_backend_put(backend->lasting);
		cond_resched();
	}
	for (i = 0; i < QLB_CID_SLOTS; i++)
		qlb_layout_put(service->layouts[i]);
	qlb_pool_free(rcu_dereference_protected(service->pool, true));
	qlb_matcher_destroy(&service->servers);
	qlb_untrack_ids(service);
	kvfree(service->ids);
	kvfree(service->backend_by_number);
	kvfree(service->view.backends);
	kvfree(service->backends);
	kvfree(service);
}

struct qlb_config *qlb_config_new(unsigned int service_count)
{
	struct qlb_config *config = kzalloc(sizeof(*config), GFP_KERNEL);

	if (!config)
		return NULL;

	config->services = kvcalloc(service_count, sizeof(*config->services), GFP_KERNEL);
	if (!config->services) {
		kfree(config);
		return NULL;
	}
	refcount_set(&config->refs, 1);
	config->zone_min = QLB_DEFAULT_ZONE_MIN;
	config->zone_max = QLB_DEFAULT_ZONE_MAX;
	return config;
}

struct qlb_config *qlb_config_get(struct qlb_config *config)
{
	refcount_inc(&config->refs);
	return config;
}

/* The namespace keeps its own reference for a grace period, so the count is not yet zero. */
struct qlb_config *qlb_config_get_running(const struct qlb_net *qn)
{
	struct qlb_config *config;

	rcu_read_lock();
	config = qlb_config_get(rcu_dereference(qn->config));
	rcu_read_unlock();
	return config;
}

void qlb_config_put(struct qlb_config *config)
{
	unsigned int i;

	if (!config || !refcount_dec_and_test(&config->refs))
		return;

	for (i = 0; i < config->service_count; i++)
		qlb_service_put(config->services[i]);
	qlb_matcher_destroy(&config->matcher);
	kvfree(config->departures);
	kvfree(config->services);
	kfree(config);
}
