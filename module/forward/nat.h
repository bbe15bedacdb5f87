/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_NAT_H
#define QLB_NAT_H

#include "packet.h"

struct nf_conn *__percpu *qlb_nat_templates_new(struct net *net);
void qlb_nat_templates_free(struct nf_conn *__percpu *templates);

unsigned int qlb_nat_forward(struct qlb_packet *pkt, const struct qlb_backend *backend,
			     bool routable);
unsigned int qlb_nat_forward_tcp(struct qlb_packet *pkt, const struct qlb_backend **backend);

unsigned int qlb_nat_source_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);

/* Returns false for an orphan: a QUIC reply that no conntrack entry accounts for. */
bool qlb_nat_reply(struct qlb_packet *pkt, unsigned int *verdict);

#endif
