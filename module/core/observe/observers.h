/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the flow table tells those who observe its records: census.c, which counts each backend's
 * connections, and journal.c, which reports flows to "qlbadm monitor --flows". Each call is made
 * under RCU, with the lock of the record's shard held.
 */
#ifndef QLB_CORE_OBSERVERS_H
#define QLB_CORE_OBSERVERS_H

#include <linux/qlb.h>

struct qlb_endpoint;
struct qlb_flow;
struct qlb_flows;
struct qlb_new_pin;

/* Counts the record as a connection of its backend, or ceases to, as its state now demands. */
void qlb_census_review(struct qlb_flow *flow);
/* Ceases to count a record that is counted, before its backend or its service changes. */
void qlb_census_leave(struct qlb_flow *flow);

/* These are called only while somebody listens. The first comes before the record changes. */
void qlb_journal_pin(struct qlb_flows *flows, const struct qlb_flow *flow,
		     const struct qlb_new_pin *pin);
void qlb_journal_translation(struct qlb_flows *flows, const struct qlb_flow *flow, bool late);
void qlb_journal_rebinding(struct qlb_flows *flows, const struct qlb_flow *flow,
			   const struct qlb_endpoint *former_client);
/* @reason applies unless the record shows a better one, as it does when it has expired. */
void qlb_journal_pin_end(struct qlb_flows *flows, const struct qlb_flow *flow,
			 enum qlb_flow_reason reason);
void qlb_journal_translation_end(struct qlb_flows *flows, const struct qlb_flow *flow,
				 enum qlb_flow_reason reason);

#endif
