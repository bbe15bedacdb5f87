/* SPDX-License-Identifier: GPL-2.0-only */
/* A flow table with one service, for the suites on flows and on choosing a backend. */
#ifndef QLB_KUNIT_FLOWS_SUPPORT_H
#define QLB_KUNIT_FLOWS_SUPPORT_H

#include "../module/core/choose.h"
#include "../module/core/quotas.h"
#include "support.h"

#define BACKENDS	3
#define LONG_TIME	(600 * HZ)

struct table {
	struct qlb_config config;
	struct qlb_config __rcu *running;
	struct qlb_flows *flows;
	struct qlb_service service;
	struct qlb_lasting_service lasting;
	struct qlb_backend backends[BACKENDS];
	struct qlb_lasting_backend lasting_backends[BACKENDS];
	const struct qlb_backend *by_number[BACKENDS];
	struct qlb_backend_traffic __percpu *traffic;
};

int tables_init(struct kunit_suite *suite);
void tables_exit(struct kunit_suite *suite);
/* The service is in nat mode, has limits of 8, and hashes everything to its first backend. */
int table_init(struct kunit *test);
void table_exit(struct kunit *test);

/* From the numbered client to the listener. */
struct qlb_tuple request_of(unsigned int client, u8 protocol);
/* Makes a half of a record look unused for this much longer. */
void age(struct qlb_claim *claim, u32 time);
u64 events(const struct table *table, enum qlb_event event);

#endif
