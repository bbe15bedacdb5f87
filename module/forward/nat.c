// SPDX-License-Identifier: GPL-2.0-only
/*
 * nat: conntrack translates the destination, and undoes that for replies. qlb gives
 * each packet its entry itself, so conntrack's own hook has nothing left to do.
 */

#include <net/netfilter/nf_conntrack_ecache.h>
#include <net/netfilter/nf_conntrack_l4proto.h>
#include <net/netfilter/nf_conntrack_zones.h>
#include <net/netfilter/nf_nat.h>

#include "census.h"
#include "conntrack.h"
#include "core/choose.h"
#include "fast/nat.h"
#include "last-backend.h"
#include "nat.h"
#include "nat/adopt.h"
#include "stateless.h"
#include "translations.h"
#include "transmit.h"

/*
 * An IPv4 socket on a loopback address can answer only an address that is routed to the
 * loopback device. Servers trust 127.0.0.0/8, so clients get a range of their own there.
 */
static bool needs_loopback_client(const struct qlb_endpoint *backend)
{
	return !qlb_is_v6(backend) && qlb_is_loopback(backend);
}

/* Until it is confirmed, the entry of a search's copy is known by having no lifetime. */
static bool make_room(const struct qlb_packet *pkt, struct nf_conn *ct)
{
	if (likely(READ_ONCE(ct->timeout)))
		return qlb_census_make_room(pkt);

	WRITE_ONCE(ct->timeout, pkt->service->handshake_timeout);
	return qlb_census_make_room_for_copy(pkt);
}

/*
 * Puts a new entry in the table a little before conntrack would, in order to count it.
 * Any sooner, a client whom the firewall turns away could evict another's entry.
 */
unsigned int qlb_nat_confirm(struct qlb_net *qn, struct sk_buff *skb,
			     const struct nf_hook_state *state)
{
	struct qlb_packet pkt = { .skb = skb, .state = state, .qn = qn };
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(skb);
	unsigned int verdict;

	/* A packet in a VRF comes by again, and its source may be translated only then. */
	if (!qlb_ct_is_ours(ct) || (state->out && netif_is_l3_master(state->out)))
		return NF_ACCEPT;

	pkt.config = rcu_dereference(qn->config);
	pkt.tuple = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL);
	pkt.l4off = qlb_ip_header_len(qlb_packet_is_v6(&pkt));
	if (!qlb_ct_backend(pkt.config, ct, &pkt.service))
		return qlb_drop(&pkt, QLB_DROP_NO_BACKEND);
	if (!make_room(&pkt, ct))
		return qlb_drop(&pkt, QLB_DROP_FLOW_LIMIT);

	verdict = nf_conntrack_confirm(skb);
	if (verdict != NF_ACCEPT)
		return qlb_drop(&pkt, QLB_DROP_CONNTRACK);

	/* If an earlier packet of the same flow came first, this one now has that entry. */
	if (ct == (struct nf_conn *)skb_nfct(skb) && !qlb_census_add(&pkt, ct))
		return qlb_drop(&pkt, QLB_DROP_NO_MEMORY);
	return NF_ACCEPT;
}

/*
 * If another entry has the tuple on which the backend will answer, NAT would change
 * the client's port to tell them apart. So that entry is removed if it is a leftover:
 * the backend opened it, or it was made for this listener in another zone. Any other stays.
 */
static void clear_the_way(const struct qlb_packet *pkt, const struct qlb_endpoint *to, u16 zone)
{
	enum ip_conntrack_dir dir;
	struct qlb_tuple request;
	struct nf_conn *ct;

	ct = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, to, &pkt->tuple.src, &dir);
	if (!ct)
		return;

	request = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL);
	if (dir == IP_CT_DIR_ORIGINAL ||
	    (qlb_endpoint_equal(&request.dst, &pkt->tuple.dst) &&
	     nf_ct_zone_id(nf_ct_zone(ct), IP_CT_DIR_ORIGINAL) != zone))
		nf_ct_kill(ct);
	nf_ct_put(ct);
}

