/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_ICMP_H
#define QLB_ICMP_H

#include "forward/packet.h"

bool qlb_icmp_read_quote(const struct sk_buff *skb, bool v6, unsigned int l4off,
			 struct qlb_tuple *tuple, unsigned int *quote_l4off);
void qlb_icmp_note_tunnel_mtu(struct qlb_net *qn, struct sk_buff *skb,
			      const struct nf_hook_state *state, unsigned int l4off,
			      const struct qlb_tuple *tuple);
bool qlb_icmp_rewrite(const struct qlb_packet *pkt, enum qlb_side side,
		      const struct qlb_endpoint *to);
unsigned int qlb_icmp_balance(struct qlb_packet *pkt);

#endif
