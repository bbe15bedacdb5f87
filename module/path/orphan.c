// SPDX-License-Identifier: GPL-2.0-only
/*
 * An orphan is a backend's packet that is no reply of a balanced flow. It may answer a client that
 * asked the backend's own address, and must then stay as it is. It may come from a server that has
 * left the pool, or answer a client of another balancer, as after a failover; then the backend's
 * address must not reach the client, so qlb translates it without conntrack, or drops it.
 *
 * A direct client gets a record too, which translates nothing. So guessing is needed only where
 * the request never came through this host. The host's own connections get such a record as well,
 * if they begin at a port that a listener has.
 */

#include <net/sock.h>

#include "core/choose.h"
#include "core/quotas.h"
#include "forward/nat.h"
#include "forward/packet.h"
#include "forward/route/host.h"
#include "orphan.h"
#include "owner-search.h"

/*
 * How long a direct client is remembered after this packet, in either direction. Only its data
 * keeps a TCP connection for long, so that a scan or a health check leaves little behind.
 */
static u32 direct_lifetime(const struct qlb_packet *pkt, const struct qlb_flow *flow)
{
	const u32 brief = msecs_to_jiffies(QLB_DEFAULT_HANDSHAKE_TIMEOUT_MS);
	const u32 usual = pkt->service ? pkt->service->flow_timeout :
					 msecs_to_jiffies(QLB_DEFAULT_FLOW_TIMEOUT_MS);
	struct tcphdr copy;
	const struct tcphdr *tcp = qlb_tcp_header(pkt, &copy);

	if (!tcp)
		return usual;
	if (tcp->fin || tcp->rst)
		return brief;
	if (pkt->skb->len > pkt->l4off + __tcp_hdrlen(tcp))
		return QLB_TCP_IDLE_MAX;
	return flow ? READ_ONCE(flow->translation.lifetime) : brief;
}

/* @flow is the client's record, or NULL if it has none yet. */
static void remember_direct(const struct qlb_packet *pkt, const struct qlb_tuple *reply,
			    struct qlb_flow *flow, u32 lifetime)
{
	struct qlb_flows *flows = pkt->qn->flows;

	if (flow)
		qlb_claim_renew(&flow->translation, lifetime);
	else if (qlb_make_room_for_translation(flows, NULL))
		qlb_flow_translate(flows, &(struct qlb_new_translation){
			.request = { reply->dst, reply->src },
			.reply = *reply,
			.account = flows->unowned,
			.lifetime = lifetime,
		});
}

/* Such a packet was seen before, at the VRF's device or while it had the listener's address. */
static bool is_leaving_vrf(const struct qlb_packet *pkt)
{
	return pkt->state->out && netif_is_l3_slave(pkt->state->out);
}

void qlb_note_direct_request(const struct qlb_packet *pkt, const struct qlb_match *to)
{
	bool tracked = to->roles & (QLB_ROLE_TRACKED | QLB_ROLE_DEPARTED);
	const struct qlb_tuple reply = { pkt->tuple.dst, pkt->tuple.src };
	struct qlb_packet request = *pkt;
	struct qlb_flow *flow;

	/* In stateless-nat, only this host's sockets can be answered from a backend's address. */
	if (!tracked &&
	    !(to->roles & QLB_ROLE_STATELESS && qlb_packet_is_local(pkt) && !is_leaving_vrf(pkt)))
		return;

	flow = qlb_flow_of_reply(pkt->qn->flows, &reply);
	if (flow && !qlb_flow_is_direct(flow)) {
		if (qlb_nat_defend(pkt, flow))
			return;
		qlb_translation_discard(pkt->qn->flows, flow);
		flow = NULL;
	}
	request.service = to->service;
	if (tracked)
		remember_direct(pkt, &reply, flow, direct_lifetime(&request, flow));
}

/*
 * Whether any backend is on this host. With DSR, such a server answers from the listener's address,
 * even after it has been disabled.
 */
static bool has_local_server(const struct qlb_packet *pkt)
{
	u32 *known = &pkt->service->lasting->has_local_server[qlb_packet_is_v6(pkt)];
	u32 answer = READ_ONCE(*known), epoch = qlb_address_epoch(pkt) << 1;
	const struct qlb_backend *backend;

	if ((answer & ~1) != epoch) {
		answer = epoch;
		qlb_for_each_backend(backend, pkt->service)
			answer |= qlb_backend_is_local(pkt, backend, qlb_packet_is_v6(pkt));
		WRITE_ONCE(*known, answer);
	}
	return answer & 1;
}

