// SPDX-License-Identifier: GPL-2.0-only
/* What the packet path does for an owner search. search/search.h describes the whole search. */

#include "batch.h"
#include "core/shared-tuple.h"
#include "forward/conntrack.h"
#include "forward/packet.h"
#include "owner-search.h"
#include "search/held.h"
#include "search/search.h"
#include "search/traits.h"

/* A NAT gives a port to another connection only after it has been idle for longer than this. */
#define REUSE_TIME	(3 * HZ)
/* A tuple that was used this lately may still draw replies. */
#define BUSY_TIME	HZ

/* A client that sends so often, at such intervals and without an answer, is retransmitting. */
#define RETRANSMISSION_GAP	(3 * HZ / 20)
#define RETRANSMISSIONS		3

/* has_anyone_to_ask() looks at this many backends, and then assumes that a larger pool has one. */
#define BACKENDS_CONSIDERED	128

static bool is_greased(const struct qlb_packet *pkt)
{
	return qlb_quic_is_greased(pkt->skb->data + qlb_payload_offset(pkt));
}

/* A packet that has no hop left would draw an ICMP error for each copy. */
static bool has_anyone_to_ask(const struct qlb_packet *pkt, const struct qlb_backend *first)
{
	const struct qlb_service *service = pkt->service;
	const struct qlb_backend *backend;

	if (qlb_ttl(pkt->skb, qlb_packet_is_v6(pkt)) <= 1 && !qlb_packet_is_local(pkt))
		return false;

	qlb_for_each_backend(backend, service)
		if (backend == service->backends + BACKENDS_CONSIDERED ||
		    (backend != first && qlb_backend_is_askable(service, backend) &&
		     qlb_traits_allow_copy(service, backend, is_greased(pkt))))
			return true;
	return false;
}

static bool is_on_settled_pin(const struct qlb_plan *plan)
{
	return plan->step == QLB_FOLLOW_PIN && READ_ONCE(plan->pin.flow->notes.settled);
}

/*
 * Whether a new CID on a settled pin may well be another backend's. That is so if a NAT may have
 * given the port to another connection, if several backends share the tuple, or if a search has
 * just made the pin, since a socket's other connections may have moved too. That search may have
 * ended on another CPU after the plan was made, so the plan's rule would not tell.
 */
static bool needs_care(const struct qlb_plan *plan)
{
	const struct qlb_flow *pin = plan->pin.flow;

	return plan->pin_idle >= REUSE_TIME || READ_ONCE(pin->notes.former_cid_len) ||
	       (qlb_rule_of_pin(pin) == QLB_RULE_SEARCHED &&
		(u32)jiffies - READ_ONCE(pin->pin.since) < REUSE_TIME);
}

/* Whether the packet belongs to the present search, so that the search need not start again. */
static bool continues(const struct qlb_search *search, const struct qlb_backend *first,
		      const u8 *cid)
{
	const struct qlb_evidence *evidence = &search->evidence;

	if (qlb_evidence_is_open(evidence))
		return evidence->first == qlb_search_index(search, first) &&
		       (!first || evidence->first != QLB_NO_INDEX);
	return evidence->chosen != QLB_NO_INDEX && !qlb_evidence_is_ambiguous(evidence) &&
	       qlb_evidence_matches(evidence, evidence->chosen, cid);
}

static void start(struct qlb_search *search, const struct qlb_plan *plan)
{
	const struct qlb_backend *first = plan->backend;
	const struct qlb_service *service = plan->service;
	struct qlb_evidence *evidence = &search->evidence;

	/*
	 * End the previous winner's probation, so that its CID keeps its backend if this search
	 * moves the pin.
	 */
	if (qlb_evidence_on_probation(evidence))
		qlb_search_mark_cid(search, service, evidence->chosen, true);

	qlb_search_start(search, service, first, plan->header.dcid);
	evidence->shared = first && (!qlb_backend_is_askable(service, first) ||
				     qlb_backend_cid_len(first) < 0);
	if (evidence->first != QLB_NO_INDEX && is_on_settled_pin(plan)) {
		qlb_evidence_watch(evidence, plan->pin_idle < BUSY_TIME);
		evidence->revocable = qlb_rule_of_pin(plan->pin.flow) == QLB_RULE_PINNED;
		search->careful = needs_care(plan);
		if (READ_ONCE(plan->pin.flow->notes.former_cid_len))
			qlb_evidence_recall_talkers(evidence);
	}
}

