// SPDX-License-Identifier: GPL-2.0-only
/*
 * A backend's packet on its way back to the client, who must see the listener as
 * its source. Conntrack restores that in nat mode, and this file where it cannot.
 */

#include <net/dst_metadata.h>

#include "forward/adopt.h"
#include "forward/forward.h"
#include "forward/reinject.h"
#include "forward/rewrite.h"
#include "forward/route/lookup.h"
#include "forward/transmit.h"
#include "orphan.h"
#include "owner-search.h"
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
 * For an IPv4 packet from a listener's address, which must keep the route that it was given.
 * After prerouting br_netfilter would drop that, so the bridge is left out of the rest of its way.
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

/* The packet has its route already, so the source will not be checked again. */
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

/* qlb_reply_finish() will rewrite it. */
static unsigned int reply_normally(struct qlb_packet *pkt, const struct qlb_match *from)
{
	count_reply(pkt, from->backend);
	qlb_count_slow_path(pkt);
	qlb_untrack(pkt->skb);
	return NF_ACCEPT;
}

/* Replaces the packet's route if a rule for the listener's address gives another, and says so. */
static noinline bool follow_listeners_rule(const struct qlb_packet *pkt,
					   const struct qlb_endpoint *listener,
					   const struct qlb_endpoint *client, int vrf)
{
	struct dst_entry *dst = qlb_route_from_listener(pkt, listener, client, vrf);

	if (dst) {
		skb_dst_drop(pkt->skb);
		skb_dst_set(pkt->skb, dst);
	}
	return dst;
}

/* Fails if it has no route. */
static __always_inline bool route_fast_reply(const struct qlb_packet *pkt, const struct qlb_match *from,
					     struct qlb_route *route)
{
	struct dst_entry *dst = qlb_route_onward(pkt);

	if (unlikely(!dst))
		return false;

	qlb_route_describe(route, dst, &pkt->tuple.dst);
	if (unlikely(qlb_has_routing_rules(pkt->state->net, qlb_packet_is_v6(pkt))) && route->plain &&
	    !qlb_packet_is_local(pkt)) {
		follow_listeners_rule(pkt, from->listener, &pkt->tuple.dst, qlb_packet_vrf(pkt));
		qlb_route_describe(route, skb_dst(pkt->skb), &pkt->tuple.dst);
	}
	return true;
}

static noinline void note_answer(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_tuple request = { pkt->tuple.dst, *from->listener };

	qlb_note_answer(pkt->service, &request, from->backend, true);
}

/*
 * Whether "auto" must leave a reply to the normal path: a rule may route it otherwise there, and
 * qlb-forward looks closer at one that is addressed to a backend, since it may be forged.
 */
static bool needs_the_host(const struct qlb_packet *pkt)
{
	struct qlb_endpoint host = { .addr = pkt->tuple.dst.addr, .family = pkt->tuple.dst.family };

	return qlb_has_routing_rules(pkt->state->net, qlb_packet_is_v6(pkt)) ||
	       qlb_matcher_find(&pkt->config->matcher, &host,
				QLB_ROLE_HIDDEN | QLB_ROLE_TUNNEL_END | QLB_ROLE_NEIGHBOUR | QLB_ROLE_REASSEMBLE);
}

static unsigned int reply_stateless(struct qlb_packet *pkt, const struct qlb_match *from)
{
	unsigned int end = pkt->l4off + (qlb_packet_is_tcp(pkt) ? sizeof(struct tcphdr) :
								  sizeof(struct udphdr));
	bool fast, v6 = qlb_packet_is_v6(pkt);
	struct sk_buff *skb = pkt->skb;
	struct qlb_route route;
	unsigned int verdict;

	if (unlikely(pkt->service->searches)) {
		verdict = qlb_search_reply(pkt, from->backend, &(struct qlb_tuple){ pkt->tuple.dst, *from->listener });
		if (verdict != NF_ACCEPT)
			return verdict;
	}

	if (unlikely(qlb_answers_handshake(pkt, qlb_packet_is_tcp(pkt))))
		note_answer(pkt, from);

	fast = qlb_may_go_fast(pkt) && !(qlb_is_auto(pkt) && needs_the_host(pkt));

	/* Routing it here would be too early for the marks that later rules set. */
	if (!fast && !qlb_is_host_address(pkt->state, &pkt->tuple.dst))
		return reply_normally(pkt, from);

	if (unlikely(!route_fast_reply(pkt, from, &route))) {
		if (fast && qlb_is_auto(pkt) && !qlb_is_host_address(pkt->state, &pkt->tuple.dst))
			return reply_normally(pkt, from);
		return qlb_drop(pkt, QLB_DROP_NO_ROUTE);
	}
	if (unlikely(route.local))
		return reply_to_this_host(pkt, from);
	if (!fast || !qlb_is_ordinary(pkt, v6, &route, 0) || !pskb_may_pull(skb, end) ||
	    !qlb_make_room(skb, &route, 0)) {
		if (!qlb_packet_is_local(pkt))
			skb_dst_drop(skb);
		return reply_normally(pkt, from);
	}

	count_reply(pkt, from->backend);
	__qlb_rewrite(pkt, v6, from->key.protocol, QLB_SRC, from->listener);
	qlb_forward_like_host(pkt, route.dst->dev, v6);
	return qlb_transmit(pkt, &route);
}

