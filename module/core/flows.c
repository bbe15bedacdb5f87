// SPDX-License-Identifier: GPL-2.0-only
/*
 * The flow table: finding records, changing their halves, evicting them, and letting them expire.
 * flows.h describes a record, and quotas.c decides when one has to give way.
 *
 * One hash table has each record under its client's tuple, and also under its reply's if it
 * translates. Each half is also on a list, by its service, shard, quota and standing. Packets
 * move a half only when its quota or standing changes, so a list is in the order of arrival.
 */

#include <linux/rhashtable.h>
#include <net/netfilter/nf_conntrack_zones.h>

#include "flows.h"
#include "trace.h"
#include "observe/observers.h"

#define LISTS_PER_PART		(QLB_QUOTAS * QLB_STANDINGS)
#define PIN_LISTS_PER_PART	(QLB_PIN_QUOTAS * QLB_STANDINGS)

/* The other variants are zero, odd, or multiples of four. */
#define REPLY_VARIANT		2

/* Of proven flows, eviction takes the idlest of this many. Otherwise it takes a list's first. */
#define SAMPLE_SIZE		16U
/* A list this long is a fair sample of all shards. With shorter lists, more shards are compared. */
#define LONG_LIST		256

/* A walk releases the lock after this many claims. */
#define WALK_BATCH		64
/* A sweeper rests for one second, plus one for each KEPT_PER_SECOND claims that it has kept. */
#define KEPT_PER_SECOND		262144

static struct kmem_cache *pin_cache __read_mostly, *flow_cache __read_mostly;
static u32 hash_secret[sizeof(struct qlb_flow_key) / sizeof(u32) + 1] __read_mostly;

/* Four cache lines. */
static_assert(sizeof(struct qlb_flow) <= 256);

static unsigned int shard_count(void)
{
	return min(nr_cpu_ids, QLB_SHARDS_MAX);
}

static unsigned int local_shard(void)
{
	return raw_smp_processor_id() % QLB_SHARDS_MAX;
}

/* By words, which is several times quicker than the default, memcmp(). Zero if they are equal. */
static __always_inline int compare_keys(struct rhashtable_compare_arg *arg, const void *object)
{
	const struct qlb_flow_key *a = arg->key, *b = &((const struct qlb_flow_node *)object)->key;

	return !qlb_tuple_equal(&a->tuple, &b->tuple) || a->variant != b->variant;
}

/*
 * NH, the universal hash of UMAC: without the secret, nobody can choose keys that collide.
 * It takes a quarter of the instructions of the default, jhash2().
 */
static __always_inline u32 hash_key(const void *key, u32 len, u32 seed)
{
	const u32 *words = key, *secret = hash_secret;
	u64 sum = (u64)(words[10] + secret[10]) * (seed + secret[11]);

	static_assert(ARRAY_SIZE(hash_secret) == 12);
	sum += (u64)(words[0] + secret[0]) * (words[4] + secret[4]);
	sum += (u64)(words[5] + secret[5]) * (words[9] + secret[9]);
	/* In an IPv4 tuple, the other words are zero. */
	if (((const struct qlb_flow_key *)key)->tuple.dst.family != AF_INET) {
		sum += (u64)(words[1] + secret[1]) * (words[2] + secret[2]);
		sum += (u64)(words[3] + secret[3]) * (words[6] + secret[6]);
		sum += (u64)(words[7] + secret[7]) * (words[8] + secret[8]);
	}
	return hash_64(sum ^ sum >> 29, 32);
}

static const struct rhashtable_params params = {
	.head_offset		= offsetof(struct qlb_flow_node, head),
	.key_offset		= offsetof(struct qlb_flow_node, key),
	.key_len		= sizeof(struct qlb_flow_key),
	.hashfn			= hash_key,
	.obj_cmpfn		= compare_keys,
	.nelem_hint		= 768,
	.min_size		= 1024,
	.automatic_shrinking	= true,
};

static __always_inline struct qlb_flow *find_request(struct qlb_flows *flows,
						     const struct qlb_flow_key *key)
{
	static_assert(offsetof(struct qlb_flow, request) == 0);
	return rhashtable_lookup(&flows->table, key, params);
}

__flatten struct qlb_flow *qlb_flow_find(struct qlb_flows *flows, const struct qlb_flow_key *key)
{
	return find_request(flows, key);
}

__flatten struct qlb_flow *qlb_flow_of_tuple(struct qlb_flows *flows,
					     const struct qlb_tuple *request)
{
	return find_request(flows, &(struct qlb_flow_key){ .tuple = *request });
}

void qlb_key_set_cid(struct qlb_flow_key *key, const struct qlb_service *service, const u8 *cid,
		     u8 len)
{
	memset(key, 0, sizeof(*key));
	key->cid_len = len;
	memcpy(key->cid, cid, len);
	key->variant = service->account->id;
}

static __always_inline struct qlb_flow *unless_expired(struct qlb_flows *flows,
						       struct qlb_flow *flow)
{
	if (unlikely(!qlb_flow_translates(flow)))
		return NULL;
	if (likely(!qlb_claim_has_expired(&flow->translation)))
		return flow;

	qlb_translation_discard(flows, flow);
	return NULL;
}

static __always_inline struct qlb_flow_node *find_reply(struct qlb_flows *flows,
							const struct qlb_tuple *reply)
{
	const struct qlb_flow_key key = { .tuple = *reply, .variant = REPLY_VARIANT };

	return rhashtable_lookup(&flows->table, &key, params);
}

__flatten struct qlb_flow *qlb_flow_of_reply(struct qlb_flows *flows, const struct qlb_tuple *reply)
{
	struct qlb_flow_node *node = find_reply(flows, reply);

	return node ? unless_expired(flows, container_of(node, struct qlb_flow, reply)) : NULL;
}

