// SPDX-License-Identifier: GPL-2.0-only
/*
 * A router that forwards a packet over the link that it came from tells the sender of the
 * shorter way. A backend that took it would send its replies around qlb, from its own
 * address; and a client would be told that address.
 */

#include <linux/icmp.h>
#include <net/ndisc.h>

#include "redirect.h"

/* If it is, the redirect will be dropped, and so is counted here. */
static bool is_hidden(const struct qlb_config *config, bool v6, const void *addr)
{
	struct qlb_endpoint key = qlb_endpoint(v6, addr, 0, 0);
	const struct qlb_match *match = qlb_matcher_find(&config->matcher, &key, QLB_ROLE_HIDDEN);

	if (match)
		qlb_count_event(match->service, QLB_EVENT_REDIRECT_WITHHELD);
	return match;
}

static bool is_harmful_ipv4(const struct qlb_config *config, const struct sk_buff *skb)
{
	const struct iphdr *ip = ip_hdr(skb);
	struct {
		struct icmphdr icmp;
		struct iphdr quote;
	} redirect;

	return ip->protocol == IPPROTO_ICMP && !ip_is_fragment(ip) &&
	       !skb_copy_bits(skb, ip_hdrlen(skb), &redirect, sizeof(redirect)) &&
	       redirect.icmp.type == ICMP_REDIRECT &&
	       (is_hidden(config, false, &ip->daddr) || is_hidden(config, false, &redirect.quote.daddr));
}

static bool is_harmful_ipv6(const struct qlb_config *config, const struct sk_buff *skb)
{
	const struct ipv6hdr *ip6 = ipv6_hdr(skb);
	struct rd_msg redirect;

	return ip6->nexthdr == IPPROTO_ICMPV6 &&
	       !skb_copy_bits(skb, sizeof(*ip6), &redirect, sizeof(redirect)) &&
	       redirect.icmph.icmp6_type == NDISC_REDIRECT &&
	       (is_hidden(config, true, &ip6->daddr) || is_hidden(config, true, &redirect.dest));
}

bool qlb_is_harmful_redirect(const struct qlb_config *config, const struct sk_buff *skb, bool v6)
{
	return v6 ? is_harmful_ipv6(config, skb) : is_harmful_ipv4(config, skb);
}
