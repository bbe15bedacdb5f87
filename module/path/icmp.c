// SPDX-License-Identifier: GPL-2.0-only
/* Sending an ICMP error on to the backend whose packet it quotes. */

#include "core/choose.h"
#include "forward/count.h"
#include "forward/forward.h"
#include "forward/quote.h"
#include "forward/reinject.h"
#include "icmp.h"

#define COPY_BACKENDS_MAX	64
/* Errors that each CPU copies for a service in a second. */
#define COPY_RATE		100

/* The quote is of a server's packet, so only a long header's SCID says whose it is. */
static const struct qlb_backend *by_quoted_cid(const struct qlb_packet *pkt)
{
	unsigned int offset = pkt->quote_l4off + sizeof(struct udphdr);
	struct qlb_decoded decoded;
	const u8 *scid;
	u8 len;

	if (qlb_packet_is_tcp(pkt) || offset >= pkt->skb->len ||
	    !qlb_quic_scid(pkt->skb->data + offset, pkt->skb->len - offset, &scid, &len))
		return NULL;

	qlb_decode(pkt->service, scid, len, &decoded);
	return decoded.backend;
}

/* The backend of the tuple's pin, or else the last one for which it got a translation. */
static const struct qlb_backend *by_tuple(const struct qlb_packet *pkt)
{
	const struct qlb_flow *flow = qlb_flow_of_tuple(pkt->qn->flows, &pkt->tuple);

	return flow ? qlb_backend_by_ref(pkt->service, READ_ONCE(flow->ref)) : NULL;
}

static bool may_copy(const struct qlb_service *service)
{
	struct qlb_budget *budget = this_cpu_ptr(&service->stats->icmp_copies);

	if (!budget->spent || jiffies - budget->since >= HZ)
		*budget = (struct qlb_budget){ .since = jiffies };
	if (budget->spent == COPY_RATE)
		return false;

	budget->spent++;
	return true;
}

/* The backend that sent the packet will know it, and the others will ignore it. */
static unsigned int copy_to_all(const struct qlb_packet *pkt)
{
	const struct qlb_service *service = pkt->service;
	const struct qlb_backend *backend;
	struct qlb_packet copy = *pkt;
	unsigned int verdict;

	/* No router sends a longer one, and copies would multiply it. */
	if (pkt->skb->len > IPV6_MIN_MTU)
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	if (!may_copy(service))
		return qlb_drop(pkt, QLB_DROP_ICMP_RATE_LIMIT);

	qlb_for_each_backend(backend, service) {
		if (backend->set.state == QLB_STATE_DISABLED)
			continue;

		copy.skb = skb_copy(pkt->skb, GFP_ATOMIC | __GFP_NOWARN);
		if (!copy.skb)
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

		verdict = qlb_forward(&copy, backend);
		if (verdict == NF_ACCEPT)
			qlb_reinject(pkt, copy.skb, QLB_REINJECT_AFTER_QLB);
		else if (verdict == NF_DROP)
			kfree_skb(copy.skb);
	}
	qlb_count_event(service, QLB_EVENT_ICMP_COPIED);
	consume_skb(pkt->skb);
	return NF_STOLEN;
}

static unsigned int forward_error(struct qlb_packet *pkt, bool *copied)
{
	const struct qlb_service *service = pkt->service;
	const struct qlb_backend *backend;
	u32 mtu;

	if (qlb_packet_is_tcp(pkt) && qlb_mode_uses_conntrack(service->set.mode, IPPROTO_TCP)) {
		backend = qlb_nat_tcp_backend(pkt);
		return backend ? qlb_nat_forward(pkt, backend) : qlb_drop(pkt, QLB_DROP_ICMP_UNROUTABLE);
	}

	backend = by_quoted_cid(pkt) ?: by_tuple(pkt);
	if (!backend && qlb_icmp_is_too_big(pkt->skb, qlb_packet_is_v6(pkt), pkt->l4off, &mtu)) {
		*copied = service->backend_count <= COPY_BACKENDS_MAX;
		if (*copied)
			return copy_to_all(pkt);
		backend = qlb_choose_hashed(service, &pkt->tuple);
	}
	return backend ? qlb_forward(pkt, backend) :
			 qlb_drop(pkt, QLB_DROP_ICMP_UNROUTABLE);
}

unsigned int qlb_balance_icmp(struct qlb_packet *pkt)
{
	unsigned int verdict;
	bool copied = false;

	if (qlb_icmp_checksum(pkt->skb, qlb_packet_is_v6(pkt), pkt->l4off))
		return qlb_drop(pkt, QLB_DROP_BAD_CHECKSUM);
	if (!pskb_may_pull(pkt->skb, pkt->skb->len))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	verdict = forward_error(pkt, &copied);
	if (verdict != NF_DROP && !copied)
		qlb_count_event(pkt->service, QLB_EVENT_ICMP_FORWARDED);
	return verdict;
}
