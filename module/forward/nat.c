// SPDX-License-Identifier: GPL-2.0-only
/*
 * nat: conntrack translates the destination, and undoes that for replies. But conntrack may
 * forget, so each flow has a record in the flow table, and its entry is derived from that.
 *
 * A flow's first packet gets a new entry in prerouting, and its source in postrouting. There,
 * past the firewall, qlb_nat_after_firewall() adds a translation to the record, which usually has a
 * pin already. Every later packet, in either direction, finds the translation and takes its entry,
 * so conntrack's own hook has nothing left to do. If the entry has been lost, restore() makes it
 * again.
 */

#include <net/netfilter/nf_conntrack_ecache.h>
#include <net/netfilter/nf_conntrack_l4proto.h>
#include <net/netfilter/nf_nat.h>

#include "adopt.h"
#include "core/choose.h"
#include "core/quotas.h"
#include "nat.h"
#include "normal.h"

/* How long a backend may go on repeating its answer to a SYN, or its FIN. */
#define TCP_REPEATS	(120U * HZ)

/* An unproven flow's translation outlasts its entry, since its server may retransmit. */
static u32 unproven_lifetime(const struct qlb_service *service, const struct qlb_backend *backend,
			     bool tcp)
{
	return max_t(u32, service->handshake_timeout,
		     tcp ? TCP_REPEATS : qlb_flow_timeout(service, backend));
}

static bool is_proven(const struct qlb_flow *flow)
{
	return qlb_claim_standing(&flow->translation) == QLB_PROVEN;
}

static void set_standing(struct qlb_flows *flows, struct qlb_flow *flow, enum qlb_standing standing)
{
	if (qlb_claim_standing(&flow->translation) != standing)
		qlb_flow_set_standing(flows, flow, standing);
}

/* How much of handshake-timeout is left, counted from when the flow got its standing. */
static s32 handshake_left(const struct qlb_service *service, const struct qlb_flow *flow)
{
	return READ_ONCE(flow->translation.since) + service->handshake_timeout - (u32)jiffies;
}

static void set_status(struct nf_conn *ct, int bit, enum ip_conntrack_events event)
{
	if (!test_bit(bit, &ct->status) && !test_and_set_bit(bit, &ct->status))
		nf_conntrack_event_cache(event, ct);
}

/* Routing would refuse a loopback address from outside, so translate and route it here. */
static unsigned int take_loopback_route(struct qlb_packet *pkt, const struct qlb_route *route)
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
		/*
		 * This disables the route hint, by which the next packet to 127.0.0.1, on any port,
		 * would be given this packet's route.
		 */
		IPCB(skb)->flags |= IPSKB_MULTIPATH;
	}
	qlb_route_apply(pkt, route);
	return NF_ACCEPT;
}

static noinline unsigned int deliver_to_loopback(struct qlb_packet *pkt,
						 const struct qlb_backend *backend)
{
	struct qlb_route own;
	unsigned int verdict = take_loopback_route(pkt, qlb_route_for_stack(pkt, backend, &own));

	qlb_route_release(&own);
	return verdict;
}

static __always_inline unsigned int deliver(struct qlb_packet *pkt,
					    const struct qlb_backend *backend,
					    const struct qlb_endpoint *to)
{
	if (unlikely(qlb_is_loopback(to)) && !qlb_packet_is_local(pkt))
		return deliver_to_loopback(pkt, backend);
	return NF_ACCEPT;
}

/*
 * Makes a flow's entry again, and returns it with a reference. The entry has seen no reply, so if
 * the client speaks first, a firewall sees a new connection. @segment is the packet's TCP header,
 * or NULL. After an ERR_PTR(), the caller counts the packet with drop_unrestored().
 */
