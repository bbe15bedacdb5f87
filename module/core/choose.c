// SPDX-License-Identifier: GPL-2.0-only
/*
 * The rules that choose a backend: decoded, published, pinned, learned, searched, hashed. The first
 * half of this file, up to qlb_decide(), only reads. The second half commits what was decided.
 */

#include "choose.h"
#include "place/place.h"
#include "pool.h"
#include "quotas.h"

/*
 * A "lesson" is a CID that is learned on a tuple. One tuple gives at most this many in one TTL, so
 * a forger can fill the CID table only this fast.
 */
#define LESSONS_PER_PIN		4

static enum qlb_standing standing_of(const struct qlb_lookup *pin)
{
	return qlb_claim_standing(&pin->flow->pin);
}

static bool is_short(const struct qlb_plan *plan)
{
	return plan->header.type == QLB_QUIC_SHORT;
}

/* Whether the client has heard from its server, and so sends the server's own CID. */
static bool client_has_heard_server(const struct qlb_plan *plan)
{
	return plan->header.type == QLB_QUIC_HANDSHAKE || plan->continuation;
}

static u32 bucket_of(const struct qlb_service *service, const struct qlb_tuple *tuple)
{
	if (service->set.affinity == QLB_AFFINITY_ADDRESS)
		return qlb_pool_bucket(&tuple->src.addr, sizeof(tuple->src.addr));
	return qlb_pool_bucket(tuple, sizeof(*tuple));
}

static bool is_opening(const struct qlb_plan *plan)
{
	return plan->header.type == QLB_QUIC_INITIAL && !plan->continuation;
}

const struct qlb_backend *qlb_choose_hashed(const struct qlb_service *service,
					    const struct qlb_tuple *tuple)
{
	const struct qlb_pool *pool = rcu_dereference(service->pool);

	return pool ? qlb_pool_pick(pool, bucket_of(service, tuple)) : NULL;
}

const struct qlb_backend *qlb_choose_hashed_besides(const struct qlb_service *service,
						    const struct qlb_tuple *tuple,
						    const struct qlb_backend *left_out)
{
	const struct qlb_pool *pool = rcu_dereference(service->pool);

	return pool ? qlb_pool_compute_besides(pool, bucket_of(service, tuple), left_out) : NULL;
}

const struct qlb_backend *qlb_choose_pinned(const struct qlb_service *service,
					    const struct qlb_tuple *tuple)
{
	struct qlb_lookup pin = { .key.tuple = *tuple };

	qlb_look_up(service, &pin);
	return pin.backend;
}

/* Whether the backend has taken no new connections for at least @period. */
static bool has_been_closed(const struct qlb_backend *backend, unsigned long period)
{
	if (!qlb_backend_is_open(backend) &&
	    time_after_eq(jiffies, backend->closed_since + period))
		return true;
	if (backend->set.backup && !READ_ONCE(backend->in_pool) &&
	    time_after_eq(jiffies, READ_ONCE(backend->lasting->last_in_pool) + period))
		return true;
	return qlb_backend_is_unhealthy(backend) &&
	       time_after_eq(jiffies, READ_ONCE(backend->verdict.unhealthy_since) + period);
}

/*
 * A client makes up its first CID, which can decode by chance. That must be what happened if the
 * backend has been closed for so long that none of its handshakes can still be under way.
 */
static const struct qlb_backend *by_server_id(const struct qlb_plan *plan)
{
	const struct qlb_backend *backend = qlb_named_backend(plan->decoded);
	enum qlb_quic_type type = plan->header.type;

	if (backend && (type == QLB_QUIC_INITIAL || type == QLB_QUIC_0RTT) && !plan->continuation &&
	    has_been_closed(backend, plan->service->handshake_timeout))
		return NULL;
	return backend;
}

static noinline void look_up_cid_of_length(const struct qlb_plan *plan, struct qlb_lookup *cid,
					   u8 len)
{
	qlb_key_set_cid(&cid->key, plan->service, plan->header.dcid, len);
	qlb_look_up(plan->service, cid);
	cid->contested = cid->backend && qlb_pin_quota(cid->flow) == QLB_LEARNED_CIDS &&
			 READ_ONCE(cid->flow->notes.contested);
	if (cid->contested)
		cid->backend = NULL;
}

