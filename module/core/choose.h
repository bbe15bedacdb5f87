/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * From a CID and a tuple to a backend, in two steps. Deciding only reads, and gives a plan.
 * Committing the plan makes and renews pins. The hook does both and then sends the packet; XDP
 * commits only once it has sent; and "explain" never commits.
 */
#ifndef QLB_CHOOSE_H
#define QLB_CHOOSE_H

#include "shared-tuple.h"

/* Both are NULL if no layout could decode the CID. */
struct qlb_decoded {
	const struct qlb_layout *layout;
	const struct qlb_id_bucket *bucket;	/* empty if no enabled backend has the ID */
};

static __always_inline struct qlb_decoded qlb_decode(const struct qlb_service *service,
						     const u8 *cid, size_t len,
						     struct qlb_server_id *id)
{
	const struct qlb_layout *layout = len ? service->layout_by_slot[qlb_cid_slot(*cid)] : NULL;

	if (likely(layout && qlb_cid_decode(&layout->codec, cid, len, id)))
		return (struct qlb_decoded){ layout, qlb_id_bucket(service, id) };
	return (struct qlb_decoded){};
}

/* The backend whose server ID is in the CID, or NULL. */
static __always_inline const struct qlb_backend *qlb_named_backend(struct qlb_decoded decoded)
{
	return decoded.layout ? decoded.bucket->backend : NULL;
}

/* What committing a plan does with the pin of the packet's tuple. */
enum qlb_step {
	QLB_LEAVE_PIN,		/* the CID has settled the matter */
	QLB_FOLLOW_PIN,
	QLB_FOLLOW_CID_PIN,	/* the CID has a pin of its own on this tuple */
	QLB_MOVE_PIN,		/* to a new connection's backend; the CIDs in use stay behind */
	QLB_MAKE_PIN,
};

struct qlb_plan {
	/* The inputs. */
	const struct qlb_service *service;
	const struct qlb_tuple *tuple;
	struct qlb_quic_header header;
	bool continuation;	/* see qlb_quic_is_continuation() */
	struct qlb_decoded decoded;

	/* The decision. */
	const struct qlb_backend *backend;
	enum qlb_rule rule;	/* that gave the backend */
	enum qlb_drop drop;	/* or why there is none */
	enum qlb_step step;
	bool in_doubt;		/* a short header whose backend is not proven to own the CID */
	bool watched;		/* a short header on a tuple where a search must see each packet */
	u32 pin_idle;		/* how long the pin that it follows had been unused, in jiffies */
	bool lighter;		/* see struct qlb_place; only set for the rule "hashed" */

	/* What was looked up on the way. */
	bool asked_cid_table;
	bool left_pin;		/* it left a closed backend's pin; only set, for "explain" */
	struct qlb_lookup pin, cid;
	struct qlb_flow *cid_pin;
};

/* Fills in the inputs. The rest of a plan is large, and is not cleared for each packet. */
static __always_inline void qlb_plan_init(struct qlb_plan *plan, const struct qlb_service *service,
					  const struct qlb_tuple *tuple,
					  struct qlb_quic_header header, struct qlb_decoded decoded)
{
	plan->service = service;
	plan->tuple = tuple;
	plan->header = header;
	plan->continuation = false;
	plan->decoded = decoded;
	plan->pin.flow = NULL;
}

static inline enum qlb_rule qlb_rule_of_pin(const struct qlb_flow *pin)
{
	return READ_ONCE(pin->notes.made_by) == QLB_MADE_BY_SEARCH ? QLB_RULE_SEARCHED :
								     QLB_RULE_PINNED;
}

void qlb_decide(struct qlb_plan *plan);
/* If a pin finds no room, this may change the plan's backend. */
void qlb_commit_plan(struct qlb_plan *plan);

/*
 * The same two steps for a "steady" packet: a short header of a connection that is under way, as
 * nearly all packets are. Either the CID names a backend, or the tuple has a held pin that knows
 * the CID. The pin is not tried if a layout fits the CID, or if the service has a CID table. For
 * any other packet this fails, and qlb_decide() is needed. Where it succeeds, qlb_decide() would
 * give the same backend.
 */
static __always_inline bool qlb_decide_steady(struct qlb_plan *plan)
{
	const struct qlb_service *service = plan->service;
	struct qlb_flow *pin;

	if (plan->decoded.layout) {
		plan->rule = QLB_RULE_DECODED;
		plan->backend = plan->decoded.bucket->backend;
		return likely(plan->backend);
	}

	pin = service->set.cid_length ? NULL : qlb_flow_of_tuple(service->flows, plan->tuple);
	if (unlikely(!pin || qlb_pin_quota(pin) != QLB_HELD_PINS ||
		     qlb_claim_has_expired(&pin->pin) || READ_ONCE(pin->notes.unsteady) ||
		     !qlb_cid_is_steady(service, pin, plan->header.dcid)))
		return false;

	plan->pin.flow = pin;
	plan->rule = qlb_rule_of_pin(pin);
	plan->backend = qlb_backend_by_ref(service, READ_ONCE(pin->ref));
	/*
	 * A packet without the fixed bit is not steady until the backend's traits have noted that
	 * its clients clear the bit.
	 */
	return likely(plan->backend) &&
	       !(unlikely(qlb_quic_is_greased(plan->header.dcid - 1)) && service->searches &&
		 !READ_ONCE(plan->backend->lasting->traits.greases));
}

static __always_inline void qlb_commit_steady(const struct qlb_plan *plan)
{
	if (plan->decoded.layout)
		this_cpu_write(*plan->decoded.bucket->last_used, jiffies);
	else
		qlb_claim_renew(&plan->pin.flow->pin,
				qlb_flow_timeout(plan->service, plan->backend));
}

/* What a TCP segment means for its connection's pin. */
enum qlb_segment {
	QLB_SEGMENT_SYN,
	QLB_SEGMENT_ACK,	/* and nothing more */
	QLB_SEGMENT_DATA,
	QLB_SEGMENT_FIN,
	QLB_SEGMENT_RST,
};

const struct qlb_backend *qlb_choose_tcp(const struct qlb_service *service,
					 const struct qlb_tuple *tuple, enum qlb_segment segment,
					 const struct qlb_backend *known);
const struct qlb_backend *qlb_choose_pinned(const struct qlb_service *service,
					    const struct qlb_tuple *tuple);
const struct qlb_backend *qlb_choose_hashed(const struct qlb_service *service,
					    const struct qlb_tuple *tuple);
/*
 * The hash's choice if @left_out, which may be NULL, were not in the pool. It visits every backend.
 */
const struct qlb_backend *qlb_choose_hashed_besides(const struct qlb_service *service,
						    const struct qlb_tuple *tuple,
						    const struct qlb_backend *left_out);

/*
 * Notes that @backend has replied to @request. Only a reply that is part of a @handshake counts as
 * the answer to a handshake; a stateless reset does not.
 */
void qlb_note_answer(const struct qlb_service *service, const struct qlb_tuple *request,
		     const struct qlb_backend *backend, bool handshake);

#endif