/* Routing would refuse a loopback address from outside, so translate and route it here. */
static unsigned int deliver_to_loopback(struct qlb_packet *pkt, const struct qlb_backend *backend,
					const struct qlb_route *route)
{
	bool v6 = qlb_packet_is_v6(pkt), translated;
	unsigned int hook = pkt->state->hook;
	struct sk_buff *skb = pkt->skb;
	const struct nf_bridge_info *bridge = qlb_bridge_info(skb);
	enum ip_conntrack_info ctinfo;
	struct nf_conn *ct = nf_ct_get(skb, &ctinfo);

	if (!route)
		return qlb_refuse_unroutable(pkt);
	/* A bridge that has yet to finish prerouting would route it again, and fail. */
	if (!route->local || (bridge && bridge->in_prerouting))
		return qlb_drop(pkt, QLB_DROP_NO_ROUTE);

	/* The NAT hook will do this again, to no effect. */
	if (!qlb_packet_is_icmp(pkt))
		translated = nf_nat_packet(ct, ctinfo, hook, skb) == NF_ACCEPT;
	else if (v6)
		translated = nf_nat_icmpv6_reply_translation(skb, ct, ctinfo, hook, pkt->l4off);
	else
		translated = nf_nat_icmp_reply_translation(skb, ct, ctinfo, hook);
	if (!translated)
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	/* A server may answer through the interface that it is told of. */
	skb->skb_iif = LOOPBACK_IFINDEX;
	if (v6) {
		IP6CB(skb)->iif = LOOPBACK_IFINDEX;
	} else {
		IPCB(skb)->iif = LOOPBACK_IFINDEX;
		/* Or the next packet to 127.0.0.1, on any port, would be given this one's route. */
		IPCB(skb)->flags |= IPSKB_MULTIPATH;
	}
	qlb_route_apply(pkt, route);
	return NF_ACCEPT;
}

static __always_inline unsigned int deliver(struct qlb_packet *pkt,
					    const struct qlb_backend *backend,
					    const struct qlb_endpoint *to)
{
	if (unlikely(qlb_is_loopback(to)) && !qlb_packet_is_local(pkt))
		return qlb_with_route(pkt, backend, deliver_to_loopback);
	return NF_ACCEPT;
}

/* Until its client answers the backend, an entry lasts only as long as a handshake may. */
static bool bind_new(const struct qlb_packet *pkt, struct nf_conn *ct, const struct qlb_endpoint *to)
{
	__set_bit(IPS_FIXED_TIMEOUT_BIT, &ct->status);
	WRITE_ONCE(ct->timeout, pkt->service->handshake_timeout);
	return qlb_ct_bind(ct, to);
}

static noinline unsigned int open_flow(struct qlb_packet *pkt, const struct qlb_backend *backend,
				       const struct qlb_endpoint *to)
{
	u16 zone = qlb_backend_zone(pkt->config, backend);
	unsigned int verdict;
	struct nf_conn *ct;

	qlb_census_relieve_host(pkt);
	if (qlb_is_adopting(pkt->service))
		qlb_adopt_request(pkt);
	clear_the_way(pkt, to, zone);
	verdict = qlb_ct_track(pkt, zone, &ct);
	if (!ct)
		return qlb_drop(pkt, verdict == NF_ACCEPT ? QLB_DROP_BAD_CHECKSUM :
							    QLB_DROP_CONNTRACK);

	/* Another CPU may have been quicker, or the entry is an adopted one. */
	if (!nf_ct_is_confirmed(ct)) {
		if (!bind_new(pkt, ct, to))
			return qlb_drop(pkt, QLB_DROP_CONNTRACK);
		qlb_last_backend_set(pkt->qn->last_backends, &pkt->tuple, backend);
	}
	return deliver(pkt, backend, to);
}

static __always_inline void set_status(struct nf_conn *ct, int bit, enum ip_conntrack_events event)
{
	if (unlikely(!test_bit(bit, &ct->status)) && !test_and_set_bit(bit, &ct->status))
		nf_conntrack_event_cache(event, ct);
}

/*
 * Does the UDP tracker's work, and consumes the reference. Servers answer junk too, so an
 * entry earns flow-timeout only when its client speaks after the backend has.
 */
