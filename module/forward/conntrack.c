// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finding and making conntrack entries, and telling which are qlb's.
 *
 * Each backend has a zone that applies to the original direction alone. One tuple
 * can thus have an entry for each backend, and replies find theirs without a zone.
 */

#include <net/netfilter/nf_conntrack_helper.h>
#include <net/netfilter/nf_conntrack_zones.h>
#include <net/netfilter/nf_nat.h>

#include "conntrack.h"

/* A template is how conntrack is told the zone of the entry that it is about to make. */
struct nf_conn *__percpu *qlb_ct_templates_new(struct net *net)
{
	struct nf_conntrack_zone zone = { .dir = NF_CT_ZONE_DIR_ORIG };
	struct nf_conn *__percpu *templates = alloc_percpu(struct nf_conn *);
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
		*per_cpu_ptr(templates, cpu) = template;
	}
	return templates;
}

void qlb_ct_templates_free(struct nf_conn *__percpu *templates)
{
	int cpu;

	if (!templates)
		return;

	for_each_possible_cpu(cpu)
		nf_ct_put(*per_cpu_ptr(templates, cpu));
	free_percpu(templates);
}

/* Lets conntrack find or make the packet's entry. The template is this CPU's meanwhile. */
unsigned int qlb_ct_track(const struct qlb_packet *pkt, u16 zone, struct nf_conn **ct)
{
	struct nf_conn *template = this_cpu_read(*pkt->qn->templates);
	enum ip_conntrack_info ctinfo;
	unsigned int verdict;

	template->zone.id = zone;
	nf_conntrack_get(&template->ct_general);
	qlb_set_conntrack(pkt->skb, template, IP_CT_NEW);
	verdict = nf_conntrack_in(pkt->skb, pkt->state);
	*ct = verdict == NF_ACCEPT ? nf_ct_get(pkt->skb, &ctinfo) : NULL;
	return verdict;
}

/* Has a new entry translate its destination to @to, and marks it as ours. */
bool qlb_ct_bind(struct nf_conn *ct, const struct qlb_endpoint *to)
{
	struct nf_nat_range2 backend = {
		.flags = NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED,
		.min_addr = to->addr,
		.max_addr = to->addr,
		.min_proto.all = to->port,
		.max_proto.all = to->port,
	};

	/* An expectation may have bound it already. */
	if (ct->status & IPS_NAT_DONE_MASK || nfct_help(ct) ||
	    nf_nat_setup_info(ct, &backend, NF_NAT_MANIP_DST) != NF_ACCEPT)
		return false;

	/*
	 * A flowtable would send all later packets of the tuple past qlb, whatever their CID.
	 * It never offloads an entry that has room for a helper, so give ours that room.
	 */
	return nf_ct_helper_ext_add(ct, GFP_ATOMIC);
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

struct qlb_endpoint qlb_ct_listener(const struct nf_conn *ct)
{
	const struct nf_conntrack_tuple *tuple = &ct->tuplehash[IP_CT_DIR_ORIGINAL].tuple;

	return qlb_endpoint(tuple->src.l3num == AF_INET6, &tuple->dst.u3, tuple->dst.u.all,
			    tuple->dst.protonum);
}

struct qlb_endpoint qlb_ct_server(const struct nf_conn *ct)
{
	const struct nf_conntrack_tuple *tuple = &ct->tuplehash[IP_CT_DIR_REPLY].tuple;

	return qlb_endpoint(tuple->src.l3num == AF_INET6, &tuple->src.u3, tuple->src.u.all,
			    tuple->dst.protonum);
}

/* For one of our entries: the backend that it rightly leads to, if there still is one. */
const struct qlb_backend *qlb_ct_backend(const struct qlb_config *config, const struct nf_conn *ct,
					 const struct qlb_service **service)
{
	const struct qlb_backend *backend;
	const struct qlb_match *match;
	struct qlb_endpoint endpoint;

	endpoint = qlb_ct_listener(ct);
	match = qlb_matcher_find(&config->matcher, &endpoint, QLB_ROLE_LISTENER);
	if (!match || !qlb_mode_uses_conntrack(match->service->set.mode, endpoint.protocol))
		return NULL;

	*service = match->service;
	if (endpoint.protocol == IPPROTO_TCP) {
		endpoint = qlb_ct_server(ct);
		match = qlb_matcher_find(&(*service)->tcp_backends, &endpoint, QLB_ROLE_TRACKED);
		return match && nf_ct_zone(ct)->id == config->zone_min ? match->backend : NULL;
	}

	backend = qlb_backend_by_zone(config, *service, nf_ct_zone(ct)->id);
	if (!backend || backend->set.state == QLB_STATE_DISABLED ||
	    !qlb_ct_leads_to(ct, &backend->set.address[qlb_is_v6(&endpoint)]))
		return NULL;
	return backend;
}