/* One lookup tells whom a backend's packet is for, whether or not conntrack still knows. */
static unsigned int reply_tracked(struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_flow *flow = qlb_nat_flow_of_reply(pkt);
	const struct qlb_backend *backend;
	unsigned int verdict;
	struct nf_conn *ct;

	if (unlikely(!flow))
		flow = qlb_adopt_reply(pkt) ?: qlb_orphan_adopt(pkt, from);
	backend = likely(flow) ? qlb_nat_replier(pkt, flow, from) : NULL;
	if (unlikely(!backend))
		return qlb_reply_orphan(pkt, from, flow);

	ct = qlb_flow_entry(flow);
	if (unlikely(!ct) && qlb_is_reply_in_users_zone(pkt))
		return NF_ACCEPT;

	verdict = pkt->service->searches ? qlb_search_reply(pkt, backend, &flow->request.key.tuple) : NF_ACCEPT;
	if (likely(verdict == NF_ACCEPT))
		return qlb_forward_reply(pkt, backend, flow, ct);

	nf_ct_put(ct);
	return verdict;
}

/* A backend that holds the listener's address answers from it, which IPv4 takes for a martian. */
static noinline unsigned int reply_from_listener(struct qlb_packet *pkt, const struct qlb_match *from)
{
	const struct qlb_endpoint *client;
	const struct qlb_flow *flow;
	bool v6 = qlb_packet_is_v6(pkt);
	struct nf_conn *ct;

	if (qlb_packet_is_local(pkt)) {
		qlb_note_own_connection(pkt, from);
		return NF_ACCEPT;
	}
	flow = qlb_mode_is_dsr(pkt->service->set.mode) ? qlb_flow_of_reply(pkt->qn->flows, &pkt->tuple) : NULL;
	if (!flow || !qlb_flow_is_direct(flow) || !qlb_is_host_address(pkt->state, &pkt->tuple.dst))
		return NF_ACCEPT;

	client = &flow->request.key.tuple.src;
	if (!qlb_flow_keeps_source(flow)) {
		/* Conntrack saw the request with its other source, and so must see the reply as it came. */
		if (!skb_get_nfct(pkt->skb) && qlb_ct_track(pkt, NF_CT_DEFAULT_ZONE_ID, &ct) != NF_ACCEPT)
			return qlb_drop(pkt, QLB_DROP_CONNTRACK);
		if (!qlb_rewrite(pkt, v6, client->protocol, QLB_DST, client))
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	}
	if (v6 || !qlb_route_to_host(pkt, client->addr.ip))
		return NF_ACCEPT;

	/* That route names only the link, and a socket may be bound to its VRF. */
	IPCB(pkt->skb)->iif = qlb_packet_vrf(pkt) ?: IPCB(pkt->skb)->iif;
	return accept_routed(pkt);
}

unsigned int qlb_reply(struct qlb_packet *pkt, const struct qlb_match *from)
{
	if (from->roles & QLB_ROLE_STATELESS)
		return reply_stateless(pkt, from);
	if (from->roles & (QLB_ROLE_TRACKED | QLB_ROLE_DEPARTED))
		return reply_tracked(pkt, from);
	return reply_from_listener(pkt, from);
}

/* In postrouting, once the reply has the listener's address. A VRF's device shows it again later. */
static void reroute(const struct qlb_packet *pkt, const struct qlb_endpoint *listener,
		    const struct qlb_endpoint *client)
{
	const struct nf_bridge_info *bridge = qlb_bridge_info(pkt->skb);
	const struct net_device *out = pkt->state->out;
	struct sk_buff *skb = pkt->skb;

	/* br_netfilter also shows frames that are only bridged, and have no route. */
	if (out->flags & IFF_LOOPBACK || netif_is_l3_master(out) || (bridge && bridge->physoutdev) ||
	    !skb_valid_dst(skb) || dst_xfrm(skb_dst(skb)))
		return;

	if (follow_listeners_rule(pkt, listener, client, l3mdev_master_ifindex_rcu(out)))
		skb->dev = skb_dst(skb)->dev;
}

/* After routing, for what qlb_reply() left untracked. */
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
		reroute(pkt, listener, &pkt->tuple.dst);
	return NF_ACCEPT;
}

void qlb_reply_reroute(const struct qlb_packet *pkt, const struct nf_conn *ct)
{
	struct qlb_tuple request;

	if (!qlb_ct_is_ours(ct))
		return;

	request = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL);
	reroute(pkt, &request.dst, &request.src);
}
