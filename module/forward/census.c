// SPDX-License-Identifier: GPL-2.0-only
/*
 * qlb's share of the conntrack table.
 *
 * Each service keeps lists of its entries, from which a new client's entry can evict
 * another at a limit. A QUIC connection survives that: its next packet, in either
 * direction, makes the entry again.
 *
 * Conntrack does not say when an entry is answered or dies. So the lists hold a
 * reference, and whoever comes across an entry puts it where it now belongs: an
 * eviction, or the walker that visits them all every few seconds.
 */

#include <linux/hash.h>

#include "census.h"
#include "conntrack.h"
#include "core/trace.h"
#include "translations.h"

#define WALK_INTERVAL	(2 * HZ)
/* The walker also rests for this many times its work. */
#define REST_FACTOR	8

/* So that CPUs seldom meet at a lock. A small table uses one, and so keeps its order exactly. */
#define SHARD_BITS	4
#define SHARDS		BIT(SHARD_BITS)
#define SHARDED_FROM	4096

/* An eviction compares this many entries, and looks at no more than the second number. */
#define SAMPLE_SIZE	16
#define SEARCH_MAX	64
#define SERVICES_SAMPLED 16

/* How far the copies of owner searches may exceed a limit. They are the first to be evicted. */
#define COPY_QUOTA	256

/* In the order of eviction. */
enum rank {
	UNANSWERED,	/* also what is dead, and TCP that has closed */
	ANSWERED,	/* but the client has not spoken since, so it may be junk */
	ASSURED,
	TRANSLATED,	/* assured, and may not get the same source port again */
	CONNECTED,	/* established TCP, which is never evicted */
	RANKS
};

struct flow {
	struct list_head node;
	struct nf_conn *ct;
};

struct shard {
	spinlock_t lock;		/* for the rest */
	unsigned int lengths[RANKS];
	struct list_head lists[RANKS];	/* oldest first */
} ____cacheline_aligned_in_smp;

/* It outlives its service, until the walker has emptied it. */
struct qlb_flows {
	struct shard shards[2][SHARDS];	/* by "is TCP", as is the next */
	atomic_t entries[2];
	refcount_t refs;		/* the service's record's, and the namespace's */
	struct llist_node new_node;
	struct list_head node;
};

struct walk {
	struct qlb_net *qn;
	unsigned int kept, removed;
};

/* No more than this, or TCP, which is not evicted, could leave no room for QUIC. */
static int tcp_share(void)
{
	return qlb_ct_host_limit() / 4;
}

/* All services together leave the host a quarter of its table. */
static int whole_share(void)
{
	return qlb_ct_host_limit() - qlb_ct_host_limit() / 4;
}

u32 qlb_census_limit(const struct qlb_service *service, bool tcp)
{
	return tcp ? min_not_zero(service->set.flow_limit, (u32)tcp_share()) :
		     service->set.flow_limit ?: qlb_ct_host_limit() / 2;
}

u32 qlb_census_count(const struct qlb_service *service, bool tcp)
{
	const struct qlb_flows *flows = READ_ONCE(service->record->flows);

	return flows ? atomic_read(&flows->entries[tcp]) : 0;
}

static bool is_dead(const struct nf_conn *ct)
{
	return nf_ct_is_dying(ct) || nf_ct_is_expired(ct);
}

static enum rank rank_of(const struct nf_conn *ct)
{
	unsigned long status = READ_ONCE(ct->status);

	if (!(status & IPS_SEEN_REPLY) || is_dead(ct) || qlb_ct_has_closed(ct))
		return UNANSWERED;
	if (!(status & IPS_ASSURED))
		return ANSWERED;
	if (qlb_ct_is_tcp(ct))
		return CONNECTED;
	return status & IPS_SRC_NAT ? TRANSLATED : ASSURED;
}

/* These two need the shard's lock. */
static void push(struct shard *shard, enum rank rank, struct flow *flow)
{
	list_add_tail(&flow->node, &shard->lists[rank]);
	WRITE_ONCE(shard->lengths[rank], shard->lengths[rank] + 1);
}

static struct flow *pop(struct shard *shard, enum rank rank)
{
	struct flow *flow = list_first_entry_or_null(&shard->lists[rank], struct flow, node);

	if (flow) {
		list_del(&flow->node);
		WRITE_ONCE(shard->lengths[rank], shard->lengths[rank] - 1);
	}
	return flow;
}