/*
 * Silence alone proves nothing, as the first backend may be far away or the packet a mere
 * acknowledgement. So a watch starts asking only when the client retransmits. One retransmission
 * fewer is enough if the backend has never answered.
 */
static void watch_for_silence(struct qlb_search *search, bool was_awaited)
{
	struct qlb_evidence *evidence = &search->evidence;

	if (!evidence->awaited)
		return;
	if (!was_awaited)
		search->retransmissions = 0;
	else if (time_before(jiffies, search->last_retransmission + RETRANSMISSION_GAP))
		return;
	else if (++search->retransmissions >= RETRANSMISSIONS - !evidence->exchanges)
		evidence->state = QLB_SEARCH_ASKING;
	search->last_retransmission = jiffies;
	search->until = jiffies + QLB_WATCH_TIME;
}

/* A watch that holds nothing can leave a batch whole. */
static bool holds_packets(const struct qlb_search *search)
{
	return search->evidence.state != QLB_SEARCH_WATCHING || search->careful;
}

static void take_part(struct qlb_search *search, const struct qlb_packet *pkt,
		      struct qlb_plan *plan)
{
	struct qlb_evidence *evidence = &search->evidence;
	const struct qlb_backend *owner = qlb_search_backend(search, pkt->service,
							     evidence->chosen);
	bool was_awaited = evidence->awaited, new_cid, replay;

	search->longest = max_t(u16, search->longest, qlb_payload_len(pkt));
	new_cid = qlb_evidence_is_open(evidence) &&
		  qlb_evidence_forward(evidence, plan->header.dcid);
	replay = new_cid && !qlb_traits_is_silent(plan->backend) && !evidence->abandoned &&
		 (evidence->settled ? search->careful : !search->taken);
	if (evidence->state == QLB_SEARCH_WATCHING)
		watch_for_silence(search, was_awaited);
	if (evidence->settled && qlb_evidence_is_open(evidence) && plan->step == QLB_FOLLOW_PIN)
		qlb_set_watched(plan->pin.flow, true);

	if (holds_packets(search) && !qlb_is_batch(pkt) &&
	    (qlb_evidence_is_open(evidence) || qlb_evidence_on_probation(evidence)) &&
	    qlb_search_hold_trigger(search, pkt, new_cid, replay) && replay && search->careful) {
		qlb_evidence_pause(evidence);
		search->paused_reply = 0;
	}

	/* The owner's pin came too late for this packet, or found no room. */
	if (owner && owner != plan->backend) {
		plan->backend = owner;
		plan->rule = QLB_RULE_SEARCHED;
	}
}

enum admission { NOT_NEEDED, OVER_BUDGET, SPLIT_FIRST, ADMITTED, NEEDS_ANOTHER };

static enum admission admit_new(const struct qlb_packet *pkt, const struct qlb_plan *plan)
{
	if (!has_anyone_to_ask(pkt, plan->backend))
		return NOT_NEEDED;
	if (is_on_settled_pin(plan) && !needs_care(plan))
		return qlb_watch_is_affordable(pkt->service) ? ADMITTED : NOT_NEEDED;
	if (!qlb_search_is_affordable(pkt))
		return OVER_BUDGET;
	return qlb_is_batch(pkt) ? SPLIT_FIRST : ADMITTED;
}

static void release(const struct qlb_packet *pkt, struct sk_buff_head *released)
{
	while (!skb_queue_empty(released))
		qlb_held_release(pkt->qn, pkt->service, __skb_dequeue(released));
}

/* Has the packet take part in the search, which is started again for it if need be. */
static enum admission join(struct qlb_search *search, const struct qlb_packet *pkt,
			   struct qlb_plan *plan)
{
	enum admission admission = NEEDS_ANOTHER;
	struct sk_buff_head released;

