// SPDX-License-Identifier: GPL-2.0-only
/* A QUIC datagram to a listener. Start reading at balance(), near the end. */

#include "admit.h"
#include "balance.h"
#include "batch.h"
#include "core/choose.h"
#include "core/trace.h"
#include "forward/adopt.h"
#include "forward/count.h"
#include "forward/forward.h"
#include "guard.h"
#include "owner-search.h"
#include "peers.h"

/* What vet() returns, unless it has dealt with the packet and so has a verdict. */
#define GO_ON	(NF_MAX_VERDICT + 1)

static noinline unsigned int refuse_truncated(struct qlb_packet *pkt)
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
static __always_inline unsigned int vet(struct qlb_packet *pkt)
{
	if (qlb_has_bad_source(pkt))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (qlb_packet_is_probe(pkt))
		return qlb_forward_probe(pkt);
	if (unlikely(pkt->skb->ignore_df) && !qlb_packet_is_local(pkt) &&
	    qlb_fragment_size(pkt->skb, qlb_packet_is_v6(pkt)))
		qlb_count_event(pkt->service, QLB_EVENT_REASSEMBLED);
	if (unlikely(!pskb_may_pull(pkt->skb, qlb_payload_offset(pkt) + QLB_DATAGRAM_MIN)))
		return refuse_truncated(pkt);
	if (qlb_is_batch(pkt))
		return qlb_batch_is_uniform(pkt) ? GO_ON : qlb_batch_split(pkt);
	return likely(qlb_payload_len(pkt) >= QLB_DATAGRAM_MIN) ? GO_ON : refuse_truncated(pkt);
}

static const u8 *payload(const struct qlb_packet *pkt)
{
	return pkt->skb->data + qlb_payload_offset(pkt);
}

/*
 * More packets may follow a long header, so the whole datagram is made readable.
 * The result has no CID if the packet has been dropped.
 */
static struct qlb_quic_header parse_long(struct qlb_packet *pkt)
{
	const struct qlb_quic_header dropped = {};
	unsigned int len = qlb_payload_len(pkt);
	struct qlb_quic_header header;

	if (!pskb_may_pull(pkt->skb, qlb_payload_offset(pkt) + len)) {
		qlb_drop(pkt, QLB_DROP_NO_MEMORY);
		return dropped;
	}
	if (pkt->service->set.zero_rtt_packets && qlb_guard_zero_rtt(pkt, len) == NF_DROP)
		return dropped;
	if (!qlb_quic_parse(payload(pkt), len, &header)) {
		qlb_drop(pkt, QLB_DROP_MALFORMED);
		return dropped;
	}
	return header;
}

static struct qlb_quic_header parse_short(const struct qlb_packet *pkt)
{
	return (struct qlb_quic_header){ payload(pkt) + 1, QLB_CID_MAX, QLB_QUIC_SHORT };
}

static __always_inline unsigned int forward(struct qlb_packet *pkt, struct qlb_quic_header header,
					    const struct qlb_layout *layout, enum qlb_rule rule,
					    const struct qlb_backend *backend)
{
	struct qlb_volume volume = qlb_packet_volume(pkt);
	unsigned int verdict;

	trace_qlb_route(pkt->service, &pkt->tuple, header.dcid, header.dcid_len, rule, backend);
	verdict = header.type == QLB_QUIC_SHORT ? qlb_forward(pkt, backend) : qlb_forward_handshake(pkt, backend);
	if (likely(verdict != NF_DROP))
		qlb_count_routed(pkt, qlb_packet_is_v6(pkt), backend, layout, rule, volume);
	return verdict;
}

static bool is_under_way(const struct qlb_choice *choice)
{
	return choice->header.type == QLB_QUIC_SHORT || choice->header.type == QLB_QUIC_HANDSHAKE ||
	       choice->continuation;
}

/* Every rule, in order. @named is the backend that the CID names, if any. */
static noinline unsigned int choose_and_forward(struct qlb_packet *pkt,
						struct qlb_quic_header header,
						const struct qlb_layout *layout,
						const struct qlb_backend *named)
{
	struct qlb_choice choice = {
		.service = pkt->service,
		.tuple = &pkt->tuple,
		.header = header,
		.continuation = header.type != QLB_QUIC_SHORT &&
				qlb_quic_is_continuation(payload(pkt), qlb_payload_len(pkt)),
		.decoded = { layout, named },
	};
	const struct qlb_backend *backend = qlb_balanced_already(pkt);
	unsigned int verdict;

	if (!backend && !named && is_under_way(&choice) && qlb_leaves_to_predecessor(pkt))
		return NF_ACCEPT;

	if (unlikely(backend))
		choice.rule = QLB_RULE_HASHED;
	else
		backend = qlb_choose(&choice);
	/* The hash is only a guess at where a connection began, and conntrack may know. */
	if (unlikely(choice.rule == QLB_RULE_HASHED) && is_under_way(&choice) && qlb_adopt_request(pkt))
		backend = qlb_choose(&choice);
	pkt->flow = choice.flow;

	/* A search needs to see handshakes, and short headers whose backend is a guess. */
	if (unlikely(choice.in_doubt || header.type != QLB_QUIC_SHORT ||
		     qlb_quic_is_greased(payload(pkt)))) {
		verdict = qlb_search_request(pkt, &choice, &backend);
		if (verdict != NF_ACCEPT)
			return verdict;
	}
	return backend ? forward(pkt, header, layout, choice.rule, backend) :
			 qlb_drop(pkt, choice.drop);
}

/* A packet's way, once the hook has matched its service: parse, decode, choose, forward. */
static __always_inline unsigned int balance(struct qlb_packet *pkt, bool is_long)
{
	struct qlb_quic_header header = is_long ? parse_long(pkt) : parse_short(pkt);
	struct qlb_decoded decoded __uninitialized;
	const struct qlb_backend *pinned;

	if (is_long && !header.dcid)
		return NF_DROP;

	qlb_decode(pkt->service, header.dcid, header.dcid_len, &decoded);
	if (likely(decoded.backend))
		this_cpu_write(*decoded.place->last_used, jiffies);

	/* The short cut that nearly all packets take: here no rule can overrule the server ID. */
	if (!is_long && likely(decoded.backend))
		return forward(pkt, header, decoded.layout, QLB_RULE_DECODED, decoded.backend);

	/* And the one for a stock server's connection. */
	if (!is_long && !decoded.layout) {
		pinned = qlb_steady_pin(pkt->service, &pkt->tuple, header.dcid - 1, &pkt->flow);
		if (likely(pinned && !qlb_balanced_already(pkt)))
			return forward(pkt, header, NULL, qlb_follow_steady_pin(pkt->service, pkt->flow, pinned),
				       pinned);
	}
	return choose_and_forward(pkt, header, decoded.layout, decoded.backend);
}

/* Compiled apart, so that short headers pay for none of it. */
static noinline unsigned int balance_long(struct qlb_packet *pkt)
{
	return balance(pkt, true);
}

unsigned int qlb_balance_quic(struct qlb_packet *pkt)
{
	unsigned int verdict = vet(pkt);

	if (unlikely(verdict != GO_ON))
		return verdict;
	return unlikely(*payload(pkt) & QLB_QUIC_LONG_FORM) ? balance_long(pkt) : balance(pkt, false);
}
