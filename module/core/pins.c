// SPDX-License-Identifier: GPL-2.0-only
/* The table of a service's pins, within its quotas. A background reaper frees the dead ones. */

#include <linux/once.h>
#include <linux/rhashtable.h>

#include "namespace.h"
#include "pins.h"
#include "sample.h"

/* The reaper's pause grows with its work: a second, and another for this many pins. */
#define PINS_PER_SECOND	65536
#define REAP_BATCH		1024

const char *const qlb_pin_kind_names[] = {
	[QLB_HANDSHAKE_PIN]	= "handshake-pins",
	[QLB_HELD_PIN]		= "held-pins",
	[QLB_TCP_PIN]		= "tcp-pins",
	[QLB_PUBLISHED_CID]	= "published-cids",
	[QLB_LEARNED_CID]	= "learned-cids",
};

/* By words, which is several times quicker than the default, memcmp(). Zero if they are equal. */
static int compare_keys(struct rhashtable_compare_arg *arg, const void *object)
{
	const union qlb_pin_key *a = arg->key, *b = &((const struct qlb_pin *)object)->key;

	return !qlb_endpoint_equal(&a->tuple.src, &b->tuple.src) ||
	       !qlb_endpoint_equal(&a->tuple.dst, &b->tuple.dst) || a->cid_hash != b->cid_hash;
}

static u32 hash_secret[sizeof(union qlb_pin_key) / sizeof(u32) + 1] __read_mostly;

/*
 * NH, the universal hash of UMAC: without the secret, nobody can choose keys that collide.
 * It takes a quarter of the instructions of the default, jhash2().
 */
static __always_inline u32 hash_key(const void *key, u32 len, u32 seed)
{
	const u32 *words = key, *secret = hash_secret;
	u64 sum = (u64)(words[10] + secret[10]) * (seed + secret[11]);

	static_assert(ARRAY_SIZE(hash_secret) == 12);
	sum += (u64)(words[0] + secret[0]) * (words[1] + secret[1]);
	sum += (u64)(words[2] + secret[2]) * (words[3] + secret[3]);
	sum += (u64)(words[4] + secret[4]) * (words[5] + secret[5]);
	sum += (u64)(words[6] + secret[6]) * (words[7] + secret[7]);
	sum += (u64)(words[8] + secret[8]) * (words[9] + secret[9]);
	return hash_64(sum ^ sum >> 29, 32);
}

static const struct rhashtable_params params = {
	.head_offset		= offsetof(struct qlb_pin, node),
	.key_offset		= offsetof(struct qlb_pin, key),
	.key_len		= sizeof(union qlb_pin_key),
	.hashfn			= hash_key,
	.obj_cmpfn		= compare_keys,
	.nelem_hint		= 192,
	.min_size		= 256,
	.automatic_shrinking	= true,
};

bool qlb_pin_is_cid(enum qlb_pin_kind kind)
{
	return kind == QLB_PUBLISHED_CID || kind == QLB_LEARNED_CID;
}

void qlb_pin_key_set_cid(union qlb_pin_key *key, const u8 *cid, u8 len)
{
	memset(key, 0, sizeof(*key));
	key->cid_len = len;
	memcpy(key->cid, cid, len);
}

u32 qlb_pin_limit(const struct qlb_service *service, enum qlb_pin_kind kind)
{
	return qlb_pin_is_cid(kind) ? service->set.cid_limit : service->set.pin_limit;
}

struct qlb_pin *qlb_pin_find(const struct qlb_service *service, const union qlb_pin_key *key)
{
	return rhashtable_lookup(&service->pins->table, key, params);
}

static bool has_expired(const struct qlb_pin *pin)
{
	return time_after_eq(jiffies, READ_ONCE(pin->expires));
}

const struct qlb_backend *qlb_pin_backend(const struct qlb_service *service,
					    const struct qlb_pin *pin)
{
	if (!pin || has_expired(pin))
		return NULL;
	if (unlikely(qlb_pin_is_cid(pin->kind)) &&
	    (pin->kind == QLB_LEARNED_CID ? !service->set.learn :
					    pin->key.cid_len != service->set.cid_length))
		return NULL;
	return qlb_backend_by_ref(service, pin->ref);
}

