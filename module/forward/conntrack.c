// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finding and making conntrack entries, and telling which are qlb's.
 *
 * Each backend has a zone that applies to the original direction alone. One tuple
 * can thus have an entry for each backend, and replies find theirs without a zone.
 */

#include <net/netfilter/nf_conntrack_acct.h>
#include <net/netfilter/nf_conntrack_ecache.h>
#include <net/netfilter/nf_conntrack_helper.h>
#include <net/netfilter/nf_conntrack_timestamp.h>
#include <net/netfilter/nf_conntrack_zones.h>
#include <net/netfilter/nf_nat.h>
#include <net/tcp.h>

#include "conntrack.h"

int qlb_ct_host_limit(void)
{
	return min_t(unsigned int, READ_ONCE(nf_conntrack_max) ?: INT_MAX, INT_MAX);
}

/* A template is how conntrack is told the zone of the entry that it is about to make. */
struct qlb_ct_template __percpu *qlb_ct_templates_new(struct net *net)
{
	struct nf_conntrack_zone zone = { .dir = NF_CT_ZONE_DIR_ORIG };
	struct qlb_ct_template __percpu *templates = alloc_percpu(struct qlb_ct_template);
	struct nf_conn *template;
	int cpu;

	if (!templates)
		return NULL;

	for_each_possible_cpu(cpu) {
		template = nf_ct_tmpl_alloc(net, &zone, GFP_KERNEL);
		if (!template) {
			qlb_ct_templates_free(templates);
			return NULL;
		}
		__set_bit(IPS_CONFIRMED_BIT, &template->status);
		per_cpu_ptr(templates, cpu)->ct = template;
		local_lock_init(&per_cpu_ptr(templates, cpu)->lock);
	}
	return templates;
}

void qlb_ct_templates_free(struct qlb_ct_template __percpu *templates)
{
	int cpu;

	if (!templates)
		return;

	for_each_possible_cpu(cpu)
		nf_ct_put(per_cpu_ptr(templates, cpu)->ct);
	free_percpu(templates);
}

/* Lets conntrack find or make the packet's entry. The template is this CPU's meanwhile. */
unsigned int qlb_ct_track(const struct qlb_packet *pkt, u16 zone, struct nf_conn **ct)
{
	enum ip_conntrack_info ctinfo;
	struct nf_conn *template;
	unsigned int verdict;

	local_lock_nested_bh(&pkt->qn->templates->lock);
	template = this_cpu_read(pkt->qn->templates->ct);
	template->zone.id = zone;
	nf_conntrack_get(&template->ct_general);
	qlb_set_conntrack(pkt->skb, template, IP_CT_NEW);
	verdict = nf_conntrack_in(pkt->skb, pkt->state);
	local_unlock_nested_bh(&pkt->qn->templates->lock);
	*ct = verdict == NF_ACCEPT ? nf_ct_get(pkt->skb, &ctinfo) : NULL;
	return verdict;
}

static bool translate(struct nf_conn *ct, enum nf_nat_manip_type side, const struct qlb_endpoint *to)
{
	struct nf_nat_range2 exactly = {
		.flags = NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED,
		.min_addr = to->addr,
		.max_addr = to->addr,
		.min_proto.all = to->port,
		.max_proto.all = to->port,
	};

	/* Or NAT would first walk every entry of the client's socket, for a source to use again. */
	if (side == NF_NAT_MANIP_SRC)
		exactly.flags |= NF_NAT_RANGE_PROTO_RANDOM_ALL;
	return nf_nat_setup_info(ct, &exactly, side) == NF_ACCEPT;
}

/* Has a new entry translate its destination to @to, and marks it as ours. */
bool qlb_ct_bind(struct nf_conn *ct, const struct qlb_endpoint *to)
{
	/* An expectation may have bound it already. */
	if (ct->status & IPS_NAT_DONE_MASK || nfct_help(ct) || !translate(ct, NF_NAT_MANIP_DST, to))
		return false;

	/*
	 * A flowtable would send all later packets of the tuple past qlb, whatever their CID.
	 * It never offloads an entry that has room for a helper, so give ours that room.
	 */
	return nf_ct_helper_ext_add(ct, GFP_ATOMIC);
}

bool qlb_ct_bind_source(struct nf_conn *ct, const struct qlb_endpoint *source)
{
	return translate(ct, NF_NAT_MANIP_SRC, source);
}