static __always_inline void use_entry(const struct qlb_packet *pkt, struct nf_conn *ct,
				      enum ip_conntrack_dir dir)
{
	enum ip_conntrack_info ctinfo = IP_CT_ESTABLISHED_REPLY;
	u32 timeout = pkt->service->flow_timeout;

	if (dir == IP_CT_DIR_REPLY) {
		if (!test_bit(IPS_ASSURED_BIT, &ct->status)) {
			set_status(ct, IPS_SEEN_REPLY_BIT, IPCT_REPLY);
			timeout = pkt->service->handshake_timeout;
		}
	} else if (test_bit(IPS_SEEN_REPLY_BIT, &ct->status)) {
		set_status(ct, IPS_ASSURED_BIT, IPCT_ASSURED);
		ctinfo = IP_CT_ESTABLISHED;
	} else {
		timeout = pkt->service->handshake_timeout;
		ctinfo = IP_CT_NEW;
	}

	qlb_ct_refresh(ct, dir, timeout, pkt->skb->len);
	qlb_set_conntrack(pkt->skb, ct, ctinfo);
}

/* With an entry, conntrack also undoes any source NAT in the quote. */
static noinline unsigned int forward_icmp(struct qlb_packet *pkt,
					  const struct qlb_backend *backend,
					  const struct qlb_endpoint *to, struct nf_conn *ct)
{
	if (ct) {
		qlb_set_conntrack(pkt->skb, ct, IP_CT_RELATED);
		return deliver(pkt, backend, to);
	}
	if (qlb_is_loopback(to))
		return qlb_drop(pkt, QLB_DROP_ICMP_UNROUTABLE);
	return qlb_stateless_forward(pkt, backend);
}

/* For QUIC, and for ICMP errors about it. */
unsigned int qlb_nat_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	const struct qlb_endpoint *to = &backend->set.address[qlb_packet_is_v6(pkt)];
	struct qlb_endpoint in_range __uninitialized;
	enum ip_conntrack_dir dir;
	struct nf_conn *ct;

	if (unlikely(pkt->service->has_ranges)) {
		in_range = qlb_destination(pkt->service, backend, &pkt->tuple.dst);
		to = &in_range;
	}
	if (qlb_has_expired(pkt, qlb_packet_is_v6(pkt), to))
		return qlb_refuse_expired(pkt);

	/* Zones are reused, so the entry may be that of a backend which has since been removed. */
	ct = qlb_ct_find_for(pkt, backend, &dir);
	if (ct && unlikely(dir != IP_CT_DIR_ORIGINAL || !qlb_ct_leads_to(ct, to))) {
		nf_ct_kill(ct);
		nf_ct_put(ct);
		ct = NULL;
	}
	if (unlikely(qlb_packet_is_icmp(pkt)))
		return forward_icmp(pkt, backend, to, ct);
	if (unlikely(!ct))
		return open_flow(pkt, backend, to);

	use_entry(pkt, ct, IP_CT_DIR_ORIGINAL);
	return deliver(pkt, backend, to);
}

unsigned int qlb_nat_forward_copy(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	unsigned int verdict = qlb_nat_forward(pkt, backend);
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(pkt->skb);

	if (verdict == NF_ACCEPT && !nf_ct_is_confirmed(ct))
		WRITE_ONCE(ct->timeout, 0);
	return verdict;
}

/* Once the client has answered, the TCP tracker's own timeouts apply. */
static void track_tcp(const struct qlb_packet *pkt, u16 zone, struct nf_conn **ct)
{
	const unsigned long earned = IPS_ASSURED | IPS_FIXED_TIMEOUT;
	const unsigned int *timeouts = nf_tcp_pernet(pkt->state->net)->timeouts;

	qlb_ct_track(pkt, zone, ct);
	if (*ct && (READ_ONCE((*ct)->status) & earned) == earned && qlb_ct_is_ours(*ct)) {
		clear_bit(IPS_FIXED_TIMEOUT_BIT, &(*ct)->status);
		WRITE_ONCE((*ct)->timeout,
			   nfct_time_stamp + timeouts[READ_ONCE((*ct)->proto.tcp.state)]);
	}
}

/*
 * Gives a TCP segment, or an ICMP error about one, its entry. That remembers the
 * backend, so all share one zone. For a new connection, @backend is set to NULL.
 */