void qlb_translation_end_by_reply(struct qlb_flows *flows, const struct qlb_tuple *reply,
				  enum qlb_flow_reason reason)
{
	struct qlb_flow_node *node = find_reply(flows, reply);

	if (node)
		qlb_translation_end(flows, container_of(node, struct qlb_flow, reply), reason);
}

/* A client may reach thousands of backends from one port, so each gets its own hash chain. */
static u32 variant_for(const struct qlb_endpoint *server)
{
	const u32 *words = server->addr.all;
	u64 sum = (words[0] | (u64)words[1] << 32) * GOLDEN_RATIO_64 +
		  (words[2] | (u64)words[3] << 32);

	return hash_64((sum ^ sum >> 29) * GOLDEN_RATIO_64 + server->rest, 29) << 3 | 4;
}

static bool leads_to(const struct qlb_flow *flow, const struct qlb_endpoint *server)
{
	return flow && qlb_endpoint_equal(&flow->reply.key.tuple.src, server);
}

__flatten struct qlb_flow *__qlb_flow_to(struct qlb_flows *flows, struct qlb_flow *first,
			       const struct qlb_tuple *request, const struct qlb_endpoint *server)
{
	struct qlb_flow *flow = unless_expired(flows, first);

	if (!leads_to(flow, server)) {
		struct qlb_flow_key key = { .tuple = *request, .variant = variant_for(server) };

		flow = unless_expired(flows, qlb_flow_find(flows, &key));
	}
	return leads_to(flow, server) ? flow : NULL;
}

/* Each CID length in use costs a packet one lookup, so a length is dropped with its last CID. */
static noinline void count_learned(struct qlb_account *account, u8 len, int change)
{
	int count = atomic_add_return(change, &account->learned[len]);

	if (!count) {
		clear_bit(len, &account->learned_lengths);
		/* Another shard may have added a CID, and found the bit still set. */
		smp_mb__after_atomic();
		count = atomic_read(&account->learned[len]);
	}
	if (count && !test_bit(len, &account->learned_lengths))
		set_bit(len, &account->learned_lengths);
}

static void note_if_fullest(struct qlb_flows *flows, struct qlb_account *account,
			    enum qlb_quota quota)
{
	const struct qlb_account *fullest = READ_ONCE(flows->fullest[quota]);

	if (fullest != account &&
	    (!fullest || atomic_read(&account->count[quota]) > atomic_read(&fullest->count[quota])))
		WRITE_ONCE(flows->fullest[quota], account);
}

/* From here to the sweeper, a static function that changes a record needs its shard's lock. */

static int charge(struct qlb_flows *flows, const struct qlb_flow *flow, enum qlb_quota quota,
		  int change)
{
	if (quota >= QLB_PIN_QUOTAS)
		atomic_add(change, &flows->count[quota]);
	else if (quota == QLB_LEARNED_CIDS)
		count_learned(flow->account, flow->request.key.cid_len, change);
	return atomic_add_return(change, &flow->account->count[quota]);
}

static void unlist(struct qlb_flows *flows, const struct qlb_flow *flow, struct qlb_claim *claim)
{
	u32 *length = &flow->account->parts[flow->shard].lengths[claim->quota][claim->standing];
	struct qlb_flow_cursor *cursor;

	list_for_each_entry(cursor, &flows->shards[flow->shard].cursors, node)
		if (cursor->next == &claim->node)
			cursor->next = claim->node.next;
	list_del(&claim->node);
	WRITE_ONCE(*length, *length - 1);
}

/* Moves a claim to the end of a list. The caller has charged @quota; this refunds the old one. */
static void relist(struct qlb_flows *flows, struct qlb_flow *flow, struct qlb_claim *claim,
		   enum qlb_quota quota, enum qlb_standing standing)
{
	struct qlb_account_part *part = &flow->account->parts[flow->shard];
	struct qlb_flow_shard *shard = &flows->shards[flow->shard];

	if (claim->quota != QLB_NO_QUOTA) {
		unlist(flows, flow, claim);
		if (claim->quota != quota)
			charge(flows, flow, claim->quota, -1);
	}
	WRITE_ONCE(claim->quota, quota);
	if (quota == QLB_NO_QUOTA)
		return;

	WRITE_ONCE(claim->standing, standing);
	list_add_tail(&claim->node, &part->lists[quota][standing]);
	WRITE_ONCE(part->lengths[quota][standing], part->lengths[quota][standing] + 1);
	if (unlikely(list_empty(&part->node))) {
		refcount_inc(&flow->account->refs);
		list_add_tail(&part->node, &shard->parts);
		queue_delayed_work(qlb_workqueue, &shard->sweeper, HZ);
	}
}

static void move(struct qlb_flows *flows, struct qlb_flow *flow, struct qlb_claim *claim,
		 enum qlb_quota quota)
{
	if (quota == claim->quota)
		return;

	if (quota != QLB_NO_QUOTA)
		charge(flows, flow, quota, 1);
	relist(flows, flow, claim, quota, claim->standing);
	if (quota >= QLB_PIN_QUOTAS && quota != QLB_NO_QUOTA)
		note_if_fullest(flows, flow->account, quota);
}

static void count_event(const struct qlb_flow *flow, enum qlb_event event)
{
	const struct qlb_service *service = rcu_dereference(flow->account->service);

	if (service)
		qlb_count_event(service, event);
}

static void count_if_expired_cid(const struct qlb_flow *flow)
{
	if (qlb_quota_has_cids(flow->pin.quota) && qlb_claim_has_expired(&flow->pin))
		count_event(flow, QLB_EVENT_CID_TABLE_EXPIRED);
}

static void review_if_counted(struct qlb_flow *flow)
{
	if (unlikely(flow->marks & QLB_MARK_COUNTED))
		qlb_census_review(flow);
}