/*
 * Whether a client socket of this host sent the packet. Where a local server may have sent it
 * instead, only the plain start of a connection counts: a SYN, or a datagram from a port that the
 * kernel chose.
 */
static bool is_own_connection(const struct qlb_packet *pkt, const struct qlb_match *from,
			      const struct tcphdr *tcp)
{
	const struct sock *sk = pkt->state->sk;

	if (!sk || !sk_fullsock(sk) || sk->sk_num != ntohs(pkt->tuple.src.port) ||
	    is_leaving_vrf(pkt))
		return false;
	/* The socket need not be locked, since that flag is settled by the time that it sends. */
	if (tcp ? tcp->syn && !tcp->ack : !(data_race(sk->sk_userlocks) & SOCK_BINDPORT_LOCK))
		return true;
	return from->roles & QLB_ROLE_RANGE && !has_local_server(pkt);
}

void qlb_share_listeners(const struct qlb_service *service)
{
	unsigned long until = jiffies +
			      max_t(unsigned long, QLB_TCP_IDLE_MAX, service->flow_timeout);
	unsigned long *shared_until = &service->lasting->shared_until;

	if (!READ_ONCE(*shared_until) || time_after(until, READ_ONCE(*shared_until)))
		WRITE_ONCE(*shared_until, (until + HZ) | 1);
}

void qlb_note_own_connection(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	const struct qlb_tuple answer = { pkt->tuple.dst, pkt->tuple.src };
	struct qlb_flow *flow = qlb_flow_of_reply(pkt->qn->flows, &answer);
	struct tcphdr copy;
	const struct tcphdr *tcp = qlb_tcp_header(pkt, &copy);

	if (qlb_packet_is_icmp(pkt) ||
	    (flow ? !qlb_flow_is_direct(flow) : !is_own_connection(pkt, from, tcp)))
		return;

	/* The host may be silent, or have closed its side, and still wait for an answer. */
	remember_direct(pkt, &answer, flow,
			tcp && !tcp->syn && !tcp->rst ? QLB_TCP_IDLE_MAX :
							direct_lifetime(pkt, flow));
	qlb_share_listeners(pkt->service);
}

bool __qlb_answers_this_host(const struct qlb_packet *pkt)
{
	struct qlb_flow *flow;

	if (time_after(jiffies, READ_ONCE(pkt->service->lasting->shared_until)))
		return false;

	flow = qlb_flow_of_reply(pkt->qn->flows, &pkt->tuple);
	if (!flow)
		return false;

	if (qlb_flow_is_direct(flow))
		qlb_claim_renew(&flow->translation, READ_ONCE(flow->translation.lifetime));
	qlb_share_listeners(pkt->service);
	return true;
}

static unsigned int pass_to_direct_client(const struct qlb_packet *pkt, struct qlb_flow *flow)
{
	if (!qlb_packet_is_icmp(pkt))
		remember_direct(pkt, &pkt->tuple, flow, direct_lifetime(pkt, flow));
	return NF_ACCEPT;
}

/* Whether conntrack has an entry for the packet in @zone, and if so in which direction. */
static bool is_tracked(const struct qlb_packet *pkt, const struct nf_conntrack_zone *zone,
		       enum ip_conntrack_dir *dir)
{
	struct nf_conn *ct = qlb_ct_find(pkt->state->net, zone, &pkt->tuple, dir);

	nf_ct_put(ct);
	return ct;
}

bool qlb_is_reply_in_users_zone(const struct qlb_packet *pkt)
{
	const struct nf_conn *template = (const struct nf_conn *)skb_nfct(pkt->skb);
	struct nf_conntrack_zone zone;
	enum ip_conntrack_dir dir;

	return template &&
	       nf_ct_zone_tmpl(template, pkt->skb, &zone)->id != NF_CT_DEFAULT_ZONE_ID &&
	       is_tracked(pkt, nf_ct_zone_tmpl(template, pkt->skb, &zone), &dir) &&
	       dir == IP_CT_DIR_REPLY;
}

