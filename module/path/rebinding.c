// SPDX-License-Identifier: GPL-2.0-only
/*
 * A NAT may give a client another port in the midst of a connection. Many servers cannot follow
 * that, so qlb can hide it from them. It knows the connection by the client's address and a CID
 * that it has used.
 *
 * Someone behind the same address could replay the client's packet from a port of their own, and
 * qlb cannot tell that from a move. So a move is first on trial. The new port's packets are made to
 * look like the old one's, and replies go to both. Only when the old port has left replies
 * unanswered for a while does the flow become the new port's, with an ordinary translation of its
 * source.
 *
 * A single packet that reaches the server from the new port can end the connection. So one CPU at
 * a time forwards a trial's packets, and any other drops its packet. That is rare, since a NIC
 * gives all packets of one port to one CPU.
 */

#include "batch.h"
#include "core/quotas.h"
#include "forward/forward.h"
#include "owner-search.h"
#include "rebinding.h"

/* How long the old port may leave replies unanswered. */
#define TRIAL_TIME	(3 * HZ)
/* Longer than a packet is under way, or overtaken. */
#define SETTLING_TIME	HZ
/* How long a port that has failed its trial is refused another. */
#define REFUSAL_TIME	(10 * HZ)

/* How many times a change of the flow table is tried, when other CPUs keep coming first. */
#define ATTEMPTS	3

/*
 * A trial is stored in a pin whose key has the client's address and no port. The new port's packets
 * renew that pin. Its cid_hashes hold these words instead of hashes, and are written without a
 * lock.
 */
enum {
	TRIAL_PORT,	/* the new port, perhaps with TRIAL_FAILED */
	TRIAL_BEGAN,
	TRIAL_FIRST,	/* when the first reply that the old port has not answered left, or 0 */
	TRIAL_SECOND,	/* the same for a later reply: the first may be an ACK, needing no answer */
};

#define TRIAL_FAILED	BIT(16)

struct trial {
	struct qlb_lookup at;
	u32 *words;
	u32 port;		/* words[TRIAL_PORT], or zero if there is no trial */
	struct qlb_flow *pin;	/* of the old port */
};

static void look_up_trial(const struct qlb_service *service, const struct qlb_tuple *old,
			  struct trial *trial)
{
	trial->at.key = (struct qlb_flow_key){ .tuple = *old,
					       .variant = (u32)ntohs(old->src.port) << 16 | 1 };
	trial->at.key.tuple.src.port = 0;
	qlb_look_up(service, &trial->at);
	trial->pin = qlb_flow_of_tuple(service->flows, old);
	trial->port = 0;
	if (trial->at.backend && trial->at.backend == qlb_pin_backend(service, trial->pin) &&
	    !READ_ONCE(trial->at.flow->notes.cid_len)) {
		trial->words = trial->at.flow->notes.cid_hashes;
		trial->port = READ_ONCE(trial->words[TRIAL_PORT]);
	}
}

static bool is_under_way(const struct trial *trial)
{
	return trial->port && !(trial->port & TRIAL_FAILED);
}

static bool has_passed(const struct trial *trial, unsigned int word, u32 time)
{
	u32 since = READ_ONCE(trial->words[word]);

	return since && !time_before32((u32)jiffies, since + time);
}

static bool old_port_has_spoken(const struct trial *trial, unsigned int word, u32 later)
{
	return !time_before32(READ_ONCE(trial->pin->pin.used),
			      READ_ONCE(trial->words[word]) + later);
}

static bool old_port_has_gone(const struct trial *trial)
{
	return has_passed(trial, TRIAL_FIRST, TRIAL_TIME) &&
	       has_passed(trial, TRIAL_SECOND, SETTLING_TIME) &&
	       !old_port_has_spoken(trial, TRIAL_FIRST, 0);
}

/* A reply is dated to the next tick, as an old port's packet in this tick may have preceded it. */
static void note_reply(const struct trial *trial)
{
	u32 soon = (jiffies + 1) ?: 1;

	if (!READ_ONCE(trial->words[TRIAL_FIRST]) || old_port_has_spoken(trial, TRIAL_FIRST, 0)) {
		WRITE_ONCE(trial->words[TRIAL_FIRST], soon);
		WRITE_ONCE(trial->words[TRIAL_SECOND], 0);
	} else if (!READ_ONCE(trial->words[TRIAL_SECOND]) &&
		   has_passed(trial, TRIAL_FIRST, SETTLING_TIME)) {
		WRITE_ONCE(trial->words[TRIAL_SECOND], soon);
	}
}

