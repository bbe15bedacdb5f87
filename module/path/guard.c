// SPDX-License-Identifier: GPL-2.0-only
/* Guards against handshakes that bypass the balancer, and against replayed 0-RTT. */

#include "batch.h"
#include "core/limiter.h"
#include "forward/packet.h"
#include "guard.h"

static bool enforces(const struct qlb_service *service)
{
	return service->set.guard_action == QLB_GUARD_ACTION_DROP;
}

static u8 *payload(const struct qlb_packet *pkt)
{
	return pkt->skb->data + qlb_payload_offset(pkt);
}

/* Zeroes part of the payload, and keeps the UDP checksum as right as it was. */
static void blank(const struct qlb_packet *pkt, unsigned int offset, unsigned int len)
{
	struct udphdr *udp = (void *)(pkt->skb->data + pkt->l4off);
	u8 *bytes = payload(pkt) + offset;
	__wsum sum;

	if (udp->check && pkt->skb->ip_summed != CHECKSUM_PARTIAL) {
		sum = csum_block_sub(~csum_unfold(udp->check), csum_partial(bytes, len, 0), offset);
		udp->check = csum_fold(sum) ?: CSUM_MANGLED_0;
	}
	skb_forward_csum(pkt->skb);
	memset(bytes, 0, len);
}

/*
 * The Initial in front needs the datagram's length, and packets behind need the
 * 0-RTT packet's header to be found. Without its payload it will not decrypt.
 */
static unsigned int blank_zero_rtt(const struct qlb_packet *pkt, unsigned int len)
{
	struct qlb_quic_packet packet = {};

	if (skb_ensure_writable(pkt->skb, qlb_payload_offset(pkt) + len))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	while (qlb_quic_next(payload(pkt), len, &packet))
		if (packet.header.type == QLB_QUIC_0RTT)
			blank(pkt, packet.payload_offset,
			      packet.offset + packet.len - packet.payload_offset);
	qlb_count_event(pkt->service, QLB_EVENT_ZERO_RTT_BLANKED);
	return NF_ACCEPT;
}

unsigned int qlb_guard_zero_rtt(struct qlb_packet *pkt, unsigned int len)
{
	const struct qlb_service *service = pkt->service;
	struct qlb_quic_packet packet = {};
	unsigned int early = 0;
	bool others = false;

	while (qlb_quic_next(payload(pkt), len, &packet)) {
		if (packet.header.type == QLB_QUIC_0RTT)
			early++;
		else if (packet.header.type != QLB_QUIC_SHORT)
			others = true;
	}
	if (!early || qlb_limiter_admit(service->lasting->limiter, &pkt->tuple.src, early,
					service->set.zero_rtt_packets,
					msecs_to_jiffies(service->set.zero_rtt_period_ms)))
		return NF_ACCEPT;

	qlb_count_event(service, QLB_EVENT_ZERO_RTT_OVER_LIMIT);
	if (!enforces(service))
		return NF_ACCEPT;
	return others ? blank_zero_rtt(pkt, len) : qlb_drop(pkt, QLB_DROP_ZERO_RTT_LIMIT);
}

static bool is_bypass(enum qlb_bypass_guard guard, const u8 *data, unsigned int len)
{
	struct qlb_quic_packet packet = {};
	unsigned int long_headers = 0;
	struct qlb_quic_header first;
	bool initial;

	if (guard == QLB_BYPASS_GUARD_NONE || !qlb_quic_parse(data, len, &first))
		return false;

	/* What follows the last long header may be mere padding. */
	initial = first.type == QLB_QUIC_INITIAL;
	while (qlb_quic_next(data, len, &packet) && packet.header.type != QLB_QUIC_SHORT) {
		initial |= packet.header.type == QLB_QUIC_INITIAL;
		long_headers++;
	}
	return initial && (guard == QLB_BYPASS_GUARD_ANY_INITIAL || long_headers < 2);
}

unsigned int qlb_guard_backend(struct qlb_packet *pkt)
{
	const struct qlb_service *service = pkt->service;
	unsigned int offset = qlb_payload_offset(pkt);
	int len;

	if (qlb_is_batch(pkt))
		return qlb_batch_is_short(pkt, 0) ? NF_ACCEPT : qlb_batch_split(pkt);

	if (pkt->skb->len <= offset)
		return NF_ACCEPT;
	if (!pskb_may_pull(pkt->skb, offset + 1))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	len = qlb_payload_len(pkt);
	if (len < 1 || !(*payload(pkt) & QLB_QUIC_LONG_FORM))
		return NF_ACCEPT;
	if (!pskb_may_pull(pkt->skb, offset + len))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	if (is_bypass(service->set.bypass_guard, payload(pkt), len)) {
		qlb_count_event(service, QLB_EVENT_BYPASS_SEEN);
		if (enforces(service))
			return qlb_drop(pkt, QLB_DROP_BYPASS_GUARD);
	}
	return service->set.zero_rtt_packets ? qlb_guard_zero_rtt(pkt, len) : NF_ACCEPT;
}
