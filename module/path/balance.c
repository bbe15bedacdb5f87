// SPDX-License-Identifier: GPL-2.0-only
/* A packet to a listener: check it, have a backend chosen, forward it and count it. */

#include "balance.h"
#include "batch.h"
#include "core/choose.h"
#include "core/trace.h"
#include "forward/forward.h"
#include "guard.h"

/* Where routing may be skipped, it cannot be left to refuse these. */
static __always_inline bool has_bad_source(const struct qlb_packet *pkt)
{
	const struct qlb_endpoint *src = &pkt->tuple.src;
	const struct in6_addr *ip6 = &src->addr.in6;
	__be32 ip = src->addr.ip;
	bool martian;

	if (qlb_is_v6(src))
		martian = ipv6_addr_is_multicast(ip6) || ipv6_addr_any(ip6) ||
			  ipv6_addr_loopback(ip6) ||
			  (ip6->s6_addr32[0] & htonl(0xffc00000)) == htonl(0xfe800000);
	else
		martian = ipv4_is_multicast(ip) || ipv4_is_lbcast(ip) || ipv4_is_zeronet(ip) ||
			  ipv4_is_loopback(ip);
	return unlikely(!src->port) || (unlikely(martian) && !qlb_packet_is_local(pkt));
}

static noinline unsigned int forward_probe(struct qlb_packet *pkt)
{
	const struct qlb_backend *backend;

	backend = qlb_config_zone_owner(pkt->config, pkt->service, pkt->skb->mark);
	return backend ? qlb_forward(pkt, backend, false) : qlb_drop(pkt, QLB_DROP_NO_BACKEND);
}

static __always_inline void count_use(struct qlb_use __percpu *use, u64 packets)
{
	this_cpu_add(use->packets, packets);
	this_cpu_write(use->last, jiffies);
}

static __always_inline unsigned int send(struct qlb_packet *pkt,
					 struct qlb_quic_header header,
					 const struct qlb_layout *layout, enum qlb_rule rule,
					 const struct qlb_backend *backend)
{
	bool established = header.type == QLB_QUIC_SHORT && rule != QLB_RULE_HASHED;
	struct qlb_volume volume = qlb_packet_volume(pkt);
	unsigned int verdict;

	trace_qlb_route(pkt->service, &pkt->tuple, header.dcid, header.dcid_len, rule, backend);
	verdict = qlb_forward(pkt, backend, established && rule != QLB_RULE_PINNED);
	if (unlikely(verdict == NF_DROP))
		return verdict;

	qlb_count_traffic(pkt, backend, false, QLB_IN, volume);
	this_cpu_add(pkt->service->stats->routed[rule], volume.packets);
	if (rule == QLB_RULE_DECODED) {
		count_use(&layout->stats->use, volume.packets);
		count_use(&backend->cpu->usage[layout->index], volume.packets);
	}
	return verdict;
}

static unsigned int choose_and_send(struct qlb_packet *pkt, struct qlb_choice *choice)
{
	const struct qlb_backend *backend;

	choice->service = pkt->service;
	choice->tuple = &pkt->tuple;
	backend = qlb_choose(choice);
	if (!backend)
		return qlb_drop(pkt, choice->drop);
	return send(pkt, choice->header, choice->decoded.layout, choice->rule, backend);
}

static noinline unsigned int balance_long(struct qlb_packet *pkt, unsigned int len)
{
	unsigned int offset = qlb_payload_offset(pkt), verdict;
	struct qlb_choice choice = {};
	const u8 *data;

	if (!pskb_may_pull(pkt->skb, offset + len))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	if (pkt->service->set.zero_rtt_packets) {
		verdict = qlb_guard_zero_rtt(pkt, len);
		if (verdict != NF_ACCEPT)
			return verdict;
	}

	data = pkt->skb->data + offset;
	if (!qlb_quic_parse(data, len, &choice.header))
		return qlb_drop(pkt, QLB_DROP_MALFORMED);

	qlb_decode(pkt->service, choice.header.dcid, choice.header.dcid_len, &choice.decoded);
	choice.continuation = choice.decoded.owner && qlb_quic_is_continuation(data, len);
	return choose_and_send(pkt, &choice);
}