/* Firewalls may accept what is untracked, so a backend's address alone must not be enough. */
static bool is_forged(const struct qlb_packet *pkt)
{
	return !qlb_packet_is_local(pkt) && !qlb_route_leads_back(pkt);
}

static bool is_to_balancer(const struct qlb_packet *pkt)
{
	return qlb_is_host_address(pkt->state, &pkt->tuple.dst) || qlb_is_to_listed_source(pkt);
}

/*
 * A conntrack entry lets packets through a stateful firewall. So an orphan gets one only if a pin
 * shows that its client did send to this backend.
 */
struct qlb_flow *qlb_orphan_adopt(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_tuple request = { pkt->tuple.dst };
	enum ip_conntrack_dir dir;
	struct qlb_flow *flow;

	if (!from->listener || !from->backend)
		return NULL;

	request.dst = *from->listener;
	if (qlb_choose_pinned(from->service, &request) != from->backend ||
	    qlb_flow_to(pkt->qn->flows, NULL, &request, &pkt->tuple.src) ||
	    (is_tracked(pkt, &nf_ct_zone_dflt, &dir) && dir == IP_CT_DIR_REPLY))
		return NULL;

	flow = qlb_nat_assume(from->service, from->backend, &request);
	return IS_ERR(flow) ? NULL : flow;
}

/*
 * A range may take in the ports from which the backend's host opens connections of its own.
 * Without a record, nothing tells those from replies.
 */
static bool may_be_backends_own(const struct qlb_match *from)
{
	return from->roles & QLB_ROLE_RANGE && !(from->departure && from->listener);
}

static bool has_been_gone_for_long(const struct qlb_match *from)
{
	return from->departure && time_after(jiffies, from->departure->until);
}

bool qlb_orphan_listener(const struct qlb_packet *pkt, const struct qlb_match *from,
			 struct qlb_endpoint *listener)
{
	const struct qlb_flow *flow = qlb_flow_of_reply(pkt->qn->flows, &pkt->tuple);

	if (flow) {
		*listener = flow->request.key.tuple.dst;
		return !qlb_flow_is_direct(flow) && qlb_flow_keeps_source(flow);
	}
	if (!from->listener || may_be_backends_own(from) || has_been_gone_for_long(from))
		return false;

	*listener = *from->listener;
	return true;
}

/* Lets an orphan go on without conntrack. qlb_reply_finish() will translate its source. */
static unsigned int go_untracked(struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_tuple request = { pkt->tuple.dst };
	unsigned int verdict;

	if (!qlb_orphan_listener(pkt, from, &request.dst) || is_forged(pkt) || is_to_balancer(pkt))
		return qlb_drop(pkt, QLB_DROP_ORPHAN_REPLY);

	if (from->backend) {
		verdict = qlb_search_reply(pkt, from->backend, &request);
		if (verdict != NF_ACCEPT)
			return verdict;
	}
	if (pkt->service)
		qlb_count_event(pkt->service, QLB_EVENT_UNTRACKED_REPLY);
	if (from->backend && !qlb_packet_is_icmp(pkt))
		qlb_count_traffic(pkt, from->backend, qlb_packet_is_tcp(pkt), QLB_OUT,
				  qlb_packet_volume(pkt));
	qlb_untrack(pkt->skb);
	return NF_ACCEPT;
}

/* The TCP header, if the packet has one with SYN set. It may be put in @copy. */
static const struct tcphdr *syn_of(const struct qlb_packet *pkt, struct tcphdr *copy)
{
	const struct tcphdr *tcp = qlb_tcp_header(pkt, copy);

	return tcp && tcp->syn ? tcp : NULL;
}

static bool starts_quic_handshake(const struct qlb_packet *pkt)
{
	u8 start[QLB_QUIC_LONG_HEADER_MAX];
	int len = min_t(int, sizeof(start), (int)pkt->skb->len - qlb_payload_offset(pkt));
	struct qlb_quic_header header;

	return len > 0 && !skb_copy_bits(pkt->skb, qlb_payload_offset(pkt), start, len) &&
	       qlb_quic_parse(start, len, &header) &&
	       (header.type == QLB_QUIC_INITIAL || header.type == QLB_QUIC_RETRY);
}