/* Returns false if another CPU is at work on the trial. */
static bool try_lock_trial(const struct trial *trial)
{
	return !xchg(&trial->at.flow->notes.trial_busy, true);
}

static void unlock_trial(const struct trial *trial)
{
	/* Pairs with try_lock_trial(). */
	smp_store_release(&trial->at.flow->notes.trial_busy, false);
}

/*
 * Only one port is on trial at a time, which limits how often a flow moves. Returns zero if @port
 * is now on trial. -EBUSY and -EEXIST mean that another CPU came first.
 */
static int put_on_trial(const struct qlb_service *service, const struct qlb_backend *backend,
			struct trial *trial, u16 port)
{
	struct qlb_new_pin new = { backend->ref, qlb_flow_timeout(service, backend), QLB_HELD_PINS,
			       QLB_OPENING };
	u32 idle = trial->port ? qlb_claim_idle(&trial->at.flow->pin) : 0;
	int err;

	if (!trial->pin)
		return -ENOENT;
	if (trial->port == port)
		return 0;
	if (is_under_way(trial) ? idle < SETTLING_TIME :
				  trial->port == (port | TRIAL_FAILED) && idle < REFUSAL_TIME)
		return -EPERM;
	/* The trial that is replaced must not be in use. Its successor begins unlocked. */
	if (trial->port && !try_lock_trial(trial))
		return -EBUSY;

	new.notes.cid_hashes[TRIAL_PORT] = port;
	new.notes.cid_hashes[TRIAL_BEGAN] = jiffies;
	err = qlb_pin_add(service, &trial->at, &new);
	if (err) {
		if (trial->port)
			unlock_trial(trial);
		return err;
	}

	trial->words = trial->at.flow->notes.cid_hashes;
	qlb_count_event(service, QLB_EVENT_REBINDING_HIDDEN);
	return 0;
}

/*
 * Makes the translation @moved, ending any flow that has one of its tuples. A packet on another CPU
 * may make such a flow again, hence the retries.
 */
static bool take_translation(struct qlb_flows *flows, const struct qlb_new_translation *moved)
{
	struct qlb_flow *other;
	int attempt;

	for (attempt = 0; attempt < ATTEMPTS; attempt++) {
		other = qlb_flow_to(flows, NULL, &moved->request, &moved->reply.src);
		if (other)
			qlb_translation_discard(flows, other);
		qlb_translation_end_by_reply(flows, &moved->reply, QLB_FLOW_REASON_REBINDING);
		if (!IS_ERR(qlb_flow_translate(flows, moved)))
			return true;
	}
	return false;
}

/* This pin may exceed pin-limit and evicts none, since two others are about to go. */
static struct qlb_flow *pin_new_port(const struct qlb_packet *pkt, const struct qlb_new_pin *pin)
{
	struct qlb_lookup at = { .key.tuple = pkt->tuple };
	int attempt, err = -EEXIST;

	for (attempt = 0; attempt < ATTEMPTS && err == -EEXIST; attempt++) {
		qlb_look_up(pkt->service, &at);
		err = qlb_flow_set_pin(pkt->service, &at, pin, U32_MAX);
	}
	return err ? NULL : at.flow;
}

/*
 * The record is looked up afresh. While the flow had no translation, a reply on another CPU may
 * have made one, and so have moved the pin to a new record.
 */
static void unpin_old_port(struct qlb_flows *flows, const struct qlb_tuple *old)
{
	struct qlb_flow *pin, *unpinned = NULL;
	int attempt;

	for (attempt = 0; attempt < ATTEMPTS; attempt++) {
		pin = qlb_flow_of_tuple(flows, old);
		if (!pin || pin == unpinned)
			return;
		qlb_flow_unpin(flows, pin);
		unpinned = pin;
	}
}

/*
 * Gives the new port's tuple the old port's pin, and the source by which the backend knows it. The
 * old pins go last, so that other CPUs find either the locked trial or the new pin.
 */
static bool complete_move(struct qlb_packet *pkt, const struct qlb_plan *plan, struct trial *trial,
			  const struct qlb_flow *flow)
{
	const struct qlb_service *service = pkt->service;
	u32 lifetime = qlb_flow_timeout(service, plan->backend);
	const struct qlb_new_translation moved = {
		pkt->tuple, flow->reply.key.tuple, service->account, .ref = plan->backend->ref,
		.link = flow->link, .lifetime = lifetime, .origin = flow->origin,
		.standing = QLB_PROVEN,
		.former_client = &flow->request.key.tuple.src,
	};
	struct qlb_new_pin pin = { plan->backend->ref, lifetime, QLB_HELD_PINS, QLB_PROVEN };
	bool translated;

	pin.notes = data_race(trial->pin->notes); /* a packet's note may be missed */
	pin.notes.made_by = QLB_MADE_BY_REBINDING;
	pin.notes.indexed = 0;
	translated = take_translation(service->flows, &moved);
	pkt->flow = translated ? pin_new_port(pkt, &pin) : NULL;
	unpin_old_port(service->flows, &flow->request.key.tuple);
	qlb_flow_unpin(service->flows, trial->at.flow);
	if (pkt->flow)
		qlb_index_cid(service, pkt->flow, plan->header.dcid);
	return translated;
}

