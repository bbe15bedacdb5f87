// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reassembly where conntrack has not done it. The kernel's defrag hooks would
 * reassemble all that the host forwards; this takes only qlb's own addresses.
 */

#include <net/ip.h>
#include <net/ipv6_frag.h>
#include <net/netfilter/ipv6/nf_defrag_ipv6.h>

#include "fragment.h"

static bool is_listed(const struct qlb_config *config, bool v6, const void *addr)
{
	struct qlb_endpoint key;

	key = qlb_endpoint(v6, addr, 0, 0);
	return qlb_matcher_find(&config->matcher, &key, QLB_ROLE_REASSEMBLE);
}

static unsigned int reassemble_ipv4(struct net *net, struct sk_buff *skb)
{
	if (ip_defrag(net, skb, IP_DEFRAG_CONNTRACK_IN))
		return NF_STOLEN;

	skb->ignore_df = 1;
	return NF_ACCEPT;
}

static unsigned int reassemble_ipv6(struct net *net, struct sk_buff *skb)
{
	int err = nf_ct_frag6_gather(net, skb, IP6_DEFRAG_CONNTRACK_IN);

	if (err == -EINPROGRESS)
		return NF_STOLEN;
	return err ? NF_DROP : NF_ACCEPT;
}

unsigned int qlb_reassemble(struct qlb_net *qn, struct sk_buff *skb, bool v6)
{
	const struct qlb_config *config = rcu_dereference(qn->config);
	const void *src = v6 ? (void *)&ipv6_hdr(skb)->saddr : &ip_hdr(skb)->saddr;
	const void *dst = v6 ? (void *)&ipv6_hdr(skb)->daddr : &ip_hdr(skb)->daddr;
	unsigned int verdict;

	if (!is_listed(config, v6, dst) && !is_listed(config, v6, src))
		return NF_ACCEPT;

	local_bh_disable();
	verdict = v6 ? reassemble_ipv6(qn->net, skb) : reassemble_ipv4(qn->net, skb);
	local_bh_enable();
	return verdict;
}
