// SPDX-License-Identifier: GPL-2.0-only
/* The rules that choose a backend: decoded, published, pinned, learned, hashed. */

#include "choose.h"
#include "pins.h"
#include "pool.h"

/* CIDs learned on one tuple within one TTL. A forger can fill the CID table only this fast. */
#define LESSONS_PER_PIN		4

/* The pin of a tuple or a CID. A dead one has no backend, and may be replaced. */
struct lookup {
	union qlb_pin_key key;
	struct qlb_pin *entry;
	const struct qlb_backend *backend;
};

static void look_up(const struct qlb_service *service, struct lookup *lookup)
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
	struct lookup pin = { .key.tuple = *tuple };

	look_up(service, &pin);
	return pin.backend;
}

static void add_pin(const struct qlb_service *service, const struct lookup *pin,
		    const struct qlb_backend *backend, bool held)
{
	int err = qlb_pin_add(service, &pin->key, held ? QLB_HELD_PIN : QLB_HANDSHAKE_PIN,
				backend, pin->entry);

	if (err && err != -EEXIST)
		qlb_count_event(service, QLB_EVENT_PIN_TABLE_FULL);
}

static void hold_pin(const struct qlb_service *service, const struct lookup *pin)
{
	if (pin->entry->kind == QLB_HELD_PIN)
		qlb_pin_renew(pin->entry, service->flow_timeout);
	else
		add_pin(service, pin, pin->backend, true);
}