static bool is_published(const struct qlb_lookup *cid)
{
	return cid->backend && qlb_pin_quota(cid->flow) == QLB_PUBLISHED_CIDS;
}

/* A bit for each length at which the packet's CID may be in the table. */
static u32 lengths_to_try(const struct qlb_plan *plan)
{
	const struct qlb_service *service = plan->service;
	u32 lengths = BIT(service->set.cid_length);
	u8 len = plan->header.dcid_len;

	if (service->set.learn)
		lengths |= READ_ONCE(service->account->learned_lengths);
	if (len > QLB_CID_MAX)
		return 0;
	return lengths & (is_short(plan) ? GENMASK(len, 0) : BIT(len));
}

/*
 * Looks the CID up in the CID table. Published CIDs have the table's length. Learned CIDs have
 * their backend's length, and the longest match wins. Returns whether the table was asked at all.
 */
static bool find_cid(const struct qlb_plan *plan, struct qlb_lookup *cid)
{
	u8 usual = plan->service->set.cid_length, len;
	u32 lengths = usual ? lengths_to_try(plan) : 0;
	struct qlb_lookup other __uninitialized;

	/* No CID has length zero, so learn() will know to do its own lookup. */
	cid->key.cid_len = 0;
	cid->backend = NULL;
	if (!lengths)
		return false;

	if (lengths & BIT(usual))
		look_up_cid_of_length(plan, cid, usual);
	for (lengths &= ~BIT(usual); lengths; lengths &= ~BIT(len)) {
		len = __fls(lengths);
		if (cid->backend && (is_published(cid) || len < cid->key.cid_len))
			break;
		look_up_cid_of_length(plan, &other, len);
		if (other.backend)
			*cid = other;
	}
	return true;
}

/* Whether a short header fits a layout, but neither its server ID nor a published CID routes it. */
static bool has_unknown_id(const struct qlb_plan *plan)
{
	return plan->decoded.layout && is_short(plan) && plan->rule > QLB_RULE_PUBLISHED;
}

/*
 * Whether the tuple's pin is to be ignored. A stray pin is only a guess: a learned CID outranks it,
 * and so does a handshake if the pin has seen just one packet. Any other pin yields only to a
 * learned CID that is foreign to it, since a NAT may have given the port to another connection.
 */
static bool gives_way(const struct qlb_plan *plan, const struct qlb_lookup *pin,
		      const struct qlb_lookup *cid)
{
	if (standing_of(pin) == QLB_STRAY)
		return cid->backend ||
		       (!is_short(plan) && qlb_pin_quota(pin->flow) == QLB_HANDSHAKE_PINS);
	return cid->backend && cid->backend != pin->backend && is_short(plan) &&
	       qlb_cid_is_foreign(pin->flow, &plan->header) &&
	       !(READ_ONCE(pin->flow->notes.former_cid_len) &&
		 qlb_pin_backend(plan->service,
				 qlb_former_pin(plan->service, pin->flow, &plan->header)));
}

/* Whether an Initial goes elsewhere, when the tuple's backend takes no new connections. */
static noinline bool leaves_pin(struct qlb_plan *plan)
{
	const struct qlb_backend *next = qlb_choose_hashed(plan->service, plan->tuple);

	/*
	 * If all backends are unhealthy, all stay in the pool. The pin then stands even if the hash
	 * disagrees, since placement may have chosen its backend.
	 */
	if (!next || next == plan->pin.backend || READ_ONCE(plan->pin.backend->in_pool))
		return false;

	if (!plan->continuation && qlb_may_share_tuple(plan->pin.flow, &plan->header))
		plan->step = QLB_MOVE_PIN;
	else if (qlb_backend_is_unhealthy(plan->pin.backend))
		plan->pin.backend = NULL;
	else
		return false;
	plan->left_pin = true;
	return true;
}

