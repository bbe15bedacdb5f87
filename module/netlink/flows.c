// SPDX-License-Identifier: GPL-2.0-only
/*
 * flow-get and flow-add. What one release lists, the next must take, so the attributes
 * here and the CID hash of core/shared-tuple.c keep their meaning.
 */

#include "control/config.h"
#include "control/seed.h"
#include "message.h"

/* These enums go to user space as they are. */
#define SAME(a, b)	((int)(a) == (int)(b))
static_assert(SAME(QLB_PIN_KIND_HANDSHAKE, QLB_HANDSHAKE_PINS) &&
	      SAME(QLB_PIN_KIND_HELD, QLB_HELD_PINS) &&
	      SAME(QLB_PIN_KIND_TCP, QLB_TCP_PINS) &&
	      SAME(QLB_PIN_KIND_PUBLISHED, QLB_PUBLISHED_CIDS) &&
	      SAME(QLB_PIN_KIND_LEARNED, QLB_LEARNED_CIDS));
static_assert(SAME(QLB_FLOW_STANDING_OPENING, QLB_OPENING) &&
	      SAME(QLB_FLOW_STANDING_PROVEN, QLB_PROVEN));
static_assert(SAME(QLB_FLOW_ORIGIN_HELD, QLB_ORIGIN_HOST) &&
	      SAME(QLB_FLOW_ORIGIN_MASQUERADE, QLB_ORIGIN_MASQUERADE));

/* Claims compare their times as signed 32-bit differences. */
#define TICKS_MAX	(S32_MAX / 2)

struct listing {
	/* any version keeps the account alive; NULL for the unowned */
	struct qlb_service *held;
	struct qlb_flows *flows;
	struct qlb_pin_walk walk;
	struct netlink_callback *cb;
	struct sk_buff *skb;

	/* What is being put, under RCU and its shard's lock. */
	const struct qlb_flow *flow;
	const struct qlb_backend *backend;	/* NULL if it has no pin that holds */
};

int qlb_nl_flow_get_start(struct netlink_callback *cb)
{
	const struct nlattr *name = genl_info_dump(cb)->attrs[QLB_A_FLOWS_SERVICE];
	struct listing *listing = kzalloc(sizeof(*listing), GFP_KERNEL);
	struct qlb_net *qn = qlb_net(sock_net(cb->skb->sk));
	const struct qlb_config *config;

	if (!listing)
		return -ENOMEM;

	rcu_read_lock();
	config = rcu_dereference(qn->config);
	if (config->service_count)
		listing->flows = config->services[0]->flows;
	if (name)
		listing->held = qlb_service_by_name(config, nla_data(name));
	if (listing->held)
		qlb_service_get(listing->held);
	rcu_read_unlock();
	if (name && !listing->held) {
		kfree(listing);
		NL_SET_ERR_MSG(cb->extack, "no such service");
		return -ENOENT;
	}

	cb->args[0] = (long)listing;
	return 0;
}

/* A million flows are listed at a time, so what is zero is left out. */
static int put_u8(struct sk_buff *skb, int type, u8 value)
{
	return value ? nla_put_u8(skb, type, value) : 0;
}

static int put_u32(struct sk_buff *skb, int type, u32 value)
{
	return value ? nla_put_u32(skb, type, value) : 0;
}

static int put_time(struct sk_buff *skb, int type, s32 ticks)
{
	return put_u32(skb, type, min_t(u64, jiffies64_to_msecs(max(ticks, 0)), U32_MAX));
}

static int put_claim(struct sk_buff *skb, const struct qlb_claim *claim, u32 notes)
{
	return put_time(skb, QLB_A_CLAIM_LIFETIME_MS, READ_ONCE(claim->lifetime)) ?:
	       put_time(skb, QLB_A_CLAIM_IDLE_MS, qlb_claim_idle(claim)) ?:
	       put_u8(skb, QLB_A_CLAIM_STANDING, claim->standing) ?:
	       put_time(skb, QLB_A_CLAIM_STANDING_AGE_MS,
			claim->standing == QLB_PROVEN ?
			0 : (u32)jiffies - READ_ONCE(claim->since)) ?:
	       put_u32(skb, QLB_A_CLAIM_NOTES,
		       notes | READ_ONCE(claim->seeded) * QLB_FLOW_NOTE_SEEDED);
}

