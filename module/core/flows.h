/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A namespace's flow table: all that qlb remembers about its clients.
 *
 * A record is found by a client's tuple, and has up to two halves. Its pin says which backend
 * gets the tuple's packets when no CID does. Its translation says by which tuple one backend
 * knows the client, lets that backend's replies find the record too, and holds the conntrack
 * entry that is derived from it. A record is freed when it has neither.
 *
 * Packets read records under RCU and renew them without a lock. Any other change takes the lock
 * of the record's shard, which is that of the CPU that made it.
 */
#ifndef QLB_CORE_FLOWS_H
#define QLB_CORE_FLOWS_H

#include <linux/rhashtable-types.h>
#include <linux/workqueue.h>
#include <net/netfilter/nf_conntrack.h>

#include "config.h"

extern struct workqueue_struct *qlb_workqueue;

/* How long a TCP connection may idle where no conntrack entry says otherwise. */
#define QLB_TCP_IDLE_MAX	(15U * 60 * HZ)

#define QLB_SHARDS_MAX		32U

/* Each half counts towards one of these, so that a flood of one kind cannot starve another. */
enum qlb_quota {
	QLB_HANDSHAKE_PINS,
	QLB_HELD_PINS,
	QLB_TCP_PINS,
	QLB_PUBLISHED_CIDS,
	QLB_LEARNED_CIDS,
	QLB_PIN_QUOTAS,

	QLB_UDP_ENTRIES = QLB_PIN_QUOTAS,	/* translations that have a conntrack entry */
	QLB_TCP_ENTRIES,
	QLB_DORMANT,				/* translations that have none */
	QLB_QUOTAS,
	QLB_NO_QUOTA = QLB_QUOTAS
};

/*
 * A "standing" says how much a flow has looked like a real connection. At a limit, the lowest
 * standing is evicted first.
 */
enum qlb_standing {
	QLB_STRAY,	/* a pin whose start was not seen; a translation with no reply, or closed */
	QLB_OPENING,	/* a pin made by a long header or a SYN; a translation with a reply */
	QLB_PROVEN,	/* the client has shown that it hears the backend */
	QLB_STANDINGS
};

/*
 * A "claim" is what a pin and a translation have in common: a lifetime, a quota that it counts
 * towards, and a place in the order of eviction.
 */
struct qlb_claim {
	struct list_head node;
	u32 used;		/* in jiffies, like the next two */
	u32 lifetime;
	u32 since;		/* when it got its standing */
	u8 quota;
	u8 standing;
	bool seeded;		/* taken over from another balancer; renewing never shortens it */
	u8 version;		/* counts a pin's changes, to detect a race with a lookup */
};

/*
 * Most tuples have one record, whose variant is zero. Other variants give the same tuple more
 * records. The pin of one CID on a shared tuple uses the CID's hash, which is odd. The translation
 * for a further backend uses a hash of that backend's address.
 *
 * The CID table's entries are pins too. They have a zero-padded CID in place of the tuple, and
 * their account's ID as the variant.
 */
struct qlb_flow_key {
	union {
		struct qlb_tuple tuple;
		struct {
			u8 cid_len;
			u8 cid[QLB_CID_MAX];
		};
	};
	u32 variant;
};

struct qlb_flow_node {
	struct rhash_head head;
	struct qlb_flow_key key;
	u32 source_stamp;	/* of a translation, for qlb_host_accepts_flow_source() */
};

enum qlb_answer {
	QLB_NO_ANSWER,
	QLB_ANSWER_AWAITED,	/* to a handshake that has been counted as sent */
	QLB_ANSWERED,
};

enum qlb_pin_maker {
	QLB_MADE_BY_PACKET,
	QLB_MADE_BY_SEARCH,
	QLB_MADE_BY_REBINDING,	/* the client had another port, which its backend still sees */
};

/* What has been seen on a pinned tuple. CPUs update it without a lock, and may lose a note. */
struct qlb_pin_notes {
	u32 cid_hashes[4];	/* of the server's CIDs in use; see shared-tuple.c */
	u32 handshake_end;	/* in jiffies, while a handshake may be under way; otherwise zero */
	u8 next_hash;
	u8 cid_len;		/* zero until a Handshake packet has shown it */
	union {
		struct {
			u8 former_cid_len;	/* zero unless some CIDs have pins of their own */
			bool watched;		/* a search needs to see every packet */
		};
		u16 unsteady;	/* nonzero if either of those two is */
	};
	u8 spilled;		/* how many CIDs left cid_hashes for pins of their own */
	bool several;		/* more than one connection has been seen */
	bool settled;		/* a handshake or a search has shown that the backend is right */
	u8 unproven;		/* a bit for each of cid_hashes that neither of those has proven */
	u8 indexed;		/* see qlb_index_stamp() */
	u8 made_by;		/* enum qlb_pin_maker */

