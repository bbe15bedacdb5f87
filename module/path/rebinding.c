// SPDX-License-Identifier: GPL-2.0-only
/*
 * A NAT may give a client another port in the midst of a connection. Many servers cannot follow that,
 * so qlb can hide it from them. It knows the connection by the client's address and a CID that it has used.
 *
 * Someone behind the same address could replay the client's packet from a port of their own, and qlb
 * cannot tell that from a move. So a move is first on trial. The new port's packets are made to look
 * like the old one's, and replies go to both. Only when the old port has left replies unanswered for
 * a while does the flow become the new port's, with an ordinary translation of its source.
 */

#include "batch.h"
#include "core/quotas.h"
#include "forward/forward.h"
#include "owner-search.h"
#include "rebinding.h"
#include "receive.h"

/* How long the old port may leave replies unanswered. */
#define TRIAL_TIME	(3 * HZ)
/* A port that has been quiet for this long, while another is in use, is not the client's. */
#define QUIET_TIME	HZ

/* A trial is kept in a pin for the client's address without a port. These are in place of its CIDs' hashes. */
enum {
	TRIAL_PORT,	/* the new one; zero once the trial is over */
	TRIAL_HEARD,	/* when that port last sent a packet */
	TRIAL_WAITING,	/* since when the old port has owed an answer; zero if it owes none */
};

struct trial {
	struct qlb_lookup at;
	u32 *words;		/* NULL if there is none under way */
	struct qlb_flow *pin;	/* of the old port */
};

static void look_up_trial(const struct qlb_service *service, const struct qlb_tuple *old, struct trial *trial)
{
	trial->at.key = (struct qlb_flow_key){ .tuple = *old, .variant = (u32)ntohs(old->src.port) << 16 | 1 };
	trial->at.key.tuple.src.port = 0;
	qlb_look_up(service, &trial->at);
	trial->pin = qlb_flow_of_tuple(service->flows, old);
	trial->words = trial->at.backend && trial->at.backend == qlb_pin_backend(service, trial->pin) &&
		       !READ_ONCE(trial->at.flow->notes.cid_len) &&
		       READ_ONCE(trial->at.flow->notes.cid_hashes[TRIAL_PORT]) ?
		       trial->at.flow->notes.cid_hashes : NULL;
}

/* The trial's times are noted without a lock, so one may be a little ahead of this CPU's clock. */
static s32 time_since(const u32 *time)
{
	return (u32)jiffies - READ_ONCE(*time);
}

static bool old_port_has_spoken_since(const struct trial *trial, u32 time)
{
	return !time_before32(READ_ONCE(trial->pin->pin.used), time);
}

/* A time that was saved before a restart means nothing now, and is taken to be long ago. */
static bool is_quiet(const struct trial *trial)
{
	return abs(time_since(&trial->words[TRIAL_HEARD])) > QUIET_TIME;
}

static bool old_port_has_gone(const struct trial *trial)
{
	u32 waiting = READ_ONCE(trial->words[TRIAL_WAITING]);

	return waiting && !old_port_has_spoken_since(trial, waiting) &&
	       time_since(&trial->words[TRIAL_WAITING]) >= TRIAL_TIME;
}

static bool begin_trial(const struct qlb_service *service, const struct qlb_backend *backend, struct trial *trial,
			__be16 port)
{
	struct qlb_pin new = { backend->ref, qlb_flow_timeout(service, backend), QLB_HELD_PINS, QLB_OPENING };

	new.notes.cid_hashes[TRIAL_PORT] = ntohs(port);
	new.notes.cid_hashes[TRIAL_HEARD] = jiffies;
	if (qlb_pin_add(service, &trial->at, &new))
		return false;

	trial->words = trial->at.flow->notes.cid_hashes;
	qlb_count_event(service, QLB_EVENT_REBINDING_HIDDEN);
	return true;
}

/* Gives the new port the old one's pin and its source at the backend. Tells whether the old flow has ended. */
static bool complete_move(const struct qlb_packet *pkt, const struct qlb_backend *backend, struct trial *trial,
			  struct qlb_flow *flow)
{
	const struct qlb_service *service = pkt->service;
	u32 lifetime = qlb_flow_timeout(service, backend), port = xchg(&trial->words[TRIAL_PORT], 0);
	struct qlb_translation moved = {
		flow->request.key.tuple, flow->reply.key.tuple, service->account, .ref = backend->ref,
		.link = flow->link, .lifetime = lifetime, .origin = flow->origin, .standing = QLB_PROVEN,
	};
	struct qlb_pin pin = { backend->ref, lifetime, QLB_HELD_PINS, QLB_PROVEN };
	struct qlb_lookup at = {};
	struct qlb_flow *stale;