static void leave_census(struct qlb_flow *flow)
{
	if (unlikely(flow->marks & QLB_MARK_COUNTED))
		qlb_census_leave(flow);
}

static void set_ref(struct qlb_flow *flow, u64 ref)
{
	if (flow->ref != ref)
		leave_census(flow);
	WRITE_ONCE(flow->ref, ref);
}

static noinline void drop_pin(struct qlb_flows *flows, struct qlb_flow *flow,
			      enum qlb_flow_reason reason)
{
	if (qlb_flows_are_logged(flows))
		qlb_journal_pin_end(flows, flow, reason);
	count_if_expired_cid(flow);
	move(flows, flow, &flow->pin, QLB_NO_QUOTA);
	review_if_counted(flow);
}

/* The flow log gets a translation's end only once, even if the record outlasts that. */
static void report_end(struct qlb_flows *flows, struct qlb_flow *flow, enum qlb_flow_reason reason)
{
	if (qlb_flows_are_logged(flows) && !(flow->marks & QLB_MARK_UNREPORTED))
		qlb_journal_translation_end(flows, flow, reason);
	flow->marks |= QLB_MARK_UNREPORTED;
}

static void report_late_start(struct qlb_flows *flows, struct qlb_flow *flow)
{
	if (likely(!(flow->marks & QLB_MARK_UNREPORTED)) ||
	    flow->translation.standing != QLB_PROVEN)
		return;

	flow->marks &= ~QLB_MARK_UNREPORTED;
	if (qlb_flows_are_logged(flows))
		qlb_journal_translation(flows, flow, true);
}

/* Sets the flow's entry, and removes its previous entry from conntrack. */
static void swap_entry(struct qlb_flows *flows, struct qlb_flow *flow, struct nf_conn *ct,
		       enum qlb_quota quota)
{
	struct nf_conn *old = flow->ct;

	if (ct)
		nf_conntrack_get(&ct->ct_general);
	/* Pairs with the address dependency in qlb_flow_entry(). */
	smp_store_release(&flow->ct, ct);
	move(flows, flow, &flow->translation, quota);
	if (old && old != ct)
		nf_ct_kill(old);
	nf_ct_put(old);
}

static void set_entry(struct qlb_flows *flows, struct qlb_flow *flow, struct nf_conn *ct)
{
	swap_entry(flows, flow, ct, ct ? QLB_UDP_ENTRIES + qlb_flow_is_tcp(flow) : QLB_DORMANT);
}

static void drop_translation(struct qlb_flows *flows, struct qlb_flow *flow,
			     enum qlb_flow_reason reason)
{
	if (!flow->translates)
		return;

	report_end(flows, flow, reason);
	WRITE_ONCE(flow->translates, false);
	review_if_counted(flow);
	swap_entry(flows, flow, NULL, QLB_NO_QUOTA);
	rhashtable_remove_fast(&flows->table, &flow->reply.head, params);
}

static void free_pin(struct rcu_head *rcu)
{
	kmem_cache_free(pin_cache, container_of(rcu, struct qlb_flow, rcu));
}

static void free_flow(struct rcu_head *rcu)
{
	kmem_cache_free(flow_cache, container_of(rcu, struct qlb_flow, rcu));
}

/* For a record that has no halves, and is in the hash table no longer. */
static void retire(struct qlb_flow *flow)
{
	flow->gone = true;
	call_rcu(&flow->rcu, flow->size == QLB_PIN_ONLY ? free_pin : free_flow);
}

static noinline void remove_if_empty(struct qlb_flows *flows, struct qlb_flow *flow)
{
	if (flow->gone || flow->translates || flow->pin.quota != QLB_NO_QUOTA)
		return;

	rhashtable_remove_fast(&flows->table, &flow->request.head, params);
	retire(flow);
}

/* A listener can pass to another service. Its translations go with it, but its pins are void. */
static noinline void change_account(struct qlb_flows *flows, struct qlb_flow *flow,
				    struct qlb_account *account)
{
	drop_pin(flows, flow, QLB_FLOW_REASON_REPLACED);
	leave_census(flow);
	if (flow->translates)
		move(flows, flow, &flow->translation, QLB_NO_QUOTA);
	WRITE_ONCE(flow->account, account);
	if (flow->translates)
		set_entry(flows, flow, flow->ct);
}

static void set_account(struct qlb_flows *flows, struct qlb_flow *flow, struct qlb_account *account)
{
	if (unlikely(flow->account != account))
		change_account(flows, flow, account);
}

static struct qlb_flow *alloc_flow(const struct qlb_flow_key *key, struct qlb_account *account,
				   enum qlb_flow_size size, unsigned int shard)
{
	struct qlb_flow *flow = kmem_cache_alloc(size == QLB_PIN_ONLY ? pin_cache : flow_cache,
						 GFP_ATOMIC | __GFP_NOWARN);

	if (!flow)
		return NULL;

	flow->request.key = *key;
	flow->ref = 0;
	flow->pin = (struct qlb_claim){ .quota = QLB_NO_QUOTA };
	flow->notes = (struct qlb_pin_notes){};
	flow->account = account;
	flow->shard = shard;
	flow->size = size;
	flow->marks = 0;
	flow->gone = false;
	flow->translates = false;
	return flow;
}

static noinline __flatten int insert(struct qlb_flows *flows, struct qlb_flow_node *node)
{
	return rhashtable_lookup_insert_fast(&flows->table, &node->head, params);
}

/* Gives a record without halves that is in the table, or an ERR_PTR(). */
static struct qlb_flow *add_flow(struct qlb_flows *flows, const struct qlb_flow_key *key,
				 struct qlb_account *account, enum qlb_flow_size size,
				 unsigned int shard)
{
	struct qlb_flow *flow = alloc_flow(key, account, size, shard);
	int err = flow ? insert(flows, &flow->request) : -ENOMEM;

	if (likely(!err))
		return flow;

	if (flow)
		retire(flow);
	return ERR_PTR(err == -EEXIST ? err : -ENOMEM);
}

