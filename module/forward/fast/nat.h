/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * nat with fast-path. Once the firewall has passed a client's packet after the backend's, the flow's
 * conntrack entry is accepted. From then on qlb translates its datagrams itself, as the entry says.
 */
#ifndef QLB_FAST_NAT_H
#define QLB_FAST_NAT_H

#include "forward/nat.h"
#include "forward/rewrite.h"

/*
 * A translated source may suit only the next hop for which it was chosen, so the route must have
 * no other. An entry that masquerades as another link's address is for NAT to remove.
 */
static __always_inline bool qlb_nat_may_leave_by(const struct qlb_flow *flow, const struct nf_conn *ct,
						 const struct net_device *dev, bool only_hop)
{
	return !test_bit(IPS_SRC_NAT_BIT, &ct->status) ||
	       (only_hop && (flow->origin != QLB_ORIGIN_MASQUERADE || flow->link == dev->ifindex));
}

/* The flow by which a request may go fast to @backend through @dev. @ct gets a reference to its entry. */
static __always_inline struct qlb_flow *qlb_nat_fast_flow(const struct qlb_packet *pkt,
							  const struct qlb_backend *backend,
							  const struct net_device *dev, bool only_hop,
							  bool v6, struct nf_conn **ct)
{
	struct qlb_endpoint to = qlb_udp_destination(pkt, backend, v6);
	struct qlb_flow *flow = qlb_nat_flow_to(pkt, &to);

	*ct = likely(flow) ? qlb_flow_entry(flow) : NULL;
	if (likely(*ct && qlb_ct_is_accepted(*ct) && qlb_nat_may_leave_by(flow, *ct, dev, only_hop)))
		return flow;

	nf_ct_put(*ct);
	return NULL;
}

/* For a writable datagram behind a bare IP header. @partial is as for qlb_replace_endpoint(). */
static __always_inline void qlb_nat_translate(void *ip, bool v6, bool partial, const struct qlb_flow *flow,
					      const struct nf_conn *ct, enum ip_conntrack_dir dir)
{
	bool forth = dir == IP_CT_DIR_ORIGINAL;
	/* Each side of a datagram becomes the other side of the opposite tuple. */
	const struct qlb_tuple *back = forth ? &flow->reply.key.tuple : &flow->request.key.tuple;

	qlb_replace_udp_endpoint(ip, v6, partial, forth ? QLB_DST : QLB_SRC, forth ? &back->src : &back->dst);
	if (test_bit(IPS_SRC_NAT_BIT, &ct->status))
		qlb_replace_udp_endpoint(ip, v6, partial, forth ? QLB_SRC : QLB_DST,
					 forth ? &back->dst : &back->src);
}

/* NF_ACCEPT, or false, leaves the packet for the normal path. A reply that is sent consumes @ct. */
unsigned int qlb_nat_forward_fast(struct qlb_packet *pkt, const struct qlb_backend *backend);
bool qlb_nat_reply_fast(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			struct qlb_flow *flow, struct nf_conn *ct);

#endif
