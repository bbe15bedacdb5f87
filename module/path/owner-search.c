// SPDX-License-Identifier: GPL-2.0-only
/* A packet's part in an owner search. See search/search.h for the whole. */

#include "batch.h"
#include "core/shared-tuple.h"
#include "forward/conntrack.h"
#include "forward/packet.h"
#include "owner-search.h"
#include "search/held.h"
#include "search/search.h"
#include "search/traits.h"

static bool is_greased(const struct qlb_packet *pkt)
{
	return qlb_quic_is_greased(pkt->skb->data + qlb_payload_offset(pkt));
}

/* A packet that has no hop left would draw an ICMP error for each copy. */
static bool has_anyone_to_ask(const struct qlb_packet *pkt, const struct qlb_backend *first)
{
	const struct qlb_service *service = pkt->service;
	unsigned int i;

	if (!qlb_service_searches(service) ||
	    (qlb_ttl(pkt->skb, qlb_packet_is_v6(pkt)) <= 1 && !qlb_packet_is_local(pkt)))
		return false;

	for (i = 0; i < service->askable_count; i++)
		if (service->askable[i] != first &&
		    qlb_traits_allow_copy(service, service->askable[i], is_greased(pkt)))
			return true;
	return false;
}

/* Whether the packet belongs to the search as that stands, and needs no new one. */
static bool continues(const struct qlb_search *search, const struct qlb_backend *first, const u8 *cid)
{
	const struct qlb_evidence *evidence = &search->evidence;

	if (evidence->state == QLB_SEARCH_ASKING)
		return evidence->first == qlb_search_index(search, first) &&
		       (!first || evidence->first != QLB_NO_INDEX);
	return evidence->chosen != QLB_NO_INDEX && !qlb_evidence_is_ambiguous(evidence) &&
	       qlb_evidence_matches(evidence, evidence->chosen, cid);
}

/* Ends its probation, so that its CID can keep its backend if the next search moves the pin. */
static void wind_up(struct qlb_search *search, const struct qlb_service *service)
{
	if (qlb_evidence_on_probation(&search->evidence))
		qlb_search_mark_cid(search, service, search->evidence.chosen, true);
}

static void start(struct qlb_search *search, const struct qlb_plan *plan,
		  const struct qlb_backend *first)
{
	const struct qlb_service *service = plan->service;

	wind_up(search, service);
	qlb_search_start(search, service, qlb_search_index(search, first), plan->header.dcid);
	search->evidence.pinned = first && plan->step == QLB_FOLLOW_PIN && READ_ONCE(plan->pin.flow->notes.settled);
	search->evidence.shared = first && (!qlb_backend_is_askable(service, first) ||
					    qlb_backend_cid_len(first) < 0);
}

static void take_part(struct qlb_search *search, const struct qlb_packet *pkt,
		      struct qlb_plan *plan)
{
	struct qlb_evidence *evidence = &search->evidence;
	const struct qlb_backend *owner = qlb_search_backend(search, pkt->service, evidence->chosen);

	search->longest = max_t(u16, search->longest, qlb_payload_len(pkt));
	if (evidence->state == QLB_SEARCH_ASKING)
		qlb_evidence_forward(evidence, plan->header.dcid, qlb_payload_len(pkt));
	if (evidence->state == QLB_SEARCH_ASKING || qlb_evidence_on_probation(evidence))
		qlb_search_hold_trigger(search, pkt);

	/* The pin came too late for this packet, or found no room. */
	if (owner && owner != plan->backend) {
		plan->backend = owner;
		plan->rule = QLB_RULE_SEARCHED;
	}
}

static unsigned int go_unsearched(const struct qlb_plan *plan)
{
	if (plan->rule == QLB_RULE_HASHED)
		qlb_count_event(plan->service, QLB_EVENT_NO_OWNER);
	return NF_ACCEPT;
}

enum admission { NOT_NEEDED, OVER_BUDGET, SPLIT_FIRST, ADMITTED, NEEDS_ANOTHER };

static enum admission admit_new(const struct qlb_packet *pkt, const struct qlb_backend *first)
{
	if (!has_anyone_to_ask(pkt, first))
		return NOT_NEEDED;
	if (!qlb_search_is_affordable(pkt))
		return OVER_BUDGET;
	return qlb_is_batch(pkt) ? SPLIT_FIRST : ADMITTED;
}

