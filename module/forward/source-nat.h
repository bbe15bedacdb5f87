/* SPDX-License-Identifier: GPL-2.0-only */
/* Translating a client's address, so that the backend's replies come back to this host. */
#ifndef QLB_FORWARD_SOURCE_NAT_H
#define QLB_FORWARD_SOURCE_NAT_H

#include "packet.h"

/* 254.0.0.0/8, which is reserved: the addresses by which a loopback backend knows its clients. */
#define QLB_LOOPBACK_CLIENTS		0xfe000000
#define QLB_LOOPBACK_CLIENTS_BITS	8

/*
 * NAT functions, which see an entry's first packet once that is past the firewall.
 * The first goes before the user's NAT rules, and the second after them.
 */
unsigned int qlb_nat_source_hook(void *priv, struct sk_buff *skb,
				 const struct nf_hook_state *state);
unsigned int qlb_nat_hairpin_hook(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state);

/*
 * For the first packet of a flow that is about to get a translation. Whoever chose its source,
 * this makes sure that no other flow has the same source, and fills in @new's link and origin.
 * -EEXIST means that an earlier packet has just made the same flow.
 */
int qlb_settle_source(const struct qlb_packet *pkt, struct nf_conn *ct,
		      struct qlb_new_translation *new);
/* Notes where the source in @new's reply came from. @ct is the entry that has it. */
void qlb_note_origin(struct qlb_new_translation *new, struct nf_conn *ct, struct net *net,
		     const struct qlb_config *config);

bool qlb_check_source(const struct qlb_packet *pkt, struct qlb_flow *flow);

/* Ends a flow whose source is an address that this host no longer has, and then gives NULL. */
static __always_inline struct qlb_flow *qlb_unless_source_is_lost(const struct qlb_packet *pkt,
								  struct qlb_flow *flow)
{
	if (likely(flow && (flow->origin == QLB_ORIGIN_OTHER ||
			    likely(READ_ONCE(flow->checked) == qlb_address_epoch(pkt)))))
		return flow;
	return flow && qlb_check_source(pkt, flow) ? flow : NULL;
}

/*
 * Whether the flow's source is valid on @out, since a masqueraded source suits only its own link.
 * This is for a client's packet whose entry @ct is not yet accepted.
 */
bool qlb_source_suits_link(const struct qlb_flow *flow, struct nf_conn *ct,
			   const struct net_device *out);

/* Whether the packet is for an address in some service's source-nat. The host need not hold it. */
bool qlb_is_to_listed_source(const struct qlb_packet *pkt);

#endif