static const struct qlb_backend *by_pin(struct qlb_plan *plan)
{
	const struct qlb_flow *flow = plan->pin.flow;
	const struct qlb_backend *former;

	plan->watched = is_short(plan) && READ_ONCE(flow->notes.watched);
	/* On a tuple that several backends share, the CID may belong to an earlier one. */
	if (unlikely(READ_ONCE(flow->notes.former_cid_len))) {
		plan->cid_pin = qlb_former_pin(plan->service, flow, &plan->header);
		former = qlb_pin_backend(plan->service, plan->cid_pin);
		if (former) {
			plan->step = QLB_FOLLOW_CID_PIN;
			plan->watched = is_short(plan) && plan->service->searches;
			return former;
		}
	}
	if (plan->header.type == QLB_QUIC_INITIAL && has_been_closed(plan->pin.backend, 0) &&
	    leaves_pin(plan))
		return NULL;

	plan->rule = qlb_rule_of_pin(flow);
	plan->pin_idle = qlb_claim_idle(&flow->pin);
	plan->step = QLB_FOLLOW_PIN;
	plan->in_doubt = is_short(plan) && !qlb_cid_is_known(plan->service, flow, &plan->header);
	return plan->pin.backend;
}

/*
 * A connection that placement steers away from the hash can be found only by its pin. So placement
 * stops once a flood has half filled the table, when that pin might soon be refused, or evicted
 * during the handshake.
 */
static bool may_place(const struct qlb_service *service)
{
	return qlb_service_places(service) &&
	       qlb_quota_count(service, QLB_HANDSHAKE_PINS) < service->places_below;
}

/* For the same reason, the pin must not expire while a handshake goes on. */
static void keep_for_handshake(const struct qlb_service *service, struct qlb_claim *pin)
{
	if (qlb_service_places(service) &&
	    READ_ONCE(pin->lifetime) < qlb_claim_idle(pin) + service->handshake_timeout)
		qlb_claim_renew(pin, service->handshake_timeout);
}

/*
 * Placement applies only to a new connection. Any other packet must go where the hash sent it
 * before.
 */
static const struct qlb_backend *by_hash(struct qlb_plan *plan)
{
	struct qlb_place place = { qlb_choose_hashed(plan->service, plan->tuple) };

	if (may_place(plan->service) && is_opening(plan))
		place = qlb_place(plan->service, plan->tuple, place.backend);
	plan->lighter = place.lighter;
	return place.backend;
}

/* The rules that apply when the CID has not named a backend. */
static const struct qlb_backend *by_tuple(struct qlb_plan *plan)
{
	const struct qlb_backend *backend;

	if (plan->pin.backend && gives_way(plan, &plan->pin, &plan->cid))
		plan->pin.backend = NULL;

	backend = plan->pin.backend ? by_pin(plan) : NULL;
	if (backend)
		return backend;

	plan->rule = QLB_RULE_LEARNED;
	if (plan->service->set.learn && plan->cid.backend)
		return plan->cid.backend;

	/* The search itself takes packets and time, and so is the caller's to start. */
	plan->in_doubt = is_short(plan);
	plan->rule = QLB_RULE_HASHED;
	plan->drop = QLB_DROP_NO_BACKEND;
	return by_hash(plan);
}

__flatten void qlb_decide(struct qlb_plan *plan)
{
	struct qlb_lookup *pin = &plan->pin;

	plan->step = QLB_LEAVE_PIN;
	plan->in_doubt = false;
	plan->watched = false;
	plan->rule = QLB_RULE_DECODED;
	plan->backend = by_server_id(plan);
	plan->asked_cid_table = !plan->backend && find_cid(plan, &plan->cid);
	if (!plan->backend) {
		plan->backend = is_published(&plan->cid) ? plan->cid.backend : NULL;
		plan->rule = plan->backend ? QLB_RULE_PUBLISHED : QLB_RULE_PINNED;
	}
	if (plan->backend && is_short(plan))
		return;
	if (has_unknown_id(plan) && plan->service->set.unknown_id == QLB_UNKNOWN_ID_DROP) {
		plan->drop = QLB_DROP_UNKNOWN_ID;
		return;
	}

	pin->key.tuple = *plan->tuple;
	pin->key.variant = 0;
	pin->opens = false;
	pin->aimed = false;
	qlb_look_up(plan->service, pin);
	if (!plan->backend)
		plan->backend = by_tuple(plan);
	else if (pin->backend && qlb_backend_is_unhealthy(pin->backend) &&
		 plan->header.type == QLB_QUIC_INITIAL)
		pin->backend = NULL;
	if (plan->backend && !pin->backend)
		plan->step = QLB_MAKE_PIN;
}