/* Three notes share one place, and which of them it holds depends on the pin. */
static u32 shared_note(const struct qlb_flow_key *key, enum qlb_quota quota)
{
	if (qlb_quota_has_cids(quota))
		return QLB_FLOW_NOTE_CONTESTED;
	return key->tuple.dst.protocol == IPPROTO_TCP ?
	       QLB_FLOW_NOTE_CLOSING : QLB_FLOW_NOTE_FORMER_IN_USE;
}

static int put_pin(struct sk_buff *skb, const struct qlb_flow *flow)
{
	/* a packet's note may be missed */
	const struct qlb_pin_notes notes = data_race(flow->notes);
	struct nlattr *nest = nla_nest_start(skb, QLB_A_FLOW_PIN);
	u32 bits = (notes.answer == QLB_ANSWERED) * QLB_FLOW_NOTE_ANSWERED |
		   notes.settled * QLB_FLOW_NOTE_SETTLED |
		   (notes.made_by == QLB_MADE_BY_SEARCH) * QLB_FLOW_NOTE_SEARCHED |
		   (notes.made_by == QLB_MADE_BY_REBINDING) * QLB_FLOW_NOTE_REBOUND |
		   notes.several * QLB_FLOW_NOTE_SEVERAL |
		   notes.closing * shared_note(&flow->request.key, flow->pin.quota);

	if (!nest || put_claim(skb, &flow->pin, bits) ||
	    put_u8(skb, QLB_A_CLAIM_KIND, flow->pin.quota) ||
	    (memchr_inv(notes.cid_hashes, 0, sizeof(notes.cid_hashes)) &&
	     nla_put(skb, QLB_A_CLAIM_CID_HASHES, sizeof(notes.cid_hashes), notes.cid_hashes)) ||
	    put_u8(skb, QLB_A_CLAIM_NEXT_HASH, notes.next_hash) ||
	    put_u8(skb, QLB_A_CLAIM_UNPROVEN, notes.unproven) ||
	    put_u8(skb, QLB_A_CLAIM_SPILLED, notes.spilled) ||
	    put_u8(skb, QLB_A_CLAIM_CID_LENGTH, notes.cid_len) ||
	    put_u8(skb, QLB_A_CLAIM_FORMER_CID_LENGTH, notes.former_cid_len) ||
	    put_time(skb, QLB_A_CLAIM_HANDSHAKE_MS,
		     notes.handshake_end ? notes.handshake_end - (u32)jiffies : 0))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

static int put_translation(struct sk_buff *skb, const struct qlb_flow *flow)
{
	struct nlattr *nest = nla_nest_start(skb, QLB_A_FLOW_TRANSLATION);
	const struct qlb_tuple *reply = &flow->reply.key.tuple;

	if (!nest ||
	    put_claim(skb, &flow->translation,
		      READ_ONCE(flow->closed) * QLB_FLOW_NOTE_CLOSED |
		      flow->guessed * QLB_FLOW_NOTE_GUESSED) ||
	    qlb_nl_put_endpoint(skb, QLB_A_CLAIM_SERVER, &reply->src) ||
	    (!qlb_flow_keeps_source(flow) &&
	     qlb_nl_put_endpoint(skb, QLB_A_CLAIM_SOURCE, &reply->dst)) ||
	    put_u8(skb, QLB_A_CLAIM_ORIGIN, flow->origin) ||
	    put_u32(skb, QLB_A_CLAIM_LINK, flow->origin == QLB_ORIGIN_OTHER ? 0 : flow->link))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

static int put_key(struct sk_buff *skb, const struct qlb_flow *flow)
{
	const struct qlb_flow_key *key = &flow->request.key;

	if (qlb_quota_has_cids(flow->pin.quota))
		return nla_put(skb, QLB_A_FLOW_CID, key->cid_len, key->cid);
	return qlb_nl_put_endpoint(skb, QLB_A_FLOW_CLIENT, &key->tuple.src) ?:
	       qlb_nl_put_endpoint(skb, QLB_A_FLOW_LISTENER, &key->tuple.dst) ?:
	       nla_put_u8(skb, QLB_A_FLOW_PROTOCOL, key->tuple.dst.protocol) ?:
	       put_u32(skb, QLB_A_FLOW_CID_HASH, key->variant & 1 ? key->variant : 0);
}

static int put_flow(struct sk_buff *skb, const void *data)
{
	struct nlattr *nest = nla_nest_start(skb, QLB_A_FLOWS_FLOW);
	const struct listing *listing = data;
	const struct qlb_flow *flow = listing->flow;

	if (!nest || put_key(skb, flow) ||
	    (listing->backend &&
	     (nla_put_string(skb, QLB_A_FLOW_BACKEND, listing->backend->name) ||
	      put_pin(skb, flow))) ||
	    (flow->translates && put_translation(skb, flow)))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

/*
 * The walk comes to each half. A record is listed with its pin, or with its translation if it has
 * no pin.
 */
static int list_flow(struct listing *listing, const struct qlb_flow *flow, bool at_pin)
{
	const struct qlb_service *service = rcu_dereference(flow->account->service);

	listing->flow = flow;
	listing->backend = service ? qlb_pin_backend(service, flow) : NULL;
	/* A rebinding that is on trial begins its trial again after a restart. */
	if (qlb_is_internal_pin(flow) && !flow->notes.cid_len)
		return 0;
	if (at_pin != (flow->pin.quota != QLB_NO_QUOTA) || (!listing->backend && !flow->translates))
		return 0;
	return qlb_nl_dump_message(listing->skb, listing->cb, put_flow, listing);
}

static int list_pin(struct qlb_flow *flow, void *listing)
{
	return list_flow(listing, flow, true);
}

static int list_translation(struct qlb_flow *flow, void *listing)
{
	return list_flow(listing, flow, false);
}

int qlb_nl_flow_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct listing *listing = (struct listing *)cb->args[0];

	if (!listing->flows)
		return 0;

	listing->skb = skb;
	listing->cb = cb;
	return qlb_claims_walk(listing->flows,
			       listing->held ? listing->held->account : listing->flows->unowned,
			       &listing->walk, list_pin, list_translation, listing) ? skb->len : 0;
}

int qlb_nl_flow_get_done(struct netlink_callback *cb)
{
	struct listing *listing = (struct listing *)cb->args[0];

	qlb_claims_walk_end(listing->flows, &listing->walk);
	if (listing->held)
		qlb_service_put(listing->held);
	kfree(listing);
	return 0;
}

struct reader {
	struct qlb_request *req;
	const struct qlb_service *service;	/* NULL if the request names none */
	u32 age;				/* of the listing, in jiffies */
	struct nlattr *flow[QLB_A_FLOW_MAX + 1];
	struct nlattr *claim[QLB_A_CLAIM_MAX + 1];
	struct qlb_saved_flow saved;
};

static u32 read_time(const struct nlattr *attr)
{
	return min_t(unsigned long, msecs_to_jiffies(qlb_nl_u32(attr, 0)), TICKS_MAX);
}

static int read_claim(struct reader *r, const struct nlattr *nest, struct qlb_claim_ages *ages)
{
	int err = nla_parse_nested(r->claim, QLB_A_CLAIM_MAX, nest, qlb_claim_nl_policy,
				   r->req->info->extack);

	if (err)
		return err;

	ages->idle = read_time(r->claim[QLB_A_CLAIM_IDLE_MS]) + r->age;
	ages->standing = read_time(r->claim[QLB_A_CLAIM_STANDING_AGE_MS]) + r->age;
	return 0;
}

static int read_tuple(struct reader *r, const struct nlattr *nest)
{
	u8 protocol = qlb_nl_u8(r->flow[QLB_A_FLOW_PROTOCOL]);
	struct qlb_flow_key *key = &r->saved.key;
	int err;

	if (!r->flow[QLB_A_FLOW_CLIENT] || !r->flow[QLB_A_FLOW_LISTENER] ||
	    (protocol != IPPROTO_UDP && protocol != IPPROTO_TCP))
		return qlb_nl_refuse_attr(r->req, -EINVAL,
					  "a flow needs a CID, or a client, a listener and UDP or TCP",
					  nest);

	err = qlb_nl_endpoint(r->req, r->flow[QLB_A_FLOW_CLIENT], protocol, &key->tuple.src) ?:
	      qlb_nl_endpoint(r->req, r->flow[QLB_A_FLOW_LISTENER], protocol, &key->tuple.dst);
	if (err)
		return err;
	if (key->tuple.src.family != key->tuple.dst.family)
		return qlb_nl_refuse_attr(r->req, -EINVAL,
					  "a flow's addresses must be of one family", nest);

	key->variant = qlb_nl_u32(r->flow[QLB_A_FLOW_CID_HASH], 0);
	if (key->variant && !(key->variant & 1))
		return qlb_nl_refuse_attr(r->req, -EINVAL, "a CID's hash is odd",
					  r->flow[QLB_A_FLOW_CID_HASH]);
	return 0;
}

static int read_cid(struct reader *r, const struct nlattr *cid)
{
	if (!nla_len(cid) || nla_len(cid) > QLB_CID_MAX || r->flow[QLB_A_FLOW_TRANSLATION])
		return qlb_nl_refuse_attr(r->req, -EINVAL,
					  "a CID has 1 to 20 bytes, and no translation", cid);
	if (r->service)
		qlb_key_set_cid(&r->saved.key, r->service, nla_data(cid), nla_len(cid));
	return 0;
}

static void read_notes(const struct reader *r, u32 bits, struct qlb_new_pin *pin)
{
	u32 handshake_left = read_time(r->claim[QLB_A_CLAIM_HANDSHAKE_MS]);

	pin->notes = (struct qlb_pin_notes){
		.handshake_end = handshake_left > r->age ?
				 (jiffies + handshake_left - r->age) | 1 : 0,
		.next_hash = qlb_nl_u8(r->claim[QLB_A_CLAIM_NEXT_HASH]),
		.cid_len = qlb_nl_u8(r->claim[QLB_A_CLAIM_CID_LENGTH]),
		.former_cid_len = qlb_nl_u8(r->claim[QLB_A_CLAIM_FORMER_CID_LENGTH]),
		.spilled = qlb_nl_u8(r->claim[QLB_A_CLAIM_SPILLED]),
		.unproven = qlb_nl_u8(r->claim[QLB_A_CLAIM_UNPROVEN]),
		.several = bits & QLB_FLOW_NOTE_SEVERAL,
		.settled = bits & QLB_FLOW_NOTE_SETTLED,
		.made_by = bits & QLB_FLOW_NOTE_REBOUND ? QLB_MADE_BY_REBINDING :
			   bits & QLB_FLOW_NOTE_SEARCHED ? QLB_MADE_BY_SEARCH : QLB_MADE_BY_PACKET,
		.closing = bits & shared_note(&r->saved.key, pin->quota),
		.answer = bits & QLB_FLOW_NOTE_ANSWERED ? QLB_ANSWERED : QLB_NO_ANSWER,
	};
	if (r->claim[QLB_A_CLAIM_CID_HASHES])
		nla_memcpy(pin->notes.cid_hashes, r->claim[QLB_A_CLAIM_CID_HASHES],
			   sizeof(pin->notes.cid_hashes));
}

/* Whether the service, as it is now, would look the pin up. */
static bool has_use_for(const struct qlb_service *service, const struct qlb_flow_key *key,
			enum qlb_quota quota)
{
	if (quota == QLB_PUBLISHED_CIDS)
		return key->cid_len == service->set.cid_length;
	return quota == QLB_LEARNED_CIDS ?
	       service->set.learn : !!qlb_listener_at(&service->set, &key->tuple.dst);
}

static int read_pin(struct reader *r, const struct nlattr *nest)
{
	const struct nlattr *name = r->flow[QLB_A_FLOW_BACKEND];
	struct qlb_new_pin *pin = &r->saved.pin;
	const struct qlb_backend *backend;
	int err = read_claim(r, nest, &r->saved.pin_ages);
	u32 bits;

	if (err)
		return err;

	pin->quota = qlb_nl_u8(r->claim[QLB_A_CLAIM_KIND]);
	if (qlb_quota_has_cids(pin->quota) != !!r->flow[QLB_A_FLOW_CID])
		return qlb_nl_refuse_attr(r->req, -EINVAL,
					  "only a CID's pin is published or learned", nest);

	backend = name ? qlb_backend_by_name(r->service, nla_data(name)) : NULL;
	if (!backend || backend->set.state == QLB_STATE_DISABLED ||
	    !has_use_for(r->service, &r->saved.key, pin->quota))
		return 0;

	bits = qlb_nl_u32(r->claim[QLB_A_CLAIM_NOTES], 0);
	pin->ref = backend->ref;
	pin->lifetime = read_time(r->claim[QLB_A_CLAIM_LIFETIME_MS]);
	pin->standing = qlb_nl_u8(r->claim[QLB_A_CLAIM_STANDING]);
	pin->seeded = bits & QLB_FLOW_NOTE_SEEDED;
	read_notes(r, bits, pin);
	return 0;
}

static int read_translation(struct reader *r, const struct nlattr *nest)
{
	struct qlb_new_translation *new = &r->saved.translation;
	const struct qlb_tuple *request = &r->saved.key.tuple;
	int err = read_claim(r, nest, &r->saved.translation_ages);
	const struct nlattr *source;
	u32 bits;

	if (err)
		return err;
	if (!r->claim[QLB_A_CLAIM_SERVER])
		return qlb_nl_refuse_attr(r->req, -EINVAL, "a translation needs a server", nest);

	source = r->claim[QLB_A_CLAIM_SOURCE] ?: r->flow[QLB_A_FLOW_CLIENT];
	err = qlb_nl_endpoint(r->req, r->claim[QLB_A_CLAIM_SERVER], request->dst.protocol,
			      &new->reply.src) ?:
	      qlb_nl_endpoint(r->req, source, request->dst.protocol, &new->reply.dst);
	if (err)
		return err;
	if (new->reply.src.family != request->dst.family ||
	    new->reply.dst.family != request->dst.family)
		return qlb_nl_refuse_attr(r->req, -EINVAL,
					  "a flow's addresses must be of one family", nest);

	bits = qlb_nl_u32(r->claim[QLB_A_CLAIM_NOTES], 0);
	new->request = *request;
	new->lifetime = read_time(r->claim[QLB_A_CLAIM_LIFETIME_MS]);
	new->standing = qlb_nl_u8(r->claim[QLB_A_CLAIM_STANDING]);
	new->origin = qlb_nl_u8(r->claim[QLB_A_CLAIM_ORIGIN]);
	new->link = qlb_nl_u32(r->claim[QLB_A_CLAIM_LINK], 0);
	new->seeded = bits & QLB_FLOW_NOTE_SEEDED;
	new->guessed = bits & QLB_FLOW_NOTE_GUESSED;
	r->saved.closed = bits & QLB_FLOW_NOTE_CLOSED;
	return 0;
}

static int read_flow(struct reader *r, const struct nlattr *nest)
{
	int err = nla_parse_nested(r->flow, QLB_A_FLOW_MAX, nest, qlb_flow_nl_policy,
				   r->req->info->extack);

	if (err)
		return err;

	memset(&r->saved, 0, sizeof(r->saved));
	err = r->flow[QLB_A_FLOW_CID] ? read_cid(r, r->flow[QLB_A_FLOW_CID]) : read_tuple(r, nest);
	if (!err && r->flow[QLB_A_FLOW_PIN])
		err = read_pin(r, r->flow[QLB_A_FLOW_PIN]);
	if (!err && r->flow[QLB_A_FLOW_TRANSLATION])
		err = read_translation(r, r->flow[QLB_A_FLOW_TRANSLATION]);
	return err;
}

static int put_count(struct sk_buff *skb, const void *data)
{
	const struct qlb_restored *count = data;

	return nla_put_u32(skb, QLB_A_FLOWS_ADDED, count->added) ?:
	       nla_put_u32(skb, QLB_A_FLOWS_NO_ROOM, count->no_room);
}

/* Without @count it only checks them, so that a request that is refused has changed nothing. */
static int add_each(struct reader *r, struct qlb_restored *count)
{
	const struct nlattr *nest;
	int err;

	qlb_nl_for_each(nest, r->req->info, QLB_A_FLOWS_FLOW) {
		err = read_flow(r, nest);
		if (!err && count)
			err = qlb_restore_flow(r->req->qn, r->service, &r->saved, count);
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

static int add_flows(struct qlb_request *req)
{
	struct reader reader = { req, .age = read_time(req->info->attrs[QLB_A_FLOWS_AGE_MS]) };
	struct qlb_restored count = {};

	if (!req->config->service_count)
		return qlb_refuse(&req->refusal, -ENOENT, "no service is running");
	if (req->info->attrs[QLB_A_FLOWS_SERVICE])
		reader.service = qlb_nl_running_service(req, QLB_A_FLOWS_SERVICE);
	return PTR_ERR_OR_ZERO(reader.service) ?: add_each(&reader, NULL) ?:
	       add_each(&reader, &count) ?: qlb_nl_reply(req->info, put_count, &count);
}

int qlb_nl_flow_add_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, add_flows);
}
