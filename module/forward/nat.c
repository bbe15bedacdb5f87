// SPDX-License-Identifier: GPL-2.0-only
/*
 * nat: conntrack translates the destination, and undoes that for replies. qlb gives
 * each packet its entry itself, so conntrack's own hook has nothing left to do.
 */

#include <net/netfilter/nf_conntrack_acct.h>
#include <net/netfilter/nf_conntrack_ecache.h>
#include <net/netfilter/nf_conntrack_zones.h>
#include <net/netfilter/nf_nat.h>

#include "census.h"
#include "conntrack.h"
#include "core/last-backend.h"
#include "nat.h"
#include "stateless.h"
#include "transmit.h"

#define LOOPBACK_CLIENT_FIRST	0x7f010000
#define LOOPBACK_CLIENT_LAST	0x7ffffffe

/* An IPv4 socket on a loopback address can answer only another such address. */
static bool needs_loopback_client(const struct qlb_endpoint *backend)
{
	return !qlb_is_v6(backend) && qlb_is_loopback(backend);
}

/*
 * The NAT core calls this for an entry's first packet, once that is past the firewall.
 * Counting any sooner would let a client who is turned away use up the quota.
 */
unsigned int qlb_nat_source_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	static const struct nf_nat_range2 loopback_clients = {
		.flags = NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PERSISTENT,
		.min_addr.ip = htonl(LOOPBACK_CLIENT_FIRST),
		.max_addr.ip = htonl(LOOPBACK_CLIENT_LAST),
	};
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(skb);
	const struct qlb_service *service;
	struct qlb_net *qn = priv;
	struct qlb_endpoint to;

	if (!qlb_ct_is_ours(ct) || !qlb_ct_backend(rcu_dereference(qn->config), ct, &service))
		return NF_ACCEPT;

	qlb_census_add(qn, service, ct);
	to = qlb_ct_server(ct);
	if (!needs_loopback_client(&to))
		return NF_ACCEPT;
	return nf_nat_setup_info(ct, &loopback_clients, NF_NAT_MANIP_SRC);
}

/*
 * If another entry has the tuple on which the backend will answer, NAT would change
 * the client's port to tell them apart. So that entry is removed if it is a leftover:
 * the backend opened it, or it was made for this listener. Anyone else's stays.
 */
static void clear_the_way(const struct qlb_packet *pkt, const struct qlb_endpoint *to)
{
	struct qlb_endpoint listener;
	enum ip_conntrack_dir dir;
	struct nf_conn *ct;

	ct = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, to, &pkt->tuple.src, &dir);
	if (!ct)
		return;

	listener = qlb_ct_listener(ct);
	if (dir == IP_CT_DIR_ORIGINAL || qlb_endpoint_equal(&listener, &pkt->tuple.dst))
		nf_ct_kill(ct);
	nf_ct_put(ct);
}

/* Routing would refuse a loopback address from outside, so translate and route it here. */
static noinline unsigned int deliver_to_loopback(struct qlb_packet *pkt,
						 const struct qlb_backend *backend)
{
	bool v6 = qlb_packet_is_v6(pkt), translated;
	unsigned int hook = pkt->state->hook;
	struct sk_buff *skb = pkt->skb;
	const struct nf_bridge_info *bridge = qlb_bridge_info(skb);
	const struct qlb_route *route;
	enum ip_conntrack_info ctinfo;
	struct nf_conn *ct = nf_ct_get(skb, &ctinfo);

	if (qlb_packet_is_local(pkt))
		return NF_ACCEPT;

	/* A bridge that has yet to finish prerouting would route it again, and fail. */
	route = qlb_route_get(pkt, backend, v6);
	if (!route || !route->local || (bridge && bridge->in_prerouting))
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
	return unlikely(qlb_is_loopback(to)) ? deliver_to_loopback(pkt, backend) : NF_ACCEPT;
}

static noinline unsigned int open_flow(struct qlb_packet *pkt, const struct qlb_backend *backend,
				       const struct qlb_endpoint *to, bool routable)
{
	unsigned int verdict;
	struct nf_conn *ct;

	if (!qlb_census_has_room(pkt, routable))
		return qlb_drop(pkt, QLB_DROP_FLOW_LIMIT);

	clear_the_way(pkt, to);
	verdict = qlb_ct_track(pkt, qlb_backend_zone(pkt->config, backend), &ct);
	if (!ct)
		return qlb_drop(pkt, verdict == NF_ACCEPT ? QLB_DROP_BAD_CHECKSUM :
							    QLB_DROP_CONNTRACK);

	/* Another CPU may have been quicker. */
	if (!nf_ct_is_confirmed(ct)) {
		if (!qlb_ct_bind(ct, to))
			return qlb_drop(pkt, QLB_DROP_CONNTRACK);

		__set_bit(IPS_FIXED_TIMEOUT_BIT, &ct->status);
		WRITE_ONCE(ct->timeout, pkt->service->handshake_timeout);
		qlb_last_backend_set(pkt->qn->last_backends, &pkt->tuple, backend);
	}
	return deliver(pkt, backend, to);
}

static __always_inline void set_status(struct nf_conn *ct, int bit, enum ip_conntrack_events event)
{
	if (unlikely(!test_bit(bit, &ct->status)) && !test_and_set_bit(bit, &ct->status))
		nf_conntrack_event_cache(event, ct);
}

/* Does the UDP tracker's work, with the service's timeouts. Consumes the reference. */
static __always_inline void use_entry(const struct qlb_packet *pkt, struct nf_conn *ct,
				      enum ip_conntrack_dir dir)
{
	enum ip_conntrack_info ctinfo = IP_CT_ESTABLISHED_REPLY;
	u32 timeout = pkt->service->flow_timeout;

