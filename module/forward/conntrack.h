/* SPDX-License-Identifier: GPL-2.0-only */
/* Finding and making conntrack entries, and telling which are qlb's. */
#ifndef QLB_FORWARD_CONNTRACK_H
#define QLB_FORWARD_CONNTRACK_H

#include <net/netfilter/nf_conntrack_acct.h>
#include <net/netfilter/nf_conntrack_core.h>

#include "packet.h"

/* nf_conntrack_max, where zero stands for no limit. */
int qlb_ct_host_limit(void);

struct qlb_ct_template __percpu *qlb_ct_templates_new(struct net *net);
void qlb_ct_templates_free(struct qlb_ct_template __percpu *templates);

static inline struct nf_conntrack_tuple qlb_ct_key(const struct qlb_endpoint *src,
						   const struct qlb_endpoint *dst)
{
	return (struct nf_conntrack_tuple){
		.src = { .u3 = src->addr, .u.all = src->port, .l3num = dst->family },
		.dst = { .u3 = dst->addr, .u.all = dst->port, .protonum = dst->protocol },
	};
}

/* The entry that has this tuple in direction @dir, with a reference. */
static __always_inline struct nf_conn *qlb_ct_find(struct net *net,
						   const struct nf_conntrack_zone *zone,
						   const struct qlb_endpoint *src,
						   const struct qlb_endpoint *dst,
						   enum ip_conntrack_dir *dir)
{
	struct nf_conntrack_tuple tuple = qlb_ct_key(src, dst);
	struct nf_conntrack_tuple_hash *hash = nf_conntrack_find_get(net, zone, &tuple);

	if (!hash)
		return NULL;

	*dir = NF_CT_DIRECTION(hash);
	return nf_ct_tuplehash_to_ctrack(hash);
}

/* The entry that the packet's tuple has for @backend, with a reference. */
static __always_inline struct nf_conn *qlb_ct_find_for(const struct qlb_packet *pkt,
						       const struct qlb_backend *backend,
						       enum ip_conntrack_dir *dir)
{
	struct nf_conntrack_zone zone = {
		.id = qlb_backend_zone(pkt->config, backend),
		.dir = NF_CT_ZONE_DIR_ORIG,
	};

	return qlb_ct_find(pkt->state->net, &zone, &pkt->tuple.src, &pkt->tuple.dst, dir);
}

/* Keeps the entry for @timeout from now, and accounts a packet of @len bytes to it. */
static __always_inline void qlb_ct_refresh(struct nf_conn *ct, enum ip_conntrack_dir dir,
					   u32 timeout, unsigned int len)
{
	timeout += nfct_time_stamp;
	if (READ_ONCE(ct->timeout) != timeout)
		WRITE_ONCE(ct->timeout, timeout);
	if (unlikely(nf_ct_ext_exist(ct, NF_CT_EXT_ACCT)))
		nf_ct_acct_update(ct, dir, len);
}

unsigned int qlb_ct_track(const struct qlb_packet *pkt, u16 zone, struct nf_conn **ct);
bool qlb_ct_bind(struct nf_conn *ct, const struct qlb_endpoint *to);
bool qlb_ct_bind_source(struct nf_conn *ct, const struct qlb_endpoint *source);

struct nf_conn *qlb_ct_restore(const struct qlb_packet *reply, const struct qlb_tuple *request,
			       u16 zone, const struct tcphdr *syn_ack, unsigned long lifetime);
struct nf_conn *qlb_ct_replace(struct nf_conn *old, u16 zone, unsigned long lifetime);

bool qlb_ct_is_ours(const struct nf_conn *ct);
const struct qlb_backend *qlb_ct_backend(const struct qlb_config *config, const struct nf_conn *ct,
					 const struct qlb_service **service);

/* The same for the entry of a reply, whose match mostly knows the answer. */
static __always_inline const struct qlb_backend *qlb_ct_replier(struct qlb_packet *pkt,
								const struct nf_conn *ct,
								const struct qlb_match *from)
{
	const struct nf_conntrack_tuple *forth = &ct->tuplehash[IP_CT_DIR_ORIGINAL].tuple;
	const struct qlb_backend *backend = from->backend;

	if (likely(backend && from->listener && from->key.protocol == IPPROTO_UDP &&
		   nf_ct_zone(ct)->id == qlb_backend_zone(pkt->config, backend) &&
		   backend->set.state != QLB_STATE_DISABLED && forth->dst.u.all == from->listener->port &&
		   nf_inet_addr_cmp(&forth->dst.u3, &from->listener->addr)))
		return backend;
	return qlb_ct_backend(pkt->config, ct, &pkt->service);
}

/* The same for an entry that would have these. */
const struct qlb_backend *qlb_ct_backend_at(const struct qlb_config *config,
					    const struct qlb_endpoint *listener,
					    const struct qlb_endpoint *server, u16 zone,
					    const struct qlb_service **service);

/* From the client to the listener, or in the reply's direction from the backend. */
struct qlb_tuple qlb_ct_tuple(const struct nf_conn *ct, enum ip_conntrack_dir dir);

static inline bool qlb_ct_is_tcp(const struct nf_conn *ct)
{
	return nf_ct_protonum(ct) == IPPROTO_TCP;
}

static inline bool qlb_ct_has_closed(const struct nf_conn *ct)
{
	u8 state = READ_ONCE(ct->proto.tcp.state);

	return qlb_ct_is_tcp(ct) && (state == TCP_CONNTRACK_TIME_WAIT || state == TCP_CONNTRACK_CLOSE);
}

static inline bool qlb_ct_leads_to(const struct nf_conn *ct, const struct qlb_endpoint *backend)
{
	const struct nf_conntrack_tuple *reply = &ct->tuplehash[IP_CT_DIR_REPLY].tuple;

	return reply->src.u.all == backend->port && nf_inet_addr_cmp(&reply->src.u3, &backend->addr);
}

#endif
