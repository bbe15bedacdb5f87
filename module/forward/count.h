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

static __always_inline void __qlb_count_traffic(struct qlb_service_stats __percpu *stats,
						const struct qlb_backend *backend, bool v6, bool tcp,
						enum qlb_direction direction, struct qlb_volume volume)
{
	struct qlb_backend_traffic __percpu *traffic = backend->cpu.traffic[v6][tcp];

	qlb_cpu_add(stats->traffic.of[v6][tcp][direction].packets, volume.packets);
	qlb_cpu_add(stats->traffic.of[v6][tcp][direction].bytes, volume.bytes);
	qlb_cpu_add(traffic->volumes[direction].packets, volume.packets);
	qlb_cpu_add(traffic->volumes[direction].bytes, volume.bytes);
	if (direction == QLB_IN)
		this_cpu_write(traffic->last_sent, jiffies);
}

static inline void qlb_count_traffic(const struct qlb_packet *pkt,
				     const struct qlb_backend *backend, bool tcp,
				     enum qlb_direction direction, struct qlb_volume volume)
{
	__qlb_count_traffic(pkt->service->stats, backend, qlb_packet_is_v6(pkt), tcp, direction, volume);
}

static inline void qlb_count_use(struct qlb_use __percpu *use, u64 packets)
{
	qlb_cpu_add(use->packets, packets);
	this_cpu_write(use->last, jiffies);
}

/* For a client's datagram that has been forwarded. @layout matters only if it was decoded. */
static __always_inline void qlb_count_routed(const struct qlb_packet *pkt, bool v6,
					     const struct qlb_backend *backend,
					     const struct qlb_layout *layout, enum qlb_rule rule,
					     struct qlb_volume volume)
{
	struct qlb_service_stats __percpu *stats = pkt->service->stats;

	__qlb_count_traffic(stats, backend, v6, false, QLB_IN, volume);
	qlb_cpu_add(stats->routed[rule], volume.packets);
	if (layout && rule == QLB_RULE_DECODED) {
		qlb_count_use(&layout->stats->use, volume.packets);
		qlb_count_use(backend->cpu.usage[layout->index], volume.packets);
	}
}

#endif
