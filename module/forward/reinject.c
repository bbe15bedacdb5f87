// SPDX-License-Identifier: GPL-2.0-only
/* Handing packets that qlb has made back to netfilter, without repeating the hooks before qlb's. */

#include "reinject.h"

void qlb_reinject(const struct qlb_packet *pkt, struct sk_buff *skb, enum qlb_reinject where)
{
	struct nf_hook_state state = *pkt->state;
	const struct nf_hook_entries *entries;
	unsigned int i;

	entries = state.pf == NFPROTO_IPV6 ? rcu_dereference(state.net->nf.hooks_ipv6[state.hook]) :
					     rcu_dereference(state.net->nf.hooks_ipv4[state.hook]);
	for (i = 0; entries && i < entries->num_hook_entries; i++) {
		if (entries->hooks[i].priv != pkt->qn)
			continue;
		if (nf_hook_slow(skb, &state, entries, i + (where == QLB_REINJECT_AFTER_QLB)) == 1)
			state.okfn(state.net, state.sk, skb);
		return;
	}
	/* The last service has just been removed. */
	kfree_skb(skb);
}
