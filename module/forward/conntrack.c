// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finding and making conntrack entries, and telling which are qlb's.
 *
 * Each backend has a zone that applies to the original direction alone. One tuple
 * can thus have an entry for each backend, and replies find theirs without a zone.
 */

#include <net/netfilter/nf_conntrack_ecache.h>
#include <net/netfilter/nf_conntrack_helper.h>
#include <net/netfilter/nf_conntrack_labels.h>
#include <net/netfilter/nf_conntrack_timestamp.h>
#include <net/netfilter/nf_nat.h>
#include <net/tcp.h>

#include "conntrack.h"

static struct nf_conntrack_tuple key_of(const struct qlb_tuple *tuple, enum ip_conntrack_dir dir)
{
	const struct qlb_endpoint *src = &tuple->src, *dst = &tuple->dst;

	return (struct nf_conntrack_tuple){
		.src = { .u3 = src->addr, .u.all = src->port, .l3num = dst->family },
		.dst = { .u3 = dst->addr, .u.all = dst->port, .protonum = dst->protocol,
			 .dir = dir },
	};
}

bool qlb_ct_has_tuple(const struct nf_conn *ct, enum ip_conntrack_dir dir,
		      const struct qlb_tuple *tuple)
{
	struct qlb_tuple its = qlb_ct_tuple(ct, dir);

	return qlb_tuple_equal(&its, tuple);
}

