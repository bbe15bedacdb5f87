/* SPDX-License-Identifier: GPL-2.0-only */
/* The nat mode, and TCP in handoff mode: conntrack translates, as qlb tells it. */
#ifndef QLB_FORWARD_NAT_H
#define QLB_FORWARD_NAT_H

#include "packet.h"

unsigned int qlb_nat_forward(struct qlb_packet *pkt, const struct qlb_backend *backend,
			     bool routable);

unsigned int qlb_nat_track_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend);
unsigned int qlb_nat_forward_tcp(struct qlb_packet *pkt, const struct qlb_backend *backend);

unsigned int qlb_nat_source_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);

/* Returns false for an orphan: a QUIC reply that no conntrack entry accounts for. */
bool qlb_nat_reply(struct qlb_packet *pkt, unsigned int *verdict);

#endif