static noinline struct nf_conn *restore(const struct qlb_packet *pkt,
					const struct qlb_backend *backend, struct qlb_flow *flow,
					const struct tcphdr *segment, bool by_reply)
{
	const struct qlb_service *service = pkt->service;
	bool tcp = qlb_flow_is_tcp(flow), proven = is_proven(flow);
	struct qlb_ct_recipe recipe = {
		.zone = tcp ? pkt->config->zone_min : qlb_backend_zone(pkt->config, backend),
		.timeout = proven && !tcp ? READ_ONCE(flow->translation.lifetime) :
					    service->handshake_timeout,
	};
	struct nf_conn *ct;

	if (segment && segment->syn && segment->ack == by_reply && (by_reply || !proven))
		recipe.syn = segment;
	/* A backend repeats its SYN-ACK for a minute, which must not keep a forged SYN's entry. */
	if (recipe.syn && by_reply && !proven)
		recipe.timeout = handshake_left(service, flow);
	if ((s32)recipe.timeout <= 0 || (tcp && !segment && !proven))
		return ERR_PTR(-ESTALE);

	qlb_relieve_conntrack(service, pkt->state->net);
	/* New flows may have filled TCP's quota since a flush, but a proven one was there first. */
	if (!READ_ONCE(flow->ct) && !qlb_make_room_for_entry(service, tcp, pkt->copy) &&
	    !(tcp && proven))
		return ERR_PTR(-ENOSPC);

	ct = qlb_ct_restore(pkt->state->net, flow, &recipe);
	if (ct == ERR_PTR(-EADDRINUSE))
		qlb_translation_discard(service->flows, flow);
	if (IS_ERR(ct))
		return ct;

	if (!qlb_flow_set_entry(service, flow, ct)) {
		nf_ct_kill(ct);
		nf_ct_put(ct);
		return ERR_PTR(-ENOENT);
	}
	if (recipe.adopted || by_reply)
		qlb_count_event(service,
				recipe.adopted ? QLB_EVENT_FLOW_ADOPTED : QLB_EVENT_FLOW_RESTORED);
	return ct;
}

static unsigned int drop_unrestored(const struct qlb_packet *pkt, const struct nf_conn *error)
{
	if (error == ERR_PTR(-ESTALE))
		return qlb_drop(pkt, QLB_DROP_ORPHAN_REPLY);
	return qlb_drop(pkt, error == ERR_PTR(-ENOSPC) ? QLB_DROP_FLOW_LIMIT : QLB_DROP_CONNTRACK);
}

bool qlb_nat_defend(const struct qlb_packet *pkt, struct qlb_flow *flow)
{
	struct qlb_packet own = *pkt;
	const struct qlb_backend *backend = qlb_flow_backend(pkt->config, flow, &own.service);
	struct nf_conn *ct;

	if (!backend)
		return false;

	ct = qlb_flow_entry(flow) ?: restore(&own, backend, flow, NULL, false);
	if (!IS_ERR(ct))
		nf_ct_put(ct);
	return !IS_ERR(ct);
}

/*
 * Does the UDP tracker's work for an entry that is not yet accepted. Servers answer junk too, so
 * until a flow is proven its entry lasts only as long as a handshake may. A proven flow's client
 * renews nothing here, since the firewall may have come to refuse it.
 */
static noinline enum ip_conntrack_info use_pending(const struct qlb_packet *pkt,
						   const struct qlb_backend *backend,
						   struct qlb_flow *flow, struct nf_conn *ct,
						   enum ip_conntrack_dir dir)
{
	const struct qlb_service *service = pkt->service;

	if (!is_proven(flow)) {
		qlb_claim_renew(&flow->translation, unproven_lifetime(service, backend, false));
		qlb_ct_renew(ct, service->handshake_timeout);
		qlb_ct_account(ct, dir, pkt->skb->len);
		if (dir == IP_CT_DIR_REPLY)
			set_standing(service->flows, flow, QLB_OPENING);
	} else if (dir == IP_CT_DIR_REPLY) {
		qlb_nat_renew(pkt, backend, flow, ct, dir, pkt->skb->len);
	} else {
		qlb_ct_account(ct, dir, pkt->skb->len);
	}

	if (dir == IP_CT_DIR_ORIGINAL)
		return test_bit(IPS_SEEN_REPLY_BIT, &ct->status) ? IP_CT_ESTABLISHED : IP_CT_NEW;

	set_status(ct, IPS_SEEN_REPLY_BIT, IPCT_REPLY);
	return IP_CT_ESTABLISHED_REPLY;
}

/* Gives a datagram its flow's entry, and with it the reference. */
static __always_inline void use_entry(const struct qlb_packet *pkt,
				      const struct qlb_backend *backend, struct qlb_flow *flow,
				      struct nf_conn *ct, enum ip_conntrack_dir dir)
{
	enum ip_conntrack_info ctinfo = dir == IP_CT_DIR_REPLY ? IP_CT_ESTABLISHED_REPLY :
								 IP_CT_ESTABLISHED;

