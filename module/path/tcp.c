// SPDX-License-Identifier: GPL-2.0-only
/* A TCP segment to a listener. The hash places a connection, and conntrack or a pin keeps it. */

#include "admit.h"
#include "batch.h"
#include "core/choose.h"
#include "forward/count.h"
#include "forward/forward.h"
#include "tcp.h"

unsigned int qlb_balance_tracked_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend)
{
	if (qlb_nat_track_tcp(pkt, backend) == NF_DROP)
		return NF_DROP;

	*backend = *backend ?: qlb_choose_hashed(pkt->service, &pkt->tuple);
	return *backend ? qlb_nat_forward_tcp(pkt, *backend) : qlb_drop(pkt, QLB_DROP_NO_BACKEND);
}

unsigned int qlb_balance_tcp(struct qlb_packet *pkt)
{
	struct qlb_volume volume = qlb_packet_volume(pkt);
	const struct qlb_backend *backend;
	const struct tcphdr *tcp;
	unsigned int verdict;

	if (qlb_has_bad_source(pkt))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (!pskb_may_pull(pkt->skb, pkt->l4off + sizeof(*tcp)))
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	if (qlb_packet_is_probe(pkt))
		return qlb_forward_probe(pkt);
	if (qlb_batch_is_too_long(pkt))
		return qlb_batch_split(pkt);

	tcp = (const void *)(pkt->skb->data + pkt->l4off);
	if (qlb_mode_uses_conntrack(pkt->service->set.mode, IPPROTO_TCP)) {
		verdict = qlb_balance_tracked_tcp(pkt, &backend);
	} else {
		backend = qlb_choose_tcp(pkt->service, &pkt->tuple, tcp->syn && !tcp->ack);
		verdict = backend ? qlb_forward(pkt, backend, false) :
				    qlb_drop(pkt, QLB_DROP_NO_BACKEND);
	}
	if (verdict != NF_DROP)
		qlb_count_traffic(pkt, backend, true, QLB_IN, volume);
	return verdict;
}
