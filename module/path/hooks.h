/* SPDX-License-Identifier: GPL-2.0-only */
/* The functions that netfilter calls. Their private data is the struct qlb_net. */
#ifndef QLB_PATH_HOOKS_H
#define QLB_PATH_HOOKS_H

#include <linux/netfilter.h>

/* In prerouting and output. */
unsigned int qlb_hook_ipv4(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_hook_ipv6(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);

/* Both come after source NAT. */
unsigned int qlb_hook_input(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_hook_postrouting(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state);

#endif
