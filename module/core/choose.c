// SPDX-License-Identifier: GPL-2.0-only
/* The rules that choose a backend: decoded, published, pinned, learned, searched, hashed. */

#include "choose.h"
#include "pool.h"
#include "quotas.h"
#include "shared-tuple.h"

/* CIDs learned on one tuple within one TTL. A forger can fill the CID table only this fast. */
#define LESSONS_PER_PIN		4

static void note(const struct qlb_choice *choice, enum qlb_rule rule, const char *outcome)
{
	if (unlikely(choice->outcomes))
		choice->outcomes[rule] = outcome;
}

static void count(const struct qlb_choice *choice, enum qlb_event event)
{
	if (!choice->outcomes)
		qlb_count_event(choice->service, event);
}

static enum qlb_standing standing_of(const struct qlb_lookup *pin)
{
	return qlb_claim_standing(&pin->flow->pin);
}

static bool is_short(const struct qlb_choice *choice)
{
	return choice->header.type == QLB_QUIC_SHORT;
}

const struct qlb_backend *qlb_choose_hashed(const struct qlb_service *service,
					    const struct qlb_tuple *tuple)
{
	const struct qlb_pool *pool = rcu_dereference(service->pool);

	if (!pool)
		return NULL;
	if (service->set.affinity == QLB_AFFINITY_ADDRESS)
		return qlb_pool_pick(pool, qlb_pool_bucket(&tuple->src.addr,
							   sizeof(tuple->src.addr)));
	return qlb_pool_pick(pool, qlb_pool_bucket(tuple, sizeof(*tuple)));
}

const struct qlb_backend *qlb_choose_pinned(const struct qlb_service *service,
					    const struct qlb_tuple *tuple)
{
	struct qlb_lookup pin = { .key.tuple = *tuple };

	qlb_look_up(service, &pin);
	return pin.backend;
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
	struct qlb_pin new = {
		.ref = backend->ref,
		.lifetime = lifetime,
		.quota = quota,
		.standing = standing,
		.keeps_notes = pin->backend == backend,
		.notes.answer = counted ? QLB_ANSWER_AWAITED : QLB_NO_ANSWER,
	};
	int err = qlb_pin_add(service, pin, &new);

	if (!err && counted)
		this_cpu_inc(traffic_of(backend, listener)->handshakes_sent);
	if (err && err != -EEXIST)
		qlb_count_event(service, QLB_EVENT_PIN_TABLE_FULL);
	return !err;
}

/* Keeps a live pin for @lifetime from now. */
static void hold_pin(const struct qlb_service *service, struct qlb_lookup *pin,
		     enum qlb_standing standing, u32 lifetime)
{
	enum qlb_quota held = pin->key.tuple.dst.protocol == IPPROTO_TCP ? QLB_TCP_PINS : QLB_HELD_PINS;

	/* With no room among the held pins, a real connection keeps the place that it has. */
	if (likely(qlb_pin_quota(pin->flow) == held && standing_of(pin) == standing) ||
	    (!set_pin(service, pin, pin->backend, held, standing, lifetime) && standing == QLB_PROVEN))
		qlb_claim_renew(&pin->flow->pin, lifetime);
}

static bool has_been_closed(const struct qlb_backend *backend, unsigned long period)
{
	if (!qlb_backend_is_open(backend) &&
	    time_after_eq(jiffies, backend->closed_since + period))
		return true;
	if (backend->set.backup && !READ_ONCE(backend->in_pool) &&
	    time_after_eq(jiffies, READ_ONCE(backend->record->last_in_pool) + period))
		return true;
	return qlb_backend_is_unhealthy(backend) &&
	       time_after_eq(jiffies, READ_ONCE(backend->verdict.unhealthy_since) + period);
}