static void start_claim(struct qlb_claim *claim, u32 lifetime, bool seeded)
{
	WRITE_ONCE(claim->used, jiffies);
	WRITE_ONCE(claim->since, jiffies);
	WRITE_ONCE(claim->lifetime, lifetime);
	WRITE_ONCE(claim->seeded, seeded);
}

static int set_pin(struct qlb_flows *flows, struct qlb_flow *flow, const struct qlb_new_pin *pin,
		   u32 limit)
{
	if (flow->pin.quota != pin->quota && charge(flows, flow, pin->quota, 1) > limit) {
		charge(flows, flow, pin->quota, -1);
		return -ENOSPC;
	}
	count_if_expired_cid(flow);
	if (qlb_flows_are_logged(flows))
		qlb_journal_pin(flows, flow, pin);
	if (!pin->keeps_notes) {
		data_race(flow->notes = pin->notes); /* a packet's note may be lost */
		flow->marks &= ~(QLB_MARK_MIDSTREAM | QLB_MARK_AIMED);
		flow->marks |= pin->midstream * QLB_MARK_MIDSTREAM | pin->aimed * QLB_MARK_AIMED;
	}
	set_ref(flow, pin->ref);
	start_claim(&flow->pin, pin->lifetime, pin->seeded);
	relist(flows, flow, &flow->pin, pin->quota, pin->standing);
	/* Pairs with qlb_look_up(). */
	smp_store_release(&flow->pin.version, flow->pin.version + 1);
	if (pin->standing == QLB_PROVEN || flow->marks & QLB_MARK_COUNTED)
		qlb_census_review(flow);
	return 0;
}

/* Where conntrack translates, a tuple's pin is nearly always followed by a translation. */
static enum qlb_flow_size size_for_pin(const struct qlb_service *service,
				       const struct qlb_flow_key *key)
{
	return !key->variant &&
	       qlb_mode_uses_conntrack(service->set.mode, key->tuple.dst.protocol) ?
	       QLB_WHOLE : QLB_PIN_ONLY;
}

__flatten int qlb_flow_set_pin(const struct qlb_service *service, struct qlb_lookup *at,
		     const struct qlb_new_pin *pin, u32 limit)
{
	unsigned int shard = at->flow ? at->flow->shard : local_shard();
	struct qlb_flows *flows = service->flows;
	struct qlb_flow *flow = at->flow;
	int err;

	spin_lock_bh(&flows->shards[shard].lock);
	if (flow && (flow->gone ? pin->keeps_notes : flow->pin.version != at->version))
		flow = ERR_PTR(-EEXIST);
	else if (!flow || flow->gone)
		flow = add_flow(flows, &at->key, service->account, size_for_pin(service, &at->key),
				shard);

	err = PTR_ERR_OR_ZERO(flow);
	if (!err) {
		set_account(flows, flow, service->account);
		err = set_pin(flows, flow, pin, limit);
		if (err)
			remove_if_empty(flows, flow);
		else
			at->flow = flow;
	}
	spin_unlock_bh(&flows->shards[shard].lock);
	return err;
}

void qlb_flow_unpin(struct qlb_flows *flows, struct qlb_flow *flow)
{
	spin_lock_bh(&flows->shards[flow->shard].lock);
	drop_pin(flows, flow, QLB_FLOW_REASON_REPLACED);
	remove_if_empty(flows, flow);
	spin_unlock_bh(&flows->shards[flow->shard].lock);
}

/*
 * Packets read a record's reply key without a lock, so that key is written only once. If a record
 * has already had a translation, or is too small for any, a new record takes over its pin.
 */
static noinline struct qlb_flow *replace_flow(struct qlb_flows *flows, struct qlb_flow *old)
{
	struct qlb_flow *flow = alloc_flow(&old->request.key, old->account, QLB_WHOLE, old->shard);

	if (!flow)
		return ERR_PTR(-ENOMEM);

	/* The new record is counted in the old one's place. */
	flow->ref = old->ref;
	flow->marks = old->marks & ~QLB_MARK_UNREPORTED;
	old->marks &= ~QLB_MARK_COUNTED;
	flow->notes = data_race(old->notes); /* a packet's note may be lost */
	flow->pin = data_race(old->pin); /* and so may a renewal */
	flow->pin.quota = QLB_NO_QUOTA;
	move(flows, flow, &flow->pin, old->pin.quota);
	rhashtable_replace_fast(&flows->table, &old->request.head, &flow->request.head, params);

	move(flows, old, &old->pin, QLB_NO_QUOTA);
	drop_translation(flows, old, QLB_FLOW_REASON_REPLACED);
	retire(old);
	return flow;
}

static int add_translation(struct qlb_flows *flows, struct qlb_flow *flow,
			   const struct qlb_new_translation *new)
{
	bool seeded = flow->pin.quota != QLB_NO_QUOTA && READ_ONCE(flow->pin.seeded);
	int err;

	flow->size = QLB_WHOLE_AND_USED;
	flow->reply.key = (struct qlb_flow_key){ .tuple = new->reply, .variant = REPLY_VARIANT };
	flow->translation = (struct qlb_claim){ .quota = QLB_NO_QUOTA, .standing = new->standing };
	start_claim(&flow->translation,
		    max(new->lifetime, seeded ? READ_ONCE(flow->pin.lifetime) : 0),
		    new->seeded || seeded);
	flow->ct = NULL;
	flow->origin = new->origin;
	flow->link = new->link;
	flow->checked = 0;
	flow->request.source_stamp = 0;
	flow->reply.source_stamp = 0;
	flow->closed = false;
	flow->rebinding = false;
	flow->guessed = new->guessed;
	err = insert(flows, &flow->reply);
	if (err)
		return err == -EEXIST ? err : -ENOMEM;

	set_entry(flows, flow, new->ct);
	/* Pairs with qlb_flow_translates(). */
	smp_store_release(&flow->translates, true);
	/*
	 * The flow of a search's copy, or an assumed flow, has no ref and seldom lasts. It is
	 * logged only once it is proven.
	 */
	if (unlikely(!new->ref) && new->standing != QLB_PROVEN)
		flow->marks |= QLB_MARK_UNREPORTED;
	else if (qlb_flows_are_logged(flows) && new->former_client)
		qlb_journal_rebinding(flows, flow, new->former_client);
	else if (qlb_flows_are_logged(flows))
		qlb_journal_translation(flows, flow, false);
	return 0;
}

