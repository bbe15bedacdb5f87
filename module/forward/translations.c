// SPDX-License-Identifier: GPL-2.0-only
/*
 * What a conntrack entry translated, kept apart from conntrack.
 *
 * A client's next packet replaces a lost entry, but during a download it is the backend
 * that speaks. Its packet does not say which listener the client knows, nor who the
 * client is if its source was translated. For such entries this table says so. It also
 * shows that a flow was real, before a backend's packet may make its entry again.
 *
 * It also has the flows of this host's own clients in the modes without conntrack, and
 * those of clients who asked a backend at its own address, which translate nothing.
 */

#include <linux/rhashtable.h>

#include "conntrack.h"
#include "core/choose.h"
#include "core/sample.h"
#include "last-backend.h"
#include "translations.h"

#define EXPIRE_BATCH	1024
/* How long a backend may go on repeating its answer to a SYN. */
#define SYN_ACK_REPEATS	(120 * HZ)

struct kept {
	struct rhash_head node;
	struct qlb_tuple key;
	struct qlb_translation translation;
	unsigned long expires;
	struct rcu_head rcu;
};

struct table {
	struct rhashtable kept;
	unsigned long overflow_ends;
};

struct qlb_translations {
	struct table requests;	/* by the reply's tuple */
	struct table sources;	/* by client and server, for flows whose source is translated */
};

static const struct rhashtable_params params = {
	.head_offset		= offsetof(struct kept, node),
	.key_offset		= offsetof(struct kept, key),
	.key_len		= sizeof(struct qlb_tuple),
	.min_size		= 256,
	.automatic_shrinking	= true,
};

static bool table_init(struct table *table)
{
	table->overflow_ends = jiffies;
	return !rhashtable_init(&table->kept, &params);
}

struct qlb_translations *qlb_translations_new(void)
{
	struct qlb_translations *all = kmalloc(sizeof(*all), GFP_KERNEL);

	if (all && table_init(&all->requests)) {
		if (table_init(&all->sources))
			return all;
		rhashtable_destroy(&all->requests.kept);
	}
	kfree(all);
	return NULL;
}

static void free_kept(void *kept, void *unused)
{
	kfree(kept);
}

void qlb_translations_free(struct qlb_translations *all)
{
	if (!all)
		return;

	rhashtable_free_and_destroy(&all->requests.kept, free_kept, NULL);
	rhashtable_free_and_destroy(&all->sources.kept, free_kept, NULL);
	kfree(all);
}

static bool has_expired(const struct kept *kept)
{
	return time_after_eq(jiffies, READ_ONCE(kept->expires));
}

static bool forget(struct table *table, struct kept *kept)
{
	if (rhashtable_remove_fast(&table->kept, &kept->node, params))
		return false;

	kfree_rcu(kept, rcu);
	return true;
}

static bool expire(struct table *table)
{
	struct rhashtable_iter iter;
	unsigned int seen = 0;
	struct kept *kept;

	rhashtable_walk_enter(&table->kept, &iter);
	rhashtable_walk_start(&iter);
	while ((kept = rhashtable_walk_next(&iter))) {
		if (!IS_ERR(kept) && has_expired(kept))
			forget(table, kept);
		if (!(++seen % EXPIRE_BATCH)) {
			rhashtable_walk_stop(&iter);
			cond_resched();
			rhashtable_walk_start(&iter);
		}
	}
	rhashtable_walk_stop(&iter);
	rhashtable_walk_exit(&iter);
	return atomic_read(&table->kept.nelems);
}

bool qlb_translations_expire(struct qlb_translations *all)
{
	bool left = expire(&all->sources);

	return expire(&all->requests) || left;
}

bool qlb_translation_is_needed(const struct nf_conn *ct, const struct qlb_match *from)
{
	return test_bit(IPS_SRC_NAT_BIT, &ct->status) || !from || !from->listener;
}

/* A flow whose client never answered cannot displace one whose client did. */
static u64 worth_to(const struct rhash_head *node, const void *data)
{
	const struct kept *kept = container_of(node, struct kept, node);
	const struct qlb_translation *newcomer = data;

	if (has_expired(kept))
		return 0;
	if (kept->translation.assured && !newcomer->assured)
		return QLB_SAMPLE_KEEP;
	return (u64)kept->translation.assured << 32 | (u32)(READ_ONCE(kept->expires) - jiffies);
}

/* Each table holds as many as conntrack's own. */
static bool make_room(struct table *table, const struct qlb_translation *newcomer)
{
	struct rhash_head *victim;

	if (atomic_read(&table->kept.nelems) < qlb_ct_host_limit())
		return true;

	if (time_before(READ_ONCE(table->overflow_ends), jiffies + SYN_ACK_REPEATS))
		WRITE_ONCE(table->overflow_ends, jiffies + SYN_ACK_REPEATS);
	victim = qlb_sample_least(&table->kept, worth_to, newcomer);
	return victim && forget(table, container_of(victim, struct kept, node));
}

bool qlb_translations_overflow(const struct qlb_translations *all)
{
	return time_before(jiffies, READ_ONCE(all->requests.overflow_ends));
}