	__skb_queue_head_init(&released);
	spin_lock(&search->lock);
	if (!search->gone && continues(search, plan->backend, plan->header.dcid)) {
		admission = qlb_is_batch(pkt) && holds_packets(search) ? SPLIT_FIRST : ADMITTED;
	} else if (!search->gone) {
		admission = admit_new(pkt, plan);
		if (admission == ADMITTED)
			start(search, plan);
	}
	if (admission == ADMITTED) {
		take_part(search, pkt, plan);
		qlb_search_follow(search, pkt->service, search->evidence.state, &released);
	}
	spin_unlock(&search->lock);
	release(pkt, &released);
	return admission;
}

static noinline enum admission search_for_owner(struct qlb_packet *pkt, struct qlb_plan *plan)
{
	struct qlb_search *search = qlb_search_find(pkt->service->searches, &pkt->tuple);
	enum admission admission = search ? join(search, pkt, plan) : NEEDS_ANOTHER;

	if (admission != NEEDS_ANOTHER)
		return admission;

	admission = admit_new(pkt, plan);
	if (admission != ADMITTED)
		return admission;

	/* Another CPU may have made it meanwhile. */
	search = qlb_search_new(pkt->service, &pkt->tuple) ?:
		 qlb_search_find(pkt->service->searches, &pkt->tuple);
	return search ? join(search, pkt, plan) : OVER_BUDGET;
}

/*
 * Just after the sought CID first appears, a packet with the old CID may simply have been
 * reordered, and so does not show that the tuple has a second connection.
 */
static bool may_be_overtaken(const struct qlb_search *search, u8 index)
{
	return index == search->evidence.first &&
	       (search->evidence.busy || !search->evidence.settled) &&
	       !time_after(jiffies, search->started + QLB_REORDERING_TIME);
}

/*
 * Tells the tuple's search that @backend has another connection there. Either that connection uses
 * the known @cid, or @cid is NULL and it is in its handshake. Returns whether the search was still
 * open.
 */
static bool see_other_connection(const struct qlb_packet *pkt, const struct qlb_backend *backend,
				 const struct qlb_tuple *request, const u8 *cid)
{
	struct qlb_searches *searches = pkt->service->searches;
	struct qlb_search *search = searches ? qlb_search_find(searches, request) : NULL;
	struct sk_buff_head released;
	u8 index, before;
	bool open;

	if (!search)
		return false;

	__skb_queue_head_init(&released);
	spin_lock(&search->lock);
	index = qlb_search_admit(search, pkt->service, backend);
	before = search->evidence.state;
	open = !search->gone && qlb_evidence_is_open(&search->evidence);
	if (index != QLB_NO_INDEX) {
		if (!cid)
			qlb_evidence_dismiss(&search->evidence, index);
		else if (!may_be_overtaken(search, index) &&
			 !qlb_evidence_matches(&search->evidence, index, cid))
			qlb_evidence_see_talker(&search->evidence, index);
		qlb_search_follow(search, pkt->service, before, &released);
	}
	spin_unlock(&search->lock);
	release(pkt, &released);
	return open;
}

unsigned int qlb_search_request(struct qlb_packet *pkt, struct qlb_plan *plan)
{
	enum admission admission = NOT_NEEDED;

	if (pkt->service->searches && plan->step == QLB_FOLLOW_PIN)
		qlb_traits_see_request(plan, is_greased(pkt));
	if (plan->in_doubt && qlb_may_start_search(pkt->service))
		admission = search_for_owner(pkt, plan);
	else if (plan->watched &&
		 !see_other_connection(pkt, plan->backend, &pkt->tuple, plan->header.dcid))
		qlb_set_watched(plan->pin.flow, false);

	if (admission == SPLIT_FIRST)
		return qlb_batch_split(pkt);
	if (admission == OVER_BUDGET || admission == NEEDS_ANOTHER)
		qlb_count_event(pkt->service, QLB_EVENT_SEARCH_OVER_BUDGET);
	if (admission != ADMITTED && plan->in_doubt && plan->rule == QLB_RULE_HASHED)
		qlb_count_event(pkt->service, QLB_EVENT_NO_OWNER);
	return NF_ACCEPT;
}

