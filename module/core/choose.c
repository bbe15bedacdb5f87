// SPDX-License-Identifier: GPL-2.0-only
/* The rules that choose a backend: decoded, published, pinned, learned, searched, hashed. */

#include "choose.h"
#include "pool.h"
#include "shared-tuple.h"

/* CIDs learned on one tuple within one TTL. A forger can fill the CID table only this fast. */
#define LESSONS_PER_PIN		4

static void look_up(const struct qlb_service *service, struct qlb_lookup *lookup)
{
	lookup->entry = qlb_pin_find(service, &lookup->key);
	lookup->backend = qlb_pin_backend(service, lookup->entry);
}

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

	look_up(service, &pin);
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

	look_up(service, &pin);
	if (pin.backend != backend)
		return;

	before = READ_ONCE(pin.entry->notes.answer);
	if (before == QLB_ANSWERED || (before == QLB_ANSWER_AWAITED && !handshake))
		return;

	WRITE_ONCE(pin.entry->notes.answer, QLB_ANSWERED);
	if (before == QLB_ANSWER_AWAITED)
		this_cpu_inc(traffic_of(backend, &request->dst)->handshakes_answered);
}

/* Makes or replaces the tuple's pin. What was noted about the same backend carries over. */
static bool set_pin(const struct qlb_service *service, struct qlb_lookup *pin,
		    const struct qlb_backend *backend, enum qlb_pin_kind kind,
		    enum qlb_standing standing, unsigned long lifetime)
{
	const struct qlb_endpoint *listener = &pin->key.tuple.dst;
	bool counted = pin->opens && qlb_mode_sees_replies(service->set.mode, listener->protocol);
	struct qlb_pin model;
	int err;

	qlb_pin_init(&model, &pin->key, kind, backend, lifetime);
	model.standing = standing;
	if (pin->backend == backend)
		model.notes = data_race(pin->entry->notes); /* a note may be lost */
	if (counted)
		model.notes.answer = QLB_ANSWER_AWAITED;

	err = qlb_pin_add(service, &model, pin->entry);
	if (!err && counted)
		this_cpu_inc(traffic_of(backend, listener)->handshakes_sent);
	if (err && err != -EEXIST)
		qlb_count_event(service, QLB_EVENT_PIN_TABLE_FULL);
	return !err;
}

/* Keeps a live pin for @lifetime from now. */
static void hold_pin(const struct qlb_service *service, struct qlb_lookup *pin,
		     enum qlb_standing standing, unsigned long lifetime)
{
	enum qlb_pin_kind held = pin->key.tuple.dst.protocol == IPPROTO_TCP ? QLB_TCP_PIN :
									      QLB_HELD_PIN;