static struct qlb_backend_traffic __percpu *traffic_of(const struct qlb_backend *backend,
						       const struct qlb_endpoint *listener)
{
	return backend->cpu.traffic[qlb_is_v6(listener)][listener->protocol == IPPROTO_TCP];
}

void qlb_note_answer(const struct qlb_service *service, const struct qlb_tuple *request,
		     const struct qlb_backend *backend, bool handshake)
{
	struct qlb_lookup pin = { .key.tuple = *request };
	u8 before;

	qlb_look_up(service, &pin);
	if (pin.backend != backend)
		return;

	before = READ_ONCE(pin.flow->notes.answer);
	if (before == QLB_ANSWERED || (before == QLB_ANSWER_AWAITED && !handshake))
		return;

	WRITE_ONCE(pin.flow->notes.answer, QLB_ANSWERED);
	if (before == QLB_ANSWER_AWAITED)
		this_cpu_inc(traffic_of(backend, &request->dst)->handshakes_answered);
}

/* Makes or changes the tuple's pin. What was noted about the same backend carries over. */
static bool set_pin(const struct qlb_service *service, struct qlb_lookup *pin,
		    const struct qlb_backend *backend, enum qlb_quota quota,
		    enum qlb_standing standing, u32 lifetime)
{
	const struct qlb_endpoint *listener = &pin->key.tuple.dst;
	bool counted = pin->opens && qlb_mode_sees_replies(service->set.mode, listener->protocol);
	struct qlb_new_pin new = {
		.ref = backend->ref,
		.lifetime = lifetime,
		.quota = quota,
		.standing = standing,
		.keeps_notes = pin->backend == backend,
		.midstream = !pin->opens,
		.aimed = pin->aimed,
		.notes.answer = counted ? QLB_ANSWER_AWAITED : QLB_NO_ANSWER,
	};
	int err = qlb_pin_add(service, pin, &new);

	if (!err && counted)
		this_cpu_inc(traffic_of(backend, listener)->handshakes_sent);
	if (err && err != -EEXIST)
		qlb_count_event(service, QLB_EVENT_PIN_TABLE_FULL);
	return !err;
}

/* If the pin could not be made, placement is undone: the packet goes where the next will. */
static const struct qlb_backend *settle_place(const struct qlb_service *service,
					      const struct qlb_tuple *tuple, bool pinned,
					      struct qlb_place place)
{
	if (!pinned)
		return qlb_choose_pinned(service, tuple) ?: qlb_choose_hashed(service, tuple);
	if (place.lighter)
		qlb_expect_connection(service, place.backend);
	return place.backend;
}

/* Keeps a live pin for @lifetime from now. */
static void hold_pin(const struct qlb_service *service, struct qlb_lookup *pin,
		     enum qlb_standing standing, u32 lifetime)
{
	enum qlb_quota held = pin->key.tuple.dst.protocol == IPPROTO_TCP ? QLB_TCP_PINS :
									   QLB_HELD_PINS;

	/* With no room among the held pins, a real connection keeps the place that it has. */
	if (likely(qlb_pin_quota(pin->flow) == held && standing_of(pin) == standing) ||
	    (!set_pin(service, pin, pin->backend, held, standing, lifetime) &&
	     standing == QLB_PROVEN))
		qlb_claim_renew(&pin->flow->pin, lifetime);
}