static bool has_been_closed(const struct qlb_backend *backend, unsigned long period)
{
	if (!qlb_backend_is_open(backend) && time_after(jiffies, backend->closed_since + period))
		return true;
	return qlb_backend_is_unhealthy(backend) &&
	       time_after(jiffies, READ_ONCE(backend->verdict.unhealthy_since) + period);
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

/* Leaves the key's length zero if the CID cannot be in the table. */
static void look_up_cid(const struct qlb_choice *choice, struct lookup *cid)
{
	u8 len = choice->service->set.cid_length;

	if (!len || (is_short(choice) ? choice->header.dcid_len < len :
					choice->header.dcid_len != len))
		return;

	qlb_pin_key_set_cid(&cid->key, choice->header.dcid, len);
	look_up(choice->service, cid);
	count(choice, cid->backend ? QLB_EVENT_CID_TABLE_HIT : QLB_EVENT_CID_TABLE_MISS);
}

static const struct qlb_backend *by_publication(const struct qlb_choice *choice,
						const struct lookup *cid)
{
	if (cid->backend && cid->entry->kind == QLB_PUBLISHED_CID) {
		note(choice, QLB_RULE_PUBLISHED, "the CID is published");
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

static void look_up_pin(const struct qlb_choice *choice, struct lookup *pin)
{
	pin->key.tuple = *choice->tuple;
	look_up(choice->service, pin);
	if (pin->backend && choice->header.type == QLB_QUIC_INITIAL &&
	    qlb_backend_is_unhealthy(pin->backend))
		pin->backend = NULL;
}

static bool may_teach(const struct qlb_service *service, struct qlb_pin *pin)
{
	u8 lessons = READ_ONCE(pin->lessons);

	if (!lessons || time_after(jiffies, READ_ONCE(pin->lessons_end))) {
		WRITE_ONCE(pin->lessons_end, jiffies + service->cid_ttl);
		lessons = 0;
	}
	if (lessons >= LESSONS_PER_PIN)
		return false;

	WRITE_ONCE(pin->lessons, lessons + 1);
	return true;
}

/* Only from packets that carry a CID which the server chose. A live entry never moves. */
static void learn(const struct qlb_choice *choice, const struct lookup *pin,
		  const struct lookup *cid)
{
	const struct qlb_service *service = choice->service;
	int err;

	if (!service->set.learn || !cid->key.cid_len ||
	    !(is_short(choice) || choice->header.type == QLB_QUIC_HANDSHAKE))
		return;

	if (cid->backend == pin->backend) {
		qlb_pin_renew(cid->entry, service->cid_ttl);
	} else if (!cid->backend && may_teach(service, pin->entry)) {
		err = qlb_pin_add(service, &cid->key, QLB_LEARNED_CID, pin->backend, cid->entry);
		if (err && err != -EEXIST)
			count(choice, QLB_EVENT_CID_TABLE_FULL);
	}
}

static const struct qlb_backend *by_pin(const struct qlb_choice *choice, const struct lookup *pin,
					const struct lookup *cid)
{
	note(choice, QLB_RULE_PINNED, pin->backend ? "the tuple is pinned" :
						     "the tuple has no pin that holds");
	if (pin->backend && !choice->outcomes) {
		learn(choice, pin, cid);
		if (is_short(choice))
			hold_pin(choice->service, pin);
	}
	return pin->backend;
}

static const struct qlb_backend *by_lesson(const struct qlb_choice *choice,
					   const struct lookup *cid)
{
	if (!choice->service->set.learn) {
		note(choice, QLB_RULE_LEARNED, "the service does not learn CIDs");
		return NULL;
	}
	note(choice, QLB_RULE_LEARNED, cid->backend ? "the CID was seen on a pinned tuple" :
						      "the CID has not been seen");
	if (cid->backend && !choice->outcomes)
		qlb_pin_renew(cid->entry, choice->service->cid_ttl);
	return cid->backend;
}

static const struct qlb_backend *by_hash(const struct qlb_choice *choice)
{
	const struct qlb_backend *backend = qlb_choose_hashed(choice->service, choice->tuple);

	if (!backend)
		note(choice, QLB_RULE_HASHED, "no backend takes new connections");
	else if (choice->service->set.affinity == QLB_AFFINITY_ADDRESS)
		note(choice, QLB_RULE_HASHED, "the client's address is hashed");
	else
		note(choice, QLB_RULE_HASHED, "the tuple is hashed");
	return backend;
}

/* The rules that apply when the CID has not named a backend. */
static const struct qlb_backend *by_tuple(struct qlb_choice *choice, const struct lookup *pin,
					  const struct lookup *cid)
{
	const struct qlb_backend *backend;

	choice->rule = QLB_RULE_PINNED;
	backend = by_pin(choice, pin, cid);
	if (backend)
		return backend;

	choice->rule = QLB_RULE_LEARNED;
	backend = by_lesson(choice, cid);
	if (backend)
		return backend;

	choice->rule = QLB_RULE_HASHED;
	choice->drop = QLB_DROP_NO_BACKEND;
	return by_hash(choice);
}

/* The caller has decoded the CID. */
const struct qlb_backend *qlb_choose(struct qlb_choice *choice)
{
	const struct qlb_backend *backend;
	struct lookup pin = {}, cid = {};

	choice->rule = QLB_RULE_DECODED;
	backend = by_server_id(choice);
	if (!backend) {
		choice->rule = QLB_RULE_PUBLISHED;
		look_up_cid(choice, &cid);
		backend = by_publication(choice, &cid);
	}
	if (backend && is_short(choice))
		return backend;

	if (!backend && refuses_unknown_id(choice)) {
		choice->drop = QLB_DROP_UNKNOWN_ID;
		return NULL;
	}
	look_up_pin(choice, &pin);
	if (!backend)
		backend = by_tuple(choice, &pin, &cid);
	if (backend && !pin.backend && !choice->outcomes &&
	    (!is_short(choice) || choice->rule == QLB_RULE_LEARNED))
		add_pin(choice->service, &pin, backend, is_short(choice));
	return backend;
}

/* Without conntrack, a pin keeps a TCP connection in place as it does a stock QUIC server's. */
const struct qlb_backend *qlb_choose_tcp(const struct qlb_service *service,
					 const struct qlb_tuple *tuple, bool syn)
{
	struct lookup pin = { .key.tuple = *tuple };
	const struct qlb_backend *backend;

	look_up(service, &pin);
	if (pin.backend && !syn) {
		hold_pin(service, &pin);
		return pin.backend;
	}
	/* A SYN that is repeated, or one on the tuple of an earlier connection. */
	if (pin.backend && !has_been_closed(pin.backend, 0))
		return pin.backend;

	backend = qlb_choose_hashed(service, tuple);
	if (backend) {
		add_pin(service, &pin, backend, false);
		if (syn)
			qlb_count_event(service, QLB_EVENT_TCP_CONNECTION);
	}
	return backend;
}