	if (likely(qlb_ct_is_accepted(ct)))
		qlb_nat_renew(pkt, backend, flow, ct, dir, pkt->skb->len);
	else
		ctinfo = use_pending(pkt, backend, flow, ct, dir);
	qlb_set_conntrack(pkt->skb, ct, ctinfo);
}

static bool bind_new(const struct qlb_packet *pkt, struct nf_conn *ct,
		     const struct qlb_endpoint *to)
{
	/* A zero timeout marks the entry of a search's copy; see qlb_ct_request(). */
	WRITE_ONCE(ct->timeout, pkt->copy ? 0 : pkt->service->handshake_timeout);
	return qlb_ct_bind(ct, to);
}

static bool leads_to(const struct nf_conn *ct, const struct qlb_endpoint *server)
{
	struct qlb_tuple reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);

	return qlb_ct_is_ours(ct) && qlb_endpoint_equal(&reply.src, server);
}

static unsigned int open_flow(struct qlb_packet *pkt, const struct qlb_backend *backend,
			      const struct qlb_endpoint *to)
{
	u16 zone = qlb_backend_zone(pkt->config, backend);
	unsigned int verdict;
	struct nf_conn *ct;

	qlb_relieve_conntrack(pkt->service, pkt->state->net);

	/* Zones are reused, so conntrack may find an entry that leads to another backend. */
	verdict = qlb_ct_track(pkt, zone, &ct);
	if (unlikely(ct && nf_ct_is_confirmed(ct)) && !leads_to(ct, to)) {
		nf_ct_kill(ct);
		verdict = qlb_ct_track(pkt, zone, &ct);
	}
	if (!ct)
		return qlb_drop(pkt,
				verdict == NF_ACCEPT ? QLB_DROP_BAD_CHECKSUM : QLB_DROP_CONNTRACK);

	/* If the entry is confirmed, another CPU has had the flow's first packet. */
	if (nf_ct_is_confirmed(ct) ? !leads_to(ct, to) : !bind_new(pkt, ct, to))
		return qlb_drop(pkt, QLB_DROP_CONNTRACK);
	return deliver(pkt, backend, to);
}

/*
 * Whether a flow without an entry should get its source anew, because the one on record may not
 * work: it is only a seed's guess, or the backend has never answered to it.
 */
static bool should_start_over(const struct qlb_service *service, const struct qlb_flow *flow)
{
	return qlb_claim_standing(&flow->translation) == QLB_STRAY &&
	       (flow->guessed || handshake_left(service, flow) < 0);
}

static noinline unsigned int forward_without_entry(struct qlb_packet *pkt,
						   const struct qlb_backend *backend,
						   const struct qlb_endpoint *to,
						   struct qlb_flow *flow)
{
	struct nf_conn *ct;

	if (flow && should_start_over(pkt->service, flow)) {
		qlb_translation_discard(pkt->qn->flows, flow);
		flow = NULL;
	} else if (!flow && !(pkt->skb->data[qlb_payload_offset(pkt)] & QLB_QUIC_LONG_FORM) &&
		   !pkt->copy) {
		flow = qlb_adopt_source(pkt, to);
	}
	if (!flow)
		return open_flow(pkt, backend, to);

	ct = restore(pkt, backend, flow, NULL, false);
	if (IS_ERR(ct))
		return drop_unrestored(pkt, ct);

	use_entry(pkt, backend, flow, ct, IP_CT_DIR_ORIGINAL);
	return deliver(pkt, backend, to);
}

/* With an entry, conntrack also undoes any source NAT in the quote. */
static noinline unsigned int forward_icmp(struct qlb_packet *pkt, const struct qlb_backend *backend,
					  const struct qlb_endpoint *to, struct qlb_flow *flow)
{
	struct nf_conn *ct =
		flow ? qlb_flow_entry(flow) ?: restore(pkt, backend, flow, NULL, false) : NULL;

	if (!IS_ERR_OR_NULL(ct)) {
		qlb_set_conntrack(pkt->skb, ct, IP_CT_RELATED);
		return deliver(pkt, backend, to);
	}
	if (flow || qlb_is_loopback(to))
		return qlb_drop(pkt, QLB_DROP_ICMP_UNROUTABLE);
	return qlb_stateless_forward(pkt, backend);
}

