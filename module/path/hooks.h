/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_HOOKS_H
#define QLB_HOOKS_H

#include "forward/packet.h"

unsigned int qlb_hook_ipv4(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_hook_ipv6(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_hook_postrouting(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state);

const struct qlb_match *qlb_hooks_recognise(struct qlb_packet *pkt, enum qlb_side side, u32 roles);

enum qlb_resume {
	QLB_RESUME_AT_QLB,
	QLB_RESUME_AFTER_QLB,
};

/* Sends @skb on through the hooks that @pkt is in. */
void qlb_hooks_resume(const struct qlb_packet *pkt, struct sk_buff *skb, enum qlb_resume where);

#endif
