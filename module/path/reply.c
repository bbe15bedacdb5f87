// SPDX-License-Identifier: GPL-2.0-only
/*
 * The normal path of a backend's packet, whose client must see the listener as the source.
 * Conntrack restores that in nat mode, and this file where it cannot.
 */

#include <net/dst_metadata.h>
#include <net/sock.h>

#include "forward/forward.h"
#include "orphan.h"
#include "reply.h"

static void count_reply(const struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	if (likely(!qlb_packet_is_icmp(pkt)))
		qlb_count_traffic(pkt, backend, qlb_packet_is_tcp(pkt), QLB_OUT,
				  qlb_packet_volume(pkt));
}

static bool restore_source(const struct qlb_packet *pkt, const struct qlb_endpoint *listener)
{
	return qlb_rewrite(pkt, qlb_is_v6(listener), listener->protocol, QLB_SRC, listener);
}

/* Whether a socket of this host has sent to @listener from where the reply is going. */
static bool is_for_local_client(const struct qlb_packet *pkt, const struct qlb_endpoint *listener)
{
	const struct qlb_flow *flow = qlb_flow_of_reply(pkt->qn->flows, &pkt->tuple);

	return flow && qlb_endpoint_equal(&flow->request.key.tuple.dst, listener);
}

static int deliver_routed(struct net *net, struct sock *sk, struct sk_buff *skb)
{
	skb = l3mdev_ip_rcv(skb);
	if (skb && skb_valid_dst(skb))
		return dst_input(skb);

	kfree_skb(skb);
	return NET_RX_DROP;
}

/*
 * Accepts an IPv4 packet from a listener's address, which must keep the route that qlb gave it.
 * br_netfilter would drop that route after prerouting, so a bridged packet bypasses br_netfilter
 * from here on.
 */
static unsigned int accept_routed(const struct qlb_packet *pkt)
{
	const struct nf_bridge_info *bridge = qlb_bridge_info(pkt->skb);
	struct nf_hook_state state = *pkt->state;
	struct qlb_packet unbridged = *pkt;

	if (!bridge || !bridge->in_prerouting || qlb_packet_is_v6(pkt))
		return NF_ACCEPT;

	skb_ext_reset(pkt->skb);
	state.okfn = deliver_routed;
	unbridged.state = &state;
	qlb_reinject(&unbridged, pkt->skb, QLB_REINJECT_AFTER_QLB);
	return NF_STOLEN;
}

/* For a local client. The packet has its route already, so the source will not be checked again. */
static noinline unsigned int reply_to_this_host(struct qlb_packet *pkt,
						const struct qlb_match *from)
{
	if (!is_for_local_client(pkt, from->listener))
		return NF_ACCEPT;
	if (!restore_source(pkt, from->listener))
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	count_reply(pkt, from->backend);
	qlb_untrack(pkt->skb);
	return accept_routed(pkt);
}

/*
 * Only a packet for this host is routed here. Routing any other packet now would miss the marks
 * that later rules set.
 */
unsigned int qlb_reply_untracked(struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_route route;

	if (unlikely(qlb_is_host_address(pkt->state, &pkt->tuple.dst))) {
		if (!qlb_route_onward(pkt))
			return qlb_drop(pkt, QLB_DROP_NO_ROUTE);

		qlb_route_describe(&route, skb_dst(pkt->skb), &pkt->tuple.dst);
		if (route.local)
			return reply_to_this_host(pkt, from);
		if (!qlb_packet_is_local(pkt))
			skb_dst_drop(pkt->skb);
	}
	count_reply(pkt, from->backend);
	qlb_count_detour(pkt, QLB_DETOUR_ROUTE);
	qlb_untrack(pkt->skb);
	return NF_ACCEPT;
}

/* A backend that holds the listener's address answers from it, which IPv4 takes for a martian. */
unsigned int qlb_reply_from_listener(struct qlb_packet *pkt, const struct qlb_match *from)
{
	const struct qlb_endpoint *client;
	const struct qlb_flow *flow;
	bool v6 = qlb_packet_is_v6(pkt);
	struct nf_conn *ct;

	if (qlb_packet_is_local(pkt)) {
		qlb_note_own_connection(pkt, from);
		return NF_ACCEPT;
	}
	flow = qlb_mode_is_dsr(pkt->service->set.mode) ?
	       qlb_flow_of_reply(pkt->qn->flows, &pkt->tuple) : NULL;
	if (!flow || !qlb_flow_is_direct(flow) || !qlb_is_host_address(pkt->state, &pkt->tuple.dst))
		return NF_ACCEPT;

	client = &flow->request.key.tuple.src;
	if (!qlb_flow_keeps_source(flow)) {
		/*
		 * Conntrack saw the request with its rewritten source, so it must see the reply
		 * before that is undone.
		 */
		if (!skb_get_nfct(pkt->skb) &&
		    qlb_ct_track(pkt, NF_CT_DEFAULT_ZONE_ID, &ct) != NF_ACCEPT)
			return qlb_drop(pkt, QLB_DROP_CONNTRACK);
		if (!qlb_rewrite(pkt, v6, client->protocol, QLB_DST, client))
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	}
	if (v6 || !qlb_route_to_host(pkt, &client->addr))
		return NF_ACCEPT;

	/* That route names only the link, and a socket may be bound to its VRF. */
	IPCB(pkt->skb)->iif = qlb_packet_vrf(pkt) ?: IPCB(pkt->skb)->iif;
	return accept_routed(pkt);
}