static const struct qlb_backend *by_server_id(const struct qlb_choice *choice)
{
	const struct qlb_backend *backend = choice->decoded.backend;
	enum qlb_quic_type type = choice->header.type;

	if (!backend) {
		note(choice, QLB_RULE_DECODED, choice->decoded.layout ?
		     "no enabled backend holds the CID's server ID" :
		     "no layout decodes the CID");
		return NULL;
	}
	/*
	 * A client makes up its first CID, which can decode by chance. That is the case here if
	 * the backend has been closed for so long that no handshake can still be under way.
	 */
	if ((type == QLB_QUIC_INITIAL || type == QLB_QUIC_0RTT) && !choice->continuation &&
	    has_been_closed(backend, choice->service->handshake_timeout)) {
		note(choice, QLB_RULE_DECODED, "the server ID's backend takes no new connections");
		return NULL;
	}
	note(choice, QLB_RULE_DECODED, "a backend holds the CID's server ID");
	return backend;
}

static void look_up_tuple(const struct qlb_choice *choice, struct qlb_lookup *pin)
{
	pin->key.tuple = *choice->tuple;
	pin->key.variant = 0;
	pin->opens = false;
	qlb_look_up(choice->service, pin);
}

static noinline void look_up_cid_of_length(const struct qlb_choice *choice, struct qlb_lookup *cid, u8 len)
{
	qlb_key_set_cid(&cid->key, choice->service, choice->header.dcid, len);
	qlb_look_up(choice->service, cid);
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
static u32 lengths_to_try(const struct qlb_choice *choice)
{
	const struct qlb_service *service = choice->service;
	u32 lengths = BIT(service->set.cid_length);
	u8 len = choice->header.dcid_len;

	if (service->set.learn)
		lengths |= READ_ONCE(service->account->learned_lengths);
	if (len > QLB_CID_MAX)
		return 0;
	return lengths & (is_short(choice) ? GENMASK(len, 0) : BIT(len));
}

/*
 * Published CIDs have the table's length. Learned ones have their backend's; the longest wins.
 * Tells whether the table was asked at all.
 */
static bool find_cid(const struct qlb_choice *choice, struct qlb_lookup *cid)
{
	u8 usual = choice->service->set.cid_length, len;
	u32 lengths = usual ? lengths_to_try(choice) : 0;
	struct qlb_lookup other __uninitialized;

	/* No CID has this length, so learn() will look its own up. */
	cid->key.cid_len = 0;
	cid->backend = NULL;
	if (!lengths)
		return false;

	if (lengths & BIT(usual))
		look_up_cid_of_length(choice, cid, usual);
	for (lengths &= ~BIT(usual); lengths; lengths &= ~BIT(len)) {
		len = __fls(lengths);
		if (cid->backend && (is_published(cid) || len < cid->key.cid_len))
			break;
		look_up_cid_of_length(choice, &other, len);
		if (other.backend)
			*cid = other;
	}
	return true;
}

static void count_lookup(const struct qlb_choice *choice, const struct qlb_lookup *cid)
{
	count(choice, cid->backend ? QLB_EVENT_CID_TABLE_HIT : QLB_EVENT_CID_TABLE_MISS);
}

static const struct qlb_backend *by_publication(const struct qlb_choice *choice,
						const struct qlb_lookup *cid)
{
	if (is_published(cid)) {
		note(choice, QLB_RULE_PUBLISHED, "the CID is published");
		if (!choice->outcomes)
			qlb_claim_renew(&cid->flow->pin, READ_ONCE(cid->flow->pin.lifetime));
		return cid->backend;
	}
	note(choice, QLB_RULE_PUBLISHED, choice->service->set.cid_length ?
	     "the CID is not published" : "the service has no CID table");
	return NULL;
}

/* Counts a short-header packet that a layout decoded in vain, and tells whether to drop it. */
static bool refuses_unknown_id(const struct qlb_choice *choice)
{
	if (!choice->decoded.layout || !is_short(choice))
		return false;

	if (!choice->outcomes)
		this_cpu_inc(choice->decoded.layout->stats->unknown_ids);
	count(choice, QLB_EVENT_UNKNOWN_ID);
	return choice->service->set.unknown_id == QLB_UNKNOWN_ID_DROP;
}

/* Whether the client has heard from its server, and so sends the server's own CID. */
static bool is_answered(const struct qlb_choice *choice)
{
	return choice->header.type == QLB_QUIC_HANDSHAKE || choice->continuation;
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

/* How long the CIDs of the pin's backend are. A part of one would not do: all of nginx's begin alike. */
static u8 length_to_learn(const struct qlb_choice *choice, const struct qlb_lookup *pin)
{
	int known = qlb_backend_cid_len(pin->backend);

	return known >= 0 ? known : READ_ONCE(pin->flow->notes.cid_len) ?:
				    choice->service->set.cid_length;
}

/*
 * Only from packets that carry a CID which the server chose. A live entry never moves.
 * If another backend's connection @opens with the same CID, it routes to neither.
 */
static noinline void learn(const struct qlb_choice *choice, const struct qlb_lookup *pin, struct qlb_lookup *cid,
		  bool opens)
{
	const struct qlb_service *service = choice->service;
	u8 len = length_to_learn(choice, pin);
	int err;

	if (standing_of(pin) == QLB_STRAY || len < QLB_CID_TABLE_LENGTH_MIN ||
	    (is_short(choice) ? choice->header.dcid_len < len :
				choice->header.type != QLB_QUIC_HANDSHAKE ||
				choice->header.dcid_len != len))
		return;
	if (cid->key.cid_len != len)
		look_up_cid_of_length(choice, cid, len);

	if (cid->backend == pin->backend || cid->contested) {
		qlb_claim_renew(&cid->flow->pin, lesson_lifetime(service, pin->backend));
	} else if (cid->backend) {
		if (opens && qlb_pin_quota(cid->flow) == QLB_LEARNED_CIDS)
			WRITE_ONCE(cid->flow->notes.contested, true);
	} else if (may_teach(service, &pin->flow->notes)) {
		err = qlb_pin_add(service, cid, &(struct qlb_pin){
			pin->backend->ref, lesson_lifetime(service, pin->backend),
			QLB_LEARNED_CIDS, QLB_PROVEN
		});
		if (err && err != -EEXIST)
			count(choice, QLB_EVENT_CID_TABLE_FULL);
	}
}

/* On a tuple that several backends share, the CID may belong to an earlier one. */
static noinline const struct qlb_backend *by_former_pin(const struct qlb_choice *choice,
					       const struct qlb_lookup *pin)
{
	const struct qlb_service *service = choice->service;
	struct qlb_flow *former = qlb_former_pin(service, pin->flow, &choice->header);
	const struct qlb_backend *backend = qlb_pin_backend(service, former);

	if (backend && !choice->outcomes) {
		if (!READ_ONCE(pin->flow->notes.former_in_use))
			WRITE_ONCE(pin->flow->notes.former_in_use, true);
		qlb_claim_renew(&former->pin, qlb_flow_timeout(service, backend));
		qlb_claim_renew(&pin->flow->pin, qlb_flow_timeout(service, backend));
	}
	return backend;
}

/*
 * For an Initial on a tuple whose backend takes no new connections. Tells whether it
 * goes by the hash instead. A pin that then has no backend is to be replaced.
 */
static noinline bool leaves_pin(const struct qlb_choice *choice, struct qlb_lookup *pin)
{
	const struct qlb_backend *next = qlb_choose_hashed(choice->service, choice->tuple);

	if (!next || next == pin->backend)
		return false;
	if (!choice->continuation && qlb_may_share_tuple(pin->flow, &choice->header) &&
	    (choice->outcomes || qlb_share_tuple(choice->service, pin, next)))
		return true;
	if (!qlb_backend_is_unhealthy(pin->backend))
		return false;

	pin->backend = NULL;
	return true;
}

static void follow_pin(struct qlb_choice *choice, struct qlb_lookup *pin, struct qlb_lookup *cid)
{
	const struct qlb_service *service = choice->service;
	struct qlb_flow *flow = pin->flow;
	bool opens = !READ_ONCE(flow->notes.settled);

	choice->follows_pin = true;
	choice->in_doubt = !qlb_note_cid(service, flow, &choice->header, is_answered(choice));
	if (service->set.learn && !(choice->in_doubt && qlb_service_searches(service)))
		learn(choice, pin, cid, opens);
	if (is_short(choice))
		hold_pin(service, pin, standing_of(pin), qlb_flow_timeout(service, pin->backend));
	else if (is_answered(choice) && standing_of(pin) != QLB_PROVEN)
		set_pin(service, pin, pin->backend,
			qlb_pin_quota(flow) == QLB_HELD_PINS ? QLB_HELD_PINS : QLB_HANDSHAKE_PINS, QLB_PROVEN,
			READ_ONCE(flow->pin.lifetime) - qlb_claim_idle(&flow->pin));
}

static bool would_be_searched(const struct qlb_choice *choice, const struct qlb_flow *pin)
{
	return qlb_service_searches(choice->service) &&
	       (!READ_ONCE(pin->notes.settled) || qlb_cid_is_foreign(pin, &choice->header));
}

static noinline void explain_pin(const struct qlb_choice *choice, const struct qlb_flow *pin)
{
	if (choice->rule == QLB_RULE_SEARCHED) {
		note(choice, QLB_RULE_PINNED, "the tuple's pin is the result of a search");
		note(choice, QLB_RULE_SEARCHED, "the backend has proved that it owns the connection");
	} else if (is_short(choice) && would_be_searched(choice, pin)) {
		note(choice, QLB_RULE_PINNED,
		     "the tuple is pinned; a search would follow unless that backend owns the CID");
	} else {
		note(choice, QLB_RULE_PINNED, "the tuple is pinned");
	}
}

static const struct qlb_backend *by_pin(struct qlb_choice *choice, struct qlb_lookup *pin,
					struct qlb_lookup *cid)
{
	const struct qlb_backend *backend = pin->backend, *former;

	if (!backend) {
		note(choice, QLB_RULE_PINNED, "the tuple has no pin that holds");
		return NULL;
	}
	former = unlikely(READ_ONCE(pin->flow->notes.former_cid_len)) ? by_former_pin(choice, pin) : NULL;
	if (former) {
		note(choice, QLB_RULE_PINNED, "the CID is pinned on this tuple");
		return former;
	}
	if (choice->header.type == QLB_QUIC_INITIAL && has_been_closed(backend, 0) &&
	    leaves_pin(choice, pin)) {
		note(choice, QLB_RULE_PINNED, "the pin's backend takes no new connections");
		return NULL;
	}

	if (READ_ONCE(pin->flow->notes.searched))
		choice->rule = QLB_RULE_SEARCHED;
	if (unlikely(choice->outcomes))
		explain_pin(choice, pin->flow);
	else
		follow_pin(choice, pin, cid);
	return backend;
}

static const struct qlb_backend *by_lesson(const struct qlb_choice *choice,
					   const struct qlb_lookup *cid)
{
	if (!choice->service->set.learn) {
		note(choice, QLB_RULE_LEARNED, "the service does not learn CIDs");
		return NULL;
	}
	note(choice, QLB_RULE_LEARNED, cid->backend ? "the CID was seen on a pinned tuple" :
						      "the CID has not been seen");
	if (cid->backend && !choice->outcomes)
		qlb_claim_renew(&cid->flow->pin, lesson_lifetime(choice->service, cid->backend));
	return cid->backend;
}

static const struct qlb_backend *by_hash(const struct qlb_choice *choice)
{
	const struct qlb_backend *backend = qlb_choose_hashed(choice->service, choice->tuple);

	if (!backend)
		note(choice, QLB_RULE_HASHED, "no backend takes new connections");
	else if (backend->set.backup)
		note(choice, QLB_RULE_HASHED, "the backups are hashed, as no other backend is usable");
	else if (choice->service->set.affinity == QLB_AFFINITY_ADDRESS)
		note(choice, QLB_RULE_HASHED, "the client's address is hashed");
	else
		note(choice, QLB_RULE_HASHED, "the tuple is hashed");
	return backend;
}

/*
 * A stray's pin is a guess. A learned CID is better, and so is a handshake after a lone
 * packet. Any pin may have outlived its connection, and another been given the same port.
 */
static bool gives_way(const struct qlb_choice *choice, const struct qlb_lookup *pin,
		      const struct qlb_lookup *cid)
{
	if (standing_of(pin) == QLB_STRAY)
		return cid->backend || (!is_short(choice) && qlb_pin_quota(pin->flow) == QLB_HANDSHAKE_PINS);
	return cid->backend && cid->backend != pin->backend && is_short(choice) &&
	       qlb_cid_is_foreign(pin->flow, &choice->header) &&
	       !(READ_ONCE(pin->flow->notes.former_cid_len) &&
		 qlb_pin_backend(choice->service,
				 qlb_former_pin(choice->service, pin->flow, &choice->header)));
}

/* The rules that apply when the CID has not named a backend. */
static const struct qlb_backend *by_tuple(struct qlb_choice *choice, struct qlb_lookup *pin,
					  struct qlb_lookup *cid)
{
	const struct qlb_backend *backend;

	if (pin->backend && gives_way(choice, pin, cid))
		pin->backend = NULL;

	choice->rule = QLB_RULE_PINNED;
	backend = by_pin(choice, pin, cid);
	if (backend)
		return backend;

	choice->rule = QLB_RULE_LEARNED;
	backend = by_lesson(choice, cid);
	if (backend)
		return backend;

	/* The search itself takes packets and time, and so is the caller's to start. */
	choice->in_doubt = is_short(choice);
	if (choice->outcomes && choice->in_doubt && qlb_service_searches(choice->service))
		note(choice, QLB_RULE_SEARCHED,
		     "a search would ask the hashed backend, and then the others");

	choice->rule = QLB_RULE_HASHED;
	choice->drop = QLB_DROP_NO_BACKEND;
	return by_hash(choice);
}

/*
 * A hashed short header pins its tuple too: it may be of a connection whose pin was lost
 * in a restart. Most such packets are junk, so theirs are the first pins to be evicted.
 */
static void pin_tuple(const struct qlb_choice *choice, struct qlb_lookup *pin, const struct qlb_lookup *cid,
		      const struct qlb_backend *backend)
{
	const struct qlb_service *service = choice->service;

	if (is_short(choice) && choice->rule == QLB_RULE_LEARNED) {
		qlb_pin_owner(service, choice->tuple,
			      &(struct qlb_pin_owner){ backend, choice->header.dcid, cid->key.cid_len });
	} else if (!is_answered(choice)) {
		pin->opens = choice->header.type == QLB_QUIC_INITIAL;
		set_pin(service, pin, backend, QLB_HANDSHAKE_PINS,
			is_short(choice) ? QLB_STRAY : QLB_OPENING, service->handshake_timeout);
	} else if (set_pin(service, pin, backend, QLB_HANDSHAKE_PINS, QLB_PROVEN,
			   service->handshake_timeout)) {
		qlb_note_cid(service, pin->flow, &choice->header, true);
	}
}

/* The caller has decoded the CID. */
__flatten const struct qlb_backend *qlb_choose(struct qlb_choice *choice)
{
	const struct qlb_backend *backend;
	struct qlb_lookup pin __uninitialized, cid __uninitialized;

	choice->rule = QLB_RULE_DECODED;
	backend = by_server_id(choice);
	cid.backend = NULL;
	if (!backend) {
		choice->rule = QLB_RULE_PUBLISHED;
		if (find_cid(choice, &cid))
			count_lookup(choice, &cid);
		backend = by_publication(choice, &cid);
	}
	if (backend && is_short(choice))
		return backend;

	if (!backend && refuses_unknown_id(choice)) {
		choice->drop = QLB_DROP_UNKNOWN_ID;
		return NULL;
	}
	look_up_tuple(choice, &pin);
	if (!backend)
		backend = by_tuple(choice, &pin, &cid);
	else if (pin.backend && qlb_backend_is_unhealthy(pin.backend) &&
		 choice->header.type == QLB_QUIC_INITIAL)
		pin.backend = NULL;
	if (backend && !pin.backend && !choice->outcomes)
		pin_tuple(choice, &pin, &cid, backend);
	choice->flow = pin.flow;
	return backend;
}

__flatten const struct qlb_backend *qlb_recall(struct qlb_choice *choice,
					       struct qlb_recollection *found)
{
	const struct qlb_service *service = choice->service;
	struct qlb_lookup *pin = &found->pin, *cid = &found->cid;

	choice->rule = QLB_RULE_PUBLISHED;
	if (find_cid(choice, cid) && is_published(cid))
		return cid->backend;
	if (choice->decoded.layout && service->set.unknown_id == QLB_UNKNOWN_ID_DROP)
		return NULL;

	look_up_tuple(choice, pin);
	if (!pin->backend || READ_ONCE(pin->flow->notes.former_cid_len) || gives_way(choice, pin, cid) ||
	    would_be_searched(choice, pin->flow))
		return NULL;

	choice->flow = pin->flow;
	choice->rule = READ_ONCE(pin->flow->notes.searched) ? QLB_RULE_SEARCHED : QLB_RULE_PINNED;
	return pin->backend;
}

void qlb_recall_confirm(struct qlb_choice *choice, struct qlb_recollection *found)
{
	if (choice->service->set.cid_length) {
		count_lookup(choice, &found->cid);
		if (by_publication(choice, &found->cid))
			return;
	}
	refuses_unknown_id(choice);
	follow_pin(choice, &found->pin, &found->cid);
}

/* Anyone may forge a FIN or a reset, so those only shorten the pin's life, until more data comes. */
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
 * A pin keeps a TCP connection in place, as it does a stock QUIC server's. Where
 * its translation has @known the backend, the pin follows, and serves after a change of mode.
 */
const struct qlb_backend *qlb_choose_tcp(const struct qlb_service *service,
					 const struct qlb_tuple *tuple, enum qlb_segment segment,
					 const struct qlb_backend *known)
{
	struct qlb_lookup pin = { .key.tuple = *tuple };
	const struct qlb_backend *backend;

	qlb_look_up(service, &pin);
	if (pin.backend && (!known || known == pin.backend)) {
		if (segment != QLB_SEGMENT_SYN) {
			follow_tcp_pin(service, &pin, segment);
			return pin.backend;
		}
		/* The SYN is repeated, or else reuses the tuple of an earlier connection. */
		if (known || !has_been_closed(pin.backend, 0)) {
			WRITE_ONCE(pin.flow->notes.closing, false);
			return pin.backend;
		}
	}

	backend = known ?: qlb_choose_hashed(service, tuple);
	if (!backend || segment == QLB_SEGMENT_RST || segment == QLB_SEGMENT_FIN)
		return backend;

	/* Data that has no pin is held at once, since the connection may next idle for long. */
	pin.backend = NULL;
	pin.opens = segment == QLB_SEGMENT_SYN && !known;
	if (segment == QLB_SEGMENT_DATA)
		set_pin(service, &pin, backend, QLB_TCP_PINS, QLB_STRAY, QLB_TCP_IDLE_MAX);
	else
		set_pin(service, &pin, backend, QLB_HANDSHAKE_PINS,
			segment == QLB_SEGMENT_SYN ? QLB_OPENING : QLB_STRAY,
			service->handshake_timeout);
	if (pin.opens)
		qlb_count_event(service, QLB_EVENT_TCP_CONNECTION);
	return backend;
}
