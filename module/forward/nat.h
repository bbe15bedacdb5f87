/* SPDX-License-Identifier: GPL-2.0-only */
/* The nat mode, and TCP in handoff mode: conntrack translates, as each flow's record says. */
#ifndef QLB_FORWARD_NAT_H
#define QLB_FORWARD_NAT_H

#include "conntrack.h"
#include "source-nat.h"

/* The flow by which the packet's tuple reaches @server, or NULL. */
static __always_inline struct qlb_flow *qlb_nat_flow_to(struct qlb_packet *pkt,
							const struct qlb_endpoint *server)
{
	if (!pkt->flow)
		pkt->flow = qlb_flow_of_tuple(pkt->qn->flows, &pkt->tuple);
	return qlb_unless_source_is_lost(pkt, qlb_flow_to(pkt->qn->flows, pkt->flow, &pkt->tuple,
							  server));
}

/* The flow that the packet is a reply of, or NULL. */
static __always_inline struct qlb_flow *qlb_nat_flow_of_reply(const struct qlb_packet *pkt)
{
	return qlb_unless_source_is_lost(pkt, qlb_flow_of_reply(pkt->qn->flows, &pkt->tuple));
}

/*
 * Returns the backend that sent a reply, or NULL if the flow's listener no longer has that backend.
 * Usually @from, the match of the reply's source, knows it. Where several services share a backend,
 * this also corrects pkt->service.
 */
static __always_inline const struct qlb_backend *qlb_nat_replier(struct qlb_packet *pkt,
								 const struct qlb_flow *flow,
								 const struct qlb_match *from)
{
	const struct qlb_backend *backend = from->backend;
	const struct qlb_service *service;

	if (likely(backend && from->listener && backend->set.state != QLB_STATE_DISABLED &&
		   qlb_endpoint_equal(from->listener, &flow->request.key.tuple.dst)))
		return backend;

	backend = qlb_flow_backend(pkt->config, flow, &service);
	if (backend)
		pkt->service = service;
	return backend;
}

/* Renews a flow and its accepted entry, and accounts for a datagram of @len bytes. */
static __always_inline void qlb_nat_renew(const struct qlb_packet *pkt,
					  const struct qlb_backend *backend, struct qlb_flow *flow,
					  struct nf_conn *ct, enum ip_conntrack_dir dir,
					  unsigned int len)
{
	qlb_ct_renew(ct,
		     qlb_claim_renew(&flow->translation, qlb_flow_timeout(pkt->service, backend)));
	qlb_ct_account(ct, dir, len);
}

/* For QUIC, and for ICMP errors about either protocol. */
unsigned int qlb_nat_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

/* The backend to which the packet's TCP connection is translated, or NULL. It sets pkt->flow. */
const struct qlb_backend *qlb_nat_tcp_backend(struct qlb_packet *pkt);
/*
 * Gives a TCP segment its conntrack entry. @backend is set to the flow's, or NULL for a new entry.
 */
unsigned int qlb_nat_track_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend);
unsigned int qlb_nat_forward_tcp(struct qlb_packet *pkt, const struct qlb_backend *backend);

/* For a client's packet that is past the firewall, and whose entry is not yet accepted. */
unsigned int qlb_nat_after_firewall(struct qlb_net *qn, struct sk_buff *skb,
				    const struct nf_hook_state *state);

/* For a backend's packet. @ct is qlb_flow_entry()'s answer, whose reference it consumes. */
unsigned int qlb_nat_reply(struct qlb_packet *pkt, const struct qlb_backend *backend,
			   struct qlb_flow *flow, struct nf_conn *ct);

/*
 * A direct client is sending to a backend from the very source that @flow uses there. This makes
 * sure that @flow has a conntrack entry, so that NAT gives the direct client another port. It fails
 * if the flow's backend has gone, or the entry cannot be restored.
 */
bool qlb_nat_defend(const struct qlb_packet *pkt, struct qlb_flow *flow);

/* Records a flow to @backend whose source is not translated. It may return an ERR_PTR(). */
struct qlb_flow *qlb_nat_assume(const struct qlb_service *service,
				const struct qlb_backend *backend, const struct qlb_tuple *request);
/* Records a connection that began at another balancer, and is about to get @pin. */
int qlb_nat_seed(struct qlb_net *qn, const struct qlb_service *service,
		 const struct qlb_backend *backend, const struct qlb_tuple *request,
		 const struct qlb_new_pin *pin);

#endif
