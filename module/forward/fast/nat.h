/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * nat with fast-path. Once client and backend have both spoken, a flow's conntrack entry is
 * assured. From then on qlb translates its datagrams itself, just as the entry says.
 */
#ifndef QLB_FAST_NAT_H
#define QLB_FAST_NAT_H

#include <net/netfilter/nf_nat.h>

#include "forward/conntrack.h"
#include "forward/rewrite.h"

static __always_inline bool qlb_nat_may_go_fast(const struct qlb_packet *pkt,
						const struct nf_conn *ct)
{
	return pkt->service->set.fast_path && test_bit(IPS_ASSURED_BIT, &ct->status);
}

/*
 * A translated source may suit only the next hop for which it was chosen, so the route must have
 * no other. An entry that masquerades as another link's address is for NAT to remove.
 */
static __always_inline bool qlb_nat_may_leave_by(struct nf_conn *ct, const struct net_device *dev,
						 bool only_hop)
{
	if (!test_bit(IPS_SRC_NAT_BIT, &ct->status))
		return true;
#if IS_ENABLED(CONFIG_NF_NAT_MASQUERADE)
	if (nfct_nat(ct) && nfct_nat(ct)->masq_index && nfct_nat(ct)->masq_index != dev->ifindex)
		return false;
#endif
	return only_hop;
}

/* The assured entry by which a request may go to @backend through @dev, with a reference. */
static __always_inline struct nf_conn *qlb_nat_find_assured(const struct qlb_packet *pkt,
							    const struct qlb_backend *backend,
							    const struct net_device *dev,
							    bool only_hop, bool v6)
{
	struct qlb_endpoint to = qlb_udp_destination(pkt, backend, v6);
	enum ip_conntrack_dir dir;
	struct nf_conn *ct = qlb_ct_find_for(pkt, backend, &dir);

	if (likely(ct && dir == IP_CT_DIR_ORIGINAL && test_bit(IPS_ASSURED_BIT, &ct->status) &&
		   qlb_ct_leads_to(ct, &to) && qlb_nat_may_leave_by(ct, dev, only_hop)))
		return ct;

	nf_ct_put(ct);
	return NULL;
}

/* What one side of a datagram in direction @dir becomes: the other side of the opposite tuple. */
static __always_inline struct qlb_endpoint qlb_nat_target(const struct nf_conn *ct,
							  enum ip_conntrack_dir dir, bool v6,
							  enum qlb_side side)
{
	const struct nf_conntrack_tuple *back = &ct->tuplehash[!dir].tuple;

	return side == QLB_DST ? qlb_endpoint(v6, &back->src.u3, back->src.u.all, IPPROTO_UDP) :
				 qlb_endpoint(v6, &back->dst.u3, back->dst.u.all, IPPROTO_UDP);
}

/* For a writable datagram behind a bare IP header. @partial is as for qlb_replace_endpoint(). */
static __always_inline void qlb_nat_translate(void *ip, bool v6, bool partial,
					      const struct nf_conn *ct, enum ip_conntrack_dir dir)
{
	enum qlb_side server = dir == IP_CT_DIR_ORIGINAL ? QLB_DST : QLB_SRC;
	enum qlb_side client = dir == IP_CT_DIR_ORIGINAL ? QLB_SRC : QLB_DST;
	struct qlb_endpoint to = qlb_nat_target(ct, dir, v6, server);

	qlb_replace_udp_endpoint(ip, v6, partial, server, &to);
	if (test_bit(IPS_SRC_NAT_BIT, &ct->status)) {
		to = qlb_nat_target(ct, dir, v6, client);
		qlb_replace_udp_endpoint(ip, v6, partial, client, &to);
	}
}

/* NF_ACCEPT, or false, leaves the packet for the normal path. A reply that is sent consumes @ct. */
unsigned int qlb_nat_forward_fast(struct qlb_packet *pkt, const struct qlb_backend *backend);
bool qlb_nat_reply_fast(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			struct nf_conn *ct);

#endif
