// SPDX-License-Identifier: GPL-2.0-only
/* A QUIC datagram to a listener. Start reading at qlb_balance_quic(), at the end. */

#include "admit.h"
#include "balance.h"
#include "batch.h"
#include "core/choose.h"
#include "core/trace.h"
#include "forward/count.h"
#include "forward/forward.h"
#include "guard.h"

/* The first steps return this, or else the verdict on a packet that they have dealt with. */
#define GO_ON	(NF_MAX_VERDICT + 1)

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

/* Lets through one datagram, or a batch that one choice will do for, with its CID at hand. */
static __always_inline unsigned int admit(struct qlb_packet *pkt)
{
	if (qlb_has_bad_source(pkt))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (qlb_packet_is_probe(pkt))
		return qlb_forward_probe(pkt);
	if (unlikely(pkt->skb->ignore_df) && !qlb_packet_is_local(pkt) &&
	    qlb_fragment_size(pkt->skb, qlb_packet_is_v6(pkt)))
		qlb_count_event(pkt->service, QLB_EVENT_REASSEMBLED);
	if (unlikely(!pskb_may_pull(pkt->skb, qlb_payload_offset(pkt) + QLB_DATAGRAM_MIN)))
		return refuse_short(pkt);
	if (qlb_is_batch(pkt))
		return qlb_batch_is_uniform(pkt) ? GO_ON : qlb_batch_split(pkt);
	return likely(qlb_payload_len(pkt) >= QLB_DATAGRAM_MIN) ? GO_ON : refuse_short(pkt);
}

static const u8 *payload(const struct qlb_packet *pkt)
{
	return pkt->skb->data + qlb_payload_offset(pkt);
}

/* More packets may follow a long header, so the whole datagram is made readable. */
static noinline unsigned int parse_long(struct qlb_packet *pkt, struct qlb_quic_header *header)
{
	unsigned int len = qlb_payload_len(pkt), verdict;

	if (!pskb_may_pull(pkt->skb, qlb_payload_offset(pkt) + len))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	if (pkt->service->set.zero_rtt_packets) {
		verdict = qlb_guard_zero_rtt(pkt, len);
		if (verdict != NF_ACCEPT)
			return verdict;
	}
	return qlb_quic_parse(payload(pkt), len, header) ? GO_ON : qlb_drop(pkt, QLB_DROP_MALFORMED);
}

static __always_inline unsigned int parse(struct qlb_packet *pkt, struct qlb_quic_header *header)
{
	if (unlikely(*payload(pkt) & QLB_QUIC_LONG_FORM))
		return parse_long(pkt, header);

	*header = (struct qlb_quic_header){ payload(pkt) + 1, QLB_CID_MAX, QLB_QUIC_SHORT };
	return GO_ON;
}

/* Every rule, in order. Gives NULL if it has dropped the packet. */
static noinline const struct qlb_backend *choose(struct qlb_packet *pkt,
						 struct qlb_quic_header header,
						 const struct qlb_layout *layout,
						 const struct qlb_backend *named, enum qlb_rule *rule)
{
	struct qlb_choice choice = {
		.service = pkt->service,
		.tuple = &pkt->tuple,
		.header = header,
		.continuation = named && qlb_quic_is_continuation(payload(pkt), qlb_payload_len(pkt)),
		.decoded = { layout, named },
	};
	const struct qlb_backend *backend = qlb_choose(&choice);

	if (!backend)
		qlb_drop(pkt, choice.drop);
	*rule = choice.rule;
	return backend;
}

static void count_use(struct qlb_use __percpu *use, u64 packets)
{
	this_cpu_add(use->packets, packets);
	this_cpu_write(use->last, jiffies);
}

static __always_inline unsigned int forward(struct qlb_packet *pkt, struct qlb_quic_header header,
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

/* A packet's way, once the hook has matched its service: parse, decode, choose, forward. */
unsigned int qlb_balance_quic(struct qlb_packet *pkt)
{
	const struct qlb_backend *backend;
	struct qlb_quic_header header;
	struct qlb_decoded decoded;
	unsigned int verdict;
	enum qlb_rule rule;

	verdict = admit(pkt);
	if (likely(verdict == GO_ON))
		verdict = parse(pkt, &header);
	if (unlikely(verdict != GO_ON))
		return verdict;

	qlb_decode(pkt->service, header.dcid, header.dcid_len, &decoded);

	/* The short cut that nearly all packets take: here no rule can overrule the server ID. */
	if (likely(header.type == QLB_QUIC_SHORT && decoded.backend))
		return forward(pkt, header, decoded.layout, QLB_RULE_DECODED, decoded.backend);

	backend = choose(pkt, header, decoded.layout, decoded.backend, &rule);
	return backend ? forward(pkt, header, decoded.layout, rule, backend) : NF_DROP;
}