unsigned int qlb_nat_forward(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	const struct qlb_endpoint *to = &backend->set.address[qlb_packet_is_v6(pkt)];
	struct qlb_endpoint elsewhere __uninitialized;
	struct qlb_flow *flow;
	struct nf_conn *ct;

	if (unlikely(pkt->service->has_ranges || qlb_packet_is_tcp(pkt))) {
		elsewhere = qlb_destination(pkt->service, backend, &pkt->tuple.dst);
		to = &elsewhere;
	}
	if (qlb_has_expired(pkt, qlb_packet_is_v6(pkt), to))
		return qlb_refuse_expired(pkt);

	flow = qlb_nat_flow_to(pkt, to);
	if (unlikely(qlb_packet_is_icmp(pkt)))
		return forward_icmp(pkt, backend, to, flow);

	ct = likely(flow) ? qlb_flow_entry(flow) : NULL;
	if (unlikely(!ct))
		return forward_without_entry(pkt, backend, to, flow);

	use_entry(pkt, backend, flow, ct, IP_CT_DIR_ORIGINAL);
	return deliver(pkt, backend, to);
}

/* An established connection is remembered for as long as the TCP tracker would keep its entry. */
static void renew_tcp(struct qlb_flow *flow, const struct nf_conn *ct)
{
	qlb_claim_renew(&flow->translation, max_t(u32, nf_ct_expires(ct), QLB_TCP_IDLE_MAX));
}

/* Updates the record from the TCP tracker's state. The record is renewed as in use_pending(). */
static void follow_tcp(const struct qlb_packet *pkt, struct qlb_flow *flow,
		       const struct nf_conn *ct, enum ip_conntrack_dir dir)
{
	bool closed = qlb_ct_has_closed(ct);
	struct qlb_flows *flows = pkt->qn->flows;

	if (unlikely(closed != READ_ONCE(flow->closed))) {
		WRITE_ONCE(flow->closed, closed);
		WRITE_ONCE(flow->translation.seeded, false);
	}
	if (likely(!closed && qlb_ct_is_accepted(ct))) {
		set_standing(flows, flow, QLB_PROVEN);
		renew_tcp(flow, ct);
	} else if (closed || !is_proven(flow)) {
		if (closed || test_bit(IPS_SEEN_REPLY_BIT, &ct->status))
			set_standing(flows, flow, closed ? QLB_STRAY : QLB_OPENING);
		qlb_claim_renew(&flow->translation, unproven_lifetime(pkt->service, NULL, true));
	} else if (dir == IP_CT_DIR_REPLY) {
		qlb_claim_renew(&flow->translation, READ_ONCE(flow->translation.lifetime));
	}
}

const struct qlb_backend *qlb_nat_tcp_backend(struct qlb_packet *pkt)
{
	struct qlb_flow *flow = qlb_flow_of_tuple(pkt->qn->flows, &pkt->tuple);
	const struct qlb_service *service;

	pkt->flow = flow;
	if (!qlb_flow_translates(flow) || !qlb_nat_flow_to(pkt, &flow->reply.key.tuple.src))
		return NULL;
	return qlb_flow_backend(pkt->config, flow, &service);
}

/* Whether a SYN, on a tuple whose entry has been lost, should be placed anew. */
static bool reopens(const struct qlb_flow *flow, const struct qlb_backend *backend)
{
	return READ_ONCE(flow->closed) || !qlb_backend_is_open(backend) ||
	       qlb_backend_is_unhealthy(backend);
}

/*
 * Only nf_conntrack_in() can run the TCP tracker, so the entry is looked up again there. The record
 * knows the backend, so all of TCP shares one zone.
 */