	/* Another CPU has come first. */
	if (!port)
		return false;

	moved.request.src.port = htons(port);
	pin.notes = data_race(trial->pin->notes); /* a packet's note may be missed */
	pin.notes.made_by = QLB_MADE_BY_REBINDING;
	pin.notes.indexed = 0;
	at.key.tuple = moved.request;
	qlb_flow_unpin(service->flows, trial->at.flow);
	qlb_look_up(service, &at);
	if (qlb_pin_add(service, &at, &pin))
		return false;

	stale = qlb_flow_to(service->flows, NULL, &moved.request, &moved.reply.src);
	if (stale)
		qlb_flow_end(service->flows, stale);
	qlb_flow_end(service->flows, flow);
	qlb_flow_unpin(service->flows, trial->pin);
	if (IS_ERR(qlb_flow_translate(service->flows, &moved)))
		qlb_count_event(service, QLB_EVENT_FLOW_EVICTED);
	return true;
}

/* The flow whose client has completed its handshake, and has used the packet's CID at another port. */
static struct qlb_flow *flow_at_old_port(const struct qlb_packet *pkt, const struct qlb_plan *plan,
					 const struct qlb_backend **backend)
{
	struct qlb_flow *pin = qlb_pin_by_cid(pkt->service, &pkt->tuple, plan->header.dcid), *flow;
	struct qlb_endpoint server;

	*backend = qlb_pin_backend(pkt->service, pin);
	if (!*backend || pin == plan->pin.flow || qlb_claim_standing(&pin->pin) != QLB_PROVEN)
		return NULL;
	/* Only one backend's source can be carried over. */
	if (READ_ONCE(pin->notes.former_cid_len))
		return NULL;
	/* The new port must not be taken from a connection that is using it. */
	if (plan->step == QLB_FOLLOW_PIN && READ_ONCE(plan->pin.flow->notes.settled) && plan->pin_idle < TRIAL_TIME)
		return NULL;

	server = qlb_destination(pkt->service, *backend, &pkt->tuple.dst);
	flow = qlb_flow_to(pkt->qn->flows, pin, &pin->request.key.tuple, &server);
	return flow && qlb_claim_standing(&flow->translation) == QLB_PROVEN ? flow : NULL;
}

bool qlb_hide_rebinding(struct qlb_packet *pkt, struct qlb_plan *plan, unsigned int *verdict)
{
	struct qlb_volume volume = qlb_packet_volume(pkt);
	const struct qlb_service *service = pkt->service;
	bool v6 = qlb_packet_is_v6(pkt);
	const struct qlb_backend *backend;
	struct qlb_flow *flow = flow_at_old_port(pkt, plan, &backend);
	struct trial trial;

	if (!flow)
		return false;
	if (qlb_is_batch(pkt) && skb_shinfo(pkt->skb)->gso_type & SKB_GSO_FRAGLIST) {
		*verdict = qlb_batch_split(pkt);
		return true;
	}

	/* One port is on trial at a time, which limits how often a flow moves. */
	look_up_trial(service, &flow->request.key.tuple, &trial);
	if (!trial.words || READ_ONCE(trial.words[TRIAL_PORT]) != ntohs(pkt->tuple.src.port))
		if ((trial.words && !is_quiet(&trial)) || !begin_trial(service, backend, &trial, pkt->tuple.src.port))
			return false;

	plan->backend = backend;
	plan->rule = QLB_RULE_PINNED;
	qlb_trace_plan(plan);
	if (old_port_has_gone(&trial) && complete_move(pkt, backend, &trial, flow)) {
		pkt->flow = qlb_flow_of_tuple(service->flows, &pkt->tuple);
		if (pkt->flow)
			qlb_index_cid(service, pkt->flow, plan->header.dcid);
	} else if (qlb_rewrite(pkt, v6, IPPROTO_UDP, QLB_SRC, &flow->request.key.tuple.src)) {
		WRITE_ONCE(trial.words[TRIAL_HEARD], jiffies);
		WRITE_ONCE(flow->rebinding, true);
		qlb_claim_renew(&trial.at.flow->pin, qlb_flow_timeout(service, backend));
		/* The old pin has to last as long, but renewing it would pass for a packet of the old port. */
		WRITE_ONCE(trial.pin->pin.lifetime, qlb_claim_idle(&trial.pin->pin) + qlb_flow_timeout(service, backend));
		pkt->tuple = flow->request.key.tuple;
		pkt->flow = trial.pin;
	} else {
		*verdict = qlb_drop(pkt, QLB_DROP_NO_MEMORY);
		return true;
	}

	*verdict = qlb_forward(pkt, backend);
	if (*verdict != NF_DROP)
		qlb_count_plan(plan, v6, volume);
	return true;
}