static void see_long_header(struct qlb_packet *pkt, const struct qlb_backend *backend,
			    const struct qlb_tuple *request, unsigned int len)
{
	unsigned int header_len = min_t(unsigned int, len, QLB_QUIC_LONG_HEADER_MAX);
	unsigned int offset = qlb_payload_offset(pkt);
	const u8 *cid;
	u8 cid_len;

	if (pskb_may_pull(pkt->skb, offset + header_len) &&
	    qlb_quic_scid(pkt->skb->data + offset, header_len, &cid, &cid_len) &&
	    qlb_traits_are_open(backend, cid_len) && pskb_may_pull(pkt->skb, offset + len))
		qlb_traits_see_offer(pkt->service, backend, request, pkt->skb->data + offset, len);
}

/* This avoids NF_DROP, which a server on this host would see as a send error. */
static unsigned int swallow(const struct qlb_packet *pkt)
{
	qlb_drop(pkt, QLB_DROP_NOT_OWNER);
	kfree_skb(pkt->skb);
	return NF_STOLEN;
}

/*
 * Keeps from the client the ICMP errors that a search draws, since it may give up on "port
 * unreachable". The client does need a "too big" about its own packets.
 */
static unsigned int screen_error(const struct qlb_packet *pkt, const struct qlb_backend *backend,
				 const struct qlb_tuple *request)
{
	struct qlb_search *search = qlb_search_find(pkt->service->searches, request);
	const struct qlb_evidence *evidence;
	bool passes;
	u8 index;
	u32 mtu;

	if (!search)
		return NF_ACCEPT;

	evidence = &search->evidence;
	spin_lock(&search->lock);
	index = qlb_search_index(search, backend);
	if (index == QLB_NO_INDEX)
		passes = !search->overflowed;
	else if (index == evidence->first && evidence->chosen == QLB_NO_INDEX)
		passes = evidence->settled || evidence->abandoned ||
			 evidence->state == QLB_SEARCH_FAILED ||
			 qlb_icmp_is_too_big(pkt->skb, qlb_packet_is_v6(pkt), pkt->l4off, &mtu);
	else
		passes = index == evidence->chosen || !search->respondents[index].sent;
	spin_unlock(&search->lock);
	return passes ? NF_ACCEPT : swallow(pkt);
}

/* In a pool that is too large for all to be respondents, any backend may be answering a copy. */
static u8 index_of_replier(struct qlb_search *search, const struct qlb_service *service,
			   const struct qlb_backend *backend)
{
	u8 index = qlb_search_index(search, backend);
	unsigned int copies;

	if (index != QLB_NO_INDEX || !search->overflowed)
		return index;

	index = qlb_search_admit(search, service, backend);
	for (copies = 0; index != QLB_NO_INDEX && copies < 2U * search->all_rounds; copies++)
		qlb_evidence_copy(&search->evidence, index);
	return index;
}

/* Weighs a reply, and may hold it. Returns QLB_FATE_PASS, QLB_FATE_HOLD or QLB_FATE_DROP. */
static enum qlb_fate weigh(struct qlb_search *search, const struct qlb_packet *pkt,
			   const struct qlb_backend *backend, u8 index, unsigned int len,
			   struct sk_buff_head *released)
{
	struct qlb_evidence *evidence = &search->evidence;
	u8 tail[QLB_TAIL_LEN], before = evidence->state;
	enum qlb_fate fate;

	if (skb_copy_bits(pkt->skb, qlb_payload_offset(pkt) + len - sizeof(tail), tail,
			  sizeof(tail)))
		return QLB_FATE_PASS;

	if (before == QLB_SEARCH_FOUND && index != evidence->chosen && !evidence->final &&
	    qlb_tuple_is_shared(pkt->service, &search->tuple)) {
		qlb_search_mark_cid(search, pkt->service, evidence->chosen,
				    !qlb_evidence_is_ambiguous(evidence));
		evidence->final = true;
	}
	if (index == evidence->first && !search->round_trip)
		search->round_trip = jiffies - search->started + 1;
	if (index == evidence->first && !search->paused_reply)
		search->paused_reply = jiffies | 1;