/* The tracker has not seen the windows being agreed, and so must not judge by them. */
static void pick_up_connection(struct ip_ct_tcp *tcp)
{
	tcp->state = TCP_CONNTRACK_ESTABLISHED;
	tcp->seen[0].flags = IP_CT_TCP_FLAG_SACK_PERM | IP_CT_TCP_FLAG_BE_LIBERAL;
	tcp->seen[1].flags = tcp->seen[0].flags;
}

/*
 * Here it must judge, or a forger could complete the handshake blind. The answer gives
 * the SYN's sequence number. Its window is not known, and is taken to be the largest.
 */
static void pick_up_handshake(struct ip_ct_tcp *tcp, const struct tcphdr *syn_ack)
{
	tcp->state = TCP_CONNTRACK_SYN_SENT;
	tcp->seen[IP_CT_DIR_ORIGINAL] = (struct ip_ct_tcp_state){
		.td_end = ntohl(syn_ack->ack_seq),
		.td_maxend = ntohl(syn_ack->ack_seq),
		.td_maxwin = U16_MAX,
		.td_scale = TCP_MAX_WSCALE,
		.flags = IP_CT_TCP_FLAG_SACK_PERM | IP_CT_TCP_FLAG_WINDOW_SCALE,
	};
}

/* An entry of ours with both its translations, for insert(). */
static struct nf_conn *make(struct net *net, const struct qlb_tuple *request,
			    const struct qlb_tuple *reply, u16 zone)
{
	const struct nf_conntrack_zone one_way = { .id = zone, .dir = NF_CT_ZONE_DIR_ORIG };
	struct nf_conntrack_tuple forth = qlb_ct_key(&request->src, &request->dst), back;
	struct nf_conn *ct;

	back = qlb_ct_key(&request->dst, &request->src);
	back.dst.dir = IP_CT_DIR_REPLY;
	ct = nf_conntrack_alloc(net, &one_way, &forth, &back, GFP_ATOMIC);
	if (IS_ERR(ct))
		return NULL;

	nf_ct_acct_ext_add(ct, GFP_ATOMIC);
	nf_ct_tstamp_ext_add(ct, GFP_ATOMIC);
	nf_ct_ecache_ext_add(ct, 0, 0, GFP_ATOMIC);
	if (qlb_ct_bind(ct, &reply->src) && qlb_ct_bind_source(ct, &reply->dst))
		return ct;

	nf_conntrack_free(ct);
	return NULL;
}

static struct nf_conn *insert(struct nf_conn *ct, unsigned long lifetime)
{
	WRITE_ONCE(ct->timeout, nfct_time_stamp + lifetime);
	ct->status |= IPS_FIXED_TIMEOUT | IPS_CONFIRMED;
	if (nf_conntrack_hash_check_insert(ct)) {
		nf_conntrack_free(ct);
		return NULL;
	}
	nf_conntrack_event_cache(IPCT_NEW, ct);
	return ct;
}

/*
 * Makes again the entry that @request once made, so that @reply matches it. Conntrack
 * would start one at the reply instead. Gives it with a reference, or NULL if another
 * entry has either tuple. @syn_ack is the reply's header if it is one, or else NULL.
 */
struct nf_conn *qlb_ct_restore(const struct qlb_packet *reply, const struct qlb_tuple *request,
			       u16 zone, const struct tcphdr *syn_ack, unsigned long lifetime)
{
	struct nf_conn *ct = make(reply->state->net, request, &reply->tuple, zone);

	if (!ct)
		return NULL;

	if (syn_ack)
		pick_up_handshake(&ct->proto.tcp, syn_ack);
	else if (qlb_ct_is_tcp(ct))
		pick_up_connection(&ct->proto.tcp);
	return insert(ct, lifetime);
}

/* Puts an entry of ours, with the same tuples and state, in the place of someone else's. */
struct nf_conn *qlb_ct_replace(struct nf_conn *old, u16 zone, unsigned long lifetime)
{
	struct qlb_tuple request = qlb_ct_tuple(old, IP_CT_DIR_ORIGINAL);
	struct qlb_tuple reply = qlb_ct_tuple(old, IP_CT_DIR_REPLY);
	struct nf_conn *ct = make(nf_ct_net(old), &request, &reply, zone);

	if (!ct)
		return NULL;

	spin_lock_bh(&old->lock);
	ct->proto = old->proto;
	spin_unlock_bh(&old->lock);
	ct->status |= READ_ONCE(old->status) & (IPS_SEEN_REPLY | IPS_ASSURED);
#ifdef CONFIG_NF_CONNTRACK_MARK
	ct->mark = READ_ONCE(old->mark);
#endif
	nf_ct_kill(old);
	return insert(ct, lifetime);
}