/* Has the packet take part in the search, which is started again for it if need be. */
static enum admission join(struct qlb_search *search, const struct qlb_packet *pkt,
			   struct qlb_plan *plan)
{
	enum admission admission = qlb_is_batch(pkt) ? SPLIT_FIRST : ADMITTED;

	if (search->gone)
		return NEEDS_ANOTHER;
	if (!continues(search, plan->backend, plan->header.dcid)) {
		admission = admit_new(pkt, plan->backend);
		if (admission != ADMITTED)
			return admission;
		if (search->version != pkt->service->version ||
		    (plan->backend && qlb_search_index(search, plan->backend) == QLB_NO_INDEX)) {
			wind_up(search, pkt->service);
			qlb_search_remove(search);
			return NEEDS_ANOTHER;
		}
		start(search, plan, plan->backend);
	}
	if (admission == ADMITTED)
		take_part(search, pkt, plan);
	return admission;
}

static enum admission lock_and_join(struct qlb_search *search, const struct qlb_packet *pkt,
				    struct qlb_plan *plan)
{
	enum admission admission;

	spin_lock(&search->lock);
	admission = join(search, pkt, plan);
	spin_unlock(&search->lock);
	return admission;
}

static noinline unsigned int search_for_owner(struct qlb_packet *pkt, struct qlb_plan *plan)
{
	struct qlb_search *search = qlb_search_find(pkt->service->searches, &pkt->tuple);
	enum admission admission = search ? lock_and_join(search, pkt, plan) : NEEDS_ANOTHER;

	if (admission == NEEDS_ANOTHER) {
		admission = admit_new(pkt, plan->backend);
		if (admission == ADMITTED) {
			/* Another CPU may have made it meanwhile. */
			search = qlb_search_new(pkt->service, &pkt->tuple, plan->backend, search) ?:
				 qlb_search_find(pkt->service->searches, &pkt->tuple);
			admission = search ? lock_and_join(search, pkt, plan) : OVER_BUDGET;
		}
	}
	if (admission == ADMITTED)
		return NF_ACCEPT;
	if (admission == SPLIT_FIRST)
		return qlb_batch_split(pkt);
	if (admission != NOT_NEEDED)
		qlb_count_event(pkt->service, QLB_EVENT_SEARCH_OVER_BUDGET);
	return go_unsearched(plan);
}