	union {
		bool former_in_use;	/* QUIC: a former backend's CID is still in use */
		bool closing;		/* TCP: a FIN has been seen */
		bool contested;		/* a learned CID: it was seen for another backend too */
	};

	/*
	 * The length and hash of the CID that the backend's handshake offered; see search/traits.c.
	 */
	u8 offer_len;
	u16 offer;

	u8 answer;		/* enum qlb_answer */
	u8 lessons;		/* how many CIDs were learned on this tuple until @lessons_end */
	union {
		u32 lessons_end;
		u32 trial_busy;	/* in the pin of a trial instead; see path/rebinding.c */
	};
};

/* Where the address that a backend sees came from. A flow ends when its address is lost. */
enum qlb_origin {
	QLB_ORIGIN_OTHER,	/* the client's own, or one from a rule of the user's */
	QLB_ORIGIN_HOST,	/* this host's, or listed in source-nat */
	QLB_ORIGIN_MASQUERADE,	/* the same, but it suits only the flow's link */
};

/* A pin in a mode that translates nothing needs only the first part of a record. */
enum qlb_flow_size {
	QLB_PIN_ONLY,
	QLB_WHOLE,
	QLB_WHOLE_AND_USED,	/* it has, or has had, a translation */
};

/* What observe/ needs to know of a record. These change under the shard's lock. */
enum qlb_mark {
	QLB_MARK_MIDSTREAM	= BIT(0),	/* no Initial or SYN made its pin */
	QLB_MARK_AIMED		= BIT(1),	/* its sender could pick the backend by a CID */
	QLB_MARK_COUNTED	= BIT(2),	/* it counts among its backend's connections */
	QLB_MARK_UNREPORTED	= BIT(3),	/* the flow log does not have its translation */
};

struct qlb_flow {
	struct qlb_flow_node request;
	u64 ref;		/* of the pin's backend, or else of the last one that was sent to */
	union {
		struct qlb_claim pin;
		struct rcu_head rcu;
	};
	struct qlb_pin_notes notes;
	struct qlb_account *account;
	u8 shard;
	u8 size:2;		/* this and the next are used only under the shard's lock */
	u8 gone:1;		/* removed from the hash table */
	u8 marks;
	bool translates;	/* the members below are in use */

	bool closed;		/* TCP that has ended */
	bool guessed;		/* seeded, and the other balancer may have used another source */
	u8 origin;
	bool rebinding;		/* a move to another port is on trial; see path/rebinding.c */
	struct qlb_flow_node reply;	/* backend to client, as on the wire; never changes */
	struct qlb_claim translation;
	struct nf_conn *ct;		/* holds a reference; the entry may have died */
	int link;			/* the ifindex by which its first packet left */
	u32 checked;			/* qlb_address_epoch() at its last source check */
};

/* One shard's lists of an account's claims, each in the order in which they came. */
struct qlb_account_part {
	struct list_head node;		/* in the shard, while it may have claims */
	struct qlb_account *account;
	struct list_head lists[QLB_QUOTAS][QLB_STANDINGS];
	u32 lengths[QLB_QUOTAS][QLB_STANDINGS];
} ____cacheline_aligned_in_smp;

/* A service's share of the table. It lasts until the service's last record has gone. */
struct qlb_account {
	const struct qlb_service __rcu *service;	/* the running version, or NULL */
	u32 id;
	unsigned long learned_lengths;			/* a bit for each CID length in use */
	refcount_t refs;
	struct rcu_head rcu;
	atomic_t count[QLB_QUOTAS] ____cacheline_aligned_in_smp;
	atomic_t learned[QLB_CID_MAX + 1];		/* by length */
	struct qlb_account_part parts[];		/* by shard */
};

struct qlb_flow_shard {
	spinlock_t lock;		/* for its records, and for these two lists */
	struct list_head parts;
	struct list_head cursors;
	struct delayed_work sweeper;
	struct qlb_flows *flows;
	u32 reconfigured;		/* since the sweeper last began */
} ____cacheline_aligned_in_smp;

