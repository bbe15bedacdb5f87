// SPDX-License-Identifier: GPL-2.0-only
/* What qlb does about ICMP. First, it sends an error on to the backend whose packet that quotes. */

#include <linux/icmp.h>
#include <net/ip6_route.h>
#include <net/ndisc.h>
#include <net/route.h>

#include "core/choose.h"
#include "forward/forward.h"
#include "icmp.h"

#define COPY_BACKENDS_MAX	64
/* Errors that each CPU copies for a service in a second. */
#define COPY_RATE		100

/* The quote is of a server's packet, so only a long header's SCID says whose it is. */
static const struct qlb_backend *by_quoted_cid(const struct qlb_packet *pkt)
{
	unsigned int offset = pkt->quote_l4off + sizeof(struct udphdr);
	struct qlb_server_id id;
	const u8 *scid;
	u8 len;

	if (qlb_packet_is_tcp(pkt) || offset >= pkt->skb->len ||
	    !qlb_quic_scid(pkt->skb->data + offset, pkt->skb->len - offset, &scid, &len))
		return NULL;

	return qlb_named_backend(qlb_decode(pkt->service, scid, len, &id));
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
		return backend ? qlb_nat_forward(pkt, backend) :
				 qlb_drop(pkt, QLB_DROP_ICMP_UNROUTABLE);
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

/*
 * Learning the path's MTU towards a tunnel's far end. qlb wraps packets itself, so
 * no tunnel device or socket on this host would act on a router's "too big".
 */

static bool quotes_our_tunnel(const struct qlb_packet *pkt)
{
	const struct qlb_endpoint *far = &pkt->tuple.src;

	return (far->protocol == IPPROTO_IPIP || far->protocol == IPPROTO_IPV6 ||
		far->protocol == IPPROTO_UDP) &&
	       qlb_host_has_role(pkt->config, far, QLB_ROLE_TUNNEL_END) &&
	       qlb_is_host_address(pkt->state, &pkt->tuple.dst);
}

void qlb_note_tunnel_mtu(const struct qlb_packet *pkt)
{
	unsigned int quote = pkt->l4off + QLB_ICMP_LEN;
	bool v6 = qlb_packet_is_v6(pkt);
	struct net *net = pkt->state->net;
	struct sk_buff *skb = pkt->skb;
	u32 mtu;

	if (!qlb_icmp_is_too_big(skb, v6, pkt->l4off, &mtu) || !quotes_our_tunnel(pkt) ||
	    qlb_icmp_checksum(skb, v6, pkt->l4off) ||
	    !pskb_may_pull(skb, quote + qlb_ip_header_len(v6)))
		return;

	__skb_pull(skb, quote);
	if (v6)
		ip6_update_pmtu(skb, net, htonl(mtu), qlb_packet_vrf(pkt), 0,
				sock_net_uid(net, NULL));
	else
		ipv4_update_pmtu(skb, net, mtu, qlb_packet_vrf(pkt), pkt->tuple.src.protocol);
	__skb_push(skb, quote);
}

/*
 * A router that forwards a packet over the link that it came from tells the sender of the
 * shorter way. A backend that took it would send its replies around qlb, from its own
 * address; and a client would be told that address.
 */

/* If it is, the redirect will be dropped, and so is counted here. */
static bool is_hidden(const struct qlb_config *config, bool v6, const void *addr)
{
	const struct qlb_match *match = qlb_match_address(config, v6, addr, QLB_ROLE_HIDDEN);

	if (match)
		qlb_count_event(match->service, QLB_EVENT_REDIRECT_WITHHELD);
	return match;
}

static bool is_harmful_ipv4(const struct qlb_config *config, const struct sk_buff *skb)
{
	const struct iphdr *ip = ip_hdr(skb);
	struct {
		struct icmphdr icmp;
		struct iphdr quote;
	} redirect;

	return ip->protocol == IPPROTO_ICMP && !ip_is_fragment(ip) &&
	       !skb_copy_bits(skb, ip_hdrlen(skb), &redirect, sizeof(redirect)) &&
	       redirect.icmp.type == ICMP_REDIRECT &&
	       (is_hidden(config, false, &ip->daddr) ||
		is_hidden(config, false, &redirect.quote.daddr));
}

static bool is_harmful_ipv6(const struct qlb_config *config, const struct sk_buff *skb)
{
	const struct ipv6hdr *ip6 = ipv6_hdr(skb);
	struct rd_msg redirect;

	return ip6->nexthdr == IPPROTO_ICMPV6 &&
	       !skb_copy_bits(skb, sizeof(*ip6), &redirect, sizeof(redirect)) &&
	       redirect.icmph.icmp6_type == NDISC_REDIRECT &&
	       (is_hidden(config, true, &ip6->daddr) || is_hidden(config, true, &redirect.dest));
}

bool qlb_is_harmful_redirect(const struct qlb_config *config, const struct sk_buff *skb, bool v6)
{
	return v6 ? is_harmful_ipv6(config, skb) : is_harmful_ipv4(config, skb);
}
