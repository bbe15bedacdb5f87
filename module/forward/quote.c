// SPDX-License-Identifier: GPL-2.0-only
/* Reading ICMP errors, and the packets that they quote. */

#include <linux/icmpv6.h>
#include <net/ip.h>
#include <net/ip6_checksum.h>

#include "quote.h"

static bool is_error(u8 type, bool v6)
{
	if (v6)
		return !(type & ICMPV6_INFOMSG_MASK);
	return type == ICMP_DEST_UNREACH || type == ICMP_TIME_EXCEEDED ||
	       type == ICMP_PARAMETERPROB;
}

bool qlb_icmp_is_too_big(const struct sk_buff *skb, bool v6, unsigned int l4off, u32 *mtu)
{
	union {
		struct icmphdr v4;
		struct icmp6hdr v6;
	} icmp;

	if (skb_copy_bits(skb, l4off, &icmp, QLB_ICMP_LEN))
		return false;

	*mtu = v6 ? ntohl(icmp.v6.icmp6_mtu) : ntohs(icmp.v4.un.frag.mtu);
	return v6 ? icmp.v6.icmp6_type == ICMPV6_PKT_TOOBIG :
		    icmp.v4.type == ICMP_DEST_UNREACH && icmp.v4.code == ICMP_FRAG_NEEDED;
}

/* These two fill in the reversed addresses, and give the offset of the quoted ports. */
static int read_quoted_ipv4(const struct sk_buff *skb, unsigned int offset, struct qlb_tuple *tuple)
{
	struct iphdr ip;

	if (skb_copy_bits(skb, offset, &ip, sizeof(ip)) || ip.version != 4 || ip.ihl < 5 ||
	    ip.frag_off & htons(IP_OFFSET) || ip.saddr != ip_hdr(skb)->daddr)
		return -1;

	tuple->src = qlb_endpoint(false, &ip.daddr, 0, ip.protocol);
	tuple->dst = qlb_endpoint(false, &ip.saddr, 0, ip.protocol);
	return offset + ip.ihl * 4;
}

static int read_quoted_ipv6(const struct sk_buff *skb, unsigned int offset, struct qlb_tuple *tuple)
{
	struct ipv6hdr ip6;
	__be16 frag_off;
	int l4off;

	if (skb_copy_bits(skb, offset, &ip6, sizeof(ip6)) || ip6.version != 6 ||
	    !ipv6_addr_equal(&ip6.saddr, &ipv6_hdr(skb)->daddr))
		return -1;

	l4off = ipv6_skip_exthdr(skb, offset + sizeof(ip6), &ip6.nexthdr, &frag_off);
	tuple->src = qlb_endpoint(true, &ip6.daddr, 0, ip6.nexthdr);
	tuple->dst = qlb_endpoint(true, &ip6.saddr, 0, ip6.nexthdr);
	return frag_off & htons(IP6_OFFSET) ? -1 : l4off;
}

/* Fails unless it is an error, addressed to the quoted packet's sender. */
bool qlb_icmp_read_quote(const struct sk_buff *skb, bool v6, unsigned int l4off,
			 struct qlb_tuple *tuple, unsigned int *quote_l4off)
{
	__be16 ports[2];
	int offset;
	u8 type;

	if (skb_copy_bits(skb, l4off, &type, sizeof(type)) || !is_error(type, v6))
		return false;

	offset = v6 ? read_quoted_ipv6(skb, l4off + QLB_ICMP_LEN, tuple) :
		      read_quoted_ipv4(skb, l4off + QLB_ICMP_LEN, tuple);
	if (offset < 0 || skb_copy_bits(skb, offset, ports, sizeof(ports)))
		return false;

	tuple->src.port = ports[QLB_DST];
	tuple->dst.port = ports[QLB_SRC];
	*quote_l4off = offset;
	return true;
}

/* Zero if the message's checksum is right. */
__sum16 qlb_icmp_checksum(const struct sk_buff *skb, bool v6, unsigned int l4off)
{
	unsigned int len = skb->len - l4off;
	__wsum sum = skb_checksum(skb, l4off, len, 0);

	if (!v6)
		return csum_fold(sum);
	return csum_ipv6_magic(&ipv6_hdr(skb)->saddr, &ipv6_hdr(skb)->daddr, len, IPPROTO_ICMPV6,
			       sum);
}