static __always_inline struct qlb_quic_header short_header(const u8 *data)
{
	return (struct qlb_quic_header){ data + 1, QLB_CID_MAX, QLB_QUIC_SHORT };
}

static noinline unsigned int balance_unroutable(struct qlb_packet *pkt, const u8 *data,
						const struct qlb_layout *layout)
{
	struct qlb_choice choice = { .header = short_header(data), .decoded.layout = layout };

	return choose_and_send(pkt, &choice);
}

static noinline unsigned int refuse_short(struct qlb_packet *pkt)
{
	unsigned int offset = qlb_payload_offset(pkt);
	int len;

	if (!pskb_may_pull(pkt->skb, offset))
		return qlb_drop(pkt, pkt->skb->len < offset ? QLB_DROP_MALFORMED : QLB_DROP_NO_MEMORY);

	len = qlb_payload_len(pkt);
	if (len < 0)
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	return qlb_drop(pkt, len < QLB_DATAGRAM_MIN ? QLB_DROP_TOO_SHORT : QLB_DROP_NO_MEMORY);
}

unsigned int qlb_balance_quic(struct qlb_packet *pkt)
{
	unsigned int offset = qlb_payload_offset(pkt);
	struct qlb_decoded decoded;
	const u8 *data;

	if (has_bad_source(pkt))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (qlb_packet_is_probe(pkt))
		return forward_probe(pkt);
	if (unlikely(pkt->skb->ignore_df) && !qlb_packet_is_local(pkt) &&
	    qlb_fragment_size(pkt->skb, qlb_packet_is_v6(pkt)))
		qlb_count_event(pkt->service, QLB_EVENT_REASSEMBLED);
	if (unlikely(!pskb_may_pull(pkt->skb, offset + QLB_DATAGRAM_MIN)))
		return refuse_short(pkt);
	if (qlb_is_batch(pkt)) {
		if (!qlb_batch_is_uniform(pkt))
			return qlb_batch_split(pkt);
	} else if (unlikely(qlb_payload_len(pkt) < QLB_DATAGRAM_MIN)) {
		return refuse_short(pkt);
	}

	data = pkt->skb->data + offset;
	if (unlikely(data[0] & QLB_QUIC_LONG_FORM))
		return balance_long(pkt, qlb_payload_len(pkt));

	/* Nearly all packets end here: no other rule can overrule the server ID. */
	qlb_decode(pkt->service, data + 1, QLB_CID_MAX, &decoded);
	if (unlikely(!decoded.owner))
		return balance_unroutable(pkt, data, decoded.layout);
	return send(pkt, short_header(data), decoded.layout, QLB_RULE_DECODED, decoded.owner);
}

unsigned int qlb_balance_tcp(struct qlb_packet *pkt)
{
	struct qlb_volume volume = qlb_packet_volume(pkt);
	const struct qlb_backend *backend;
	const struct tcphdr *tcp;
	unsigned int verdict;

	if (has_bad_source(pkt))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (!pskb_may_pull(pkt->skb, pkt->l4off + sizeof(*tcp)))
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	if (qlb_packet_is_probe(pkt))
		return forward_probe(pkt);
	if (qlb_batch_is_too_long(pkt))
		return qlb_batch_split(pkt);

	tcp = (const void *)(pkt->skb->data + pkt->l4off);
	if (qlb_service_tracks(pkt->service, IPPROTO_TCP)) {
		verdict = qlb_nat_forward_tcp(pkt, &backend);
	} else {
		backend = qlb_choose_tcp(pkt->service, &pkt->tuple, tcp->syn && !tcp->ack);
		verdict = backend ? qlb_forward(pkt, backend, false) :
				    qlb_drop(pkt, QLB_DROP_NO_BACKEND);
	}
	if (verdict != NF_DROP)
		qlb_count_traffic(pkt, backend, true, QLB_IN, volume);
	return verdict;
}
