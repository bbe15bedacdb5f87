// SPDX-License-Identifier: GPL-2.0-only
/* The counters' names and totals, and the tracepoints. */

#include "packet.h"

#define CREATE_TRACE_POINTS
#include "trace.h"

#define NAME(id, name) name,

const char *const qlb_rule_names[] = { QLB_RULES(NAME) };
const char *const qlb_drop_names[] = { QLB_DROPS(NAME) };
const char *const qlb_event_names[] = { QLB_EVENTS(NAME) };

unsigned int qlb_drop(const struct qlb_packet *pkt, enum qlb_drop reason)
{
	this_cpu_add(pkt->service->stats->dropped[reason], qlb_packet_volume(pkt).packets);
	trace_qlb_drop(pkt->service, &pkt->tuple, reason);
	return NF_DROP;
}

u64 qlb_sum(const u64 __percpu *counter)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(*per_cpu_ptr(counter, cpu));
	return sum;
}

struct qlb_use qlb_sum_use(const struct qlb_use __percpu *use)
{
	struct qlb_use sum = {};
	int cpu;

	for_each_possible_cpu(cpu) {
		const struct qlb_use *part = per_cpu_ptr(use, cpu);
		unsigned long last = READ_ONCE(part->last);
		u64 packets = READ_ONCE(part->packets);

		if (packets && (!sum.packets || time_after(last, sum.last)))
			sum.last = last;
		sum.packets += packets;
	}
	return sum;
}