static void enlist(const struct qlb_service *service, struct flow *flow)
{
	bool tcp = qlb_ct_is_tcp(flow->ct);
	struct shard *shard = service->record->flows->shards[tcp];

	if (qlb_census_limit(service, tcp) >= SHARDED_FROM)
		shard += hash_ptr(flow, SHARD_BITS);
	spin_lock_bh(&shard->lock);
	push(shard, rank_of(flow->ct), flow);
	spin_unlock_bh(&shard->lock);
}

/* Under RCU. One that is @leaving early always is kept, as proof that the flow was ours. */
static void keep_translation(struct qlb_net *qn, const struct nf_conn *ct, bool leaving)
{
	struct qlb_tuple reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);
	const struct qlb_match *from;

	/* A server repeats an unanswered handshake for longer than its entry lasts. */
	if (qlb_ct_has_closed(ct) ||
	    (nf_ct_is_expired(ct) &&
	     (qlb_ct_is_tcp(ct) || (ct->status & (IPS_SEEN_REPLY | IPS_ASSURED)) != IPS_SEEN_REPLY)))
		return;

	from = qlb_matcher_find(&rcu_dereference(qn->config)->matcher, &reply.src, QLB_ROLE_TRACKED);
	if (leaving || qlb_translation_is_needed(ct, from))
		qlb_translation_keep(qn->translations, ct, from ? from->service : NULL);
}

/* For a flow that is on no list. */
static void discard(struct qlb_net *qn, struct qlb_flows *flows, struct flow *flow)
{
	bool tcp = qlb_ct_is_tcp(flow->ct);

	nf_ct_kill(flow->ct);
	nf_ct_put(flow->ct);
	kfree(flow);
	atomic_dec(&flows->entries[tcp]);
	atomic_dec(&qn->census.entries[tcp]);
}

static bool expires_sooner(const struct flow *a, const struct flow *b)
{
	return time_before32(READ_ONCE(a->ct->timeout), READ_ONCE(b->ct->timeout));
}

/* Takes the oldest of a rank, or for a rank of real connections the idlest of a sample. */
static struct flow *take_victim(struct shard *shard, enum rank rank)
{
	unsigned int left, sample = rank < ASSURED ? 1 : SAMPLE_SIZE;
	struct flow *flow, *victim = NULL;
	enum rank now;

	spin_lock_bh(&shard->lock);
	for (left = min_t(unsigned int, shard->lengths[rank], SEARCH_MAX); left && sample; left--) {
		flow = pop(shard, rank);
		now = rank_of(flow->ct);
		if (now > rank) {
			push(shard, now, flow);
			continue;
		}
		sample = now < rank ? 0 : sample - 1;
		if (!victim || now < rank || expires_sooner(flow, victim))
			swap(flow, victim);
		if (flow)
			push(shard, rank, flow);
	}
	spin_unlock_bh(&shard->lock);
	return victim;
}

/* Only of a rank below @spared. */
static bool evict(struct qlb_net *qn, const struct qlb_service *service, bool tcp, enum rank spared)
{
	struct qlb_flows *flows = READ_ONCE(service->record->flows);
	unsigned int i, first = get_random_u32();
	struct flow *victim = NULL;
	enum rank rank;

	for (rank = 0; flows && !victim && rank < spared; rank++) {
		for (i = 0; !victim && i < SHARDS; i++) {
			struct shard *shard = &flows->shards[tcp][(first + i) % SHARDS];

			if (READ_ONCE(shard->lengths[rank]))
				victim = take_victim(shard, rank);
		}
	}
	if (!victim)
		return false;

	if (!is_dead(victim->ct) && !qlb_ct_has_closed(victim->ct))
		qlb_count_event(service, QLB_EVENT_FLOW_EVICTED);
	keep_translation(qn, victim->ct, true);
	discard(qn, flows, victim);
	return true;
}

/* A few services are compared with the last winner each time, so it is soon found among many. */
static const struct qlb_service *fullest_service(const struct qlb_packet *pkt, bool tcp)
{
	unsigned int *remembered = &pkt->qn->census.fullest[tcp], count = pkt->config->service_count;
	unsigned int i, at = get_random_u32() % count, best = READ_ONCE(*remembered) % count;
	struct qlb_service *const *services = pkt->config->services;

	for (i = 0; i < min_t(unsigned int, count, SERVICES_SAMPLED); i++, at = (at + 1) % count)
		if (qlb_census_count(services[at], tcp) > qlb_census_count(services[best], tcp))
			best = at;
	if (READ_ONCE(*remembered) != best)
		WRITE_ONCE(*remembered, best);
	return services[best];
}

