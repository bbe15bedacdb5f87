// SPDX-License-Identifier: GPL-2.0-only
/*
 * An orphan is a backend's packet to a client for which there is no conntrack entry:
 * that was flushed, evicted or timed out, or the backend has been removed.
 *
 * Left alone, it would reach the client from the backend's own address, and conntrack
 * would make an entry that starts at the backend and translates nothing. So qlb makes
 * the lost entry again, or failing that translates the packet untracked, or drops it.
 */

#include <net/netfilter/nf_conntrack_zones.h>

#include "core/choose.h"
#include "forward/census.h"
#include "forward/conntrack.h"
#include "forward/count.h"
#include "forward/last-backend.h"
#include "forward/nat/adopt.h"
#include "forward/nat/source.h"
#include "forward/route/host.h"
#include "forward/translations.h"
#include "orphan.h"
#include "owner-search.h"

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

static bool was_asked_directly(const struct qlb_packet *pkt)
{
	struct qlb_tuple request = { pkt->tuple.dst, pkt->tuple.src };

	return qlb_is_direct(pkt->qn->last_backends, &request);
}

/* The TCP header, if the packet has one with SYN set. It may be put in @copy. */
static const struct tcphdr *syn_of(const struct qlb_packet *pkt, struct tcphdr *copy)
{
	const struct tcphdr *tcp;

	if (!qlb_packet_is_tcp(pkt) || qlb_packet_is_icmp(pkt))
		return NULL;

	tcp = skb_header_pointer(pkt->skb, pkt->l4off, sizeof(*copy), copy);
	return tcp && tcp->syn ? tcp : NULL;
}

static bool is_pinned(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_tuple request = { pkt->tuple.dst };

	if (!from->listener || !from->backend)
		return false;

	request.dst = *from->listener;
	return qlb_choose_pinned(from->service, &request) == from->backend;
}

/* For a TCP segment with no translation on record: whether its connection is none of qlb's. */
static bool is_direct_tcp(const struct qlb_packet *pkt, const struct qlb_match *from, bool tracked)
{
	struct qlb_tuple request = { pkt->tuple.dst, pkt->tuple.src };
	struct tcphdr copy;

	if (is_pinned(pkt, from))
		return false;
	if (tracked || was_asked_directly(pkt))
		return true;
	/* Had its SYN come through qlb, that would be on record, unless a flood pushed it out. */
	if (!syn_of(pkt, &copy) || qlb_translations_overflow(pkt->qn->translations))
		return false;

	qlb_note_direct(pkt->qn->last_backends, &request);
	return true;
}

static bool translates_nothing(const struct qlb_packet *pkt, const struct qlb_translation *record)
{
	return qlb_endpoint_equal(&record->request.dst, &pkt->tuple.src);
}

/*
 * A range may take in the ports from which the backend's host opens connections of its own.
 * Without conntrack, nothing tells those from replies.
 */
static bool may_be_backends_own(const struct qlb_match *from)
{
	return from->roles & QLB_ROLE_RANGE && !(from->departure && from->listener);
}

bool qlb_orphan_listener(const struct qlb_packet *pkt, const struct qlb_match *from,
			 struct qlb_endpoint *listener)
{
	struct qlb_translation lost;
	bool known = qlb_translation_find(pkt->qn->translations, &pkt->tuple, &lost);

	if ((from->departure && time_after(jiffies, from->departure->until)) ||
	    (known && translates_nothing(pkt, &lost)))
		return false;
	if (known && qlb_endpoint_equal(&lost.request.src, &pkt->tuple.dst) && !from->listener) {
		*listener = lost.request.dst;
		return true;
	}
	if (may_be_backends_own(from) && !known && !is_pinned(pkt, from))
		return false;
	if (!from->listener || ((from->departure || qlb_packet_is_tcp(pkt)) &&
				!is_pinned(pkt, from) && was_asked_directly(pkt)))
		return false;