unsigned int qlb_nat_track_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend)
{
	const struct qlb_service *service;
	struct nf_conn *ct;

	*backend = NULL;
	if (qlb_is_adopting(pkt->service))
		qlb_adopt_request(pkt);
	track_tcp(pkt, pkt->config->zone_min, &ct);
	if (qlb_packet_is_icmp(pkt) && (!ct || !nf_ct_is_confirmed(ct)))
		return qlb_drop(pkt, QLB_DROP_ICMP_UNROUTABLE);
	if (!ct)
		return qlb_drop(pkt, QLB_DROP_CONNTRACK);
	if (!nf_ct_is_confirmed(ct))
		return NF_ACCEPT;

	*backend = qlb_ct_backend(pkt->config, ct, &service);
	if (*backend)
		return NF_ACCEPT;

	/* The client's next try finds another backend, which resets it. */
	nf_ct_kill(ct);
	return qlb_drop(pkt, QLB_DROP_NO_BACKEND);
}

/* After qlb_nat_track_tcp(). */
unsigned int qlb_nat_forward_tcp(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	struct qlb_endpoint to = qlb_destination(pkt->service, backend, &pkt->tuple.dst);
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(pkt->skb);

	if (qlb_has_expired(pkt, qlb_packet_is_v6(pkt), &to))
		return qlb_refuse_expired(pkt);
	if (!nf_ct_is_confirmed(ct) && !bind_new(pkt, ct, &to))
		return qlb_drop(pkt, QLB_DROP_CONNTRACK);
	return deliver(pkt, backend, &to);
}

/* For an entry's first reply, and for those of any handshake on its tuple. */
static noinline void note_early_reply(const struct qlb_packet *pkt, const struct qlb_match *from,
				      const struct qlb_backend *backend, const struct nf_conn *ct)
{
	struct qlb_tuple request = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL);
	bool tcp = qlb_packet_is_tcp(pkt);

	/* A SYN-ACK is repeated for longer than its entry lasts, and must be known then too. */
	if (!test_bit(IPS_SEEN_REPLY_BIT, &ct->status) && (tcp || qlb_translation_is_needed(ct, from)))
		qlb_translation_keep(pkt->qn->translations, ct, pkt->service);
	if (backend)
		qlb_note_answer(pkt->service, &request, backend, qlb_is_handshake_reply(pkt));
}

unsigned int qlb_nat_reply(struct qlb_packet *pkt, const struct qlb_match *from,
			   const struct qlb_backend *backend, struct nf_conn *ct)
{
	bool tcp = qlb_packet_is_tcp(pkt);
	enum ip_conntrack_info ctinfo;

	if (unlikely(qlb_packet_is_icmp(pkt))) {
		qlb_set_conntrack(pkt->skb, ct, IP_CT_RELATED_REPLY);
		return NF_ACCEPT;
	}
	if (unlikely(!test_bit(IPS_SEEN_REPLY_BIT, &ct->status) || qlb_answers_handshake(pkt, tcp)))
		note_early_reply(pkt, from, backend, ct);

	if (!tcp && backend && qlb_nat_may_go_fast(pkt, ct) && qlb_nat_reply_fast(pkt, backend, ct))
		return NF_STOLEN;

	if (likely(!tcp)) {
		use_entry(pkt, ct, IP_CT_DIR_REPLY);
	} else {
		nf_ct_put(ct);
		track_tcp(pkt, NF_CT_DEFAULT_ZONE_ID, &ct);
		if (!ct)
			return qlb_drop(pkt, QLB_DROP_CONNTRACK);
	}
	if (likely(backend))
		qlb_count_traffic(pkt, backend, tcp, QLB_OUT, qlb_packet_volume(pkt));

	/* NAT reroutes before it restores the source, and no route leaves from loopback. */
	if (unlikely(needs_loopback_client(&pkt->tuple.src))) {
		ct = nf_ct_get(pkt->skb, &ctinfo);
		if (nf_nat_packet(ct, ctinfo, NF_INET_POST_ROUTING, pkt->skb) != NF_ACCEPT)
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	}
	return NF_ACCEPT;
}