/* For a limit that all services share: the one that has the most pays. */
static bool evict_anywhere(const struct qlb_packet *pkt, bool tcp, enum rank spared)
{
	return evict(pkt->qn, fullest_service(pkt, tcp), tcp, spared) ||
	       evict(pkt->qn, pkt->service, tcp, spared);
}

/* The firewall may yet refuse the packet, so this takes no real connection's entry. */
void qlb_census_relieve_host(const struct qlb_packet *pkt)
{
	if (nf_conntrack_count(pkt->state->net) >= qlb_ct_host_limit() &&
	    !evict_anywhere(pkt, false, ASSURED))
		evict_anywhere(pkt, true, ASSURED);
}

enum room { ROOM, ROOM_MADE, NO_ROOM };

static enum room evict_if_full(const struct qlb_packet *pkt, bool tcp)
{
	const atomic_t *all = pkt->qn->census.entries;
	bool evicted;

	if (qlb_census_count(pkt->service, tcp) >= qlb_census_limit(pkt->service, tcp))
		evicted = evict(pkt->qn, pkt->service, tcp, CONNECTED);
	else if (tcp && atomic_read(&all[1]) >= tcp_share())
		evicted = evict_anywhere(pkt, true, CONNECTED);
	else if (atomic_read(&all[0]) + atomic_read(&all[1]) >= whole_share())
		evicted = evict_anywhere(pkt, false, CONNECTED) ||
			  evict_anywhere(pkt, true, CONNECTED);
	else
		return ROOM;
	return evicted ? ROOM_MADE : NO_ROOM;
}

bool qlb_census_make_room(const struct qlb_packet *pkt)
{
	bool tcp = qlb_packet_is_tcp(pkt);
	enum room room = evict_if_full(pkt, tcp);

	/* A second, if the first was not enough, brings the count down to a limit that was lowered. */
	if (room == ROOM_MADE)
		evict_if_full(pkt, tcp);
	/*
	 * Any QUIC entry may go, so none is found only if other CPUs have them in hand,
	 * or the search ran out. The next new entry then evicts two.
	 */
	return room != NO_ROOM || !tcp;
}

bool qlb_census_make_room_for_copy(const struct qlb_packet *pkt)
{
	int quota = min(COPY_QUOTA, qlb_ct_host_limit() / 16);
	const atomic_t *all = pkt->qn->census.entries;

	if (qlb_census_count(pkt->service, false) < (u64)qlb_census_limit(pkt->service, false) + quota &&
	    atomic_read(&all[0]) + atomic_read(&all[1]) < whole_share() + quota)
		return true;
	return evict(pkt->qn, pkt->service, false, ASSURED);
}

bool qlb_census_add(const struct qlb_packet *pkt, struct nf_conn *ct)
{
	struct flow *flow = kmalloc(sizeof(*flow), GFP_ATOMIC | __GFP_NOWARN);
	struct qlb_census *census = &pkt->qn->census;
	bool tcp = qlb_ct_is_tcp(ct);

	if (!flow) {
		nf_ct_kill(ct);
		return false;
	}

	nf_conntrack_get(&ct->ct_general);
	flow->ct = ct;
	atomic_inc(&pkt->service->record->flows->entries[tcp]);
	atomic_inc(&census->entries[tcp]);
	enlist(pkt->service, flow);
	if (!delayed_work_pending(&census->walker))
		queue_delayed_work(qlb_workqueue, &census->walker, WALK_INTERVAL);
	return true;
}

/* Discards a flow, or puts it back: with another service, if that has taken over its listener. */
static void visit(struct walk *walk, struct qlb_flows *flows, struct flow *flow)
{
	const struct qlb_service *service;
	struct nf_conn *ct = flow->ct;
	bool live;

	rcu_read_lock();
	live = !is_dead(ct) && qlb_ct_backend(rcu_dereference(walk->qn->config), ct, &service);
	if (!live || test_bit(IPS_SEEN_REPLY_BIT, &ct->status))
		keep_translation(walk->qn, ct, !live);

	if (live) {
		if (service->record->flows != flows) {
			atomic_inc(&service->record->flows->entries[qlb_ct_is_tcp(ct)]);
			atomic_dec(&flows->entries[qlb_ct_is_tcp(ct)]);
		}
		enlist(service, flow);
		walk->kept++;
	} else {
		discard(walk->qn, flows, flow);
		walk->removed++;
	}
	rcu_read_unlock();
}

