// SPDX-License-Identifier: GPL-2.0-only
/*
 * qlb's share of the conntrack table.
 *
 * Conntrack does not say when an entry dies. So the counts only rise as entries
 * are made, and a background walk corrects them. The same walk removes entries
 * that a change of the configuration has left without a backend.
 */

#include "census.h"
#include "conntrack.h"
#include "core/trace.h"

#define WALK_INTERVAL	(10 * HZ)
/* Even at the limit, the walker rests for a second and this many times its work. */
#define REST_FACTOR	4

struct walk {
	struct qlb_net *qn;
	int seen, removed;
};

static u32 host_limit(void)
{
	return min_not_zero(READ_ONCE(nf_conntrack_max), (unsigned int)INT_MAX);
}

/* No more than this, or a SYN flood would leave no room for QUIC's handshakes. */
static u32 tcp_share(void)
{
	return host_limit() / 4;
}

u32 qlb_census_limit(const struct qlb_service *service, bool tcp)
{
	return tcp ? min_not_zero(service->set.flow_limit, tcp_share()) :
		     service->set.flow_limit ?: host_limit() / 2;
}

/* The last quarter is kept for connections that migrate. */
static bool is_below(int count, u32 limit, bool routable)
{
	return count < (s64)(routable ? limit : limit - limit / 4);
}

bool qlb_census_has_room(const struct qlb_packet *pkt, bool routable)
{
	struct qlb_census *census = &pkt->qn->census;
	int all_udp = atomic_read(&census->entries[0].now);
	int all_tcp = atomic_read(&census->entries[1].now);
	bool tcp = qlb_packet_is_tcp(pkt);
	unsigned long rested_at;

	/* All services together leave the host a quarter of its table. */
	if (is_below(atomic_read(&pkt->service->record->entries[tcp].now),
		     qlb_census_limit(pkt->service, tcp), routable || tcp) &&
	    is_below(all_udp + all_tcp, host_limit() - host_limit() / 4, routable) &&
	    (!tcp || is_below(all_tcp, tcp_share(), true)))
		return true;

	if (!READ_ONCE(census->hurried)) {
		WRITE_ONCE(census->hurried, true);
		rested_at = READ_ONCE(census->rested_at);
		mod_delayed_work(qlb_workqueue, &census->walker,
				 max_t(long, rested_at - jiffies, 0));
	}
	return false;
}

static bool is_tcp(const struct nf_conn *ct)
{
	return nf_ct_protonum(ct) == IPPROTO_TCP;
}

void qlb_census_add(struct qlb_net *qn, const struct qlb_service *service, const struct nf_conn *ct)
{
	struct qlb_census *census = &qn->census;

	atomic_inc(&service->record->entries[is_tcp(ct)].now);
	atomic_inc(&census->entries[is_tcp(ct)].now);
	if (!delayed_work_pending(&census->walker))
		queue_delayed_work(qlb_workqueue, &census->walker, WALK_INTERVAL);
}

static int count_or_kill(struct nf_conn *ct, void *data)
{
	const struct qlb_service *service;
	struct walk *walk = data;
	bool live;

	if (!qlb_ct_is_ours(ct))
		return false;

	rcu_read_lock();
	live = !nf_ct_is_expired(ct) &&
	       qlb_ct_backend(rcu_dereference(walk->qn->config), ct, &service);
	if (live) {
		service->record->entries[is_tcp(ct)].seen++;
		walk->qn->census.entries[is_tcp(ct)].seen++;
		walk->seen++;
	}
	rcu_read_unlock();
	walk->removed += !live;
	return !live;
}

static void start_count(struct qlb_entry_count *count)
{
	count->before_walk = atomic_read(&count->now);
}

/* An entry made during the walk may count twice, until the next. */
static void finish_count(struct qlb_entry_count *count)
{
	atomic_add(count->seen - count->before_walk, &count->now);
	count->before_walk = 0;
	count->seen = 0;
}

static void visit_counts(struct qlb_net *qn, void (*visit)(struct qlb_entry_count *count))
{
	const struct qlb_config *config;
	unsigned int i, tcp;

	rcu_read_lock();
	config = rcu_dereference(qn->config);
	for (tcp = 0; tcp < ARRAY_SIZE(qn->census.entries); tcp++) {
		visit(&qn->census.entries[tcp]);
		for (i = 0; i < config->service_count; i++)
			visit(&config->services[i]->record->entries[tcp]);
	}
	rcu_read_unlock();
}

static void walk_table(struct work_struct *work)
{
	struct qlb_net *qn = container_of(work, struct qlb_net, census.walker.work);
	struct walk walk = { .qn = qn };
	struct nf_ct_iter_data iter = { .net = qn->net, .data = &walk };
	struct qlb_census *census = &qn->census;
	unsigned long start = jiffies;

	visit_counts(qn, start_count);
	nf_ct_iterate_cleanup_net(count_or_kill, &iter);
	visit_counts(qn, finish_count);
	trace_qlb_sweep(walk.seen, walk.removed);

	WRITE_ONCE(census->rested_at, jiffies + HZ + REST_FACTOR * (jiffies - start));
	WRITE_ONCE(census->hurried, false);
	if (atomic_read(&census->entries[0].now) || atomic_read(&census->entries[1].now))
		queue_delayed_work(qlb_workqueue, &census->walker,
				   WALK_INTERVAL + REST_FACTOR * (jiffies - start));
}

void qlb_census_take(struct qlb_net *qn)
{
	mod_delayed_work(qlb_workqueue, &qn->census.walker, 0);
}

void qlb_census_init(struct qlb_net *qn)
{
	INIT_DELAYED_WORK(&qn->census.walker, walk_table);
	qn->census.rested_at = jiffies;
}

/* A walk that is due still runs, or unloading would leave our entries behind. */
void qlb_census_stop(struct qlb_net *qn)
{
	flush_delayed_work(&qn->census.walker);
	cancel_delayed_work_sync(&qn->census.walker);
}