struct qlb_flows {
	struct qlb_config __rcu **config;		/* the namespace's */
	struct qlb_account *unowned;			/* for flows that are no service's */
	struct qlb_account *fullest[QLB_QUOTAS];	/* a guess at who has the most; RCU */
	struct qlb_journal *journal;			/* NULL while nobody listens */
	unsigned long forgot_until;			/* see qlb_flows_may_have_forgotten() */

	/* The table's own count is at its end, so a new flow writes one cache line here. */
	struct rhashtable table ____cacheline_aligned_in_smp;
	atomic_t count[QLB_QUOTAS];			/* of translations, in all accounts */
	struct qlb_flow_shard shards[];
};

static inline bool qlb_flows_are_logged(const struct qlb_flows *flows)
{
	return unlikely(READ_ONCE(flows->journal));
}

int qlb_flows_init(void);
void qlb_flows_exit(void);

struct qlb_flows *qlb_flows_new(struct qlb_config __rcu **config);
/* Removes every conntrack entry too. No packet may be using the table. @flows may be NULL. */
void qlb_flows_free(struct qlb_flows *flows);
/*
 * Schedules the removal of the conntrack entries that a new configuration has outdated. Call it
 * once no packet uses the old configuration.
 */
void qlb_flows_reconfigured(struct qlb_flows *flows);

struct qlb_account *qlb_account_new(void);
/* @account may be NULL. */
void qlb_account_put(struct qlb_account *account);

/* A place in a list of claims, which stays valid while the shard's lock is released. */
struct qlb_flow_cursor {
	struct list_head node;
	struct list_head *next;	/* NULL between lists */
	u32 left;
};

/* A walk of an account's pins. It starts out zeroed. */
struct qlb_pin_walk {
	unsigned int list;
	struct qlb_flow_cursor cursor;
};

/* It is called under RCU and the shard's lock. An error pauses the walk at that record. */
typedef int qlb_flow_fn(struct qlb_flow *flow, void *data);

int qlb_pins_walk(const struct qlb_service *service, struct qlb_pin_walk *walk, qlb_flow_fn *fn,
		  void *data);
void qlb_pins_walk_end(const struct qlb_service *service, struct qlb_pin_walk *walk);
/* The same for any account, and for its translations too unless @on_translation is NULL. */
int qlb_claims_walk(struct qlb_flows *flows, struct qlb_account *account, struct qlb_pin_walk *walk,
		    qlb_flow_fn *on_pin, qlb_flow_fn *on_translation, void *data);
void qlb_claims_walk_end(struct qlb_flows *flows, struct qlb_pin_walk *walk);

/* The rest needs the RCU read lock. */

static inline u32 qlb_claim_idle(const struct qlb_claim *claim)
{
	/* Another CPU may have renewed it since this one read the clock. */
	return max_t(s32, (u32)jiffies - READ_ONCE(claim->used), 0);
}

static inline bool qlb_claim_has_expired(const struct qlb_claim *claim)
{
	return (s32)((u32)jiffies - READ_ONCE(claim->used)) >= (s32)READ_ONCE(claim->lifetime);
}

/*
 * Keeps the claim for @lifetime from now, unless it was seeded with a longer lifetime. Returns the
 * lifetime that applies.
 */
static __always_inline u32 qlb_claim_renew(struct qlb_claim *claim, u32 lifetime)
{
	u32 now = jiffies, before = READ_ONCE(claim->lifetime);

	if (READ_ONCE(claim->used) != now)
		WRITE_ONCE(claim->used, now);
	if (likely(lifetime == before) || (lifetime < before && READ_ONCE(claim->seeded)))
		return before;

	WRITE_ONCE(claim->lifetime, lifetime);
	return lifetime;
}

static inline u8 qlb_claim_standing(const struct qlb_claim *claim)
{
	return READ_ONCE(claim->standing);
}

struct qlb_flow *qlb_flow_find(struct qlb_flows *flows, const struct qlb_flow_key *key);
/* The record of a client's tuple whose variant is zero. */
struct qlb_flow *qlb_flow_of_tuple(struct qlb_flows *flows, const struct qlb_tuple *request);

/* Pins. */

static inline u8 qlb_pin_quota(const struct qlb_flow *flow)
{
	return READ_ONCE(flow->pin.quota);
}

static inline bool qlb_quota_has_cids(enum qlb_quota quota)
{
	return quota == QLB_PUBLISHED_CIDS || quota == QLB_LEARNED_CIDS;
}

/* hide-rebinding keeps what it knows of a client's address in pins that have no port. */
static inline bool qlb_is_internal_pin(const struct qlb_flow *flow)
{
	return qlb_pin_quota(flow) == QLB_HELD_PINS && !flow->request.key.tuple.src.port;
}