/* Unless a pin says otherwise, ICMP errors go to the backend that the tuple last began to use. */
static void note_backend(struct qlb_flow *flow, u64 ref)
{
	if (ref && flow->pin.quota == QLB_NO_QUOTA)
		set_ref(flow, ref);
}

static struct qlb_flow *translate(struct qlb_flows *flows, const struct qlb_flow_key *key,
				  struct qlb_flow *old, const struct qlb_new_translation *new)
{
	unsigned int shard = old ? old->shard : local_shard();
	struct qlb_flow *flow = old;
	int err;

	spin_lock_bh(&flows->shards[shard].lock);
	if (!old || old->gone)
		flow = add_flow(flows, key, new->account, QLB_WHOLE, shard);
	else if (old->translates && !qlb_claim_has_expired(&old->translation) &&
		 (leads_to(old, &new->reply.src) || !qlb_flow_is_tcp(old)))
		flow = ERR_PTR(-EEXIST);
	else if (old->size != QLB_WHOLE)
		flow = replace_flow(flows, old);

	if (!IS_ERR(flow)) {
		set_account(flows, flow, new->account);
		note_backend(flow, new->ref);
		err = add_translation(flows, flow, new);
		if (err) {
			remove_if_empty(flows, flow);
			flow = ERR_PTR(err);
		}
	}
	spin_unlock_bh(&flows->shards[shard].lock);
	return flow;
}

__flatten struct qlb_flow *qlb_flow_translate(struct qlb_flows *flows,
					      const struct qlb_new_translation *new)
{
	struct qlb_flow_key key = { .tuple = new->request };
	struct qlb_flow *first, *flow;
	int tries = 2;

	/* A second try is for when another CPU has made the tuple's first record meanwhile. */
	do {
		key.variant = 0;
		first = qlb_flow_find(flows, &key);
		flow = first;
		if (unless_expired(flows, first) && !qlb_flow_is_tcp(first) &&
		    !leads_to(first, &new->reply.src)) {
			spin_lock_bh(&flows->shards[first->shard].lock);
			note_backend(first, new->ref);
			spin_unlock_bh(&flows->shards[first->shard].lock);

			key.variant = variant_for(&new->reply.src);
			flow = qlb_flow_find(flows, &key);
		}
		flow = translate(flows, &key, flow, new);
	} while (flow == ERR_PTR(-EEXIST) && --tries);
	return flow;
}

noinline void qlb_translation_end(struct qlb_flows *flows, struct qlb_flow *flow,
				  enum qlb_flow_reason reason)
{
	spin_lock_bh(&flows->shards[flow->shard].lock);
	drop_translation(flows, flow, reason);
	remove_if_empty(flows, flow);
	spin_unlock_bh(&flows->shards[flow->shard].lock);
}

bool qlb_flow_set_entry(const struct qlb_service *service, struct qlb_flow *flow,
			struct nf_conn *ct)
{
	struct qlb_flows *flows = service->flows;
	bool translates;

	spin_lock_bh(&flows->shards[flow->shard].lock);
	translates = flow->translates;
	if (translates) {
		set_account(flows, flow, service->account);
		set_entry(flows, flow, ct);
		report_late_start(flows, flow);
	}
	spin_unlock_bh(&flows->shards[flow->shard].lock);
	return translates;
}

void qlb_flow_set_standing(struct qlb_flows *flows, struct qlb_flow *flow,
			   enum qlb_standing standing)
{
	struct qlb_claim *claim = &flow->translation;

	spin_lock_bh(&flows->shards[flow->shard].lock);
	if (flow->translates && claim->standing != standing) {
		WRITE_ONCE(claim->since, jiffies);
		relist(flows, flow, claim, claim->quota, standing);
		report_late_start(flows, flow);
		if (standing == QLB_PROVEN)
			qlb_census_review(flow);
	}
	spin_unlock_bh(&flows->shards[flow->shard].lock);
}

static struct qlb_flow *flow_at(const struct list_head *node, enum qlb_quota quota)
{
	return quota < QLB_PIN_QUOTAS ? container_of(node, struct qlb_flow, pin.node) :
					container_of(node, struct qlb_flow, translation.node);
}

static const struct qlb_claim *claim_in(const struct qlb_flow *flow, enum qlb_quota quota)
{
	return quota < QLB_PIN_QUOTAS ? &flow->pin : &flow->translation;
}

static bool has_entries(enum qlb_quota quota)
{
	return quota == QLB_UDP_ENTRIES || quota == QLB_TCP_ENTRIES;
}

/* TCP cannot go on from another source, so it counts as idle only once its entry is lost too. */
static bool may_give_way(const struct qlb_flow *flow, const struct qlb_claim *proven,
			 const struct qlb_eviction *rule)
{
	if (qlb_flow_is_tcp(flow))
		return READ_ONCE(proven->quota) == QLB_DORMANT &&
		       qlb_claim_idle(proven) >= max(rule->idle, QLB_TCP_IDLE_MAX);
	return qlb_claim_idle(proven) >= rule->idle ||
	       (rule->any_untranslated && qlb_flow_keeps_source(flow));
}