/*
 * Whether the packet starts the server's side of a handshake whose request bypassed this balancer.
 * A request that was balanced here would have a record, unless a flood has evicted that.
 */
static bool answers_direct_client(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_tuple request = { pkt->tuple.dst };
	const struct qlb_endpoint *listener;
	struct tcphdr copy;

	if (qlb_packet_is_icmp(pkt) || qlb_flows_may_have_forgotten(pkt->qn->flows))
		return false;
	if (qlb_packet_is_tcp(pkt))
		return syn_of(pkt, &copy);
	if (!starts_quic_handshake(pkt) || is_forged(pkt))
		return false;

	qlb_for_each_listener(listener, &from->service->set) {
		request.dst = *listener;
		if (qlb_flow_of_tuple(pkt->qn->flows, &request))
			return false;
	}
	return true;
}

/*
 * The packet answers either a socket of this host, or an unknown client behind SNAT. After a
 * failover, that client's next TCP segment restores the flow, provided that this host has not sent
 * the backend a reset meanwhile.
 */
static unsigned int reply_to_balancer(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	bool translates = from->service->set.source_nat || qlb_is_to_listed_source(pkt);

	if (skb_get_nfct(pkt->skb) == IP_CT_UNTRACKED || (qlb_packet_is_tcp(pkt) && !translates))
		return NF_ACCEPT;
	return qlb_drop(pkt, QLB_DROP_ORPHAN_REPLY);
}

/*
 * Whether a packet from a port in a range belongs to a connection that the backend's host opened.
 * It is more likely a reply only if it goes to a source-nat address, or if it answers a handshake
 * while a flood is evicting handshakes from the flow table.
 */
static bool is_backends_own(const struct qlb_packet *pkt, bool tracked)
{
	struct tcphdr copy;
	const struct tcphdr *syn = syn_of(pkt, &copy);

	if (tracked || (syn && !syn->ack))
		return true;
	if (qlb_flows_may_have_forgotten(pkt->qn->flows) &&
	    (syn ||
	     (!qlb_packet_is_tcp(pkt) && !qlb_packet_is_icmp(pkt) && starts_quic_handshake(pkt))))
		return false;
	return !qlb_is_to_listed_source(pkt);
}

/* During a takeover, only IPVS knows a reply's listener until the connection has been seeded. */
static bool is_predecessors(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	const struct qlb_config *before = rcu_dereference(pkt->qn->before_takeover);

	return before && !from->listener &&
	       !qlb_matcher_find(&before->matcher, &pkt->tuple.src, QLB_ROLE_TRACKED);
}

static unsigned int reply_without_record(struct qlb_packet *pkt, const struct qlb_match *from)
{
	enum ip_conntrack_dir dir;
	bool tracked = is_tracked(pkt, &nf_ct_zone_dflt, &dir);

	/* Other NAT has sent the request to the backend, or IPVS has. */
	if ((tracked && dir == IP_CT_DIR_REPLY) || qlb_is_reply_in_users_zone(pkt))
		return NF_ACCEPT;
	if (from->departure)
		return may_be_backends_own(from) || has_been_gone_for_long(from) ||
		       qlb_is_host_address(pkt->state, &pkt->tuple.dst) ?
		       NF_ACCEPT : go_untracked(pkt, from);

	if (is_predecessors(pkt, from) ||
	    (may_be_backends_own(from) && is_backends_own(pkt, tracked)))
		return NF_ACCEPT;
	if (is_to_balancer(pkt))
		return reply_to_balancer(pkt, from);
	if ((qlb_packet_is_tcp(pkt) && tracked) || answers_direct_client(pkt, from))
		return pass_to_direct_client(pkt, NULL);
	return go_untracked(pkt, from);
}

unsigned int qlb_reply_orphan(struct qlb_packet *pkt, const struct qlb_match *from,
			      struct qlb_flow *flow)
{
	if (!flow)
		return reply_without_record(pkt, from);
	if (qlb_flow_is_direct(flow))
		return pass_to_direct_client(pkt, flow);

	/* The flow's backend has been removed or disabled, and is still closing its connections. */
	qlb_claim_renew(&flow->translation, READ_ONCE(flow->translation.lifetime));
	return qlb_is_reply_in_users_zone(pkt) ? NF_ACCEPT : go_untracked(pkt, from);
}