/*
 * Routes a reply again in postrouting, now that it has the listener's address. At a VRF's device
 * this does nothing, since the packet comes by again on the real link.
 */
static void reroute(const struct qlb_packet *pkt, const struct qlb_tuple *request)
{
	const struct nf_bridge_info *bridge = qlb_bridge_info(pkt->skb);
	const struct net_device *out = pkt->state->out;
	struct sk_buff *skb = pkt->skb;
	struct qlb_route route;

	/* br_netfilter also shows frames that are only bridged, and have no route. */
	if (out->flags & IFF_LOOPBACK || netif_is_l3_master(out) ||
	    (bridge && bridge->physoutdev) || !skb_valid_dst(skb) || dst_xfrm(skb_dst(skb)))
		return;

	if (qlb_route_from_listener(pkt, request, l3mdev_master_ifindex_rcu(out), &route)) {
		skb_dst_drop(skb);
		skb_dst_set(skb, route.dst);
		skb->dev = route.dst->dev;
	}
}

unsigned int qlb_reply_finish(struct qlb_packet *pkt, const struct qlb_match *from)
{
	const struct qlb_endpoint *listener = from->listener;
	struct qlb_endpoint found;

	if (unlikely(!(from->roles & QLB_ROLE_STATELESS))) {
		if (!qlb_orphan_listener(pkt, from, &found))
			return NF_ACCEPT;
		listener = &found;
	}
	if (!restore_source(pkt, listener))
		return qlb_drop(pkt, QLB_DROP_MALFORMED);
	if (unlikely(qlb_has_routing_rules(pkt->state->net, qlb_packet_is_v6(pkt))))
		reroute(pkt, &(struct qlb_tuple){ pkt->tuple.dst, *listener });
	return NF_ACCEPT;
}

void qlb_reply_reroute(const struct qlb_packet *pkt, const struct nf_conn *ct)
{
	struct qlb_tuple request;

	if (!qlb_ct_is_ours(ct))
		return;

	request = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL);
	reroute(pkt, &request);
}

/*
 * A UDP server that is bound to no address, and names none when it sends, answers from the source
 * address of the route to its client. That need not be the backend's address, by which qlb
 * recognises a reply. So a "hunt" looks among the host's addresses for a backend that has a flow
 * with this client.
 */

struct hunt {
	const struct qlb_packet *pkt;
	struct qlb_endpoint backend;
	bool any;		/* some address of the host is a backend's, at this port */
	bool any_at_all;	/* the same, at whichever port */
};

static bool is_from_wildcard(const struct qlb_packet *pkt)
{
	const struct sock *sk = pkt->state->sk;

	return sk && sk_fullsock(sk) && sk->sk_protocol == IPPROTO_UDP &&
	       (qlb_packet_is_v6(pkt) ? ipv6_addr_any(&sk->sk_v6_rcv_saddr) : !sk->sk_rcv_saddr);
}

static bool try_address(const struct net_device *dev, const union nf_inet_addr *addr,
			bool is_source, void *data)
{
	struct hunt *hunt = data;
	const struct qlb_packet *pkt = hunt->pkt;
	const struct qlb_match *match;

	if (!qlb_match_address(pkt->config, qlb_packet_is_v6(pkt), addr, QLB_ROLE_HIDDEN))
		return false;

	hunt->any_at_all = true;
	hunt->backend = qlb_endpoint(qlb_packet_is_v6(pkt), addr, pkt->tuple.src.port, IPPROTO_UDP);
	match = qlb_matcher_find(&pkt->config->matcher, &hunt->backend,
				 QLB_ROLE_TRACKED | QLB_ROLE_STATELESS);
	hunt->any |= !!match;
	return match && qlb_flow_of_reply(pkt->qn->flows,
					  &(struct qlb_tuple){ hunt->backend, pkt->tuple.dst });
}

/*
 * A memo records that a hunt found no backend. It packs the port (or zero), the family, the
 * configuration's generation and the present second, so it lapses by itself.
 */
static u64 memo_for(const struct qlb_packet *pkt, u16 port)
{
	return (u64)(jiffies / HZ) << 32 |
	       (pkt->config->generation << 1 | qlb_packet_is_v6(pkt)) << 16 | port;
}

bool qlb_mend_wildcard_source(struct qlb_packet *pkt)
{
	u64 *port_memo, *host_memo;
	struct hunt hunt = { pkt };
	u16 port;
	bool v6;

	if (!qlb_packet_read(pkt) || !is_from_wildcard(pkt))
		return false;

	/*
	 * An unrelated server may use the backends' port, and the host may have a great many
	 * addresses. The memos spare that server a hunt for each packet.
	 */
	port = ntohs(pkt->tuple.src.port);
	v6 = qlb_packet_is_v6(pkt);
	port_memo = &pkt->qn->no_local_backend[hash_32(port, 2) * 2 + v6];
	host_memo = &pkt->qn->no_backend_address[v6];
	if (READ_ONCE(*host_memo) == memo_for(pkt, 0) ||
	    READ_ONCE(*port_memo) == memo_for(pkt, port))
		return false;
	if (qlb_walk_host_addresses(pkt->state->net, v6, try_address, &hunt))
		return qlb_rewrite(pkt, v6, IPPROTO_UDP, QLB_SRC, &hunt.backend);

	if (!hunt.any_at_all)
		WRITE_ONCE(*host_memo, memo_for(pkt, 0));
	else if (!hunt.any)
		WRITE_ONCE(*port_memo, memo_for(pkt, port));
	return false;
}
