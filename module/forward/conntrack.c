// SPDX-License-Identifier: GPL-2.0-only
/*
 * qlb's share of the conntrack table.
 *
 * Conntrack does not say when an entry dies. So the counts only rise as entries
 * are made, and a background walk corrects them. The same walk removes entries
 * that a change of the configuration has left without a backend.
 */

#include <net/netfilter/nf_conntrack_helper.h>
#include <net/netfilter/nf_conntrack_zones.h>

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

u32 qlb_flows_limit(const struct qlb_service *service, bool tcp)
{
	return tcp ? min_not_zero(service->set.flow_limit, tcp_share()) :
		     service->set.flow_limit ?: host_limit() / 2;
}

/* The last quarter is kept for connections that migrate. */
static bool is_below(int count, u32 limit, bool routable)
{
	return count < (s64)(routable ? limit : limit - limit / 4);
}

bool qlb_flows_have_room(const struct qlb_packet *pkt, bool routable)
{
	struct qlb_flows *flows = &pkt->qn->flows;
	int all_udp = atomic_read(&flows->counts[0].now), all_tcp = atomic_read(&flows->counts[1].now);
	bool tcp = qlb_packet_is_tcp(pkt);
	unsigned long rested_at;

	/* All services together leave the host a quarter of its table. */
	if (is_below(atomic_read(&pkt->service->record->flows[tcp].now),
		     qlb_flows_limit(pkt->service, tcp), routable || tcp) &&
	    is_below(all_udp + all_tcp, host_limit() - host_limit() / 4, routable) &&
	    (!tcp || is_below(all_tcp, tcp_share(), true)))
		return true;

	if (!READ_ONCE(flows->hurried)) {
		WRITE_ONCE(flows->hurried, true);
		rested_at = READ_ONCE(flows->rested_at);
		mod_delayed_work(qlb_workqueue, &flows->walker,
				 max_t(long, rested_at - jiffies, 0));
	}
	return false;
}

static bool is_tcp(const struct nf_conn *ct)
{
	return nf_ct_protonum(ct) == IPPROTO_TCP;
}

void qlb_flows_add(struct qlb_net *qn, const struct qlb_service *service, const struct nf_conn *ct)
{
	struct qlb_flows *flows = &qn->flows;

	atomic_inc(&service->record->flows[is_tcp(ct)].now);
	atomic_inc(&flows->counts[is_tcp(ct)].now);
	if (!delayed_work_pending(&flows->walker))
		queue_delayed_work(qlb_workqueue, &flows->walker, WALK_INTERVAL);
}

/* Nothing else combines DNAT, a zone for one direction and a helper's room without a helper. */
bool qlb_flow_is_ours(const struct nf_conn *ct)
{
	const struct nf_conn_help *help;

	if (nf_ct_zone(ct)->dir != NF_CT_ZONE_DIR_ORIG || !test_bit(IPS_DST_NAT_BIT, &ct->status))
		return false;

	help = nfct_help(ct);
	return help && !rcu_access_pointer(help->helper);
}

/* For one of our entries: the backend that it rightly leads to, if there still is one. */
const struct qlb_backend *qlb_flow_backend(const struct qlb_config *config,
					   const struct nf_conn *ct,
					   const struct qlb_service **service)
{
	const struct qlb_backend *backend;
	const struct qlb_match *match;
	struct qlb_endpoint endpoint;

	qlb_flow_destination(&endpoint, &ct->tuplehash[IP_CT_DIR_ORIGINAL].tuple);
	match = qlb_matcher_find(&config->matcher, &endpoint, QLB_ROLE_LISTENER);
	if (!match || !qlb_service_tracks(match->service, endpoint.protocol))
		return NULL;

	*service = match->service;
	if (endpoint.protocol == IPPROTO_TCP) {
		qlb_flow_source(&endpoint, &ct->tuplehash[IP_CT_DIR_REPLY].tuple);
		match = qlb_matcher_find(&(*service)->tcp_backends, &endpoint, QLB_ROLE_TRACKED);
		return match && nf_ct_zone(ct)->id == config->zone_min ? match->backend : NULL;
	}

	backend = qlb_config_zone_owner(config, *service, nf_ct_zone(ct)->id);
	if (!backend || backend->set.state == QLB_STATE_DISABLED ||
	    !qlb_flow_leads_to(ct, &backend->set.address[qlb_is_v6(&endpoint)]))
		return NULL;
	return backend;
}

static int count_or_kill(struct nf_conn *ct, void *data)
{
	const struct qlb_service *service;
	struct walk *walk = data;
	bool live;

	if (!qlb_flow_is_ours(ct))
		return false;

	rcu_read_lock();
	live = !nf_ct_is_expired(ct) &&
	       qlb_flow_backend(rcu_dereference(walk->qn->config), ct, &service);
	if (live) {
		service->record->flows[is_tcp(ct)].seen++;
		walk->qn->flows.counts[is_tcp(ct)].seen++;
		walk->seen++;
	}
	rcu_read_unlock();
	walk->removed += !live;
	return !live;
}

static void start_count(struct qlb_flow_count *count)
{
	count->before_walk = atomic_read(&count->now);
}

/* An entry made during the walk may count twice, until the next. */
static void finish_count(struct qlb_flow_count *count)
{
	atomic_add(count->seen - count->before_walk, &count->now);
	count->before_walk = 0;
	count->seen = 0;
}

static void visit_counts(struct qlb_net *qn, void (*visit)(struct qlb_flow_count *count))
{
	const struct qlb_config *config;
	unsigned int i, tcp;

	rcu_read_lock();
	config = rcu_dereference(qn->config);
	for (tcp = 0; tcp < ARRAY_SIZE(qn->flows.counts); tcp++) {
		visit(&qn->flows.counts[tcp]);
		for (i = 0; i < config->service_count; i++)
			visit(&config->services[i]->record->flows[tcp]);
	}
	rcu_read_unlock();
}

static void walk_table(struct work_struct *work)
{
	struct qlb_net *qn = container_of(work, struct qlb_net, flows.walker.work);
	struct walk walk = { .qn = qn };
	struct nf_ct_iter_data iter = { .net = qn->net, .data = &walk };
	struct qlb_flows *flows = &qn->flows;
	unsigned long start = jiffies;

	visit_counts(qn, start_count);
	nf_ct_iterate_cleanup_net(count_or_kill, &iter);
	visit_counts(qn, finish_count);
	trace_qlb_sweep(walk.seen, walk.removed);

	WRITE_ONCE(flows->rested_at, jiffies + HZ + REST_FACTOR * (jiffies - start));
	WRITE_ONCE(flows->hurried, false);
	if (atomic_read(&flows->counts[0].now) || atomic_read(&flows->counts[1].now))
		queue_delayed_work(qlb_workqueue, &flows->walker,
				   WALK_INTERVAL + REST_FACTOR * (jiffies - start));
}

void qlb_flows_clean(struct qlb_net *qn)
{
	mod_delayed_work(qlb_workqueue, &qn->flows.walker, 0);
}

void qlb_flows_init(struct qlb_net *qn)
{
	INIT_DELAYED_WORK(&qn->flows.walker, walk_table);
	qn->flows.rested_at = jiffies;
}

/* A walk that is due still runs, or unloading would leave our entries behind. */
void qlb_flows_stop(struct qlb_net *qn)
{
	flush_delayed_work(&qn->flows.walker);
	cancel_delayed_work_sync(&qn->flows.walker);
}