unsigned int qlb_nat_track_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend)
{
	const struct tcphdr *segment = (const void *)(pkt->skb->data + pkt->l4off);
	struct nf_conn *own, *ct;
	struct qlb_flow *flow;
	bool syn = segment->syn;

	*backend = qlb_nat_tcp_backend(pkt);
	if (unlikely(!*backend) && !syn && qlb_adopt_request(pkt))
		*backend = qlb_nat_tcp_backend(pkt);
	flow = pkt->flow;
	own = *backend ? qlb_flow_entry(flow) : NULL;
	if (*backend && !own && !(syn && reopens(flow, *backend)))
		own = restore(pkt, *backend, flow, segment, false);
	if (IS_ERR(own))
		return drop_unrestored(pkt, own);

	if (!own) {
		/* If the flow's backend has gone, the segment goes to another, which resets it. */
		if (qlb_flow_translates(flow) && (syn || READ_ONCE(flow->ct)))
			qlb_translation_discard(pkt->qn->flows, flow);
		qlb_relieve_conntrack(pkt->service, pkt->state->net);
	}
	qlb_ct_track(pkt, own ? nf_ct_zone(own)->id : pkt->config->zone_min, &ct);
	nf_ct_put(own);

	if (likely(ct && ct == own)) {
		follow_tcp(pkt, flow, ct, IP_CT_DIR_ORIGINAL);
		return NF_ACCEPT;
	}
	*backend = NULL;
	if (ct && !nf_ct_is_confirmed(ct) && (!own || syn))
		return NF_ACCEPT;

	/* The segment is invalid, or has met a flush or a stranger's entry. TCP will resend it. */
	if (ct && nf_ct_is_confirmed(ct) && !own)
		nf_ct_kill(ct);
	return qlb_drop(pkt, QLB_DROP_CONNTRACK);
}

/* After qlb_nat_track_tcp(). */
unsigned int qlb_nat_forward_tcp(struct qlb_packet *pkt, const struct qlb_backend *backend)
{
	struct qlb_endpoint to = qlb_destination(pkt->service, backend, &pkt->tuple.dst);
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(pkt->skb);

	if (qlb_has_expired(pkt, qlb_packet_is_v6(pkt), &to))
		return qlb_refuse_expired(pkt);

	if (!nf_ct_is_confirmed(ct)) {
		if (qlb_flow_translates(pkt->flow))
			qlb_translation_discard(pkt->qn->flows, pkt->flow);
		if (!bind_new(pkt, ct, &to))
			return qlb_drop(pkt, QLB_DROP_CONNTRACK);
	}
	return deliver(pkt, backend, &to);
}

/* Packets that arrive together each start an entry. The later ones take that of the first. */
static noinline unsigned int join(const struct qlb_packet *pkt, const struct qlb_endpoint *server)
{
	struct qlb_flow *flow = qlb_flow_to(pkt->qn->flows, NULL, &pkt->tuple, server);
	struct nf_conn *ct = flow ? qlb_flow_entry(flow) : NULL;

	if (!ct)
		return qlb_drop(pkt, QLB_DROP_CONNTRACK);

	qlb_ct_account(ct, IP_CT_DIR_ORIGINAL, pkt->skb->len);
	qlb_set_conntrack(pkt->skb, ct, IP_CT_NEW);
	return nf_nat_packet(ct, IP_CT_NEW, pkt->state->hook, pkt->skb) == NF_ACCEPT ? NF_ACCEPT :
	       qlb_drop(pkt, QLB_DROP_NO_MEMORY);
}

/*
 * Puts a new entry in conntrack's table, a little before conntrack would, and makes its
 * translation. Any sooner, a client whom the firewall turns away could evict another's.
 */
static unsigned int confirm(struct qlb_packet *pkt, struct nf_conn *ct,
			    const struct qlb_tuple *reply)
{
	struct qlb_new_translation new = { pkt->tuple, *reply, .ct = ct };
	struct qlb_flows *flows = pkt->qn->flows;
	const struct qlb_backend *backend;
	bool tcp = qlb_packet_is_tcp(pkt);
	int err;

	backend = qlb_backend_at(pkt->config, &new.request.dst, &new.reply.src, &pkt->service);
	if (!backend)
		return qlb_drop(pkt, QLB_DROP_NO_BACKEND);

	WRITE_ONCE(ct->timeout, pkt->service->handshake_timeout);
	err = qlb_settle_source(pkt, ct, &new);
	if (unlikely(err == -EEXIST))
		return join(pkt, &new.reply.src);
	if (unlikely(err))
		return qlb_drop(pkt, err == -ENOSPC ? QLB_DROP_NO_SOURCE_PORT : QLB_DROP_NO_MEMORY);

	if (!qlb_make_room_for_entry(pkt->service, tcp, pkt->copy) ||
	    !qlb_make_room_for_translation(flows, pkt->service))
		return qlb_drop(pkt, QLB_DROP_FLOW_LIMIT);
	if (nf_conntrack_confirm(pkt->skb) != NF_ACCEPT)
		return join(pkt, &new.reply.src);
	/* Conntrack has merged the entry with another CPU's, and that CPU makes the translation. */
	if (unlikely(ct != (struct nf_conn *)skb_nfct(pkt->skb)))
		return NF_ACCEPT;

	new.account = pkt->service->account;
	new.ref = pkt->copy ? 0 : backend->ref;
	new.lifetime = unproven_lifetime(pkt->service, backend, tcp);
	err = PTR_ERR_OR_ZERO(qlb_flow_translate(flows, &new));
	if (likely(!err))
		return NF_ACCEPT;

	nf_ct_kill(ct);
	return err == -EEXIST ? join(pkt, &new.reply.src) : qlb_drop(pkt, QLB_DROP_NO_MEMORY);
}