	*listener = *from->listener;
	return true;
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

/* qlb_reply_finish() will translate it. */
static unsigned int go_untracked(struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_endpoint listener;
	unsigned int verdict;

	if (!qlb_orphan_listener(pkt, from, &listener) || is_forged(pkt) || is_to_balancer(pkt))
		return qlb_drop(pkt, QLB_DROP_ORPHAN_REPLY);

	if (from->backend && pkt->service == from->service && pkt->service->searches) {
		verdict = qlb_search_reply(pkt, from->backend, NULL, &listener);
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

/* @lost says what the entry was, but for a zone that has changed since. */
static unsigned int restore(struct qlb_packet *pkt, const struct qlb_match *from,
			    const struct qlb_translation *lost, struct nf_conn *other)
{
	const struct qlb_endpoint *listener = &lost->request.dst, *server = &pkt->tuple.src;
	u16 zone = qlb_packet_is_tcp(pkt) ? pkt->config->zone_min : lost->zone;
	const struct qlb_service *service = NULL;
	const struct tcphdr *syn_ack;
	struct tcphdr copy;
	struct nf_conn *ct;
	s32 lifetime;

	if (!qlb_ct_backend_at(pkt->config, listener, server, zone, &service)) {
		zone = qlb_backend_zone(pkt->config, from->backend);
		if (!qlb_ct_backend_at(pkt->config, listener, server, zone, &service))
			return go_untracked(pkt, from);
	}
	pkt->service = service;

	/* A backend repeats its SYN-ACK for a minute, which must not keep a forged SYN's entry. */
	syn_ack = syn_of(pkt, &copy);
	lifetime = syn_ack && !lost->assured ? lost->deadline - nfct_time_stamp :
					       service->handshake_timeout;
	if (lifetime <= 0)
		return qlb_drop(pkt, QLB_DROP_ORPHAN_REPLY);

	qlb_census_relieve_host(pkt);
	if (!qlb_census_make_room(pkt))
		return qlb_drop(pkt, QLB_DROP_FLOW_LIMIT);
	if (other)
		nf_ct_kill(other);

	ct = qlb_ct_restore(pkt, &lost->request, zone, syn_ack, lifetime);
	if (!ct)
		return qlb_drop(pkt, QLB_DROP_CONNTRACK);
	if (!qlb_census_add(pkt, ct)) {
		nf_ct_put(ct);
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	}
	qlb_translation_keep(pkt->qn->translations, ct, service);
	qlb_count_event(service, QLB_EVENT_FLOW_RESTORED);
	return qlb_reply_by_entry(pkt, from, ct);
}

/* An entry passes a stateful firewall, so only a client that did send here gets one made for it. */
static bool was_sent_there(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_tuple request = { pkt->tuple.dst };

	if (!from->listener)
		return false;

	request.dst = *from->listener;
	return qlb_last_backend(pkt->qn->last_backends, &request, from->service) == from->backend ||
	       is_pinned(pkt, from);
}

/* Whether it starts a server's side of a QUIC handshake, whose request never came through here. */
static bool answers_direct_client(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_tuple request = { pkt->tuple.dst };
	const struct qlb_endpoint *listener;
	u8 start[QLB_QUIC_LONG_HEADER_MAX];
	int len = min_t(int, sizeof(start), (int)pkt->skb->len - qlb_payload_offset(pkt));
	struct qlb_quic_header header;

	if (len <= 0 || skb_copy_bits(pkt->skb, qlb_payload_offset(pkt), start, len) ||
	    !qlb_quic_parse(start, len, &header) ||
	    (header.type != QLB_QUIC_INITIAL && header.type != QLB_QUIC_RETRY) ||
	    qlb_translations_overflow(pkt->qn->translations) || is_forged(pkt))
		return false;

	qlb_for_each_listener(listener, &from->service->set) {
		request.dst = *listener;
		if (qlb_choose_pinned(from->service, &request) ||
		    qlb_last_backend(pkt->qn->last_backends, &request, from->service))
			return false;
	}
	return true;
}

static unsigned int pass_to_direct_client(const struct qlb_packet *pkt)
{
	qlb_note_direct_client(pkt);
	return NF_ACCEPT;
}

static unsigned int reply_departed(struct qlb_packet *pkt, const struct qlb_match *from)
{
	struct qlb_translation lost;

	if (may_be_backends_own(from) && !qlb_translation_find(pkt->qn->translations, &pkt->tuple, &lost))
		return NF_ACCEPT;
	if (time_after(jiffies, from->departure->until) || was_asked_directly(pkt) ||
	    qlb_is_host_address(pkt->state, &pkt->tuple.dst))
		return NF_ACCEPT;
	return go_untracked(pkt, from);
}

/*
 * It answers a socket of this host, or a client behind source NAT of whom nothing is known.
 * After a failover that client's next segment makes the entry, unless this host sends a reset.
 */
static unsigned int reply_to_balancer(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	bool translates = from->service->set.source_nat || qlb_is_to_listed_source(pkt);

	if (skb_get_nfct(pkt->skb) == IP_CT_UNTRACKED ||
	    (qlb_packet_is_tcp(pkt) && (!translates || was_asked_directly(pkt))))
		return NF_ACCEPT;
	return qlb_drop(pkt, QLB_DROP_ORPHAN_REPLY);
}

/* For a packet of which there is no record. Only to a listed source is that likely to be a reply. */
static bool is_backends_own(const struct qlb_packet *pkt, const struct qlb_match *from, bool tracked)
{
	const struct tcphdr *syn;
	struct tcphdr copy;

	if (!qlb_is_to_listed_source(pkt))
		return !was_sent_there(pkt, from);

	syn = syn_of(pkt, &copy);
	return tracked || (syn && !syn->ack);
}

/* A client asked the backend itself, or other NAT did; or else a former balancer made the entry. */
static unsigned int reply_by_foreign_entry(struct qlb_packet *pkt, const struct qlb_match *from,
					   struct nf_conn *other)
{
	struct nf_conn *ct = from->departure ? NULL : qlb_adopt(pkt, other);

	return ct ? qlb_reply_by_entry(pkt, from, ct) : NF_ACCEPT;
}

/* Until its connection is pinned, only IPVS knows which of a backend's listeners a reply is from. */
static bool is_predecessors(const struct qlb_packet *pkt, const struct qlb_match *from)
{
	const struct qlb_config *before = rcu_dereference(pkt->qn->before_takeover);

	return before && !from->listener &&
	       !qlb_matcher_find(&before->matcher, &pkt->tuple.src, QLB_ROLE_TRACKED);
}

unsigned int qlb_reply_orphan(struct qlb_packet *pkt, const struct qlb_match *from,
			      struct nf_conn *other, enum ip_conntrack_dir dir)
{
	bool tcp = qlb_packet_is_tcp(pkt);
	struct qlb_translation lost;

	if (other && dir == IP_CT_DIR_REPLY && !qlb_ct_is_ours(other))
		return reply_by_foreign_entry(pkt, from, other);
	if (is_reply_in_users_zone(pkt))
		return NF_ACCEPT;
	if (from->departure)
		return reply_departed(pkt, from);

	if (qlb_translation_find(pkt->qn->translations, &pkt->tuple, &lost)) {
		if (translates_nothing(pkt, &lost))
			return pass_to_direct_client(pkt);
		return qlb_packet_is_icmp(pkt) ? go_untracked(pkt, from) :
						 restore(pkt, from, &lost, other);
	}

	if (is_predecessors(pkt, from) || (may_be_backends_own(from) && is_backends_own(pkt, from, other)))
		return NF_ACCEPT;
	if (is_to_balancer(pkt))
		return reply_to_balancer(pkt, from);
	if (tcp && is_direct_tcp(pkt, from, other))
		return NF_ACCEPT;
	if (!tcp && !qlb_packet_is_icmp(pkt) && answers_direct_client(pkt, from))
		return pass_to_direct_client(pkt);
	if (qlb_packet_is_icmp(pkt) || !was_sent_there(pkt, from))
		return go_untracked(pkt, from);

	/* The backend serves one listener, and the client's address is as it was. */
	lost = (struct qlb_translation){
		.request = { pkt->tuple.dst, *from->listener },
		.zone = qlb_backend_zone(pkt->config, from->backend),
		.deadline = nfct_time_stamp + from->service->handshake_timeout,
	};
	return restore(pkt, from, &lost, other);
}