/* For a quota of conntrack entries, the caller must hold the shard's lock. */
u64 qlb_flow_worth(const struct qlb_flow *flow, const struct qlb_eviction *rule)
{
	const struct qlb_claim *claim = claim_in(flow, rule->quota);
	u64 rank = qlb_claim_standing(claim);

	if (qlb_claim_has_expired(claim) ||
	    (has_entries(rule->quota) && qlb_entry_is_dead(flow->ct)))
		return 0;
	if (rank >= rule->spared && !(rank == QLB_PROVEN && may_give_way(flow, claim, rule)))
		return QLB_MUST_STAY;

	/*
	 * A translated source keeps its entry longest, since the host's own NAT could give away the
	 * port of a flow that has no entry.
	 */
	if (rank == QLB_PROVEN && has_entries(rule->quota) && !qlb_flow_keeps_source(flow))
		rank++;
	return (rank + 1) << 32 | (U32_MAX - qlb_claim_idle(claim));
}

struct victim {
	struct qlb_flow *flow;
	u64 worth;
};

/*
 * Looks for a victim among the first @count claims of a list. After looking at several, it rotates
 * the list so that the next sample sees others.
 */
static void sample(struct qlb_flow_shard *shard, struct list_head *list, unsigned int count,
		   const struct qlb_eviction *rule, struct victim *victim)
{
	struct qlb_flow_cursor *cursor;
	struct list_head *node;
	unsigned int seen = 0;
	bool walked = false;
	u64 worth;

	spin_lock_bh(&shard->lock);
	for (node = list->next; node != list && seen < count; node = node->next, seen++) {
		worth = qlb_flow_worth(flow_at(node, rule->quota), rule);
		if (worth < victim->worth)
			*victim = (struct victim){ flow_at(node, rule->quota), worth };
		list_for_each_entry(cursor, &shard->cursors, node)
			walked |= cursor->next == node;
	}
	/* Rotating would make a walk whose cursor is among these claims skip all the rest. */
	if (seen > 1 && node != list && victim->worth && !walked)
		list_rotate_to_front(node, list);
	spin_unlock_bh(&shard->lock);
}

static struct victim find_victim(struct qlb_flows *flows, struct qlb_account *account,
				 const struct qlb_eviction *rule)
{
	unsigned int standing, i, shard, length, shards, count;
	struct victim victim = { NULL, QLB_MUST_STAY };
	bool open;

	for (standing = 0; !victim.flow && standing < QLB_STANDINGS; standing++) {
		/* In a spared standing only an expired claim can go, so one look will do. */
		open = standing < rule->spared ||
		       (standing == QLB_PROVEN && rule->idle != QLB_NEVER_IDLE);
		shards = open ? shard_count() : 1;
		count = open && standing == QLB_PROVEN ? SAMPLE_SIZE : 1;

		for (i = 0, length = 0; i < shards && length < LONG_LIST; i++) {
			shard = (local_shard() + i) % shard_count();
			length = READ_ONCE(account->parts[shard].lengths[rule->quota][standing]);
			if (length)
				sample(&flows->shards[shard],
				       &account->parts[shard].lists[rule->quota][standing], count,
				       rule, &victim);
		}
	}
	return victim;
}

bool qlb_flows_can_evict(struct qlb_flows *flows, struct qlb_account *account,
			 const struct qlb_eviction *rule)
{
	return find_victim(flows, account, rule).flow;
}

static void note_forgotten(struct qlb_flows *flows, const struct qlb_flow *flow)
{
	unsigned long until = jiffies +
			      min(READ_ONCE(flow->translation.lifetime), QLB_TCP_IDLE_MAX);

	if (qlb_flow_keeps_source(flow) && !qlb_flow_is_direct(flow) &&
	    time_after(until, READ_ONCE(flows->forgot_until)))
		WRITE_ONCE(flows->forgot_until, until + HZ);
}

static void evict(struct qlb_flows *flows, struct qlb_flow *flow, enum qlb_quota quota, bool alive)
{
	if (quota < QLB_PIN_QUOTAS) {
		if (alive)
			count_event(flow, QLB_EVENT_PIN_EVICTED);
		drop_pin(flows, flow, QLB_FLOW_REASON_EVICTED);
	} else if (has_entries(quota)) {
		if (alive && !READ_ONCE(flow->closed))
			count_event(flow, QLB_EVENT_FLOW_EVICTED);
		set_entry(flows, flow, NULL);
	} else {
		if (alive)
			note_forgotten(flows, flow);
		drop_translation(flows, flow, QLB_FLOW_REASON_EVICTED);
	}
	remove_if_empty(flows, flow);
}

bool qlb_flows_evict(struct qlb_flows *flows, struct qlb_account *account,
		     const struct qlb_eviction *rule)
{
	struct qlb_flow *flow;
	u64 worth = QLB_MUST_STAY;
	int tries;

	/* Another CPU may take the same victim, or its client may speak. */
	for (tries = 0; tries < 3 && worth == QLB_MUST_STAY; tries++) {
		flow = find_victim(flows, account, rule).flow;
		if (!flow)
			return false;

		spin_lock_bh(&flows->shards[flow->shard].lock);
		if (claim_in(flow, rule->quota)->quota == rule->quota)
			worth = qlb_flow_worth(flow, rule);
		if (worth != QLB_MUST_STAY)
			evict(flows, flow, rule->quota, worth);
		spin_unlock_bh(&flows->shards[flow->shard].lock);
	}
	return worth != QLB_MUST_STAY;
}

static void end_cursor(struct qlb_flow_cursor *cursor)
{
	list_del(&cursor->node);
	cursor->next = NULL;
}

/*
 * Calls @fn for each claim in one of a part's lists, which are numbered by quota and then by
 * standing. It may sleep. It visits no more claims than the list had at the start, so a flood
 * cannot keep it going.
 */
