/* SPDX-License-Identifier: GPL-2.0-only */
/* Finding and making conntrack entries, and telling which are qlb's. */
#ifndef QLB_FORWARD_CONNTRACK_H
#define QLB_FORWARD_CONNTRACK_H

#include <net/netfilter/nf_conntrack_acct.h>
#include <net/netfilter/nf_conntrack_core.h>
#include <net/netfilter/nf_conntrack_zones.h>

#include "packet.h"

/*
 * The status bit that marks qlb's entries. An nftables flowtable would send all later packets of a
 * tuple past qlb, whatever their CID, but never offloads an entry with this bit. The bit's only
 * other effect is that the UDP tracker does not assure the entry. A helper extension would prevent
 * offloading too, but removing such an entry takes a global lock.
 */
#define QLB_CT_OURS		IPS_NAT_CLASH

/*
 * An entry of qlb's is "accepted" once a client's packet has passed the firewall after the backend
 * has replied. Until then it is "pending", and has a fixed timeout. A restored entry is pending
 * again.
 */
#define QLB_CT_PENDING		IPS_FIXED_TIMEOUT

/* Conntrack has no field that names an entry's maker, but only qlb's have all of these. */
static inline bool qlb_ct_is_ours(const struct nf_conn *ct)
{
	return !(~READ_ONCE(ct->status) & (QLB_CT_OURS | IPS_DST_NAT)) &&
	       nf_ct_zone(ct)->dir == NF_CT_ZONE_DIR_ORIG;
}

static inline bool qlb_ct_is_accepted(const struct nf_conn *ct)
{
	return !(READ_ONCE(ct->status) & QLB_CT_PENDING);
}

/* The entry's tuple: from the client to the listener, or for IP_CT_DIR_REPLY from the backend. */
static __always_inline struct qlb_tuple qlb_ct_tuple(const struct nf_conn *ct,
						     enum ip_conntrack_dir dir)
{
	const struct nf_conntrack_tuple *tuple = &ct->tuplehash[dir].tuple;
	bool v6 = tuple->src.l3num == AF_INET6;

	/* Conntrack, too, zeroes what an IPv4 address leaves unused. */
	return (struct qlb_tuple){
		{ tuple->src.u3,
		  .rest = qlb_endpoint_rest(v6, tuple->src.u.all, tuple->dst.protonum) },
		{ tuple->dst.u3,
		  .rest = qlb_endpoint_rest(v6, tuple->dst.u.all, tuple->dst.protonum) },
	};
}

/*
 * Describes a client's packet in a later hook, with the tuple that it had before NAT. The service
 * is left unset. Until it is confirmed, the entry of a search's copy is known by its zero timeout.
 */
static __always_inline struct qlb_packet qlb_ct_request(struct qlb_net *qn, struct sk_buff *skb,
							const struct nf_hook_state *state,
							const struct nf_conn *ct)
{
	return (struct qlb_packet){
		.skb = skb,
		.state = state,
		.qn = qn,
		.config = rcu_dereference(qn->config),
		.tuple = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL),
		.l4off = qlb_ip_header_len(state->pf == NFPROTO_IPV6),
		.copy = !READ_ONCE(ct->timeout),
	};
}

bool qlb_ct_has_tuple(const struct nf_conn *ct, enum ip_conntrack_dir dir,
		      const struct qlb_tuple *tuple);

static inline bool qlb_ct_is_tcp(const struct nf_conn *ct)
{
	return nf_ct_protonum(ct) == IPPROTO_TCP;
}

static inline bool qlb_ct_has_closed(const struct nf_conn *ct)
{
	u8 state = READ_ONCE(ct->proto.tcp.state);

	return qlb_ct_is_tcp(ct) &&
	       (state == TCP_CONNTRACK_TIME_WAIT || state == TCP_CONNTRACK_CLOSE);
}

static __always_inline void qlb_ct_renew(struct nf_conn *ct, u32 timeout)
{
	timeout += nfct_time_stamp;
	if (READ_ONCE(ct->timeout) != timeout)
		WRITE_ONCE(ct->timeout, timeout);
}

static __always_inline void qlb_ct_account(struct nf_conn *ct, enum ip_conntrack_dir dir,
					   unsigned int len)
{
	if (unlikely(nf_ct_ext_exist(ct, NF_CT_EXT_ACCT)))
		nf_ct_acct_update(ct, dir, len);
}

/* The entry that has @tuple in direction @dir, with a reference. */
struct nf_conn *qlb_ct_find(struct net *net, const struct nf_conntrack_zone *zone,
			    const struct qlb_tuple *tuple, enum ip_conntrack_dir *dir);

struct qlb_ct_template __percpu *qlb_ct_templates_new(struct net *net);
void qlb_ct_templates_free(struct qlb_ct_template __percpu *templates);

/* Lets conntrack find or make the packet's entry. The packet holds the reference to @ct. */
unsigned int qlb_ct_track(const struct qlb_packet *pkt, u16 zone, struct nf_conn **ct);
/* Has a new entry translate its destination to @server, and marks it as ours. */
bool qlb_ct_bind(struct nf_conn *ct, const struct qlb_endpoint *server);
bool qlb_ct_bind_source(struct nf_conn *ct, const struct qlb_endpoint *source);

/* How a lost entry is to be made again. */
struct qlb_ct_recipe {
	u16 zone;
	u32 timeout;
	const struct tcphdr *syn;	/* if the connection is still in its handshake */
	bool adopted;			/* set if another balancer's entry has been replaced */
};

/* Gives the entry with a reference, or an ERR_PTR(): -EADDRINUSE if a stranger has its tuple. */
struct nf_conn *qlb_ct_restore(struct net *net, const struct qlb_flow *flow,
			       struct qlb_ct_recipe *recipe);

#endif
