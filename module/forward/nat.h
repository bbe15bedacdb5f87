/* SPDX-License-Identifier: GPL-2.0-only */
/* The nat mode, and TCP in handoff mode: conntrack translates, as qlb tells it. */
#ifndef QLB_FORWARD_NAT_H
#define QLB_FORWARD_NAT_H

#include "packet.h"

unsigned int qlb_nat_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

/* For a search's copy, whose entry must not take the place of a connection's. */
unsigned int qlb_nat_forward_copy(struct qlb_packet *pkt, const struct qlb_backend *backend);

unsigned int qlb_nat_track_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend);
unsigned int qlb_nat_forward_tcp(struct qlb_packet *pkt, const struct qlb_backend *backend);

/* For an entry's first packet, once that is past the firewall. */
unsigned int qlb_nat_confirm(struct qlb_net *qn, struct sk_buff *skb,
			     const struct nf_hook_state *state);

/* For a reply that has one of our entries. It consumes the reference. @backend may be NULL. */
unsigned int qlb_nat_reply(struct qlb_packet *pkt, const struct qlb_match *from,
			   const struct qlb_backend *backend, struct nf_conn *ct);

#endif