/* Returns the pin's backend, or NULL if @flow is NULL or has no valid pin. */
static __always_inline const struct qlb_backend *qlb_pin_backend(const struct qlb_service *service,
								 const struct qlb_flow *flow)
{
	u8 quota = flow ? qlb_pin_quota(flow) : QLB_NO_QUOTA;

	if (unlikely(quota >= QLB_PUBLISHED_CIDS) &&
	    !(quota == QLB_LEARNED_CIDS && service->set.learn) &&
	    !(quota == QLB_PUBLISHED_CIDS && flow->request.key.cid_len == service->set.cid_length))
		return NULL;
	return qlb_claim_has_expired(&flow->pin) ?
	       NULL : qlb_backend_by_ref(service, READ_ONCE(flow->ref));
}

/* The pin of a tuple or a CID, as it was when it was looked up. */
struct qlb_lookup {
	struct qlb_flow_key key;
	u8 version;
	bool contested;		/* a live CID that has no backend, since two were seen to use it */
	bool opens;		/* a tuple that is about to be pinned by an Initial or a SYN */
	bool aimed;		/* or by a packet whose CID has chosen the backend */
	struct qlb_flow *flow;	/* NULL if there is no record */
	const struct qlb_backend *backend;	/* NULL if there is no valid pin */
};

static __always_inline void qlb_look_up(const struct qlb_service *service,
					struct qlb_lookup *lookup)
{
	lookup->flow = qlb_flow_find(service->flows, &lookup->key);
	/* Pairs with qlb_flow_set_pin(). A pin that changes after this has another version. */
	lookup->version = lookup->flow ? smp_load_acquire(&lookup->flow->pin.version) : 0;
	lookup->backend = qlb_pin_backend(service, lookup->flow);
}

void qlb_key_set_cid(struct qlb_flow_key *key, const struct qlb_service *service, const u8 *cid,
		     u8 len);

/* A pin that is to be made. */
struct qlb_new_pin {
	u64 ref;
	u32 lifetime;
	u8 quota;
	u8 standing;
	bool seeded;
	bool keeps_notes;	/* keep the present pin's notes, and ignore @notes */
	bool midstream, aimed;	/* see enum qlb_mark */
	struct qlb_pin_notes notes;
};

/*
 * Makes or changes the pin that was looked up in @at, and fills in its record. -EEXIST means that
 * someone else has changed it since, and -ENOSPC that the quota has @limit pins already.
 */
int qlb_flow_set_pin(const struct qlb_service *service, struct qlb_lookup *at,
		     const struct qlb_new_pin *pin, u32 limit);
void qlb_flow_unpin(struct qlb_flows *flows, struct qlb_flow *flow);

/* Translations. Looking one up ends it if it has expired. */

static inline bool qlb_flow_translates(const struct qlb_flow *flow)
{
	/* Pairs with add_translation(), which fills in the other members first. */
	return flow && smp_load_acquire(&flow->translates);
}

static inline bool qlb_flow_is_tcp(const struct qlb_flow *flow)
{
	return flow->request.key.tuple.dst.protocol == IPPROTO_TCP;
}

/*
 * Whether the client sent to the very address that answers: a backend's own address, or that of a
 * listener which this host shares.
 */
static inline bool qlb_flow_is_direct(const struct qlb_flow *flow)
{
	return qlb_endpoint_equal(&flow->request.key.tuple.dst, &flow->reply.key.tuple.src);
}

static inline bool qlb_flow_keeps_source(const struct qlb_flow *flow)
{
	return qlb_endpoint_equal(&flow->request.key.tuple.src, &flow->reply.key.tuple.dst);
}

struct qlb_flow *qlb_flow_of_reply(struct qlb_flows *flows, const struct qlb_tuple *reply);
struct qlb_flow *__qlb_flow_to(struct qlb_flows *flows, struct qlb_flow *first,
			       const struct qlb_tuple *request, const struct qlb_endpoint *server);

/* The translation of @request for @server. @first is qlb_flow_of_tuple()'s answer, or NULL. */
static __always_inline struct qlb_flow *qlb_flow_to(struct qlb_flows *flows, struct qlb_flow *first,
						    const struct qlb_tuple *request,
						    const struct qlb_endpoint *server)
{
	if (!first)
		first = qlb_flow_of_tuple(flows, request);
	if (likely(qlb_flow_translates(first) &&
		   qlb_endpoint_equal(&first->reply.key.tuple.src, server) &&
		   !qlb_claim_has_expired(&first->translation)))
		return first;
	return __qlb_flow_to(flows, first, request, server);
}