static int walk_list(struct qlb_flow_shard *shard, struct qlb_account_part *part,
		     unsigned int number, struct qlb_flow_cursor *cursor, qlb_flow_fn *fn,
		     void *data)
{
	unsigned int quota = number / QLB_STANDINGS, standing = number % QLB_STANDINGS, batch;
	struct list_head *list = &part->lists[quota][standing], *node;
	bool more = cursor->next || READ_ONCE(part->lengths[quota][standing]);
	int err = 0;

	while (more && !err) {
		rcu_read_lock();
		spin_lock_bh(&shard->lock);
		if (!cursor->next) {
			cursor->next = list->next;
			cursor->left = part->lengths[quota][standing];
			list_add(&cursor->node, &shard->cursors);
		}
		for (batch = 0; batch < WALK_BATCH && cursor->left && cursor->next != list;
		     batch++) {
			node = cursor->next;
			cursor->next = node->next;
			err = fn(flow_at(node, quota), data);
			if (err) {
				cursor->next = node;
				break;
			}
			cursor->left--;
		}
		more = cursor->left && cursor->next != list;
		if (!more)
			end_cursor(cursor);
		spin_unlock_bh(&shard->lock);
		rcu_read_unlock();
		cond_resched();
	}
	return err;
}

int qlb_claims_walk(struct qlb_flows *flows, struct qlb_account *account, struct qlb_pin_walk *walk,
		    qlb_flow_fn *on_pin, qlb_flow_fn *on_translation, void *data)
{
	unsigned int shard, list;
	qlb_flow_fn *fn;
	int err;

	for (; walk->list < shard_count() * LISTS_PER_PART; walk->list++) {
		shard = walk->list / LISTS_PER_PART;
		list = walk->list % LISTS_PER_PART;
		fn = list < PIN_LISTS_PER_PART ? on_pin : on_translation;
		err = fn ? walk_list(&flows->shards[shard], &account->parts[shard], list,
				     &walk->cursor, fn, data) : 0;
		if (err)
			return err;
	}
	return 0;
}

void qlb_claims_walk_end(struct qlb_flows *flows, struct qlb_pin_walk *walk)
{
	struct qlb_flow_shard *shard;

	if (!READ_ONCE(walk->cursor.next))
		return;

	shard = &flows->shards[walk->list / LISTS_PER_PART];
	spin_lock_bh(&shard->lock);
	end_cursor(&walk->cursor);
	spin_unlock_bh(&shard->lock);
}

int qlb_pins_walk(const struct qlb_service *service, struct qlb_pin_walk *walk, qlb_flow_fn *fn,
		  void *data)
{
	return qlb_claims_walk(service->flows, service->account, walk, fn, NULL, data);
}

void qlb_pins_walk_end(const struct qlb_service *service, struct qlb_pin_walk *walk)
{
	qlb_claims_walk_end(service->flows, walk);
}

/*
 * Each shard has a "sweeper", a work item that frees what has expired. Expiry can thus use as many
 * CPUs as made the flows.
 */
struct sweep {
	struct qlb_flows *flows;
	bool reconfigured;
	bool ending;		/* the table is being freed */
	unsigned int kept;
	unsigned int entries_kept, entries_removed;
};

/*
 * The sweeper keeps the backends' connection counts up to date. No packet marks a flow's falling
 * silent, and the packet path should not pay for noticing that it speaks again.
 */
static __always_inline void review_in_sweep(struct qlb_flow *flow, const struct qlb_claim *claim)
{
	const struct qlb_service *service =
		claim->standing == QLB_PROVEN ? rcu_dereference(flow->account->service) : NULL;

	if ((service && service->set.placement) || flow->marks & QLB_MARK_COUNTED)
		qlb_census_review(flow);
}

static int sweep_pin(struct qlb_flow *flow, void *data)
{
	/* This is read under the lock, so it is no older than the version that made the pin. */
	const struct qlb_service *service = rcu_dereference(flow->account->service);
	struct sweep *sweep = data;

	if (!sweep->ending && service && qlb_pin_backend(service, flow)) {
		sweep->kept++;
		review_in_sweep(flow, &flow->pin);
	} else {
		drop_pin(sweep->flows, flow, QLB_FLOW_REASON_IDLE);
		remove_if_empty(sweep->flows, flow);
	}
	return 0;
}

/*
 * Whether the configuration still has the entry's backend. A QUIC entry must also be in that
 * backend's zone; all of TCP shares one zone.
 */
static bool review_entry(struct qlb_flows *flows, struct qlb_flow *flow)
{
	const struct qlb_config *config = rcu_dereference(*flows->config);
	const struct qlb_service *service;
	const struct qlb_backend *backend = qlb_flow_backend(config, flow, &service);

	if (!backend) {
		report_end(flows, flow, QLB_FLOW_REASON_BACKEND_GONE);
		return false;
	}
	set_account(flows, flow, service->account);
	return qlb_flow_is_tcp(flow) ||
	       nf_ct_zone(flow->ct)->id == qlb_backend_zone(config, backend);
}

static int sweep_translation(struct qlb_flow *flow, void *data)
{
	struct sweep *sweep = data;
	bool had_entry = flow->ct;

	if (sweep->ending || qlb_claim_has_expired(&flow->translation)) {
		drop_translation(sweep->flows, flow, QLB_FLOW_REASON_IDLE);
		remove_if_empty(sweep->flows, flow);
	} else {
		if (had_entry && (qlb_entry_is_dead(flow->ct) ||
				  (sweep->reconfigured && !review_entry(sweep->flows, flow))))
			set_entry(sweep->flows, flow, NULL);
		sweep->kept++;
		review_in_sweep(flow, &flow->translation);
	}
	sweep->entries_kept += !!flow->ct;
	sweep->entries_removed += had_entry && !flow->ct;
	return 0;
}