/*
 * Conntrack has no field that names an entry's maker. But only qlb makes entries with
 * all of these: a translated destination, a one-way zone, and a helper's room left empty.
 */
bool qlb_ct_is_ours(const struct nf_conn *ct)
{
	const struct nf_conn_help *help;

	if (nf_ct_zone(ct)->dir != NF_CT_ZONE_DIR_ORIG || !test_bit(IPS_DST_NAT_BIT, &ct->status))
		return false;

	help = nfct_help(ct);
	return help && !rcu_access_pointer(help->helper);
}

struct qlb_tuple qlb_ct_tuple(const struct nf_conn *ct, enum ip_conntrack_dir dir)
{
	const struct nf_conntrack_tuple *tuple = &ct->tuplehash[dir].tuple;
	bool v6 = tuple->src.l3num == AF_INET6;

	return (struct qlb_tuple){
		qlb_endpoint(v6, &tuple->src.u3, tuple->src.u.all, tuple->dst.protonum),
		qlb_endpoint(v6, &tuple->dst.u3, tuple->dst.u.all, tuple->dst.protonum),
	};
}

static noinline const struct qlb_backend *backend_in_range(const struct qlb_config *config,
							   const struct qlb_service *service,
							   struct qlb_endpoint server, u16 zone)
{
	const struct qlb_backend *backend;
	const struct qlb_match *match;

	if (server.protocol == IPPROTO_TCP) {
		server.port = 0;
		match = qlb_matcher_find(&service->tcp_backends, &server, QLB_ROLE_TRACKED);
		return match && zone == config->zone_min ? match->backend : NULL;
	}
	backend = qlb_backend_by_zone(config, service, zone);
	if (!backend || backend->set.state == QLB_STATE_DISABLED ||
	    !qlb_differ_only_in_port(&server, &backend->set.address[qlb_is_v6(&server)]))
		return NULL;
	return backend;
}

static __always_inline const struct qlb_backend *backend_at(const struct qlb_config *config,
							    const struct qlb_endpoint *listener,
							    const struct qlb_endpoint *server, u16 zone,
							    const struct qlb_service **service)
{
	const struct qlb_backend *backend;
	const struct qlb_match *match;

	match = qlb_matcher_find(&config->matcher, listener, QLB_ROLE_LISTENER);
	if (!match || !qlb_mode_uses_conntrack(match->service->set.mode, listener->protocol))
		return NULL;

	*service = match->service;
	if (unlikely(match->roles & QLB_ROLE_RANGE) && server->port == listener->port)
		return backend_in_range(config, *service, *server, zone);
	if (listener->protocol == IPPROTO_TCP) {
		match = qlb_matcher_find(&(*service)->tcp_backends, server, QLB_ROLE_TRACKED);
		return match && zone == config->zone_min ? match->backend : NULL;
	}

	backend = qlb_backend_by_zone(config, *service, zone);
	if (!backend || backend->set.state == QLB_STATE_DISABLED ||
	    !qlb_endpoint_equal(server, &backend->set.address[qlb_is_v6(listener)]))
		return NULL;
	return backend;
}

const struct qlb_backend *qlb_ct_backend_at(const struct qlb_config *config,
					    const struct qlb_endpoint *listener,
					    const struct qlb_endpoint *server, u16 zone,
					    const struct qlb_service **service)
{
	return backend_at(config, listener, server, zone, service);
}

/* For one of our entries: the backend that it rightly leads to, if there still is one. */
const struct qlb_backend *qlb_ct_backend(const struct qlb_config *config, const struct nf_conn *ct,
					 const struct qlb_service **service)
{
	const struct nf_conntrack_tuple *forth = &ct->tuplehash[IP_CT_DIR_ORIGINAL].tuple;
	const struct nf_conntrack_tuple *back = &ct->tuplehash[IP_CT_DIR_REPLY].tuple;
	bool v6 = forth->src.l3num == AF_INET6;
	struct qlb_endpoint listener, server;

	listener = qlb_endpoint(v6, &forth->dst.u3, forth->dst.u.all, forth->dst.protonum);
	server = qlb_endpoint(v6, &back->src.u3, back->src.u.all, forth->dst.protonum);
	return backend_at(config, &listener, &server, nf_ct_zone(ct)->id, service);
}