/*
 * Returns the backend to which a translation leads, and sets @service. It is NULL if the flow's
 * listener no longer has that backend.
 */
static inline const struct qlb_backend *qlb_flow_backend(const struct qlb_config *config,
							 const struct qlb_flow *flow,
							 const struct qlb_service **service)
{
	return qlb_backend_at(config, &flow->request.key.tuple.dst, &flow->reply.key.tuple.src,
			      service);
}

static inline bool qlb_entry_is_dead(const struct nf_conn *ct)
{
	return nf_ct_is_dying(ct) || nf_ct_is_expired(ct);
}

/* A translation's conntrack entry, with a reference, or NULL if that has been lost. */
static __always_inline struct nf_conn *qlb_flow_entry(const struct qlb_flow *flow)
{
	struct nf_conn *ct = READ_ONCE(flow->ct);

	/* Conntrack reuses an entry's memory at once, so look again when the reference is safe. */
	if (unlikely(!ct || !refcount_inc_not_zero(&ct->ct_general.use)))
		return NULL;
	smp_acquire__after_ctrl_dep();
	if (likely(READ_ONCE(flow->ct) == ct && !qlb_entry_is_dead(ct)))
		return ct;

	nf_ct_put(ct);
	return NULL;
}

/* A translation that is to be made. */
struct qlb_new_translation {
	struct qlb_tuple request, reply;
	struct qlb_account *account;
	struct nf_conn *ct;	/* confirmed, or NULL; the record takes a reference */
	u64 ref;		/* of the backend, if ICMP errors are to go there */
	const struct qlb_endpoint *former_client;	/* NULL, but for a hidden rebinding */
	int link;
	u32 lifetime;
	u8 origin;
	u8 standing;
	bool seeded;
	bool guessed;
};

/*
 * Makes a translation. A TCP tuple can have only one, so any other is ended. This returns
 * ERR_PTR(-EEXIST) if the tuple already has a translation for that server, or if another flow has
 * the same reply tuple.
 */
struct qlb_flow *qlb_flow_translate(struct qlb_flows *flows, const struct qlb_new_translation *new);
/* Ends a translation, and removes its conntrack entry. The record's pin stays. */
void qlb_translation_end(struct qlb_flows *flows, struct qlb_flow *flow,
			 enum qlb_flow_reason reason);

/* The same, for whichever translation has @reply, even one that another CPU is still making. */
void qlb_translation_end_by_reply(struct qlb_flows *flows, const struct qlb_tuple *reply,
				  enum qlb_flow_reason reason);

/* Ends a translation that another is about to replace. */
static inline void qlb_translation_discard(struct qlb_flows *flows, struct qlb_flow *flow)
{
	qlb_translation_end(flows, flow, QLB_FLOW_REASON_REPLACED);
}

/* Gives a translation the entry @ct, and takes a reference. Fails if the translation has ended. */
bool qlb_flow_set_entry(const struct qlb_service *service, struct qlb_flow *flow,
			struct nf_conn *ct);
void qlb_flow_set_standing(struct qlb_flows *flows, struct qlb_flow *flow,
			   enum qlb_standing standing);

/* Whether a translation was evicted so lately that its backend may still reply. */
static inline bool qlb_flows_may_have_forgotten(const struct qlb_flows *flows)
{
	return time_before(jiffies, READ_ONCE(flows->forgot_until));
}

/* Eviction. */

#define QLB_NEVER_IDLE	U32_MAX

/* Which claims may be evicted for a newcomer. An expired claim always may. */
struct qlb_eviction {
	u8 quota;
	u8 spared;	/* the lowest standing that stays */
	u32 idle;	/* how long a proven flow must have been silent to give way all the same */
	bool any_untranslated;	/* a QUIC flow that keeps its client's source need not be idle */
};

#define QLB_MUST_STAY	U64_MAX

/* Ranks a flow for every kind of eviction: the lowest worth goes first, and QLB_MUST_STAY never. */
u64 qlb_flow_worth(const struct qlb_flow *flow, const struct qlb_eviction *rule);
/* Whether qlb_flows_evict() would find something. */
bool qlb_flows_can_evict(struct qlb_flows *flows, struct qlb_account *account,
			 const struct qlb_eviction *rule);
/* Frees a place in the rule's quota. A flow that loses its entry keeps its translation. */
bool qlb_flows_evict(struct qlb_flows *flows, struct qlb_account *account,
		     const struct qlb_eviction *rule);

#endif