struct nf_conn *qlb_ct_find(struct net *net, const struct nf_conntrack_zone *zone,
			    const struct qlb_tuple *tuple, enum ip_conntrack_dir *dir)
{
	struct nf_conntrack_tuple key = key_of(tuple, IP_CT_DIR_ORIGINAL);
	struct nf_conntrack_tuple_hash *hash = nf_conntrack_find_get(net, zone, &key);

	if (!hash)
		return NULL;

	*dir = NF_CT_DIRECTION(hash);
	return nf_ct_tuplehash_to_ctrack(hash);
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

/*
 * This sets up DNAT by hand. For one exact destination, nf_nat_setup_info() would do the same,
 * after a lookup whose result it ignores.
 */
bool qlb_ct_bind(struct nf_conn *ct, const struct qlb_endpoint *server)
{
	struct nf_conntrack_tuple *reply = &ct->tuplehash[IP_CT_DIR_REPLY].tuple;

	/* An expectation may have bound it already. */
	if (ct->status & IPS_NAT_DONE_MASK || nfct_help(ct))
		return false;

	reply->src.u3 = server->addr;
	reply->src.u.all = server->port;
	ct->status |= IPS_DST_NAT | IPS_DST_NAT_DONE | QLB_CT_OURS | QLB_CT_PENDING;
	return true;
}

bool qlb_ct_bind_source(struct nf_conn *ct, const struct qlb_endpoint *source)
{
	/* Without the last flag, NAT would first walk every entry of the client's socket. */
	struct nf_nat_range2 exactly = {
		.flags = NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED |
			 NF_NAT_RANGE_PROTO_RANDOM_ALL,
		.min_addr = source->addr,
		.max_addr = source->addr,
		.min_proto.all = source->port,
		.max_proto.all = source->port,
	};

	return nf_nat_setup_info(ct, &exactly, NF_NAT_MANIP_SRC) == NF_ACCEPT;
}

/* The tracker has not seen the windows being agreed, and so must not judge by them. */
static void pick_up_connection(struct ip_ct_tcp *tcp)
{
	tcp->state = TCP_CONNTRACK_ESTABLISHED;
	tcp->seen[0].flags = IP_CT_TCP_FLAG_SACK_PERM | IP_CT_TCP_FLAG_BE_LIBERAL;
	tcp->seen[1].flags = tcp->seen[0].flags;
}

/*
 * During a handshake the tracker must check the windows, or a forger could complete it blind. The
 * SYN-ACK gives the SYN's sequence number. The SYN's window is not known, and is taken to be the
 * largest.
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

/* Makes an entry with the flow's DNAT and SNAT, and the extensions that conntrack would add. */
static struct nf_conn *make(struct net *net, const struct qlb_flow *flow,
			    const struct nf_conntrack_zone *zone)
{
	const struct qlb_tuple *request = &flow->request.key.tuple, *reply = &flow->reply.key.tuple;
	struct nf_conntrack_tuple forth = key_of(request, IP_CT_DIR_ORIGINAL), back;
	struct nf_conn_tstamp *tstamp;
	struct nf_conn *ct;

	back = key_of(&(struct qlb_tuple){ request->dst, request->src }, IP_CT_DIR_REPLY);
	ct = nf_conntrack_alloc(net, zone, &forth, &back, GFP_ATOMIC);
	if (IS_ERR(ct))
		return NULL;

	nf_ct_acct_ext_add(ct, GFP_ATOMIC);
	tstamp = nf_ct_tstamp_ext_add(ct, GFP_ATOMIC);
	if (tstamp)
		tstamp->start = ktime_get_real_ns();
	nf_ct_labels_ext_add(ct);
	nf_ct_ecache_ext_add(ct, 0, 0, GFP_ATOMIC);
	if (qlb_ct_bind(ct, &reply->src) && qlb_ct_bind_source(ct, &reply->dst) &&
	    (flow->origin != QLB_ORIGIN_MASQUERADE || nf_ct_nat_ext_add(ct)))
		return ct;

	nf_conntrack_free(ct);
	return NULL;
}

/* Copies @old's state, except for ASSURED: a client's packet must earn that, past the firewall. */
static void take_state(struct nf_conn *ct, struct nf_conn *old)
{
	spin_lock_bh(&old->lock);
	ct->proto = old->proto;
	spin_unlock_bh(&old->lock);
	/* An entry that came by netlink has not seen the connection's windows either. */
	if (qlb_ct_is_tcp(ct) && ct->proto.tcp.state == TCP_CONNTRACK_ESTABLISHED &&
	    !ct->proto.tcp.seen[IP_CT_DIR_ORIGINAL].td_maxwin)
		pick_up_connection(&ct->proto.tcp);
	ct->status |= READ_ONCE(old->status) & IPS_SEEN_REPLY;
#ifdef CONFIG_NF_CONNTRACK_MARK
	ct->mark = READ_ONCE(old->mark);
#endif
}

/* @old has the flow's reply tuple, or is NULL. @same: it has the flow's request too. */
static struct nf_conn *replace(struct net *net, const struct qlb_flow *flow,
			       const struct qlb_ct_recipe *recipe, struct nf_conn *old, bool same)
{
	const struct nf_conntrack_zone zone = { .id = recipe->zone, .dir = NF_CT_ZONE_DIR_ORIG };
	struct nf_conn *ct = make(net, flow, &zone), *stale;
	enum ip_conntrack_dir dir;

	if (!ct)
		return ERR_PTR(-ENOMEM);

	if (same)
		take_state(ct, old);
	else if (recipe->syn && recipe->syn->ack)
		pick_up_handshake(&ct->proto.tcp, recipe->syn);
	else if (qlb_ct_is_tcp(ct) && !recipe->syn)
		pick_up_connection(&ct->proto.tcp);
	if (old)
		nf_ct_kill(old);

	/* Zones are reused, so the tuple may have an entry there that leads to another backend. */
	stale = qlb_ct_find(net, &zone, &flow->request.key.tuple, &dir);
	if (stale && !qlb_ct_has_tuple(stale, IP_CT_DIR_REPLY, &flow->reply.key.tuple))
		nf_ct_kill(stale);
	nf_ct_put(stale);

	WRITE_ONCE(ct->timeout, nfct_time_stamp + recipe->timeout);
	ct->status |= IPS_CONFIRMED;
	if (nf_conntrack_hash_check_insert(ct)) {
		nf_conntrack_free(ct);
		return ERR_PTR(-EEXIST);
	}
	nf_conntrack_event_cache(IPCT_NEW, ct);
	return ct;
}

/*
 * Only one translation has a given reply tuple. So if @flow still has it, qlb's entry @old belongs
 * to no translation. A reply can leave such an entry for a moment if it meets a hidden rebinding's
 * move. Only a proven flow may remove it, since any other may be a guess.
 */
static bool is_superseded(const struct nf_conn *old, const struct qlb_flow *flow)
{
	/* If @old is that of @flow's successor, the end of @flow has to be seen too. */
	smp_rmb();
	return qlb_ct_is_ours(old) && qlb_flow_translates(flow) &&
	       qlb_claim_standing(&flow->translation) == QLB_PROVEN;
}

/*
 * Conntrack may have another entry with the flow's reply tuple. An entry that the backend opened is
 * a leftover, and is replaced. An entry for the same request is either qlb's, just restored by
 * another CPU, or that of an earlier balancer such as IPVS. In the latter case the new entry takes
 * its place and its state. An entry of qlb's for another request is replaced if it is superseded.
 */
static struct nf_conn *try_to_restore(struct net *net, const struct qlb_flow *flow,
				      struct qlb_ct_recipe *recipe)
{
	enum ip_conntrack_dir dir = IP_CT_DIR_ORIGINAL;
	struct nf_conn *old = qlb_ct_find(net, &nf_ct_zone_dflt, &flow->reply.key.tuple, &dir), *ct;
	bool same = dir == IP_CT_DIR_REPLY &&
		    qlb_ct_has_tuple(old, IP_CT_DIR_ORIGINAL, &flow->request.key.tuple);

	if (same && qlb_ct_is_ours(old))
		return old;

	if (same || dir == IP_CT_DIR_ORIGINAL || is_superseded(old, flow))
		ct = replace(net, flow, recipe, old, same);
	else
		ct = ERR_PTR(-EADDRINUSE);
	recipe->adopted |= same && !IS_ERR(ct);
	nf_ct_put(old);
	return ct;
}

struct nf_conn *qlb_ct_restore(struct net *net, const struct qlb_flow *flow,
			       struct qlb_ct_recipe *recipe)
{
	struct nf_conn *ct = try_to_restore(net, flow, recipe);

	/* After a flush, a request and a reply often restore the entry at once on two CPUs. */
	return ct == ERR_PTR(-EEXIST) ? try_to_restore(net, flow, recipe) : ct;
}
