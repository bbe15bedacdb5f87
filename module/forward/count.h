/* SPDX-License-Identifier: GPL-2.0-only */
/* Counting what becomes of a packet. */
#ifndef QLB_FORWARD_COUNT_H
#define QLB_FORWARD_COUNT_H

#include "packet.h"

/* Counts the drop, and returns NF_DROP. */
unsigned int qlb_drop(const struct qlb_packet *pkt, enum qlb_drop reason) __cold;

/* For a packet that takes the normal path, in case its service asked for the fast one. */
static inline void qlb_count_slow_path(const struct qlb_packet *pkt)
{
	if (pkt->service->set.fast_path && !qlb_packet_is_probe(pkt))
		qlb_count_event(pkt->service, QLB_EVENT_SLOW_PATH);
}

struct qlb_volume qlb_batch_volume(const struct qlb_packet *pkt);

/* What the packet is on the wire. */
static inline struct qlb_volume qlb_packet_volume(const struct qlb_packet *pkt)
{
	if (unlikely(skb_is_gso(pkt->skb)))
		return qlb_batch_volume(pkt);
	return (struct qlb_volume){ 1, pkt->skb->len };
}

static inline void qlb_count_traffic(const struct qlb_packet *pkt,
				     const struct qlb_backend *backend, bool tcp,
				     enum qlb_direction direction, struct qlb_volume volume)
{
	struct qlb_service_stats __percpu *stats = pkt->service->stats;
	bool v6 = qlb_packet_is_v6(pkt);
	struct qlb_backend_traffic __percpu *traffic = backend->cpu.traffic[v6][tcp];

	qlb_cpu_add(stats->traffic.of[v6][tcp][direction].packets, volume.packets);
	qlb_cpu_add(stats->traffic.of[v6][tcp][direction].bytes, volume.bytes);
	qlb_cpu_add(traffic->volumes[direction].packets, volume.packets);
	qlb_cpu_add(traffic->volumes[direction].bytes, volume.bytes);
	if (direction == QLB_IN)
		this_cpu_write(traffic->last_sent, jiffies);
}

static inline void qlb_count_use(struct qlb_use __percpu *use, u64 packets)
{
	qlb_cpu_add(use->packets, packets);
	this_cpu_write(use->last, jiffies);
}

/* For a client's datagram that has been forwarded. @layout matters only if it was decoded. */
static __always_inline void qlb_count_routed(const struct qlb_packet *pkt,
					     const struct qlb_backend *backend,
					     const struct qlb_layout *layout, enum qlb_rule rule,
					     struct qlb_volume volume)
{
	qlb_count_traffic(pkt, backend, false, QLB_IN, volume);
	qlb_cpu_add(pkt->service->stats->routed[rule], volume.packets);
	if (rule == QLB_RULE_DECODED) {
		qlb_count_use(&layout->stats->use, volume.packets);
		qlb_count_use(backend->cpu.usage[layout->index], volume.packets);
	}
}

#endif