unsigned int qlb_search_request(struct qlb_packet *pkt, struct qlb_plan *plan)
{
	if (pkt->service->searches && plan->step == QLB_FOLLOW_PIN)
		qlb_traits_see_request(plan, is_greased(pkt));
	if (!plan->in_doubt)
		return NF_ACCEPT;
	return qlb_service_searches(pkt->service) ? search_for_owner(pkt, plan) :
						    go_unsearched(plan);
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

static void dismiss(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		    const struct qlb_tuple *request)
{
	struct qlb_search *search = qlb_search_find(pkt->service->searches, request);
	u8 index;

	if (!search)
		return;

	spin_lock(&search->lock);
	index = qlb_search_index(search, backend);
	if (index != QLB_NO_INDEX)
		qlb_evidence_dismiss(&search->evidence, index);
	spin_unlock(&search->lock);
}

/* Not NF_DROP, which a server on this host would see as an error. */
static unsigned int swallow(const struct qlb_packet *pkt)
{
	qlb_drop(pkt, QLB_DROP_NOT_OWNER);
	kfree_skb(pkt->skb);
	return NF_STOLEN;
}

/* A client may give up on "port unreachable". It does need to know its own packets' MTU. */
static unsigned int screen_error(const struct qlb_packet *pkt, const struct qlb_backend *backend,
				 const struct qlb_tuple *request)
{
	struct qlb_search *search = qlb_search_find(pkt->service->searches, request);
	bool passes;
	u8 index;
	u32 mtu;

	if (!search)
		return NF_ACCEPT;

	spin_lock(&search->lock);
	index = qlb_search_index(search, backend);
	passes = index == QLB_NO_INDEX || index == search->evidence.chosen ||
		 !search->respondents[index].sent ||
		 (index == search->evidence.first &&
		  qlb_icmp_is_too_big(pkt->skb, qlb_packet_is_v6(pkt), pkt->l4off, &mtu));
	spin_unlock(&search->lock);
	return passes ? NF_ACCEPT : swallow(pkt);
}

/* Gives QLB_FATE_PASS, QLB_FATE_HOLD or QLB_FATE_DROP. */
static enum qlb_fate weigh(struct qlb_search *search, const struct qlb_packet *pkt,
			   const struct qlb_backend *backend, u8 index, unsigned int len,
			   struct sk_buff_head *released)
{
	struct qlb_evidence *evidence = &search->evidence;
	u8 tail[QLB_TAIL_LEN];
	enum qlb_fate fate;
	bool passes;

	if (skb_copy_bits(pkt->skb, qlb_payload_offset(pkt) + len - sizeof(tail), tail, sizeof(tail)))
		return QLB_FATE_PASS;

	if (evidence->state == QLB_SEARCH_FOUND && index != evidence->chosen && !evidence->final &&
	    qlb_tuple_is_shared(pkt->service, &search->tuple)) {
		qlb_search_mark_cid(search, pkt->service, evidence->chosen, true);
		evidence->final = true;
	}
	fate = qlb_evidence_weigh(evidence, index, tail, len,
				  qlb_traits_rule_out_reset(backend, len, search->longest));
	switch (fate) {
	case QLB_FATE_HOLD:
		return qlb_search_hold_reply(search, pkt, index) ? QLB_FATE_HOLD : QLB_FATE_DROP;
	case QLB_FATE_RESET:
		qlb_search_drop_replies(search, pkt->service, index);
		qlb_traits_doubt_silence(backend);
		return QLB_FATE_DROP;
	case QLB_FATE_DROP:
		qlb_traits_doubt_silence(backend);
		return QLB_FATE_DROP;
	case QLB_FATE_FOUND:
	case QLB_FATE_VOID:
		passes = index == evidence->chosen && !qlb_evidence_is_ambiguous(evidence);
		qlb_search_end(search, pkt->service, index, passes ? UINT_MAX : 0, released);
		return passes ? QLB_FATE_PASS : QLB_FATE_DROP;
	case QLB_FATE_REVOKE:
		qlb_search_mark_cid(search, pkt->service, index, false);
		search->until = jiffies + QLB_SEARCH_LINGER;
		return QLB_FATE_DROP;
	default:
		return fate;
	}
}

static unsigned int screen(struct qlb_packet *pkt, const struct qlb_backend *backend,
			   const struct qlb_tuple *request, unsigned int len)
{
	struct qlb_search *search = qlb_search_find(pkt->service->searches, request);
	enum qlb_fate fate = QLB_FATE_PASS;
	struct sk_buff_head released;
	bool split = false;
	u8 index;

	if (!search)
		return NF_ACCEPT;

	__skb_queue_head_init(&released);
	spin_lock(&search->lock);
	index = qlb_search_index(search, backend);
	if (index != QLB_NO_INDEX && qlb_is_batch(pkt))
		split = index != search->evidence.chosen;
	else if (index != QLB_NO_INDEX)
		fate = weigh(search, pkt, backend, index, len, &released);
	spin_unlock(&search->lock);

	while (!skb_queue_empty(&released))
		qlb_held_release(pkt->qn, pkt->service, __skb_dequeue(&released));
	if (split)
		return qlb_batch_split(pkt);
	if (fate != QLB_FATE_HOLD)
		return fate == QLB_FATE_PASS ? NF_ACCEPT : swallow(pkt);

	consume_skb(pkt->skb);
	return NF_STOLEN;
}

static noinline unsigned int inspect(struct qlb_packet *pkt, const struct qlb_backend *backend,
				     const struct qlb_tuple *request)
{
	unsigned int offset = qlb_payload_offset(pkt);
	int len;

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
	dismiss(pkt, backend, request);
	return NF_ACCEPT;
}

unsigned int qlb_search_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
			      const struct qlb_tuple *request)
{
	unsigned int offset = qlb_payload_offset(pkt);
	const struct sk_buff *skb = pkt->skb;

	if (qlb_packet_is_tcp(pkt) ||
	    (!atomic_read(&pkt->service->searches->table.nelems) && skb_headlen(skb) > offset &&
	     !(skb->data[offset] & QLB_QUIC_LONG_FORM)))
		return NF_ACCEPT;
	return inspect(pkt, backend, request);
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
	if (!backend || !pkt->service->searches)
		return NF_ACCEPT;

	local_bh_disable();
	verdict = qlb_search_reply(pkt, backend, &request);
	local_bh_enable();
	return verdict;
}