/* The client has spoken after its backend. A TCP entry now follows the tracker's timeouts. */
static void accept(struct qlb_flows *flows, struct qlb_flow *flow, struct nf_conn *ct)
{
	const unsigned int *timeouts = nf_tcp_pernet(nf_ct_net(ct))->timeouts;

	if (qlb_ct_is_tcp(ct)) {
		qlb_ct_renew(ct, timeouts[READ_ONCE(ct->proto.tcp.state)]);
		renew_tcp(flow, ct);
	} else {
		qlb_ct_renew(ct, qlb_claim_renew(&flow->translation,
						 READ_ONCE(flow->translation.lifetime)));
		set_status(ct, IPS_ASSURED_BIT, IPCT_ASSURED);
	}
	set_standing(flows, flow, QLB_PROVEN);
	clear_bit(IPS_FIXED_TIMEOUT_BIT, &ct->status);
}

unsigned int qlb_nat_after_firewall(struct qlb_net *qn, struct sk_buff *skb,
				    const struct nf_hook_state *state)
{
	enum ip_conntrack_info ctinfo;
	struct nf_conn *ct = nf_ct_get(skb, &ctinfo);
	struct qlb_packet pkt = qlb_ct_request(qn, skb, state, ct);
	struct qlb_tuple reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);
	struct qlb_flow *flow;

	/* A packet in a VRF comes by again, and its source may be translated only then. */
	if (!qlb_ct_is_ours(ct) || (state->out && netif_is_l3_master(state->out)))
		return NF_ACCEPT;
	if (!nf_ct_is_confirmed(ct))
		return confirm(&pkt, ct, &reply);

	flow = qlb_flow_of_reply(qn->flows, &reply);
	if (!flow || READ_ONCE(flow->ct) != ct)
		return NF_ACCEPT;

	if (!qlb_source_suits_link(flow, ct, state->out)) {
		qlb_flow_backend(pkt.config, flow, &pkt.service);
		qlb_translation_end(qn->flows, flow, QLB_FLOW_REASON_SOURCE_LOST);
		return qlb_drop(&pkt, QLB_DROP_NO_ROUTE);
	}
	if (ctinfo == IP_CT_ESTABLISHED &&
	    (!qlb_ct_is_tcp(ct) ||
	     (test_bit(IPS_ASSURED_BIT, &ct->status) && !qlb_ct_has_closed(ct))))
		accept(qn->flows, flow, ct);
	return NF_ACCEPT;
}

/*
 * An IPv4 packet from a loopback address can be routed only to the loopback device. The NAT hook
 * would reroute this reply to the client before it restores the source, and so would fail. So the
 * source is restored here first.
 */
static noinline unsigned int leave_loopback(const struct qlb_packet *pkt)
{
	enum ip_conntrack_info ctinfo;
	struct nf_conn *ct = nf_ct_get(pkt->skb, &ctinfo);

	return nf_nat_packet(ct, ctinfo, NF_INET_POST_ROUTING, pkt->skb) == NF_ACCEPT ? NF_ACCEPT :
	       qlb_drop(pkt, QLB_DROP_NO_MEMORY);
}

/* Runs the TCP tracker on a reply, and consumes the reference to @own. */
static noinline bool track_tcp_reply(const struct qlb_packet *pkt, struct qlb_flow *flow,
				     struct nf_conn *own)
{
	struct nf_conn *ct;

	qlb_ct_track(pkt, NF_CT_DEFAULT_ZONE_ID, &ct);
	nf_ct_put(own);
	if (ct == own)
		follow_tcp(pkt, flow, ct, IP_CT_DIR_REPLY);
	return ct == own;
}

