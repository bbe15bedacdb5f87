// SPDX-License-Identifier: GPL-2.0-only
/* What a router owes a packet that it cannot simply send on. */

#include <linux/icmpv6.h>
#include <net/icmp.h>
#include <net/xfrm.h>

#include "core/quotas.h"
#include "rewrite.h"
#include "route/source.h"
#include "transmit.h"

static void send_error(const struct qlb_packet *pkt, u8 type, u8 code, u32 info)
{
	struct net *net = pkt->state->net;
	struct sk_buff *skb = pkt->skb;

	qlb_untrack(skb);
	if (qlb_packet_is_v6(pkt)) {
		if (!skb->dev)
			skb->dev = net->loopback_dev;
		icmpv6_send(skb, type, code, info);
	} else if (qlb_route_to_host(pkt, ip_hdr(skb)->saddr) ||
		   qlb_route_to_host(pkt, htonl(INADDR_ANY))) {
		/* Without a route, icmp_send() does not know the namespace. */
		icmp_send(skb, type, code, htonl(info));
	}
}

unsigned int qlb_refuse_unroutable(const struct qlb_packet *pkt)
{
	return qlb_drop(pkt, qlb_passes_rp_filter(pkt, qlb_packet_is_v6(pkt)) ? QLB_DROP_NO_ROUTE :
									       QLB_DROP_BAD_SOURCE);
}

unsigned int qlb_refuse_expired(const struct qlb_packet *pkt)
{
	if (qlb_packet_is_v6(pkt))
		send_error(pkt, ICMPV6_TIME_EXCEED, ICMPV6_EXC_HOPLIMIT, 0);
	else
		send_error(pkt, ICMP_TIME_EXCEEDED, ICMP_EXC_TTL, 0);
	return qlb_drop(pkt, QLB_DROP_TTL_EXCEEDED);
}

static unsigned int refuse_too_big(const struct qlb_packet *pkt, unsigned int mtu)
{
	if (qlb_packet_is_v6(pkt))
		send_error(pkt, ICMPV6_PKT_TOOBIG, 0, max_t(u32, mtu, IPV6_MIN_MTU));
	else
		send_error(pkt, ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, mtu);
	return qlb_drop(pkt, QLB_DROP_TOO_BIG);
}

/* Whether the sender allows a packet that exceeds @mtu to be sent in fragments. */
static bool may_fragment(const struct qlb_packet *pkt, unsigned int mtu)
{
	const struct sk_buff *skb = pkt->skb;
	bool v6 = qlb_packet_is_v6(pkt);

	if (!v6 && !(ip_hdr(skb)->frag_off & htons(IP_DF)))
		return true;
	return skb->ignore_df && (qlb_packet_is_local(pkt) || qlb_fragment_size(skb, v6) <= mtu);
}

unsigned int qlb_enforce_mtu(const struct qlb_packet *pkt, unsigned int mtu)
{
	if (qlb_fits(pkt->skb, mtu) || may_fragment(pkt, mtu))
		return NF_ACCEPT;
	return refuse_too_big(pkt, mtu);
}

void qlb_expect_reply(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		      const struct qlb_tuple *reply)
{
	const struct qlb_service *service = pkt->service;
	struct qlb_translation new = {
		.request = pkt->tuple,
		.reply = *reply,
		.account = service->account,
		.ref = backend->ref,
		.lifetime = max(qlb_flow_timeout(service, backend), qlb_packet_is_tcp(pkt) * QLB_TCP_IDLE_MAX),
		.standing = qlb_packet_is_local(pkt) ? QLB_OPENING : QLB_STRAY,
	};
	struct qlb_flow *flow;

	if (qlb_packet_is_icmp(pkt))
		return;
	if (qlb_packet_is_probe(pkt))
		new.lifetime = service->handshake_timeout;

	flow = qlb_flow_of_reply(service->flows, &new.reply);
	if (flow && qlb_tuple_equal(&flow->request.key.tuple, &new.request)) {
		qlb_claim_renew(&flow->translation, new.lifetime);
		return;
	}
	/* The socket has gone on to another listener, or had a translated source in another mode. */
	if (flow)
		qlb_flow_end(service->flows, flow);
	flow = qlb_flow_to(service->flows, NULL, &new.request, &reply->src);
	if (flow)
		qlb_flow_end(service->flows, flow);
	if (qlb_make_room_for_translation(service->flows, service))
		qlb_flow_translate(service->flows, &new);
}

/*
 * A socket that is bound to no address sends to a listener from the listener's own, if this host
 * holds that. The backend holds it too, and would answer itself. So the packet gets another of the
 * host's addresses, and its record lets the reply be put right. It fails if memory runs out.
 */
static noinline bool send_for_local_client(const struct qlb_packet *pkt, const struct qlb_backend *backend,
					   const struct qlb_route *route)
{
	struct qlb_endpoint host = { .addr = pkt->tuple.src.addr, .family = pkt->tuple.src.family };
	struct qlb_route own = { .dst = route->dst, .hop_v6 = route->hop_v6, .hop = route->hop };
	struct qlb_tuple reply = { pkt->tuple.dst, pkt->tuple.src };

	if (!qlb_packet_is_icmp(pkt) && qlb_matcher_find(&pkt->config->matcher, &host, QLB_ROLE_VIP)) {
		const struct qlb_flow *flow = qlb_flow_to(pkt->qn->flows, NULL, &pkt->tuple, &pkt->tuple.dst);

		if (flow && !qlb_flow_keeps_source(flow) &&
		    qlb_is_or_will_be_host_address(pkt->state->net, pkt->state->out, &flow->reply.key.tuple.dst))
			reply.dst = flow->reply.key.tuple.dst;
		else if (qlb_route_choose_source(pkt, &pkt->tuple.dst, &own))
			reply.dst.addr = own.src;
		if (!qlb_rewrite(pkt, qlb_packet_is_v6(pkt), reply.dst.protocol, QLB_SRC, &reply.dst))
			return false;
	}
	qlb_expect_reply(pkt, backend, &reply);
	return true;
}

unsigned int qlb_leave_to_local_server(const struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	/* A local client's port may be a listener's too, and then the reply would look like a request. */
	if (qlb_packet_is_local(pkt))
		qlb_expect_reply(pkt, backend, &(struct qlb_tuple){ pkt->tuple.dst, pkt->tuple.src });
	return NF_ACCEPT;
}

/*
 * Does what ip_forward() would before the forward chain, for a packet that keeps
 * its destination. With NF_ACCEPT it has the route, and room for @overhead.
 */
unsigned int qlb_start_normal_path(const struct qlb_packet *pkt, const struct qlb_backend *backend,
				   const struct qlb_route *route, unsigned int overhead)
{
	struct sk_buff *skb = pkt->skb;
	bool v6 = qlb_packet_is_v6(pkt);

	if (!qlb_make_room(skb, route, overhead))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	if (qlb_packet_is_local(pkt)) {
		if (!send_for_local_client(pkt, backend, route))
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	} else {
		if (!qlb_is_forwarding(pkt, v6) ||
		    !xfrm_policy_check(NULL, XFRM_POLICY_FWD, skb, qlb_family(v6)))
			return qlb_drop(pkt, QLB_DROP_NO_ROUTE);
		if (qlb_ttl(skb, v6) <= 1)
			return qlb_refuse_expired(pkt);

		qlb_take_hop(skb, v6);
		if (!v6)
			IPCB(skb)->flags |= IPSKB_FORWARDED;
	}
	return qlb_route_apply(pkt, route) ? NF_ACCEPT : qlb_drop(pkt, QLB_DROP_NO_ROUTE);
}
