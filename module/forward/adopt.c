// SPDX-License-Identifier: GPL-2.0-only
/*
 * Adopting a connection that began elsewhere, from its conntrack entry in the default zone, called
 * a "stranger". conntrackd puts the active balancer's entries there, since it carries no zone, and
 * so does a DNAT rule that served the listener before qlb. A stranger tells the connection's
 * backend and its source.
 *
 * This file only makes the flow's record. The packet then finds a record without an entry, and
 * restoring the entry replaces the stranger. A packet that opens a connection never comes here.
 */

#include "adopt.h"
#include "conntrack.h"
#include "core/quotas.h"
#include "source-nat.h"

struct stranger {
	struct qlb_new_translation flow;
	const struct qlb_service *service;
	const struct qlb_backend *backend;
	bool source_works;
};

/*
 * Replies to a source that is the other balancer's own address would never come here. QUIC then
 * goes on from a new source. TCP cannot, so it keeps any source that a rule may have given it.
 */
static bool source_works(const struct stranger *found)
{
	const struct qlb_new_translation *flow = &found->flow;

	return flow->origin != QLB_ORIGIN_OTHER || qlb_is_loopback(&flow->reply.src) ||
	       nf_inet_addr_cmp(&flow->reply.dst.addr, &flow->request.src.addr) ||
	       (flow->request.dst.protocol == IPPROTO_TCP && !found->service->set.source_nat);
}

static bool read_entry(const struct qlb_packet *pkt, struct nf_conn *ct, struct stranger *found)
{
	unsigned long status = READ_ONCE(ct->status);
	struct qlb_new_translation *flow = &found->flow;

	/*
	 * IPVS's entries lack IPS_DST_NAT. Its connections are seeded from its own table instead.
	 */
	if (~status & (IPS_DST_NAT | IPS_SEEN_REPLY) || qlb_ct_is_ours(ct))
		return false;

	*flow = (struct qlb_new_translation){ qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL),
					  qlb_ct_tuple(ct, IP_CT_DIR_REPLY) };
	found->backend = qlb_backend_at(pkt->config, &flow->request.dst, &flow->reply.src,
					&found->service);
	if (!found->backend)
		return false;

	flow->account = found->service->account;
	flow->ref = found->backend->ref;
	flow->lifetime = qlb_flow_timeout(found->service, found->backend);
	flow->standing = status & IPS_ASSURED ? QLB_PROVEN : QLB_OPENING;
	if (qlb_ct_is_tcp(ct) && READ_ONCE(ct->proto.tcp.state) == TCP_CONNTRACK_ESTABLISHED) {
		flow->lifetime = max(flow->lifetime, QLB_TCP_IDLE_MAX);
		flow->standing = QLB_PROVEN;
	}
	qlb_note_origin(flow, ct, pkt->state->net, pkt->config);
	found->source_works = source_works(found);
	return true;
}

/* Looks for an entry in which the packet has direction @wanted. */
static bool find_stranger(const struct qlb_packet *pkt, enum ip_conntrack_dir wanted,
			  struct stranger *found)
{
	enum ip_conntrack_dir dir;
	struct nf_conn *ct = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, &pkt->tuple, &dir);
	bool usable = ct && dir == wanted && read_entry(pkt, ct, found);

	nf_ct_put(ct);
	return usable;
}

static struct qlb_flow *translate(const struct stranger *found)
{
	struct qlb_flows *flows = found->service->flows;
	struct qlb_flow *flow;

	if (!found->source_works || !qlb_make_room_for_translation(flows, found->service))
		return NULL;

	flow = qlb_flow_translate(flows, &found->flow);
	return IS_ERR(flow) ?
	       qlb_flow_to(flows, NULL, &found->flow.request, &found->flow.reply.src) : flow;
}

/*
 * Servers answer junk too, and the entry may be that of a search's copy. So unless the client
 * spoke again after the answer, the pin is not settled, and an owner search may still move it.
 */
static bool pin(const struct stranger *found, struct qlb_lookup *at)
{
	bool tcp = at->key.tuple.dst.protocol == IPPROTO_TCP;

	return !qlb_pin_add(found->service, at, &(struct qlb_new_pin){
		.ref = found->backend->ref,
		.lifetime = found->flow.lifetime,
		.quota = tcp ? QLB_TCP_PINS : QLB_HELD_PINS,
		.standing = found->flow.standing,
		.notes = { .settled = found->flow.standing == QLB_PROVEN, .answer = QLB_ANSWERED },
	});
}

/* Whether the tuple's own record is better evidence of its backend than a stranger would be. */
static bool is_placed(const struct qlb_lookup *at)
{
	if (at->key.tuple.dst.protocol == IPPROTO_TCP && qlb_flow_translates(at->flow))
		return true;
	return at->backend && qlb_claim_standing(&at->flow->pin) != QLB_STRAY;
}

bool qlb_adopt_request(const struct qlb_packet *pkt)
{
	struct qlb_lookup at = { .key.tuple = pkt->tuple };
	struct stranger found;
	bool has_entry;

	if (!qlb_mode_uses_conntrack(pkt->service->set.mode, pkt->tuple.dst.protocol))
		return false;

	has_entry = find_stranger(pkt, IP_CT_DIR_ORIGINAL, &found);
	qlb_look_up(pkt->service, &at);
	/*
	 * A reply may have just adopted the flow on another CPU, and replaced the stranger. That is
	 * ignored for a long header, which places its tuple itself.
	 */
	if (!has_entry)
		return is_placed(&at) &&
		       (qlb_packet_is_tcp(pkt) ||
			!(pkt->skb->data[qlb_payload_offset(pkt)] & QLB_QUIC_LONG_FORM));

	/* A QUIC packet comes here only if the hash has just placed it, so its pin is no better. */
	if (qlb_packet_is_tcp(pkt) && is_placed(&at) &&
	    (at.backend != found.backend || qlb_flow_translates(at.flow)))
		return false;

	/* The translation comes first, or a packet that follows the pin could be given another. */
	translate(&found);
	qlb_look_up(found.service, &at);
	return pin(&found, &at) || qlb_flow_translates(at.flow);
}

struct qlb_flow *qlb_adopt_source(const struct qlb_packet *pkt, const struct qlb_endpoint *server)
{
	struct stranger found;

	if (!find_stranger(pkt, IP_CT_DIR_ORIGINAL, &found) ||
	    !qlb_endpoint_equal(&found.flow.reply.src, server))
		return NULL;
	return translate(&found);
}

struct qlb_flow *qlb_adopt_reply(const struct qlb_packet *pkt)
{
	struct qlb_lookup at = {};
	struct stranger found;
	struct qlb_flow *flow;
	bool placed;

	if (!find_stranger(pkt, IP_CT_DIR_REPLY, &found))
		return NULL;

	/* A QUIC tuple can have a translation for each backend, and a TCP one only for its own. */
	at.key.tuple = found.flow.request;
	qlb_look_up(found.service, &at);
	placed = is_placed(&at);
	if (placed && at.key.tuple.dst.protocol == IPPROTO_TCP &&
	    (at.backend != found.backend || qlb_flow_translates(at.flow)))
		return NULL;

	flow = translate(&found);
	if (!flow || !qlb_tuple_equal(&flow->reply.key.tuple, &pkt->tuple))
		return NULL;

	qlb_look_up(found.service, &at);
	if (!placed)
		pin(&found, &at);
	return flow;
}
