// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reading the tuple of any packet: behind IP options or extension headers, in an ICMP error's
 * quote, or in fragments. Also handing a packet back to netfilter, and counting it.
 */

#include <linux/icmpv6.h>
#include <net/ip.h>
#include <net/ip6_checksum.h>
#include <net/ipv6_frag.h>
#include <net/netfilter/ipv6/nf_defrag_ipv6.h>

#include "core/trace.h"
#include "packet.h"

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
static bool read_quote(const struct sk_buff *skb, bool v6, unsigned int l4off,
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

/* Gives the transport header's offset, or a negative number. */
static int find_transport(const struct sk_buff *skb, bool v6, u8 *protocol, bool *fragment)
{
	__be16 frag_off;
	int l4off;

	if (!v6) {
		*protocol = ip_hdr(skb)->protocol;
		*fragment = ip_is_fragment(ip_hdr(skb));
		return ip_hdrlen(skb);
	}
	*protocol = ipv6_hdr(skb)->nexthdr;
	l4off = ipv6_skip_exthdr(skb, sizeof(struct ipv6hdr), protocol, &frag_off);
	*fragment = frag_off & htons(IP6_OFFSET | IP6_MF);
	return l4off;
}

unsigned int qlb_fragment_size(const struct sk_buff *skb, bool v6)
{
	return v6 ? IP6CB(skb)->frag_max_size : IPCB(skb)->frag_max_size;
}

bool qlb_is_handshake_reply(const struct qlb_packet *pkt)
{
	bool tcp = qlb_packet_is_tcp(pkt);
	unsigned int offset = tcp ? pkt->l4off + QLB_TCP_FLAGS_OFFSET : qlb_payload_offset(pkt);
	u8 flags;

	return !qlb_packet_is_icmp(pkt) &&
	       !skb_copy_bits(pkt->skb, offset, &flags, sizeof(flags)) &&
	       flags & (tcp ? QLB_TCP_SYN : QLB_QUIC_LONG_FORM);
}

static bool read_tuple(struct qlb_packet *pkt, bool v6, u8 protocol)
{
	struct sk_buff *skb = pkt->skb;
	const void *src, *dst;
	const __be16 *ports;

	if (!pskb_may_pull(skb, pkt->l4off + QLB_PORTS_LEN))
		return false;

	ports = (const void *)(skb->data + pkt->l4off);
	src = v6 ? (void *)&ipv6_hdr(skb)->saddr : &ip_hdr(skb)->saddr;
	dst = v6 ? (void *)&ipv6_hdr(skb)->daddr : &ip_hdr(skb)->daddr;
	pkt->tuple.src = qlb_endpoint(v6, src, ports[QLB_SRC], protocol);
	pkt->tuple.dst = qlb_endpoint(v6, dst, ports[QLB_DST], protocol);
	return true;
}

/* Takes UDP, TCP and ICMP errors, but no fragment. It leaves the service unset. */
bool qlb_packet_read(struct qlb_packet *pkt)
{
	bool v6 = pkt->state->pf == NFPROTO_IPV6, fragment;
	u8 protocol;
	int l4off;

	l4off = find_transport(pkt->skb, v6, &protocol, &fragment);
	if (l4off < 0 || fragment)
		return false;

	pkt->config = rcu_dereference(pkt->qn->config);
	pkt->l4off = l4off;
	pkt->quote_l4off = 0;
	if (protocol == (v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
		return read_quote(pkt->skb, v6, l4off, &pkt->tuple, &pkt->quote_l4off);
	return (protocol == IPPROTO_UDP || protocol == IPPROTO_TCP) &&
	       read_tuple(pkt, v6, protocol);
}

/* For a packet that comes by again, in a later hook. Fails unless @side has one of @roles. */
const struct qlb_match *qlb_packet_recognise(struct qlb_packet *pkt, enum qlb_side side, u32 roles)
{
	const struct qlb_match *match;

	if (!qlb_packet_read(pkt))
		return NULL;

	match = qlb_matcher_find(&pkt->config->matcher,
				 side == QLB_SRC ? &pkt->tuple.src : &pkt->tuple.dst, roles);
	pkt->service = match ? match->service : NULL;
	return match;
}

/* The kernel's defrag hooks would reassemble all forwarded traffic. This takes only qlb's. */
unsigned int qlb_reassemble(struct qlb_net *qn, struct sk_buff *skb, bool v6)
{
	const struct qlb_config *config = rcu_dereference(qn->config);
	const void *src = v6 ? (void *)&ipv6_hdr(skb)->saddr : &ip_hdr(skb)->saddr;
	const void *dst = v6 ? (void *)&ipv6_hdr(skb)->daddr : &ip_hdr(skb)->daddr;
	bool fragment;
	u8 protocol;
	int err;

	find_transport(skb, v6, &protocol, &fragment);
	if (!fragment || !(qlb_match_address(config, v6, dst, QLB_ROLE_REASSEMBLE) ||
			   qlb_match_address(config, v6, src, QLB_ROLE_REASSEMBLE)))
		return NF_ACCEPT;

	local_bh_disable();
	err = v6 ? nf_ct_frag6_gather(qn->net, skb, IP6_DEFRAG_CONNTRACK_IN) :
		   ip_defrag(qn->net, skb, IP_DEFRAG_CONNTRACK_IN);
	local_bh_enable();
	if (err)
		return !v6 || err == -EINPROGRESS ? NF_STOLEN : NF_DROP;
	if (!v6)
		skb->ignore_df = 1;
	return NF_ACCEPT;
}

/*
 * If prerouting changes a packet's destination to a host on the same bridge, br_netfilter bridges
 * the packet, and a bridge silently drops what would leave by the port that it came in by. So
 * br_netfilter is told that the final destination was the first. It then passes the packet up to be
 * routed, as it does with any frame that is addressed to this host.
 */
unsigned int qlb_leave_to_routing(const struct qlb_packet *pkt)
{
#if IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
	const struct nf_bridge_info *shared = qlb_bridge_info(pkt->skb);
	bool v6 = pkt->state->pf == NFPROTO_IPV6;
	struct sk_buff *skb = pkt->skb;
	enum ip_conntrack_info ctinfo;
	struct nf_bridge_info *bridge;
	const struct nf_conn *ct;
	const void *final;

	if (likely(!shared) || !shared->in_prerouting)
		return NF_ACCEPT;

	/* Copies and segments share the extension, and this gives the packet its own. */
	bridge = skb_ext_add(skb, SKB_EXT_BRIDGE_NF);
	if (!bridge)
		return qlb_drop(pkt, QLB_DROP_NO_MEMORY);

	ct = nf_ct_get(skb, &ctinfo);
	if (ct && READ_ONCE(ct->status) & IPS_NAT_MASK)
		final = &ct->tuplehash[!CTINFO2DIR(ctinfo)].tuple.src.u3;
	else
		final = v6 ? (const void *)&ipv6_hdr(skb)->daddr : &ip_hdr(skb)->daddr;

	if (v6)
		bridge->ipv6_daddr = *(const struct in6_addr *)final;
	else
		bridge->ipv4_daddr = *(const __be32 *)final;
#endif
	return NF_ACCEPT;
}

void qlb_reinject(const struct qlb_packet *pkt, struct sk_buff *skb, enum qlb_reinject where)
{
	struct nf_hook_state state = *pkt->state;
	const struct nf_hook_entries *entries;
	unsigned int i;

	if (unlikely(qlb_bridge_info(skb))) {
		struct qlb_packet sent = *pkt;

		sent.skb = skb;
		if (qlb_leave_to_routing(&sent) == NF_DROP) {
			kfree_skb(skb);
			return;
		}
	}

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

struct qlb_volume qlb_batch_volume(const struct qlb_packet *pkt)
{
	const struct sk_buff *skb = pkt->skb;
	unsigned int headers = qlb_payload_offset(pkt), packets;
	const struct tcphdr *tcp;
	struct tcphdr copy;

	if (skb_is_gso_tcp(skb)) {
		tcp = skb_header_pointer(skb, pkt->l4off, sizeof(copy), &copy);
		headers = tcp ? pkt->l4off + __tcp_hdrlen(tcp) : skb->len;
	} else if (!qlb_is_batch(pkt)) {
		headers = skb->len;
	}
	if (headers >= skb->len)
		return (struct qlb_volume){ 1, skb->len };

	/* Not gso_segs, which a guest or a packet socket may have left unset. */
	packets = DIV_ROUND_UP(skb->len - headers, skb_shinfo(skb)->gso_size);
	return (struct qlb_volume){ packets, skb->len + (packets - 1) * headers };
}

unsigned int qlb_drop(const struct qlb_packet *pkt, enum qlb_drop reason)
{
	/* The packet is from a backend whose whole service has been removed, counters and all. */
	if (!pkt->service)
		return NF_DROP;

	this_cpu_add(pkt->service->stats->dropped[reason], qlb_packet_volume(pkt).packets);
	trace_qlb_drop(pkt->service, &pkt->tuple, reason);
	return NF_DROP;
}