	fate = qlb_evidence_weigh(evidence, index, tail, len,
				  qlb_traits_rule_out_reset(backend, len, search->longest));
	if (fate == QLB_FATE_RESET && time_after(jiffies, READ_ONCE(search->home->last_repeat)))
		WRITE_ONCE(search->home->last_repeat, jiffies);
	if (fate == QLB_FATE_RESET || fate == QLB_FATE_DROP)
		qlb_traits_doubt_silence(backend);

	/* If the win is ambiguous, the winning reply is held with the earlier ones. */
	if (fate == QLB_FATE_HOLD ||
	    (fate == QLB_FATE_FOUND && qlb_evidence_is_ambiguous(evidence)))
		fate = qlb_search_hold_reply(search, pkt, index, qlb_hash_tail(tail)) ?
		       QLB_FATE_HOLD : QLB_FATE_DROP;
	else if (fate != QLB_FATE_PASS)
		fate = (fate == QLB_FATE_FOUND || fate == QLB_FATE_VOID) &&
		       index == evidence->chosen ? QLB_FATE_PASS : QLB_FATE_DROP;
	qlb_search_follow(search, pkt->service, before, released);
	return fate;
}

static unsigned int screen(struct qlb_packet *pkt, const struct qlb_backend *backend,
			   const struct qlb_tuple *request, unsigned int len)
{
	struct qlb_search *search = qlb_search_find(pkt->service->searches, request);
	enum qlb_fate fate = QLB_FATE_PASS;
	struct sk_buff_head released;
	bool split;
	u8 index;

	if (!search || qlb_was_held(pkt))
		return NF_ACCEPT;

	__skb_queue_head_init(&released);
	spin_lock(&search->lock);
	index = index_of_replier(search, pkt->service, backend);
	split = index != QLB_NO_INDEX && qlb_is_batch(pkt) && holds_packets(search) &&
		(index != search->evidence.chosen ||
		 (search->evidence.settled && !search->evidence.passing));
	if (index != QLB_NO_INDEX && !split)
		fate = weigh(search, pkt, backend, index, len, &released);
	spin_unlock(&search->lock);

	release(pkt, &released);
	if (split)
		return qlb_batch_split(pkt);
	if (fate != QLB_FATE_HOLD)
		return fate == QLB_FATE_PASS ? NF_ACCEPT : swallow(pkt);

	consume_skb(pkt->skb);
	return NF_STOLEN;
}

unsigned int __qlb_search_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
				const struct qlb_tuple *request)
{
	unsigned int offset = qlb_payload_offset(pkt);
	int len;

	if (qlb_packet_is_tcp(pkt))
		return NF_ACCEPT;
	if (qlb_packet_is_icmp(pkt))
		return screen_error(pkt, backend, request);
	if (!pskb_may_pull(pkt->skb, offset + 1))
		return NF_ACCEPT;

	len = qlb_payload_len(pkt);
	if (len < QLB_DATAGRAM_MIN)
		return NF_ACCEPT;
	if (!(pkt->skb->data[offset] & QLB_QUIC_LONG_FORM))
		return screen(pkt, backend, request, len);

	see_long_header(pkt, backend, request, len);
	see_other_connection(pkt, backend, request, NULL);
	return NF_ACCEPT;
}

unsigned int qlb_search_own_error(struct qlb_packet *pkt)
{
	const struct nf_conn *ct = (const struct nf_conn *)skb_nfct(pkt->skb);
	const struct qlb_backend *backend;
	struct qlb_tuple request, reply;
	unsigned int verdict;

	if (!qlb_ct_is_ours(ct) || !qlb_packet_read(pkt) || !qlb_packet_is_icmp(pkt))
		return NF_ACCEPT;

	request = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL);
	reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);
	backend = qlb_backend_at(pkt->config, &request.dst, &reply.src, &pkt->service);
	if (!backend)
		return NF_ACCEPT;

	local_bh_disable();
	verdict = qlb_search_reply(pkt, backend, &request);
	local_bh_enable();
	return verdict;
}