/* One at a time, so that packets can go on evicting from the others meanwhile. */
static void walk_shard(struct walk *walk, struct qlb_flows *flows, struct shard *shard)
{
	unsigned int left;
	struct flow *flow;
	int rank;

	/* Entries mostly rise, so from the top down few are met twice. */
	for (rank = RANKS - 1; rank >= 0; rank--) {
		for (left = READ_ONCE(shard->lengths[rank]); left; left--) {
			spin_lock_bh(&shard->lock);
			flow = pop(shard, rank);
			spin_unlock_bh(&shard->lock);
			if (!flow)
				break;
			visit(walk, flows, flow);
			cond_resched();
		}
	}
}

static void walk_all(struct walk *walk)
{
	struct qlb_census *census = &walk->qn->census;
	struct qlb_flows *flows, *next;
	unsigned int i;

	llist_for_each_entry_safe(flows, next, llist_del_all(&census->new_flows), new_node)
		list_add(&flows->node, &census->flows);

	list_for_each_entry_safe(flows, next, &census->flows, node) {
		for (i = 0; i < SHARDS; i++) {
			walk_shard(walk, flows, &flows->shards[0][i]);
			walk_shard(walk, flows, &flows->shards[1][i]);
		}
		if (refcount_read(&flows->refs) == 1 && !atomic_read(&flows->entries[0]) &&
		    !atomic_read(&flows->entries[1])) {
			list_del(&flows->node);
			qlb_flows_put(flows);
		}
	}
}

static void walk_and_rest(struct work_struct *work)
{
	struct qlb_net *qn = container_of(work, struct qlb_net, census.walker.work);
	struct walk walk = { .qn = qn };
	unsigned long start = jiffies;

	walk_all(&walk);
	trace_qlb_sweep(walk.kept, walk.removed);
	if (qlb_translations_expire(qn->translations) || atomic_read(&qn->census.entries[0]) ||
	    atomic_read(&qn->census.entries[1]))
		queue_delayed_work(qlb_workqueue, &qn->census.walker,
				   WALK_INTERVAL + REST_FACTOR * (jiffies - start));
}

void qlb_census_take(struct qlb_net *qn)
{
	mod_delayed_work(qlb_workqueue, &qn->census.walker, 0);
}

static struct qlb_flows *flows_new(void)
{
	struct qlb_flows *flows = kzalloc(sizeof(*flows), GFP_KERNEL);
	unsigned int i, rank;

	if (!flows)
		return NULL;

	refcount_set(&flows->refs, 2);
	for (i = 0; i < 2 * SHARDS; i++) {
		struct shard *shard = &flows->shards[i / SHARDS][i % SHARDS];

		spin_lock_init(&shard->lock);
		for (rank = 0; rank < RANKS; rank++)
			INIT_LIST_HEAD(&shard->lists[rank]);
	}
	return flows;
}

void qlb_flows_put(struct qlb_flows *flows)
{
	if (flows && refcount_dec_and_test(&flows->refs))
		kfree(flows);
}

int qlb_census_prepare(struct qlb_net *qn, const struct qlb_config *config)
{
	struct qlb_flows *flows;
	unsigned int i;

	for (i = 0; i < config->service_count; i++) {
		const struct qlb_service *service = config->services[i];

		if (service->record->flows || !qlb_mode_uses_conntrack(service->set.mode, IPPROTO_TCP))
			continue;

		flows = flows_new();
		if (!flows)
			return -ENOMEM;
		llist_add(&flows->new_node, &qn->census.new_flows);
		/* Packets of the running version may see it at once, when they evict. */
		smp_store_release(&service->record->flows, flows);
	}
	return 0;
}

void qlb_census_init(struct qlb_net *qn)
{
	INIT_DELAYED_WORK(&qn->census.walker, walk_and_rest);
	init_llist_head(&qn->census.new_flows);
	INIT_LIST_HEAD(&qn->census.flows);
}

/* No service is left, so one more walk removes every entry. */
void qlb_census_stop(struct qlb_net *qn)
{
	struct walk walk = { .qn = qn };
	struct qlb_flows *flows, *next;

	cancel_delayed_work_sync(&qn->census.walker);
	walk_all(&walk);
	list_for_each_entry_safe(flows, next, &qn->census.flows, node)
		qlb_flows_put(flows);
}