static bool may_teach(const struct qlb_service *service, struct qlb_pin_notes *notes)
{
	u8 lessons = READ_ONCE(notes->lessons);

	if (!lessons || time_after32((u32)jiffies, READ_ONCE(notes->lessons_end))) {
		WRITE_ONCE(notes->lessons_end, jiffies + service->cid_ttl);
		lessons = 0;
	}
	if (lessons >= LESSONS_PER_PIN)
		return false;

	WRITE_ONCE(notes->lessons, lessons + 1);
	return true;
}

/* A connection may idle for as long as its flow lasts, and only then rebind. */
static u32 lesson_lifetime(const struct qlb_service *service, const struct qlb_backend *backend)
{
	return max_t(u32, service->cid_ttl, qlb_flow_timeout(service, backend));
}

/* The length of the pinned backend's CIDs. A prefix would not do: all of nginx's begin alike. */
static u8 length_to_learn(const struct qlb_plan *plan, const struct qlb_lookup *pin)
{
	int known = qlb_backend_cid_len(pin->backend);

	return known >= 0 ? known : READ_ONCE(pin->flow->notes.cid_len) ?:
				    plan->service->set.cid_length;
}

/*
 * Adds the packet's CID to the CID table, if the server chose that CID. A live entry never moves to
 * another backend. If another backend's connection @opens with the same CID, the entry becomes
 * "contested" and routes to neither.
 */
static noinline void learn(const struct qlb_plan *plan, const struct qlb_lookup *pin,
			   struct qlb_lookup *cid, bool opens)
{
	const struct qlb_service *service = plan->service;
	u8 len = length_to_learn(plan, pin);
	int err;

	if (standing_of(pin) == QLB_STRAY || len < QLB_CID_TABLE_LENGTH_MIN ||
	    (is_short(plan) ? plan->header.dcid_len < len :
				plan->header.type != QLB_QUIC_HANDSHAKE ||
				plan->header.dcid_len != len))
		return;
	if (cid->key.cid_len != len)
		look_up_cid_of_length(plan, cid, len);

	if (cid->backend == pin->backend || cid->contested) {
		qlb_claim_renew(&cid->flow->pin, lesson_lifetime(service, pin->backend));
	} else if (cid->backend) {
		if (opens && qlb_pin_quota(cid->flow) == QLB_LEARNED_CIDS)
			WRITE_ONCE(cid->flow->notes.contested, true);
	} else if (may_teach(service, &pin->flow->notes)) {
		err = qlb_pin_add(service, cid, &(struct qlb_new_pin){
			pin->backend->ref, lesson_lifetime(service, pin->backend),
			QLB_LEARNED_CIDS, QLB_PROVEN
		});
		if (err && err != -EEXIST)
			qlb_count_event(service, QLB_EVENT_CID_TABLE_FULL);
	}
}

static void follow_pin(struct qlb_plan *plan)
{
	const struct qlb_service *service = plan->service;
	struct qlb_lookup *pin = &plan->pin;
	struct qlb_flow *flow = pin->flow;
	bool opens = !READ_ONCE(flow->notes.settled);

	qlb_note_cid(service, flow, &plan->header, client_has_heard_server(plan));
	if (service->set.learn && !(plan->in_doubt && qlb_may_start_search(service)))
		learn(plan, pin, &plan->cid, opens);
	if (service->set.hide_rebinding && is_short(plan))
		qlb_index_cid(service, flow, plan->header.dcid);
	if (is_short(plan)) {
		hold_pin(service, pin, standing_of(pin), qlb_flow_timeout(service, pin->backend));
		return;
	}

	keep_for_handshake(service, &flow->pin);
	if (client_has_heard_server(plan) && standing_of(pin) != QLB_PROVEN)
		set_pin(service, pin, pin->backend,
			qlb_pin_quota(flow) == QLB_HELD_PINS ? QLB_HELD_PINS : QLB_HANDSHAKE_PINS,
			QLB_PROVEN, READ_ONCE(flow->pin.lifetime) - qlb_claim_idle(&flow->pin));
	else if (client_has_heard_server(plan) && qlb_pin_quota(flow) == QLB_HELD_PINS)
		qlb_claim_renew(&flow->pin, READ_ONCE(flow->pin.lifetime));
}