	if (likely(pin->entry->kind == held && pin->entry->standing == standing)) {
		qlb_pin_renew(pin->entry, lifetime);
		return;
	}
	/* With no room among the held pins, a real connection keeps the place that it has. */
	if (!set_pin(service, pin, pin->backend, held, standing, lifetime) && standing == QLB_PROVEN)
		qlb_pin_renew(pin->entry, lifetime);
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

static void look_up_cid_of_length(const struct qlb_choice *choice, struct qlb_lookup *cid, u8 len)
{
	qlb_pin_key_set_cid(&cid->key, choice->header.dcid, len);
	look_up(choice->service, cid);
	cid->contested = cid->backend && cid->entry->kind == QLB_LEARNED_CID &&
			 READ_ONCE(cid->entry->notes.contested);
	if (cid->contested)
		cid->backend = NULL;
}

/* A bit for each length at which the packet's CID may be in the table. */
static u32 lengths_to_try(const struct qlb_choice *choice)
{
	const struct qlb_service *service = choice->service;
	u32 lengths = BIT(service->set.cid_length);
	u8 len = choice->header.dcid_len;

	if (service->set.learn)
		lengths |= atomic_read(&service->pins->learned_lengths);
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
	struct qlb_lookup other;

	if (!lengths)
		return false;

	if (lengths & BIT(usual))
		look_up_cid_of_length(choice, cid, usual);
	for (lengths &= ~BIT(usual); lengths; lengths &= ~BIT(len)) {
		len = __fls(lengths);
		if (cid->backend && (cid->entry->kind == QLB_PUBLISHED_CID || len < cid->key.cid_len))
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

static bool is_published(const struct qlb_lookup *cid)
{
	return cid->backend && cid->entry->kind == QLB_PUBLISHED_CID;
}

static const struct qlb_backend *by_publication(const struct qlb_choice *choice,
						const struct qlb_lookup *cid)
{
	if (is_published(cid)) {
		note(choice, QLB_RULE_PUBLISHED, "the CID is published");
		if (!choice->outcomes)
			qlb_pin_renew(cid->entry, cid->entry->ttl);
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

/* A connection may idle for all of flow-timeout, and only then rebind. */
static unsigned long lesson_lifetime(const struct qlb_service *service)
{
	return max(service->cid_ttl, service->flow_timeout);
}

/* How long the CIDs of the pin's backend are. A part of one would not do: all of nginx's begin alike. */
static u8 length_to_learn(const struct qlb_choice *choice, const struct qlb_lookup *pin)
{
	int known = qlb_backend_cid_len(pin->backend);

	return known >= 0 ? known : READ_ONCE(pin->entry->notes.cid_len) ?:
				    choice->service->set.cid_length;
}

/*
 * Only from packets that carry a CID which the server chose. A live entry never moves.
 * If another backend's connection @opens with the same CID, it routes to neither.
 */
static void learn(const struct qlb_choice *choice, const struct qlb_lookup *pin, struct qlb_lookup *cid,
		  bool opens)
{
	const struct qlb_service *service = choice->service;
	u8 len = length_to_learn(choice, pin);
	struct qlb_pin model;
	int err;

	if (pin->entry->standing == QLB_STRAY || len < QLB_CID_TABLE_LENGTH_MIN ||
	    (is_short(choice) ? choice->header.dcid_len < len :
				choice->header.type != QLB_QUIC_HANDSHAKE ||
				choice->header.dcid_len != len))
		return;
	if (cid->key.cid_len != len)
		look_up_cid_of_length(choice, cid, len);

	if (cid->backend == pin->backend || cid->contested) {
		qlb_pin_renew(cid->entry, lesson_lifetime(service));
	} else if (cid->backend) {
		if (opens && cid->entry->kind == QLB_LEARNED_CID)
			WRITE_ONCE(cid->entry->notes.contested, true);
	} else if (may_teach(service, &pin->entry->notes)) {
		qlb_pin_init(&model, &cid->key, QLB_LEARNED_CID, pin->backend,
			     lesson_lifetime(service));
		err = qlb_pin_add(service, &model, cid->entry);
		if (err && err != -EEXIST)
			count(choice, QLB_EVENT_CID_TABLE_FULL);
	}
}

/* On a tuple that several backends share, the CID may belong to an earlier one. */
static const struct qlb_backend *by_former_pin(const struct qlb_choice *choice,
					       const struct qlb_lookup *pin)
{
	const struct qlb_service *service = choice->service;
	struct qlb_pin *former = qlb_former_pin(service, pin->entry, &choice->header);
	const struct qlb_backend *backend = qlb_pin_backend(service, former);

	if (backend && !choice->outcomes) {
		if (!READ_ONCE(pin->entry->notes.former_in_use))
			WRITE_ONCE(pin->entry->notes.former_in_use, true);
		qlb_pin_renew(former, service->flow_timeout);
		qlb_pin_renew(pin->entry, service->flow_timeout);
	}
	return backend;
}

/*
 * For an Initial on a tuple whose backend takes no new connections. Tells whether it
 * goes by the hash instead. A pin that then has no backend is to be replaced.
 */
static bool leaves_pin(const struct qlb_choice *choice, struct qlb_lookup *pin)
{
	const struct qlb_backend *next = qlb_choose_hashed(choice->service, choice->tuple);

	if (!next || next == pin->backend)
		return false;
	if (!choice->continuation && qlb_may_share_tuple(pin->entry, &choice->header) &&
	    (choice->outcomes || qlb_share_tuple(choice->service, pin->entry, next)))
		return true;
	if (!qlb_backend_is_unhealthy(pin->backend))
		return false;

	pin->backend = NULL;
	return true;
}

static void follow_pin(struct qlb_choice *choice, struct qlb_lookup *pin, struct qlb_lookup *cid)
{
	const struct qlb_service *service = choice->service;
	struct qlb_pin *entry = pin->entry;
	bool opens = !READ_ONCE(entry->notes.settled);

	choice->pin = entry;
	choice->in_doubt = !qlb_note_cid(service, entry, &choice->header, is_answered(choice));
	if (service->set.learn && !(choice->in_doubt && qlb_service_searches(service)))
		learn(choice, pin, cid, opens);
	if (is_short(choice))
		hold_pin(service, pin, entry->standing, service->flow_timeout);
	else if (is_answered(choice) && entry->standing != QLB_PROVEN)
		set_pin(service, pin, pin->backend, entry->kind, QLB_PROVEN,
			READ_ONCE(entry->expires) - jiffies);
}

static bool would_be_searched(const struct qlb_choice *choice, const struct qlb_pin *pin)
{
	return qlb_service_searches(choice->service) &&
	       (!READ_ONCE(pin->notes.settled) || qlb_cid_is_foreign(pin, &choice->header));
}

static void explain_pin(const struct qlb_choice *choice, const struct qlb_pin *pin)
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
	former = unlikely(pin->entry->notes.former_cid_len) ? by_former_pin(choice, pin) : NULL;
	if (former) {
		note(choice, QLB_RULE_PINNED, "the CID is pinned on this tuple");
		return former;
	}
	if (choice->header.type == QLB_QUIC_INITIAL && has_been_closed(backend, 0) &&
	    leaves_pin(choice, pin)) {
		note(choice, QLB_RULE_PINNED, "the pin's backend takes no new connections");
		return NULL;
	}

	if (pin->entry->notes.searched)
		choice->rule = QLB_RULE_SEARCHED;
	if (unlikely(choice->outcomes))
		explain_pin(choice, pin->entry);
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
		qlb_pin_renew(cid->entry, lesson_lifetime(choice->service));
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
	if (pin->entry->standing == QLB_STRAY)
		return cid->backend || (!is_short(choice) && pin->entry->kind == QLB_HANDSHAKE_PIN);
	return cid->backend && cid->backend != pin->backend && is_short(choice) &&
	       qlb_cid_is_foreign(pin->entry, &choice->header) &&
	       !(pin->entry->notes.former_cid_len &&
		 qlb_pin_backend(choice->service,
				 qlb_former_pin(choice->service, pin->entry, &choice->header)));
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
		set_pin(service, pin, backend, QLB_HANDSHAKE_PIN,
			is_short(choice) ? QLB_STRAY : QLB_OPENING, service->handshake_timeout);
	} else if (set_pin(service, pin, backend, QLB_HANDSHAKE_PIN, QLB_PROVEN,
			   service->handshake_timeout)) {
		look_up(service, pin);
		if (pin->backend)
			qlb_note_cid(service, pin->entry, &choice->header, true);
	}
}

/* The caller has decoded the CID. */
const struct qlb_backend *qlb_choose(struct qlb_choice *choice)
{
	const struct qlb_backend *backend;
	struct qlb_lookup pin = {}, cid = {};

	choice->rule = QLB_RULE_DECODED;
	backend = by_server_id(choice);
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
	pin.key.tuple = *choice->tuple;
	look_up(choice->service, &pin);
	if (!backend)
		backend = by_tuple(choice, &pin, &cid);
	else if (pin.backend && qlb_backend_is_unhealthy(pin.backend) &&
		 choice->header.type == QLB_QUIC_INITIAL)
		pin.backend = NULL;
	if (backend && !pin.backend && !choice->outcomes)
		pin_tuple(choice, &pin, &cid, backend);
	return backend;
}

__flatten const struct qlb_backend *qlb_recall(struct qlb_choice *choice,
					       struct qlb_recollection *found)
{
	const struct qlb_service *service = choice->service;
	struct qlb_lookup *pin = &found->pin, *cid = &found->cid;

	/* Without a CID table, nothing reads more of it. */
	cid->backend = NULL;
	if (service->set.cid_length) {
		*cid = (struct qlb_lookup){};
		choice->rule = QLB_RULE_PUBLISHED;
		if (find_cid(choice, cid) && is_published(cid))
			return cid->backend;
	}
	if (choice->decoded.layout && service->set.unknown_id == QLB_UNKNOWN_ID_DROP)
		return NULL;

	pin->key.tuple = *choice->tuple;
	pin->key.cid_hash = 0;
	pin->opens = false;
	look_up(service, pin);
	if (!pin->backend || pin->entry->notes.former_cid_len || gives_way(choice, pin, cid) ||
	    would_be_searched(choice, pin->entry))
		return NULL;

	choice->rule = pin->entry->notes.searched ? QLB_RULE_SEARCHED : QLB_RULE_PINNED;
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
	struct qlb_pin *entry = pin->entry;
	bool stray = entry->standing == QLB_STRAY, closing = READ_ONCE(entry->notes.closing);

	if (segment == (closing ? QLB_SEGMENT_DATA : QLB_SEGMENT_FIN)) {
		closing = !closing;
		WRITE_ONCE(entry->notes.closing, closing);
	}

	if (segment == QLB_SEGMENT_RST)
		qlb_pin_renew(entry, service->handshake_timeout);
	else if (closing)
		hold_pin(service, pin, stray ? QLB_STRAY : QLB_OPENING, service->flow_timeout);
	else
		hold_pin(service, pin, stray ? QLB_STRAY : QLB_PROVEN,
			 max(QLB_TCP_IDLE_MAX, service->flow_timeout));
}

/*
 * A pin keeps a TCP connection in place, as it does a stock QUIC server's. Where
 * conntrack has @known the backend, the pin follows, and serves if the entry is lost.
 */
const struct qlb_backend *qlb_choose_tcp(const struct qlb_service *service,
					 const struct qlb_tuple *tuple, enum qlb_segment segment,
					 const struct qlb_backend *known)
{
	struct qlb_lookup pin = { .key.tuple = *tuple };
	const struct qlb_backend *backend;

	look_up(service, &pin);
	if (pin.backend && (!known || known == pin.backend)) {
		if (segment != QLB_SEGMENT_SYN) {
			follow_tcp_pin(service, &pin, segment);
			return pin.backend;
		}
		/* The SYN is repeated, or else reuses the tuple of an earlier connection. */
		if (known || !has_been_closed(pin.backend, 0)) {
			WRITE_ONCE(pin.entry->notes.closing, false);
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
		set_pin(service, &pin, backend, QLB_TCP_PIN, QLB_STRAY, QLB_TCP_IDLE_MAX);
	else
		set_pin(service, &pin, backend, QLB_HANDSHAKE_PIN,
			segment == QLB_SEGMENT_SYN ? QLB_OPENING : QLB_STRAY,
			service->handshake_timeout);
	if (pin.opens)
		qlb_count_event(service, QLB_EVENT_TCP_CONNECTION);
	return backend;
}
