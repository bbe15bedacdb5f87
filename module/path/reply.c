// SPDX-License-Identifier: GPL-2.0-only
/*
 * A backend's packet on its way back to the client, who must see the listener as
 * its source. Conntrack restores that in nat mode, and this file where it cannot.
 */

#include <net/netfilter/nf_conntrack_zones.h>

#include "forward/conntrack.h"
#include "forward/last-backend.h"
#include "forward/rewrite.h"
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
	struct qlb_tuple request = { pkt->tuple.dst, *listener };

	return qlb_last_backend(pkt->qn->last_backends, &request, pkt->service);
}

void qlb_reply_expect_direct(const struct qlb_packet *pkt, const struct qlb_match *to)
{
	struct qlb_tuple request = { pkt->tuple.src };

	if (to->departure || (to->roles & QLB_ROLE_TRACKED && qlb_packet_is_tcp(pkt))) {
		qlb_note_direct(pkt->qn->last_backends, &pkt->tuple);
	} else if (to->roles & QLB_ROLE_STATELESS && qlb_packet_is_local(pkt)) {
		request.dst = *to->listener;
		qlb_last_backend_clear(pkt->qn->last_backends, &request);
	}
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
	return NF_ACCEPT;
}

/* qlb_reply_finish() will rewrite it. */
static unsigned int reply_normally(struct qlb_packet *pkt, const struct qlb_match *from)
{
	count_reply(pkt, from->backend);
	qlb_count_slow_path(pkt);
	qlb_untrack(pkt->skb);
	return NF_ACCEPT;
}

static unsigned int reply_stateless(struct qlb_packet *pkt, const struct qlb_match *from)
{
	unsigned int end = pkt->l4off + (qlb_packet_is_tcp(pkt) ? sizeof(struct tcphdr) :
								  sizeof(struct udphdr));
	bool fast = pkt->service->set.fast_path, v6 = qlb_packet_is_v6(pkt);
	struct sk_buff *skb = pkt->skb;
	struct qlb_route route;
	struct dst_entry *dst;
	unsigned int verdict;

	if (unlikely(pkt->service->searches)) {
		verdict = qlb_search_reply(pkt, from->backend, NULL, from->listener);
		if (verdict != NF_ACCEPT)
			return verdict;
	}

	/* Routing it here would be too early for the marks that later rules set. */
	if (!fast && !qlb_is_host_address(pkt->state, &pkt->tuple.dst))
		return reply_normally(pkt, from);

	dst = qlb_route_onward(pkt);
	if (unlikely(!dst))
		return qlb_drop(pkt, QLB_DROP_NO_ROUTE);

	qlb_route_describe(&route, dst, &pkt->tuple.dst);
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
	qlb_take_hop(skb, v6);
	return qlb_transmit(pkt, &route);
}

static unsigned int reply_tracked(struct qlb_packet *pkt, const struct qlb_match *from)
{
	enum ip_conntrack_dir dir = IP_CT_DIR_ORIGINAL;
	unsigned int verdict;
	struct nf_conn *ct;

	ct = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, &pkt->tuple.src, &pkt->tuple.dst, &dir);
	if (likely(ct && dir == IP_CT_DIR_REPLY && qlb_ct_is_ours(ct) && !from->departure))
		return qlb_reply_by_entry(pkt, from, ct);

	verdict = qlb_reply_orphan(pkt, from, ct, dir);
	nf_ct_put(ct);
	return verdict;
}

/* A backend that holds the listener's address answers from it, which IPv4 takes for a martian. */
static noinline unsigned int reply_from_listener(struct qlb_packet *pkt)
{
	struct net *net = pkt->state->net;

	if (qlb_mode_is_dsr(pkt->service->set.mode) && !qlb_packet_is_v6(pkt) &&
	    !qlb_packet_is_local(pkt) && is_for_local_client(pkt, &pkt->tuple.src) &&
	    qlb_is_host_address(pkt->state, &pkt->tuple.dst))
		qlb_route_to_host(net, pkt->skb, pkt->tuple.dst.addr.ip);
	return NF_ACCEPT;
}

unsigned int qlb_reply(struct qlb_packet *pkt, const struct qlb_match *from)
{
	if (from->roles & QLB_ROLE_STATELESS)
		return reply_stateless(pkt, from);
	if (from->roles & (QLB_ROLE_TRACKED | QLB_ROLE_DEPARTED))
		return reply_tracked(pkt, from);
	return reply_from_listener(pkt);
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
	return restore_source(pkt, listener) ? NF_ACCEPT : qlb_drop(pkt, QLB_DROP_MALFORMED);
}