	if (dir == IP_CT_DIR_REPLY) {
		set_status(ct, IPS_SEEN_REPLY_BIT, IPCT_REPLY);
	} else if (test_bit(IPS_SEEN_REPLY_BIT, &ct->status)) {
		set_status(ct, IPS_ASSURED_BIT, IPCT_ASSURED);
		ctinfo = IP_CT_ESTABLISHED;
	} else {
		timeout = pkt->service->handshake_timeout;
		ctinfo = IP_CT_NEW;
	}

	timeout += nfct_time_stamp;
	if (READ_ONCE(ct->timeout) != timeout)
		WRITE_ONCE(ct->timeout, timeout);
	if (unlikely(nf_ct_ext_exist(ct, NF_CT_EXT_ACCT)))
		nf_ct_acct_update(ct, dir, pkt->skb->len);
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
unsigned int qlb_nat_forward(struct qlb_packet *pkt, const struct qlb_backend *backend,
			     bool routable)
{
	const struct qlb_endpoint *to = &backend->set.address[qlb_packet_is_v6(pkt)];
	struct nf_conntrack_zone zone = {
		.id = qlb_backend_zone(pkt->config, backend),
		.dir = NF_CT_ZONE_DIR_ORIG,
	};
	enum ip_conntrack_dir dir;
	struct nf_conn *ct;

	if (qlb_has_expired(pkt, qlb_packet_is_v6(pkt), to))
		return qlb_refuse_expired(pkt);

	/* Zones are reused, so the entry may be that of a backend which has since been removed. */
	ct = qlb_ct_find(pkt->state->net, &zone, &pkt->tuple.src, &pkt->tuple.dst, &dir);
	if (ct && unlikely(dir != IP_CT_DIR_ORIGINAL || !qlb_ct_leads_to(ct, to))) {
		nf_ct_kill(ct);
		nf_ct_put(ct);
		ct = NULL;
	}
	if (unlikely(qlb_packet_is_icmp(pkt)))
		return forward_icmp(pkt, backend, to, ct);
	if (unlikely(!ct))
		return open_flow(pkt, backend, to, routable);

	use_entry(pkt, ct, IP_CT_DIR_ORIGINAL);
	return deliver(pkt, backend, to);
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
	qlb_ct_track(pkt, pkt->config->zone_min, &ct);
	if (!ct)
		return qlb_drop(pkt, qlb_packet_is_icmp(pkt) ? QLB_DROP_ICMP_UNROUTABLE :
							       QLB_DROP_CONNTRACK);
	if (!nf_ct_is_confirmed(ct))
		return qlb_census_has_room(pkt, false) ? NF_ACCEPT :
							 qlb_drop(pkt, QLB_DROP_FLOW_LIMIT);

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
	struct qlb_endpoint to = qlb_backend_endpoint(&backend->set, &pkt->tuple.dst);
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(pkt->skb);

	if (qlb_has_expired(pkt, qlb_packet_is_v6(pkt), &to))
		return qlb_refuse_expired(pkt);
	if (!nf_ct_is_confirmed(ct)) {
		if (!qlb_ct_bind(ct, &to))
			return qlb_drop(pkt, QLB_DROP_CONNTRACK);
		qlb_count_event(pkt->service, QLB_EVENT_TCP_CONNECTION);
	}
	return deliver(pkt, backend, &to);
}

static unsigned int accept_reply(struct qlb_packet *pkt, struct nf_conn *ct)
{
	const struct qlb_backend *backend = qlb_ct_backend(pkt->config, ct, &pkt->service);
	bool tcp = qlb_packet_is_tcp(pkt);
	enum ip_conntrack_info ctinfo;

	if (unlikely(qlb_packet_is_icmp(pkt))) {
		qlb_set_conntrack(pkt->skb, ct, IP_CT_RELATED_REPLY);
		return NF_ACCEPT;
	}
	if (likely(!tcp)) {
		use_entry(pkt, ct, IP_CT_DIR_REPLY);
	} else {
		nf_ct_put(ct);
		qlb_ct_track(pkt, NF_CT_DEFAULT_ZONE_ID, &ct);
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

/* Whether it answers someone who asked the backend directly, in a zone of the user's. */
static bool is_reply_in_users_zone(const struct qlb_packet *pkt)
{
	const struct nf_conn *template = (const struct nf_conn *)skb_nfct(pkt->skb);
	struct nf_conntrack_zone zone;
	enum ip_conntrack_dir dir;
	struct nf_conn *ct;

	if (!template)
		return false;

	ct = qlb_ct_find(pkt->state->net, nf_ct_zone_tmpl(template, pkt->skb, &zone),
			 &pkt->tuple.src, &pkt->tuple.dst, &dir);
	nf_ct_put(ct);
	return ct && dir == IP_CT_DIR_REPLY;
}

bool qlb_nat_reply(struct qlb_packet *pkt, unsigned int *verdict)
{
	enum ip_conntrack_dir dir;
	struct nf_conn *ct;

	*verdict = NF_ACCEPT;
	ct = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, &pkt->tuple.src, &pkt->tuple.dst, &dir);
	if (likely(ct && dir == IP_CT_DIR_REPLY && qlb_ct_is_ours(ct))) {
		*verdict = accept_reply(pkt, ct);
		return true;
	}
	nf_ct_put(ct);
	return (ct && dir == IP_CT_DIR_REPLY) || qlb_packet_is_tcp(pkt) ||
	       is_reply_in_users_zone(pkt);
}