/* Under the lock. If the part has no claims, its shard lets go of it. */
static bool leave_if_empty(struct qlb_flow_shard *shard, struct qlb_account_part *part)
{
	unsigned int quota;

	if (memchr_inv(part->lengths, 0, sizeof(part->lengths)))
		return false;

	/* The account's last part to leave thus clears it from flows->fullest. */
	for (quota = QLB_PIN_QUOTAS; quota < QLB_QUOTAS; quota++)
		cmpxchg(&shard->flows->fullest[quota], part->account, NULL);
	list_del_init(&part->node);
	return true;
}

/* Tells whether any claims are left. */
static bool sweep_shard(struct qlb_flow_shard *shard, struct sweep *sweep)
{
	struct qlb_account_part *part;
	struct qlb_flow_cursor cursor = {};
	struct list_head *node;
	unsigned int list, quota;
	bool left;

	/* Only this function takes parts off the list, so its place there stays valid. */
	spin_lock_bh(&shard->lock);
	for (node = shard->parts.next; node != &shard->parts;) {
		part = list_entry(node, struct qlb_account_part, node);
		spin_unlock_bh(&shard->lock);

		for (list = 0; list < LISTS_PER_PART; list++)
			walk_list(shard, part, list, &cursor,
				  list < PIN_LISTS_PER_PART ? sweep_pin : sweep_translation, sweep);

		rcu_read_lock();
		spin_lock_bh(&shard->lock);
		node = node->next;
		if (leave_if_empty(shard, part))
			qlb_account_put(part->account);
		else
			for (quota = QLB_PIN_QUOTAS; quota < QLB_QUOTAS; quota++)
				note_if_fullest(shard->flows, part->account, quota);
		rcu_read_unlock();
	}
	left = !list_empty(&shard->parts);
	spin_unlock_bh(&shard->lock);
	return left;
}

static void sweep_and_rest(struct work_struct *work)
{
	struct qlb_flow_shard *shard = container_of(work, struct qlb_flow_shard, sweeper.work);
	struct sweep sweep = { shard->flows, xchg(&shard->reconfigured, false) };

	if (sweep_shard(shard, &sweep))
		queue_delayed_work(qlb_workqueue, &shard->sweeper,
				   HZ + (unsigned long)sweep.kept * HZ / KEPT_PER_SECOND);
	trace_qlb_sweep(sweep.entries_kept, sweep.entries_removed);
}

void qlb_flows_reconfigured(struct qlb_flows *flows)
{
	unsigned int i;

	for (i = 0; i < shard_count(); i++) {
		WRITE_ONCE(flows->shards[i].reconfigured, true);
		mod_delayed_work(qlb_workqueue, &flows->shards[i].sweeper, 0);
	}
}

struct qlb_account *qlb_account_new(void)
{
	struct qlb_account *account = kvzalloc(struct_size(account, parts, shard_count()),
					       GFP_KERNEL);
	struct qlb_account_part *part;
	static atomic_t last_id;
	unsigned int list;

	if (!account)
		return NULL;

	refcount_set(&account->refs, 1);
	account->id = atomic_inc_return(&last_id) << 1 | 1;
	for (part = account->parts; part < account->parts + shard_count(); part++) {
		part->account = account;
		INIT_LIST_HEAD(&part->node);
		for (list = 0; list < LISTS_PER_PART; list++)
			INIT_LIST_HEAD(&part->lists[list / QLB_STANDINGS][list % QLB_STANDINGS]);
	}
	return account;
}

void qlb_account_put(struct qlb_account *account)
{
	if (account && refcount_dec_and_test(&account->refs))
		kvfree_rcu(account, rcu);
}

struct qlb_flows *qlb_flows_new(struct qlb_config __rcu **config)
{
	struct qlb_flows *flows = kvzalloc(struct_size(flows, shards, shard_count()), GFP_KERNEL);
	struct qlb_flow_shard *shard;

	if (!flows)
		return NULL;

	flows->unowned = qlb_account_new();
	if (!flows->unowned || rhashtable_init(&flows->table, &params)) {
		qlb_account_put(flows->unowned);
		kvfree(flows);
		return NULL;
	}
	flows->config = config;
	flows->forgot_until = jiffies;
	for (shard = flows->shards; shard < flows->shards + shard_count(); shard++) {
		spin_lock_init(&shard->lock);
		INIT_LIST_HEAD(&shard->parts);
		INIT_LIST_HEAD(&shard->cursors);
		INIT_DELAYED_WORK(&shard->sweeper, sweep_and_rest);
		shard->flows = flows;
	}
	return flows;
}

void qlb_flows_free(struct qlb_flows *flows)
{
	struct sweep sweep = { flows, .ending = true };
	unsigned int i;

	if (!flows)
		return;

	for (i = 0; i < shard_count(); i++) {
		cancel_delayed_work_sync(&flows->shards[i].sweeper);
		sweep_shard(&flows->shards[i], &sweep);
	}
	rhashtable_destroy(&flows->table);
	qlb_account_put(flows->unowned);
	kvfree(flows);
}

int qlb_flows_init(void)
{
	get_random_bytes(hash_secret, sizeof(hash_secret));
	pin_cache = kmem_cache_create("qlb_pin", offsetof(struct qlb_flow, reply),
				      __alignof__(struct qlb_flow), 0, NULL);
	flow_cache = KMEM_CACHE(qlb_flow, SLAB_HWCACHE_ALIGN);
	if (pin_cache && flow_cache)
		return 0;

	qlb_flows_exit();
	return -ENOMEM;
}

void qlb_flows_exit(void)
{
	/* Records go back to their caches by way of RCU. */
	rcu_barrier();
	kmem_cache_destroy(pin_cache);
	kmem_cache_destroy(flow_cache);
}