void qlb_pin_renew(struct qlb_pin *pin, unsigned long lifetime)
{
	unsigned long expires = jiffies + lifetime;

	if (READ_ONCE(pin->expires) != expires)
		WRITE_ONCE(pin->expires, expires);
}

void qlb_pin_init(struct qlb_pin *pin, const union qlb_pin_key *key, enum qlb_pin_kind kind,
		  const struct qlb_backend *backend, unsigned long lifetime)
{
	*pin = (struct qlb_pin){
		.key = *key,
		.kind = kind,
		.standing = QLB_PROVEN,
		.ref = backend->ref,
		.expires = jiffies + lifetime,
	};
	if (kind == QLB_PUBLISHED_CID)
		pin->ttl = lifetime;
}

struct qlb_pin *qlb_pin_new(const union qlb_pin_key *key, enum qlb_pin_kind kind,
			    const struct qlb_backend *backend, unsigned long lifetime, gfp_t gfp)
{
	struct qlb_pin *pin = kmalloc(sizeof(*pin), gfp);

	if (pin)
		qlb_pin_init(pin, key, kind, backend, lifetime);
	return pin;
}

static void count_evictable(struct qlb_pins *pins, const struct qlb_pin *pin, int change)
{
	if (pin->standing < QLB_PROVEN)
		atomic_add(change, &pins->evictable[pin->kind][pin->standing]);
}

static void retire(const struct qlb_service *service, struct qlb_pin *pin)
{
	if (qlb_pin_is_cid(pin->kind) && has_expired(pin))
		qlb_count_event(service, QLB_EVENT_CID_TABLE_EXPIRED);
	count_evictable(service->pins, pin, -1);
	atomic_dec(&service->pins->count[pin->kind]);
	kfree_rcu(pin, rcu);
}

static bool has_room(const struct qlb_service *service, enum qlb_pin_kind kind, int count,
		     const struct qlb_pin *old)
{
	return count < qlb_pin_limit(service, kind) || (old && old->kind == kind);
}

bool qlb_pin_would_fit(const struct qlb_service *service, enum qlb_pin_kind kind,
		       const struct qlb_pin *old)
{
	const struct qlb_pins *pins = service->pins;

	return has_room(service, kind, atomic_read(&pins->count[kind]), old) ||
	       atomic_read(&pins->evictable[kind][QLB_STRAY]) > 0 ||
	       atomic_read(&pins->evictable[kind][QLB_OPENING]) > 0;
}

/*
 * Puts @pin in the place of @old, which is what qlb_pin_find() gave for its
 * key. -EEXIST means that someone else came first. A failure leaves @pin to the caller.
 */
int qlb_pin_insert(const struct qlb_service *service, struct qlb_pin *pin,
		     struct qlb_pin *old)
{
	struct qlb_pins *pins = service->pins;
	atomic_t *count = &pins->count[pin->kind];
	int err;

	if (!has_room(service, pin->kind, atomic_fetch_inc(count), old))
		err = -ENOSPC;
	else if (!old)
		err = rhashtable_lookup_insert_fast(&pins->table, &pin->node, params);
	else if (rhashtable_replace_fast(&pins->table, &old->node, &pin->node, params))
		err = -EEXIST;
	else
		err = 0;

	if (err) {
		atomic_dec(count);
		return err;
	}
	count_evictable(pins, pin, 1);
	if (pin->kind == QLB_LEARNED_CID &&
	    !(atomic_read(&pins->learned_lengths) & BIT(pin->key.cid_len)))
		atomic_or(BIT(pin->key.cid_len), &pins->learned_lengths);
	if (old)
		retire(service, old);
	if (!delayed_work_pending(&pins->reaper))
		queue_delayed_work(qlb_workqueue, &pins->reaper, HZ);
	return 0;
}

/* The lowest standing goes first, and then what is nearest to expiring. */
static u64 worth_to(const struct rhash_head *node, const void *data)
{
	const struct qlb_pin *pin = container_of(node, struct qlb_pin, node), *newcomer = data;

	if (pin->kind != newcomer->kind || pin->standing >= newcomer->standing)
		return QLB_SAMPLE_KEEP;
	return (u64)pin->standing << 32 | max_t(s32, READ_ONCE(pin->expires) - jiffies, 0);
}

