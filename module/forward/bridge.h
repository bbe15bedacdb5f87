/* SPDX-License-Identifier: GPL-2.0-only */
/* With br_netfilter, a bridge shows its frames to the IP hooks. */
#ifndef QLB_BRIDGE_H
#define QLB_BRIDGE_H

#include <linux/netfilter_bridge.h>

static __always_inline const struct nf_bridge_info *qlb_bridge_info(const struct sk_buff *skb)
{
#if IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
	if (unlikely(nf_bridge_info_exists(skb)))
		return nf_bridge_info_get(skb);
#endif
	return NULL;
}

/* Whether the frame is for another host. */
static __always_inline bool qlb_is_only_bridged(const struct sk_buff *skb)
{
	const struct nf_bridge_info *info = qlb_bridge_info(skb);

	return info && info->pkt_otherhost;
}

static inline bool qlb_is_in_bridge(const struct sk_buff *skb)
{
	const struct nf_bridge_info *info = qlb_bridge_info(skb);

	return info && info->in_prerouting;
}

#endif