unsigned int qlb_reply_while_rebinding(struct qlb_packet *pkt, const struct qlb_backend *backend,
				       struct qlb_flow *flow)
{
	unsigned int verdict;
	struct trial trial;
	u32 waiting;

	look_up_trial(pkt->service, &flow->request.key.tuple, &trial);
	if (!trial.words) {
		WRITE_ONCE(flow->rebinding, false);
	} else if (old_port_has_spoken_since(&trial, READ_ONCE(trial.words[TRIAL_HEARD]) + QUIET_TIME)) {
		/* The client is still where it was, so the other port's packet was a replay. */
		WRITE_ONCE(trial.words[TRIAL_PORT], 0);
		WRITE_ONCE(flow->rebinding, false);
	} else if (old_port_has_gone(&trial) && complete_move(pkt, backend, &trial, flow)) {
		flow = qlb_flow_of_reply(pkt->qn->flows, &pkt->tuple);
		if (!flow)
			return qlb_drop(pkt, QLB_DROP_NO_MEMORY);
	} else if (qlb_is_batch(pkt)) {
		return qlb_batch_split(pkt);
	} else {
		waiting = READ_ONCE(trial.words[TRIAL_WAITING]);
		if (!waiting || old_port_has_spoken_since(&trial, waiting))
			WRITE_ONCE(trial.words[TRIAL_WAITING], (jiffies + 1) | 1);
		if (!qlb_is_any_rebinding(pkt->qn) || time_after(jiffies + HZ, READ_ONCE(pkt->qn->rebinding_until)))
			WRITE_ONCE(pkt->qn->rebinding_until, (jiffies + 2 * HZ) | 1);
	}

	verdict = qlb_search_reply(pkt, backend, &flow->request.key.tuple);
	return verdict == NF_ACCEPT ? qlb_nat_reply(pkt, backend, flow, qlb_flow_entry(flow)) : verdict;
}

void qlb_reply_to_new_port(struct qlb_packet *pkt)
{
	const struct nf_conn *ct = (const struct nf_conn *)skb_nfct(pkt->skb);
	struct qlb_tuple reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);
	struct qlb_flow *flow = qlb_ct_is_ours(ct) ? qlb_flow_of_reply(pkt->qn->flows, &reply) : NULL;
	struct qlb_endpoint client;
	struct trial trial;

	/* A packet in a VRF comes by twice. The copy comes by again too, but is untracked. */
	if (!flow || !READ_ONCE(flow->rebinding) || netif_is_l3_master(pkt->state->out) || !qlb_packet_read(pkt) ||
	    qlb_packet_is_icmp(pkt) || !qlb_flow_backend(pkt->config, flow, &pkt->service))
		return;

	look_up_trial(pkt->service, &flow->request.key.tuple, &trial);
	client = flow->request.key.tuple.src;
	client.port = trial.words ? htons(READ_ONCE(trial.words[TRIAL_PORT])) : 0;
	pkt->skb = client.port ? skb_clone(pkt->skb, GFP_ATOMIC | __GFP_NOWARN) : NULL;
	if (!pkt->skb)
		return;

	qlb_untrack(pkt->skb);
	if (qlb_rewrite(pkt, qlb_packet_is_v6(pkt), IPPROTO_UDP, QLB_DST, &client)) {
		qlb_reinject(pkt, pkt->skb, QLB_REINJECT_AFTER_QLB);
	} else {
		qlb_drop(pkt, QLB_DROP_NO_MEMORY);
		kfree_skb(pkt->skb);
	}
}