static noinline void follow_cid_pin(const struct qlb_plan *plan)
{
	u32 lifetime = qlb_flow_timeout(plan->service, plan->backend);
	struct qlb_flow *flow = plan->pin.flow;

	if (!READ_ONCE(flow->notes.former_in_use))
		WRITE_ONCE(flow->notes.former_in_use, true);
	qlb_claim_renew(&plan->cid_pin->pin, lifetime);
	qlb_claim_renew(&flow->pin, lifetime);
}

/*
 * If there is no room to pin the tuple's CIDs, the new connection stays with their backend, unless
 * that is down.
 */
static noinline enum qlb_step move_pin(struct qlb_plan *plan)
{
	if (qlb_share_tuple(plan->service, &plan->pin, plan->backend))
		return QLB_MOVE_PIN;

	if (qlb_backend_is_unhealthy(plan->pin.backend)) {
		plan->pin.backend = NULL;
		return QLB_MAKE_PIN;
	}
	plan->backend = plan->pin.backend;
	plan->rule = QLB_RULE_PINNED;
	return QLB_FOLLOW_PIN;
}

/*
 * A hashed short header pins its tuple too, since it may belong to a connection whose pin was lost
 * in a restart. Most such packets are junk, so their pins are strays, the first to be evicted.
 */
static void pin_tuple(struct qlb_plan *plan)
{
	const struct qlb_backend *backend = plan->backend;
	const struct qlb_service *service = plan->service;
	struct qlb_lookup *pin = &plan->pin;
	bool pinned;

	if (is_short(plan) && plan->rule == QLB_RULE_LEARNED) {
		qlb_pin_owner(service, plan->tuple,
			      &(struct qlb_cid_owner){ backend, plan->header.dcid,
						       plan->cid.key.cid_len });
	} else if (!client_has_heard_server(plan)) {
		pin->opens = plan->header.type == QLB_QUIC_INITIAL;
		pin->aimed = plan->rule != QLB_RULE_HASHED;
		pinned = set_pin(service, pin, backend, QLB_HANDSHAKE_PINS,
				 is_short(plan) ? QLB_STRAY : QLB_OPENING,
				 service->handshake_timeout);
		if (qlb_service_places(service) && plan->rule == QLB_RULE_HASHED &&
		    (plan->lighter || !pinned))
			plan->backend = settle_place(service, plan->tuple, pinned,
						     (struct qlb_place){ backend, plan->lighter });
	} else if (set_pin(service, pin, backend, QLB_HANDSHAKE_PINS, QLB_PROVEN,
			   service->handshake_timeout)) {
		qlb_note_cid(service, pin->flow, &plan->header, true);
	}
}

__flatten void qlb_commit_plan(struct qlb_plan *plan)
{
	const struct qlb_service *service = plan->service;
	struct qlb_lookup *cid = &plan->cid;

	if (qlb_named_backend(plan->decoded)) {
		this_cpu_write(*plan->decoded.bucket->last_used, jiffies);
	} else if (has_unknown_id(plan)) {
		this_cpu_inc(plan->decoded.layout->stats->unknown_ids);
		qlb_count_event(service, QLB_EVENT_UNKNOWN_ID);
	}
	if (plan->asked_cid_table) {
		qlb_count_event(service,
				cid->backend ? QLB_EVENT_CID_TABLE_HIT : QLB_EVENT_CID_TABLE_MISS);
		if (plan->rule == QLB_RULE_PUBLISHED)
			qlb_claim_renew(&cid->flow->pin, READ_ONCE(cid->flow->pin.lifetime));
		else if (plan->rule == QLB_RULE_LEARNED)
			qlb_claim_renew(&cid->flow->pin, lesson_lifetime(service, cid->backend));
	}

	if (unlikely(plan->step == QLB_MOVE_PIN))
		plan->step = move_pin(plan);
	if (plan->step == QLB_FOLLOW_PIN)
		follow_pin(plan);
	else if (plan->step == QLB_MAKE_PIN)
		pin_tuple(plan);
	else if (plan->step == QLB_FOLLOW_CID_PIN)
		follow_cid_pin(plan);

	if (plan->backend && is_opening(plan))
		this_cpu_inc(traffic_of(plan->backend, &plan->tuple->dst)->client_initials);
	else if (plan->backend && client_has_heard_server(plan))
		this_cpu_inc(traffic_of(plan->backend, &plan->tuple->dst)->client_handshakes);
}

