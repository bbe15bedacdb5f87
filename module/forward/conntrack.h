/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_FLOWS_H
#define QLB_FLOWS_H

#include "packet.h"

void qlb_flows_init(struct qlb_net *qn);
void qlb_flows_stop(struct qlb_net *qn);

/* Soon removes the entries that the configuration no longer has a backend for. */
void qlb_flows_clean(struct qlb_net *qn);

u32 qlb_flows_limit(const struct qlb_service *service, bool tcp);
bool qlb_flows_have_room(const struct qlb_packet *pkt, bool routable);
void qlb_flows_add(struct qlb_net *qn, const struct qlb_service *service, const struct nf_conn *ct);

bool qlb_flow_is_ours(const struct nf_conn *ct);
const struct qlb_backend *qlb_flow_backend(const struct qlb_config *config,
					   const struct nf_conn *ct,
					   const struct qlb_service **service);

static __always_inline void qlb_flow_source(struct qlb_endpoint *endpoint,
					    const struct nf_conntrack_tuple *tuple)
{
	*endpoint = qlb_endpoint(tuple->src.l3num == AF_INET6, &tuple->src.u3, tuple->src.u.all,
				 tuple->dst.protonum);
}

static __always_inline void qlb_flow_destination(struct qlb_endpoint *endpoint,
						 const struct nf_conntrack_tuple *tuple)
{
	*endpoint = qlb_endpoint(tuple->src.l3num == AF_INET6, &tuple->dst.u3, tuple->dst.u.all,
				 tuple->dst.protonum);
}

static __always_inline bool qlb_flow_leads_to(const struct nf_conn *ct,
					      const struct qlb_endpoint *backend)
{
	const struct nf_conntrack_tuple *reply = &ct->tuplehash[IP_CT_DIR_REPLY].tuple;

	return reply->src.u.all == backend->port && nf_inet_addr_cmp(&reply->src.u3, &backend->addr);
}

#endif