/*
 * Rewrites the packet as if it came from the old port. The old pin has to last, but renewing it
 * would look as if the old port had spoken. So its lifetime is extended instead.
 */
static bool disguise(struct qlb_packet *pkt, const struct qlb_backend *backend,
		     const struct trial *trial, struct qlb_flow *flow)
{
	u32 lifetime = qlb_flow_timeout(pkt->service, backend);

	if (!qlb_rewrite(pkt, qlb_packet_is_v6(pkt), IPPROTO_UDP, QLB_SRC,
			 &flow->request.key.tuple.src))
		return false;

	WRITE_ONCE(flow->rebinding, true);
	WRITE_ONCE(trial->pin->pin.lifetime, qlb_claim_idle(&trial->pin->pin) + lifetime);
	qlb_claim_renew(&trial->at.flow->pin, lifetime);
	pkt->tuple = flow->request.key.tuple;
	pkt->flow = trial->pin;
	return true;
}

/* The flow of the old port's @pin, if it has completed a handshake and may move. */
static struct qlb_flow *movable_flow(const struct qlb_packet *pkt, const struct qlb_plan *plan,
				     struct qlb_flow *pin, const struct qlb_backend *backend)
{
	struct qlb_endpoint server;
	struct qlb_flow *flow;

	if (!backend || qlb_claim_standing(&pin->pin) != QLB_PROVEN)
		return NULL;
	/* The tuple has several backends, and only one translation can be carried over. */
	if (READ_ONCE(pin->notes.former_cid_len))
		return NULL;
	/* The new port must not be taken from a connection that is using it. */
	if (plan->step == QLB_FOLLOW_PIN && READ_ONCE(plan->pin.flow->notes.settled) &&
	    plan->pin_idle < TRIAL_TIME)
		return NULL;

	server = qlb_destination(pkt->service, backend, &pkt->tuple.dst);
	flow = qlb_flow_to(pkt->qn->flows, pin, &pin->request.key.tuple, &server);
	return flow && qlb_claim_standing(&flow->translation) == QLB_PROVEN ? flow : NULL;
}

/* Whether another CPU has moved a flow to the packet's port since @plan was made. */
static bool has_just_moved(const struct qlb_plan *plan)
{
	const struct qlb_flow *pin = qlb_flow_of_tuple(plan->service->flows, plan->tuple);

	return pin && READ_ONCE(pin->notes.made_by) == QLB_MADE_BY_REBINDING &&
	       (pin != plan->pin.flow || READ_ONCE(pin->pin.version) != plan->pin.version);
}

/*
 * Locks the trial of the packet's port for @flow, which is movable_flow()'s answer for @pin. Either
 * may be NULL. -EBUSY means that the packet has to give way, and any other error that it is not to
 * be hidden.
 */
static int enter_trial(const struct qlb_plan *plan, const struct qlb_flow *pin,
		       const struct qlb_flow *flow, const struct qlb_backend *backend,
		       struct trial *trial)
{
	u16 port = ntohs(plan->tuple->src.port);
	int attempt, err = 0;

	for (attempt = 0; attempt < ATTEMPTS; attempt++) {
		/* A move may have removed @pin or @flow, so the trial is read after them. */
		smp_rmb();
		if (pin) {
			look_up_trial(plan->service, &pin->request.key.tuple, trial);
			if (trial->port && READ_ONCE(trial->at.flow->notes.trial_busy))
				return -EBUSY;
		}
		/* A move that has removed its trial has made its pin, so that is read last. */
		smp_rmb();
		if (has_just_moved(plan))
			return -EBUSY;
		if (!flow)
			return -ENOENT;
		/* A refusal stands, unless its cause was another CPU that began this very trial. */
		if (err && err != -EEXIST && trial->port != port)
			return err;

		err = put_on_trial(plan->service, backend, trial, port);
		if (!err)
			return try_lock_trial(trial) ? 0 : -EBUSY;
	}
	return -EBUSY;
}

