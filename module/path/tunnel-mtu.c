// SPDX-License-Identifier: GPL-2.0-only
/*
 * Learning the path's MTU towards a tunnel's far end. qlb wraps packets itself, so
 * no tunnel device or socket on this host would act on a router's "too big".
 */

#include <net/ip6_route.h>
#include <net/route.h>

#include "forward/quote.h"
#include "forward/route/host.h"
#include "tunnel-mtu.h"

static bool quotes_our_tunnel(const struct qlb_packet *pkt)
{
	const struct qlb_endpoint *far = &pkt->tuple.src;
	struct qlb_endpoint end = { .addr = far->addr, .family = far->family };

	return (far->protocol == IPPROTO_IPIP || far->protocol == IPPROTO_IPV6 ||
		far->protocol == IPPROTO_UDP) &&
	       qlb_matcher_find(&pkt->config->matcher, &end, QLB_ROLE_TUNNEL_END) &&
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
		ip6_update_pmtu(skb, net, htonl(mtu), qlb_packet_vrf(pkt), 0, sock_net_uid(net, NULL));
	else
		ipv4_update_pmtu(skb, net, mtu, qlb_packet_vrf(pkt), pkt->tuple.src.protocol);
	__skb_push(skb, quote);
}
