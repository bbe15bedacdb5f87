// SPDX-License-Identifier: GPL-2.0-only
/* ICMP errors: read and translate the quoted packet, and find the backend that sent it. */

#include <linux/icmp.h>
#include <linux/icmpv6.h>
#include <net/ip6_checksum.h>
#include <net/ip6_route.h>
#include <net/route.h>

#include "core/choose.h"
#include "core/last-backend.h"
#include "forward/forward.h"
#include "forward/rewrite.h"
#include "hooks.h"

/* In both families. The quote follows. */
#define ICMP_LEN		sizeof(struct icmphdr)

#define COPY_BACKENDS_MAX	64
/* Errors that each CPU copies for a service in a second. */
#define COPY_RATE		100

static bool is_error(u8 type, bool v6)
{
	if (v6)
		return !(type & ICMPV6_INFOMSG_MASK);
	return type == ICMP_DEST_UNREACH || type == ICMP_TIME_EXCEEDED ||
	       type == ICMP_PARAMETERPROB;
}

static bool is_too_big(const struct sk_buff *skb, bool v6, unsigned int l4off, u32 *mtu)
{
	union {
		struct icmphdr v4;
		struct icmp6hdr v6;
	} icmp;

	if (skb_copy_bits(skb, l4off, &icmp, ICMP_LEN))
		return false;

	*mtu = v6 ? ntohl(icmp.v6.icmp6_mtu) : ntohs(icmp.v4.un.frag.mtu);
	return v6 ? icmp.v6.icmp6_type == ICMPV6_PKT_TOOBIG :
		    icmp.v4.type == ICMP_DEST_UNREACH && icmp.v4.code == ICMP_FRAG_NEEDED;
}

/* These two fill in the reversed addresses, and give the offset of the quoted ports. */
static int read_quoted_ipv4(const struct sk_buff *skb, unsigned int offset, struct qlb_tuple *tuple)
{
	struct iphdr ip;

	if (skb_copy_bits(skb, offset, &ip, sizeof(ip)) || ip.version != 4 || ip.ihl < 5 ||
	    ip.frag_off & htons(IP_OFFSET) || ip.saddr != ip_hdr(skb)->daddr)
		return -1;

	tuple->src = qlb_endpoint(false, &ip.daddr, 0, ip.protocol);
	tuple->dst = qlb_endpoint(false, &ip.saddr, 0, ip.protocol);
	return offset + ip.ihl * 4;
}

static int read_quoted_ipv6(const struct sk_buff *skb, unsigned int offset, struct qlb_tuple *tuple)
{
	struct ipv6hdr ip6;
	__be16 frag_off;
	int l4off;

	if (skb_copy_bits(skb, offset, &ip6, sizeof(ip6)) || ip6.version != 6 ||
	    !ipv6_addr_equal(&ip6.saddr, &ipv6_hdr(skb)->daddr))
		return -1;

	l4off = ipv6_skip_exthdr(skb, offset + sizeof(ip6), &ip6.nexthdr, &frag_off);
	tuple->src = qlb_endpoint(true, &ip6.daddr, 0, ip6.nexthdr);
	tuple->dst = qlb_endpoint(true, &ip6.saddr, 0, ip6.nexthdr);
	return frag_off & htons(IP6_OFFSET) ? -1 : l4off;
}

/* Fails unless it is an error, addressed to the quoted packet's sender. */
bool qlb_icmp_read_quote(const struct sk_buff *skb, bool v6, unsigned int l4off,
			 struct qlb_tuple *tuple, unsigned int *quote_l4off)
{
	__be16 ports[2];
	int offset;
	u8 type;

	if (skb_copy_bits(skb, l4off, &type, sizeof(type)) || !is_error(type, v6))
		return false;

	offset = v6 ? read_quoted_ipv6(skb, l4off + ICMP_LEN, tuple) :
		      read_quoted_ipv4(skb, l4off + ICMP_LEN, tuple);
	if (offset < 0 || skb_copy_bits(skb, offset, ports, sizeof(ports)))
		return false;

	tuple->src.port = ports[QLB_DST];
	tuple->dst.port = ports[QLB_SRC];
	*quote_l4off = offset;
	return true;
}

/* Zero if the message's checksum is right. */
static __sum16 checksum_of(const struct sk_buff *skb, bool v6, unsigned int l4off)
{
	unsigned int len = skb->len - l4off;
	__wsum sum = skb_checksum(skb, l4off, len, 0);

	if (!v6)
		return csum_fold(sum);
	return csum_ipv6_magic(&ipv6_hdr(skb)->saddr, &ipv6_hdr(skb)->daddr, len, IPPROTO_ICMPV6,
			       sum);
}

