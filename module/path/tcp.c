// SPDX-License-Identifier: GPL-2.0-only
/* A TCP segment to a listener. The hash places a connection, and its record keeps it. */

#include "admit.h"
#include "batch.h"
#include "core/choose.h"
#include "forward/count.h"
#include "forward/forward.h"
#include "peers.h"
#include "tcp.h"

static enum qlb_segment segment_of(const struct qlb_packet *pkt)
{
	const struct tcphdr *tcp = (const void *)(pkt->skb->data + pkt->l4off);

	if (tcp->rst)
		return QLB_SEGMENT_RST;
	if (tcp->syn && !tcp->ack)
		return QLB_SEGMENT_SYN;
	if (tcp->fin)
		return QLB_SEGMENT_FIN;
	return pkt->skb->len > pkt->l4off + __tcp_hdrlen(tcp) ? QLB_SEGMENT_DATA : QLB_SEGMENT_ACK;
}

unsigned int qlb_balance_tcp(struct qlb_packet *pkt)
{
	bool tracked = qlb_mode_uses_conntrack(pkt->service->set.mode, IPPROTO_TCP);
	struct qlb_volume volume = qlb_packet_volume(pkt);
	const struct qlb_backend *backend = NULL;
	enum qlb_segment segment;
	unsigned int verdict;

	if (qlb_has_bad_source(pkt))
		return qlb_drop(pkt, QLB_DROP_BAD_SOURCE);
	if (!pskb_may_pull(pkt->skb, pkt->l4off + sizeof(struct tcphdr)))
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	if (qlb_packet_is_probe(pkt))
		return qlb_forward_probe(pkt);
	if (qlb_batch_must_split(pkt))
		return qlb_batch_split(pkt);

	segment = segment_of(pkt);
	if (segment != QLB_SEGMENT_SYN && qlb_leaves_to_predecessor(pkt))
		return NF_ACCEPT;
	if (tracked && qlb_nat_track_tcp(pkt, &backend) == NF_DROP)
		return NF_DROP;

	backend = qlb_choose_tcp(pkt->service, &pkt->tuple, segment,
				 backend ?: qlb_balanced_already(pkt));
	if (!backend)
		return qlb_drop(pkt, QLB_DROP_NO_BACKEND);

	verdict = tracked ? qlb_nat_forward_tcp(pkt, backend) : qlb_forward(pkt, backend);
	if (verdict != NF_DROP)
		qlb_count_traffic(pkt, backend, true, QLB_IN, volume);
	return verdict;
}