static bool covers(const struct qlb_translation *old, const struct qlb_translation *new)
{
	return !memcmp(&old->request, &new->request, sizeof(old->request)) &&
	       old->zone == new->zone &&
	       (old->assured || (!new->assured && old->deadline == new->deadline));
}

static unsigned long lifetime_of(const struct nf_conn *ct, const struct qlb_service *service)
{
	if (!qlb_ct_is_tcp(ct))
		return service ? service->flow_timeout :
				 msecs_to_jiffies(QLB_DEFAULT_FLOW_TIMEOUT_MS);
	return test_bit(IPS_ASSURED_BIT, &ct->status) ? QLB_TCP_IDLE_MAX : SYN_ACK_REPEATS;
}

static void store(struct table *table, const struct qlb_tuple *key,
		  const struct qlb_translation *new, unsigned long lifetime)
{
	struct kept *kept, *old = rhashtable_lookup(&table->kept, key, params);
	int err;

	if (old && covers(&old->translation, new)) {
		if (time_before(READ_ONCE(old->expires), jiffies + lifetime))
			WRITE_ONCE(old->expires, jiffies + lifetime);
		return;
	}
	if (!old && !make_room(table, new))
		return;

	kept = kmalloc(sizeof(*kept), GFP_ATOMIC | __GFP_NOWARN);
	if (!kept)
		return;

	kept->key = *key;
	kept->translation = *new;
	kept->expires = jiffies + lifetime;
	err = old ? rhashtable_replace_fast(&table->kept, &old->node, &kept->node, params) :
		    rhashtable_lookup_insert_fast(&table->kept, &kept->node, params);
	if (err)
		kfree(kept);
	else if (old)
		kfree_rcu(old, rcu);
}

void qlb_translation_keep(struct qlb_translations *all, const struct nf_conn *ct,
			  const struct qlb_service *service)
{
	struct qlb_translation translation = {
		.request = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL),
		.zone = nf_ct_zone(ct)->id,
		.assured = test_bit(IPS_ASSURED_BIT, &ct->status),
		.deadline = READ_ONCE(ct->timeout),
	};
	struct qlb_tuple reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);

	store(&all->requests, &reply, &translation, lifetime_of(ct, service));
	if (test_bit(IPS_SRC_NAT_BIT, &ct->status)) {
		struct qlb_tuple ends = { translation.request.src, reply.src };

		translation.reply = reply;
		store(&all->sources, &ends, &translation, lifetime_of(ct, service));
	}
}

/* For a flow that has no entry. The census's walker expires these too. */
static void note(struct qlb_net *qn, const struct qlb_tuple *reply, const struct qlb_translation *new,
		 unsigned long lifetime)
{
	store(&qn->translations->requests, reply, new, lifetime);
	if (!delayed_work_pending(&qn->census.walker))
		queue_delayed_work(qlb_workqueue, &qn->census.walker, HZ);
}

void qlb_note_local_client(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			   const struct qlb_endpoint *server)
{
	const struct qlb_translation translation = { .request = pkt->tuple, .assured = true };
	const struct qlb_tuple reply = { *server, pkt->tuple.src };
	unsigned long lifetime = pkt->service->flow_timeout;

	if (qlb_packet_is_icmp(pkt))
		return;
	if (qlb_packet_is_probe(pkt))
		lifetime = pkt->service->handshake_timeout;
	else if (qlb_packet_is_tcp(pkt))
		lifetime = max(lifetime, QLB_TCP_IDLE_MAX);

	qlb_last_backend_set(pkt->qn->last_backends, &pkt->tuple, backend);
	note(pkt->qn, &reply, &translation, lifetime);
}

void qlb_note_seeded_flow(struct qlb_net *qn, const struct qlb_tuple *request,
			  const struct qlb_endpoint *server, unsigned long lifetime)
{
	const struct qlb_translation translation = { .request = *request, .assured = true };
	const struct qlb_tuple reply = { *server, request->src };

	note(qn, &reply, &translation, lifetime);
}

void qlb_note_direct_client(const struct qlb_packet *reply)
{
	const struct qlb_translation none = { .request = { reply->tuple.dst, reply->tuple.src } };

	note(reply->qn, &reply->tuple, &none, reply->service->flow_timeout);
}

void qlb_translation_forget(struct qlb_translations *all, const struct qlb_tuple *reply)
{
	struct kept *kept = rhashtable_lookup(&all->requests.kept, reply, params);

	if (kept)
		forget(&all->requests, kept);
}

static bool find(struct table *table, const struct qlb_tuple *key, struct qlb_translation *translation)
{
	const struct kept *kept = rhashtable_lookup(&table->kept, key, params);

	if (!kept || has_expired(kept))
		return false;

	*translation = kept->translation;
	return true;
}

bool qlb_translation_find(struct qlb_translations *all, const struct qlb_tuple *reply,
			  struct qlb_translation *translation)
{
	return find(&all->requests, reply, translation);
}

bool qlb_translation_find_source(struct qlb_translations *all, const struct qlb_tuple *ends,
				 struct qlb_translation *translation)
{
	return find(&all->sources, ends, translation);
}