bool qlb_hide_rebinding(struct qlb_packet *pkt, struct qlb_plan *plan, unsigned int *verdict)
{
	struct qlb_flow *pin = qlb_pin_at_old_port(plan);
	const struct qlb_backend *backend = qlb_pin_backend(pkt->service, pin);
	struct qlb_flow *flow = movable_flow(pkt, plan, pin, backend);
	struct qlb_volume volume = qlb_packet_volume(pkt);
	bool v6 = qlb_packet_is_v6(pkt), moves;
	struct trial trial;
	int err;

	if (flow && qlb_is_batch(pkt) && skb_shinfo(pkt->skb)->gso_type & SKB_GSO_FRAGLIST) {
		*verdict = qlb_batch_split(pkt);
		return true;
	}

	err = enter_trial(plan, pin, flow, backend, &trial);
	if (err == -EBUSY) {
		*verdict = qlb_drop(pkt, QLB_DROP_REBINDING_BUSY);
		return true;
	}
	if (err)
		return false;

	plan->backend = backend;
	plan->rule = QLB_RULE_PINNED;
	qlb_trace_plan(plan);
	moves = old_port_has_gone(&trial);
	if (moves ? complete_move(pkt, plan, &trial, flow) : disguise(pkt, backend, &trial, flow))
		*verdict = qlb_forward(pkt, backend);
	else
		*verdict = qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	/* A trial that has ended stays locked, for a CPU that looked it up before its end. */
	if (!moves)
		unlock_trial(&trial);
	if (*verdict != NF_DROP)
		qlb_count_plan(plan, v6, volume);
	return true;
}

unsigned int qlb_reply_while_rebinding(struct qlb_packet *pkt, const struct qlb_backend *backend,
				       struct qlb_flow *flow)
{
	unsigned int verdict;
	struct trial trial;

	look_up_trial(pkt->service, &flow->request.key.tuple, &trial);
	if (!is_under_way(&trial)) {
		WRITE_ONCE(flow->rebinding, false);
	} else if (old_port_has_spoken(&trial, TRIAL_BEGAN, SETTLING_TIME)) {
		/* The client is still where it was, so the other port's packet was a replay. */
		WRITE_ONCE(trial.words[TRIAL_PORT], trial.port | TRIAL_FAILED);
		WRITE_ONCE(flow->rebinding, false);
	} else {
		if (qlb_is_batch(pkt))
			return qlb_batch_split(pkt);

		note_reply(&trial);
		if (!qlb_is_any_rebinding(pkt->qn) ||
		    time_after(jiffies + HZ, READ_ONCE(pkt->qn->rebinding_until)))
			WRITE_ONCE(pkt->qn->rebinding_until, (jiffies + 2 * HZ) | 1);
	}

	verdict = qlb_search_reply(pkt, backend, &flow->request.key.tuple);
	return verdict == NF_ACCEPT ? qlb_nat_reply(pkt, backend, flow, qlb_flow_entry(flow)) :
				      verdict;
}

void qlb_reply_to_new_port(struct qlb_packet *pkt)
{
	const struct nf_conn *ct = (const struct nf_conn *)skb_nfct(pkt->skb);
	struct qlb_tuple reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);
	struct qlb_flow *flow = qlb_ct_is_ours(ct) ? qlb_flow_of_reply(pkt->qn->flows, &reply) :
						     NULL;
	struct qlb_endpoint client;
	struct sk_buff *copy;
	struct trial trial;

	/* A packet in a VRF comes by twice. The copy comes by again too, but is untracked. */
	if (!flow || !READ_ONCE(flow->rebinding) || netif_is_l3_master(pkt->state->out) ||
	    !qlb_packet_read(pkt) || qlb_packet_is_icmp(pkt) ||
	    !qlb_flow_backend(pkt->config, flow, &pkt->service))
		return;

	look_up_trial(pkt->service, &flow->request.key.tuple, &trial);
	client = flow->request.key.tuple.src;
	client.port = htons(trial.port);
	if (!is_under_way(&trial))
		return;

	copy = skb_clone(pkt->skb, GFP_ATOMIC | __GFP_NOWARN);
	if (!copy) {
		qlb_drop(pkt, QLB_DROP_NO_MEMORY);
		return;
	}

	pkt->skb = copy;
	qlb_untrack(pkt->skb);
	if (qlb_rewrite(pkt, qlb_packet_is_v6(pkt), IPPROTO_UDP, QLB_DST, &client)) {
		qlb_reinject(pkt, pkt->skb, QLB_REINJECT_AFTER_QLB);
	} else {
		qlb_drop(pkt, QLB_DROP_NO_MEMORY);
		kfree_skb(pkt->skb);
	}
}