unsigned int qlb_nat_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
			   struct qlb_flow *flow, struct nf_conn *ct)
{
	bool tcp = qlb_packet_is_tcp(pkt);

	if (unlikely(!ct)) {
		struct tcphdr copy;

		ct = restore(pkt, backend, flow, qlb_tcp_header(pkt, &copy), true);
		if (IS_ERR(ct))
			return drop_unrestored(pkt, ct);
	}
	if (unlikely(qlb_packet_is_icmp(pkt))) {
		qlb_set_conntrack(pkt->skb, ct, IP_CT_RELATED_REPLY);
		return NF_ACCEPT;
	}
	if (unlikely(!test_bit(IPS_SEEN_REPLY_BIT, &ct->status) || qlb_answers_handshake(pkt, tcp)))
		qlb_note_answer(pkt->service, &flow->request.key.tuple, backend,
				qlb_is_handshake_reply(pkt));

	if (likely(!tcp))
		use_entry(pkt, backend, flow, ct, IP_CT_DIR_REPLY);
	else if (!track_tcp_reply(pkt, flow, ct))
		return qlb_drop(pkt, QLB_DROP_CONNTRACK);

	qlb_count_traffic(pkt, backend, tcp, QLB_OUT, qlb_packet_volume(pkt));
	return !qlb_packet_is_v6(pkt) && unlikely(qlb_is_loopback(&pkt->tuple.src)) ?
	       leave_loopback(pkt) : NF_ACCEPT;
}

static struct qlb_new_translation untranslated_source(const struct qlb_service *service,
						      const struct qlb_backend *backend,
						      const struct qlb_tuple *request)
{
	return (struct qlb_new_translation){
		.request = *request,
		.reply = { qlb_destination(service, backend, &request->dst), request->src },
		.account = service->account,
		.lifetime = unproven_lifetime(service, backend,
					      request->dst.protocol == IPPROTO_TCP),
	};
}

struct qlb_flow *qlb_nat_assume(const struct qlb_service *service,
				const struct qlb_backend *backend, const struct qlb_tuple *request)
{
	struct qlb_new_translation new = untranslated_source(service, backend, request);

	if (!qlb_make_room_for_translation(service->flows, service))
		return ERR_PTR(-ENOSPC);
	return qlb_flow_translate(service->flows, &new);
}

/*
 * Where backends have no route through the balancer, IPVS is run with conntrack and a masquerade
 * rule. A server then knows each client by a port that only the conntrack entry records. If there
 * is no entry, a TCP connection's source was not translated. A QUIC entry may merely have timed
 * out, so that flow's source is marked as a guess.
 */
int qlb_nat_seed(struct qlb_net *qn, const struct qlb_service *service,
		 const struct qlb_backend *backend, const struct qlb_tuple *request,
		 const struct qlb_new_pin *pin)
{
	struct qlb_new_translation new = untranslated_source(service, backend, request);
	enum ip_conntrack_dir dir = IP_CT_DIR_REPLY;
	struct nf_conn *theirs = qlb_ct_find(qn->net, &nf_ct_zone_dflt, request, &dir);
	struct qlb_tuple reply = theirs ? qlb_ct_tuple(theirs, IP_CT_DIR_REPLY) : new.reply;
	struct qlb_flow *old;

	if (dir == IP_CT_DIR_ORIGINAL && qlb_endpoint_equal(&reply.src, &new.reply.src)) {
		new.reply = reply;
		qlb_note_origin(&new, theirs, qn->net, rcu_dereference(qn->config));
	} else {
		new.guessed = request->dst.protocol == IPPROTO_UDP;
	}
	nf_ct_put(theirs);
	new.standing = new.guessed ? QLB_STRAY : QLB_PROVEN;
	new.lifetime = pin->lifetime;
	new.seeded = pin->seeded;

	/* What qlb has on record is from before the other balancer had the listener. */
	old = qlb_flow_to(qn->flows, NULL, request, &new.reply.src);
	if (old)
		qlb_translation_discard(qn->flows, old);
	old = qlb_flow_of_reply(qn->flows, &new.reply);
	if (old)
		qlb_translation_discard(qn->flows, old);

	/* With no room, the pin alone still keeps the connection if its client speaks first. */
	if (!qlb_make_room_for_translation(qn->flows, service))
		return 0;
	return PTR_ERR_OR_ZERO(qlb_flow_translate(qn->flows, &new));
}
