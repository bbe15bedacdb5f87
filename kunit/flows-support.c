// SPDX-License-Identifier: GPL-2.0-only
/* Builds by hand what a commit would, since the module's control code needs a namespace. */

#include "../module/core/pool.h"
#include "flows-support.h"

int tables_init(struct kunit_suite *suite)
{
	qlb_workqueue = system_wq;
	return qlb_flows_init();
}

void tables_exit(struct kunit_suite *suite)
{
	qlb_flows_exit();
}

static void add_backend(struct table *t, unsigned int number)
{
	__be32 address = htonl(0x0a00000b + number);
	struct qlb_backend *backend = &t->backends[number];

	backend->ref = (u64)(number + 1) << QLB_BACKEND_NUMBER_BITS | number;
	backend->lasting = &t->lasting_backends[number];
	backend->cpu.traffic[0][0] = t->traffic;
	backend->cpu.traffic[0][1] = t->traffic;
	backend->set.address[0] = qlb_endpoint(false, &address, htons(8443), IPPROTO_UDP);
	backend->set.state = QLB_STATE_ACTIVE;
	backend->set.weight = 1;
	backend->closed_since = jiffies;
	t->by_number[number] = backend;
}

int table_init(struct kunit *test)
{
	struct table *t = kunit_kzalloc(test, sizeof(*t), GFP_KERNEL);
	struct qlb_service *service;
	unsigned int i;

	KUNIT_ASSERT_NOT_NULL(test, t);
	test->priv = t;
	RCU_INIT_POINTER(t->running, &t->config);
	t->flows = qlb_flows_new(&t->running);
	t->traffic = alloc_percpu(struct qlb_backend_traffic);
	for (i = 0; i < BACKENDS; i++)
		add_backend(t, i);

	service = &t->service;
	*service = (struct qlb_service){
		.stats = alloc_percpu(struct qlb_service_stats),
		.handshake_timeout = LONG_TIME / 10,
		.flow_timeout = LONG_TIME,
		.cid_ttl = LONG_TIME,
		.flows = t->flows,
		.account = qlb_account_new(),
		.lasting = &t->lasting,
		.backend_by_number = t->by_number,
		.number_count = BACKENDS,
		.set = { .mode = QLB_MODE_NAT, .flow_limit = 8, .pin_limit = 8, .cid_limit = 8 },
	};
	RCU_INIT_POINTER(service->pool,
			 qlb_pool_new(&(struct qlb_pool_member){ "be1", 1, t->backends }, 1, NULL));
	if (!t->flows || !t->traffic || !service->stats || !service->account ||
	    !rcu_access_pointer(service->pool))
		return -ENOMEM;

	RCU_INIT_POINTER(service->account->service, service);
	return 0;
}

void table_exit(struct kunit *test)
{
	struct table *t = test->priv;
	unsigned int quota;

	qlb_flows_free(t->flows);
	for (quota = 0; t->service.account && quota < QLB_QUOTAS; quota++)
		KUNIT_EXPECT_EQ_MSG(test, qlb_quota_count(&t->service, quota), 0,
				    "quota %u", quota);
	qlb_account_put(t->service.account);
	qlb_pool_free(rcu_dereference_protected(t->service.pool, true));
	free_percpu(t->service.stats);
	free_percpu(t->traffic);
}

struct qlb_tuple request_of(unsigned int client, u8 protocol)
{
	__be32 source = htonl(0x64400000 + client), listener = htonl(0xc6336401);

	return (struct qlb_tuple){
		qlb_endpoint(false, &source, htons(40000), protocol),
		qlb_endpoint(false, &listener, htons(443), protocol),
	};
}

void age(struct qlb_claim *claim, u32 time)
{
	WRITE_ONCE(claim->used, READ_ONCE(claim->used) - time);
}

u64 events(const struct table *table, enum qlb_event event)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += per_cpu_ptr(table->service.stats, cpu)->events[event];
	return sum;
}