/* No tunnel device or socket on this host would learn the path's MTU for our outer packets. */
void qlb_icmp_note_tunnel_mtu(struct qlb_net *qn, struct sk_buff *skb,
			      const struct nf_hook_state *state, unsigned int l4off,
			      const struct qlb_tuple *tuple)
{
	struct qlb_endpoint end = { .addr = tuple->src.addr, .family = tuple->src.family };
	unsigned int quote = l4off + ICMP_LEN;
	u8 protocol = tuple->src.protocol;
	bool v6 = qlb_is_v6(&end);
	u32 mtu;

	if ((protocol != IPPROTO_IPIP && protocol != IPPROTO_IPV6 && protocol != IPPROTO_UDP) ||
	    !qlb_matcher_find(&rcu_dereference(qn->config)->matcher, &end, QLB_ROLE_TUNNEL_END) ||
	    !is_too_big(skb, v6, l4off, &mtu) || !qlb_is_host_address(state, &tuple->dst) ||
	    checksum_of(skb, v6, l4off) || !pskb_may_pull(skb, quote + qlb_ip_header_len(v6)))
		return;

	__skb_pull(skb, quote);
	if (v6)
		ip6_update_pmtu(skb, state->net, htonl(mtu), 0, 0, sock_net_uid(state->net, NULL));
	else
		ipv4_update_pmtu(skb, state->net, mtu, 0, protocol);
	__skb_push(skb, quote);
}

static bool is_from(const struct sk_buff *skb, const struct qlb_endpoint *endpoint)
{
	return qlb_is_v6(endpoint) ? ipv6_addr_equal(&ipv6_hdr(skb)->saddr, &endpoint->addr.in6) :
				     ip_hdr(skb)->saddr == endpoint->addr.ip;
}

/* Changes one side of the error's tuple, and so the other side of the quote. */
bool qlb_icmp_rewrite(const struct qlb_packet *pkt, enum qlb_side side,
		      const struct qlb_endpoint *to)
{
	unsigned int check = pkt->quote_l4off + qlb_check_offset(to->protocol);
	bool v6 = qlb_is_v6(to), has_check = check + sizeof(__sum16) <= pkt->skb->len;
	struct sk_buff *skb = pkt->skb;
	struct icmphdr *icmp;
	__sum16 unquoted = 0;

	if (checksum_of(skb, v6, pkt->l4off) || skb_ensure_writable(skb, skb->len))
		return false;

	/* A router's error keeps the router's address. */
	if (side == QLB_DST || is_from(skb, &pkt->tuple.src))
		qlb_replace_address(skb->data, v6, side, &to->addr);

	icmp = (void *)(skb->data + pkt->l4off);
	qlb_replace_endpoint(icmp + 1, (void *)(skb->data + pkt->quote_l4off),
			     has_check ? (void *)(skb->data + check) : &unquoted, false, v6,
			     to->protocol, side == QLB_DST ? QLB_SRC : QLB_DST, to);
	icmp->checksum = 0;
	icmp->checksum = checksum_of(skb, v6, pkt->l4off);
	skb->ip_summed = CHECKSUM_NONE;
	return true;
}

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
	return decoded.owner;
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
	struct qlb_packet copy = *pkt;
	unsigned int i, verdict;

	/* No router sends a longer one, and copies would multiply it. */
	if (pkt->skb->len > IPV6_MIN_MTU)
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	if (!may_copy(service))
		return qlb_drop(pkt, QLB_DROP_ICMP_RATE_LIMIT);

	for (i = 0; i < service->backend_count; i++) {
		const struct qlb_backend *backend = service->backends[i];

		if (backend->set.state == QLB_STATE_DISABLED)
			continue;

		copy.skb = skb_copy(pkt->skb, GFP_ATOMIC | __GFP_NOWARN);
		if (!copy.skb)
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

		verdict = qlb_forward(&copy, backend, false);
		if (verdict == NF_ACCEPT)
			qlb_hooks_resume(pkt, copy.skb, QLB_RESUME_AFTER_QLB);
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

	if (qlb_packet_is_tcp(pkt) && qlb_service_tracks(service, IPPROTO_TCP))
		return qlb_nat_forward_tcp(pkt, &backend);

	backend = by_quoted_cid(pkt) ?: qlb_hint_get(pkt->qn->hints, &pkt->tuple, service) ?:
		  qlb_choose_pinned(service, &pkt->tuple);
	if (!backend && is_too_big(pkt->skb, qlb_packet_is_v6(pkt), pkt->l4off, &mtu)) {
		*copied = service->backend_count <= COPY_BACKENDS_MAX;
		if (*copied)
			return copy_to_all(pkt);
		backend = qlb_choose_hashed(service, &pkt->tuple);
	}
	return backend ? qlb_forward(pkt, backend, false) :
			 qlb_drop(pkt, QLB_DROP_ICMP_UNROUTABLE);
}

/* For an error about a packet from a listener. */
unsigned int qlb_icmp_balance(struct qlb_packet *pkt)
{
	unsigned int verdict;
	bool copied = false;

	if (checksum_of(pkt->skb, qlb_packet_is_v6(pkt), pkt->l4off))
		return qlb_drop(pkt, QLB_DROP_BAD_CHECKSUM);
	if (!pskb_may_pull(pkt->skb, pkt->skb->len))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	verdict = forward_error(pkt, &copied);
	if (verdict != NF_DROP && !copied)
		qlb_count_event(pkt->service, QLB_EVENT_ICMP_FORWARDED);
	return verdict;
}