static bool evict_for(const struct qlb_service *service, const struct qlb_pin *newcomer)
{
	const atomic_t *evictable = service->pins->evictable[newcomer->kind];
	struct rhash_head *victim;
	int standing, candidates = 0;

	for (standing = 0; standing < newcomer->standing; standing++)
		candidates += atomic_read(&evictable[standing]);
	if (candidates <= 0)
		return false;

	victim = qlb_sample_least(&service->pins->table, worth_to, newcomer);
	if (!victim || !qlb_pin_remove(service, container_of(victim, struct qlb_pin, node)))
		return false;

	qlb_count_event(service, QLB_EVENT_PIN_EVICTED);
	return true;
}

/* Inserts a copy of @model, from the packet path. */
int qlb_pin_add(const struct qlb_service *service, const struct qlb_pin *model, struct qlb_pin *old)
{
	struct qlb_pin *pin;
	int err;

	/* A flood at a full table should neither allocate nor write. */
	if (!has_room(service, model->kind, atomic_read(&service->pins->count[model->kind]), old) &&
	    !evict_for(service, model))
		return -ENOSPC;

	pin = kmalloc(sizeof(*pin), GFP_ATOMIC | __GFP_NOWARN);
	if (!pin)
		return -ENOMEM;

	*pin = *model;
	err = qlb_pin_insert(service, pin, old);
	if (err)
		kfree(pin);
	return err;
}

bool qlb_pin_remove(const struct qlb_service *service, struct qlb_pin *pin)
{
	if (rhashtable_remove_fast(&service->pins->table, &pin->node, params))
		return false;

	retire(service, pin);
	return true;
}

static void reap_if_dead(struct qlb_pins *pins, struct qlb_pin *pin)
{
	const struct qlb_service *service = rcu_dereference(pins->service);

	/*
	 * A commit may have come in between, and a packet may have pinned a backend that
	 * only the new version has. So a pin is dead only if the version is still current.
	 */
	if (service && !qlb_pin_backend(service, pin) &&
	    service == rcu_access_pointer(pins->service))
		qlb_pin_remove(service, pin);
}

static void reap(struct work_struct *work)
{
	struct qlb_pins *pins = container_of(work, struct qlb_pins, reaper.work);
	struct rhashtable_iter iter;
	struct qlb_pin *pin;
	unsigned int seen = 0, left, lengths = 0;
	unsigned int old_lengths = atomic_read(&pins->learned_lengths);

	rhashtable_walk_enter(&pins->table, &iter);
	rhashtable_walk_start(&iter);
	while ((pin = rhashtable_walk_next(&iter))) {
		if (!IS_ERR(pin)) {
			lengths |= pin->kind == QLB_LEARNED_CID ? BIT(pin->key.cid_len) : 0;
			reap_if_dead(pins, pin);
		}
		if (!(++seen % REAP_BATCH)) {
			rhashtable_walk_stop(&iter);
			cond_resched();
			rhashtable_walk_start(&iter);
		}
	}
	rhashtable_walk_stop(&iter);
	rhashtable_walk_exit(&iter);

	/* Each length costs a packet a lookup. One that this walk missed returns with the next. */
	atomic_andnot(old_lengths & ~lengths, &pins->learned_lengths);
	atomic_or(lengths, &pins->learned_lengths);

	left = atomic_read(&pins->table.nelems);
	if (left)
		queue_delayed_work(qlb_workqueue, &pins->reaper,
				   HZ + HZ * (left / PINS_PER_SECOND));
}

struct qlb_pins *qlb_pins_new(void)
{
	struct qlb_pins *pins = kzalloc(sizeof(*pins), GFP_KERNEL);

	get_random_sleepable_once(hash_secret, sizeof(hash_secret));
	if (!pins || rhashtable_init(&pins->table, &params)) {
		kfree(pins);
		return NULL;
	}
	INIT_DELAYED_WORK(&pins->reaper, reap);
	return pins;
}

/* Tells the reaper which version is in force, before any packet can follow it. */
void qlb_pins_follow(struct qlb_pins *pins, const struct qlb_service *service)
{
	rcu_assign_pointer(pins->service, service);
}

static void free_pin(void *pin, void *unused)
{
	kfree(pin);
}

void qlb_pins_free(struct qlb_pins *pins)
{
	if (!pins)
		return;

	cancel_delayed_work_sync(&pins->reaper);
	rhashtable_free_and_destroy(&pins->table, free_pin, NULL);
	kfree(pins);
}