/* Anyone may forge a FIN or an RST, so those only shorten the pin's life until more data comes. */
static void follow_tcp_pin(const struct qlb_service *service, struct qlb_lookup *pin,
			   enum qlb_segment segment)
{
	bool stray = standing_of(pin) == QLB_STRAY, closing = READ_ONCE(pin->flow->notes.closing);

	if (segment == (closing ? QLB_SEGMENT_DATA : QLB_SEGMENT_FIN)) {
		closing = !closing;
		WRITE_ONCE(pin->flow->notes.closing, closing);
	}

	if (segment == QLB_SEGMENT_RST) {
		WRITE_ONCE(pin->flow->pin.seeded, false);
		qlb_claim_renew(&pin->flow->pin, service->handshake_timeout);
	} else if (closing) {
		hold_pin(service, pin, stray ? QLB_STRAY : QLB_OPENING, service->flow_timeout);
	} else {
		hold_pin(service, pin, stray ? QLB_STRAY : QLB_PROVEN,
			 max_t(u32, QLB_TCP_IDLE_MAX, service->flow_timeout));
	}
}

/*
 * A pin keeps a TCP connection in place, as it does a stock QUIC server's. @known is the backend if
 * the caller already knows it, as from a translation. The pin then follows @known, so that it can
 * serve after a change of mode.
 */
const struct qlb_backend *qlb_choose_tcp(const struct qlb_service *service,
					 const struct qlb_tuple *tuple, enum qlb_segment segment,
					 const struct qlb_backend *known)
{
	struct qlb_lookup pin = { .key.tuple = *tuple };
	const struct qlb_backend *backend;
	struct qlb_place place;
	bool pinned;

	qlb_look_up(service, &pin);
	if (pin.backend && (!known || known == pin.backend)) {
		if (segment != QLB_SEGMENT_SYN) {
			follow_tcp_pin(service, &pin, segment);
			return pin.backend;
		}
		/* The SYN is repeated, or else reuses the tuple of an earlier connection. */
		if (known || !has_been_closed(pin.backend, 0) || READ_ONCE(pin.backend->in_pool)) {
			WRITE_ONCE(pin.flow->notes.closing, false);
			keep_for_handshake(service, &pin.flow->pin);
			return pin.backend;
		}
	}

	backend = known ?: qlb_choose_hashed(service, tuple);
	if (!backend || segment == QLB_SEGMENT_RST || segment == QLB_SEGMENT_FIN)
		return backend;

	/* Data that has no pin is held at once, since the connection may next idle for long. */
	pin.backend = NULL;
	pin.opens = segment == QLB_SEGMENT_SYN && !known;
	if (segment == QLB_SEGMENT_DATA) {
		set_pin(service, &pin, backend, QLB_TCP_PINS, QLB_STRAY, QLB_TCP_IDLE_MAX);
	} else if (pin.opens && may_place(service)) {
		place = qlb_place(service, tuple, backend);
		pinned = set_pin(service, &pin, place.backend, QLB_HANDSHAKE_PINS, QLB_OPENING,
				 service->handshake_timeout);
		backend = settle_place(service, tuple, pinned, place);
	} else {
		set_pin(service, &pin, backend, QLB_HANDSHAKE_PINS,
			segment == QLB_SEGMENT_SYN ? QLB_OPENING : QLB_STRAY,
			service->handshake_timeout);
	}
	if (pin.opens)
		qlb_count_event(service, QLB_EVENT_TCP_CONNECTION);
	return backend;
}
