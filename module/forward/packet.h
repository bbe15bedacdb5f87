/* SPDX-License-Identifier: GPL-2.0-only */
/* A packet that concerns a service. It is handled under RCU, with bottom halves off. */
#ifndef QLB_PACKET_H
#define QLB_PACKET_H

#include <linux/ip.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <net/ip.h>
#include <net/netfilter/nf_conntrack.h>

#include "control/namespaces.h"

struct qlb_packet {
	struct sk_buff *skb;
	const struct nf_hook_state *state;
	struct qlb_net *qn;
	const struct qlb_config *config;
	const struct qlb_service *service;

	/* For an ICMP error, the reverse of the quoted packet's: the way that the error goes. */
	struct qlb_tuple tuple;
	u32 l4off;
	u32 quote_l4off;	/* zero but for an ICMP error */
};

static inline bool qlb_packet_is_v6(const struct qlb_packet *pkt)
{
	return qlb_is_v6(&pkt->tuple.dst);
}

static inline bool qlb_packet_is_tcp(const struct qlb_packet *pkt)
{
	return pkt->tuple.dst.protocol == IPPROTO_TCP;
}

static inline bool qlb_packet_is_icmp(const struct qlb_packet *pkt)
{
	return pkt->quote_l4off;
}

/* Whether this host is sending it. */
static inline bool qlb_packet_is_local(const struct qlb_packet *pkt)
{
	return pkt->state->hook == NF_INET_LOCAL_OUT;
}

/* Where only the listener's address reaches a server, a health check names it in the mark. */
static __always_inline bool qlb_packet_is_probe(const struct qlb_packet *pkt)
{
	return unlikely(qlb_packet_is_local(pkt)) && qlb_service_is_dsr(pkt->service) &&
	       (pkt->skb->mark & ~U16_MAX) == QLB_PROBE_MARK;
}

static inline unsigned int qlb_ip_header_len(bool v6)
{
	return v6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

static inline u8 qlb_ttl(const struct sk_buff *skb, bool v6)
{
	const struct ipv6hdr *ip6 = (const void *)skb->data;
	const struct iphdr *ip = (const void *)skb->data;

	return v6 ? ip6->hop_limit : ip->ttl;
}

/* The size of its largest fragment, or zero if it came whole. */
static inline unsigned int qlb_fragment_size(const struct sk_buff *skb, bool v6)
{
	return v6 ? IP6CB(skb)->frag_max_size : IPCB(skb)->frag_max_size;
}

/* Also takes the place of a zone that the user's rules chose. */
static inline void qlb_set_conntrack(struct sk_buff *skb, struct nf_conn *ct,
				     enum ip_conntrack_info ctinfo)
{
	if (unlikely(skb_nfct(skb)))
		nf_reset_ct(skb);
	nf_ct_set(skb, ct, ctinfo);
}

static inline void qlb_untrack(struct sk_buff *skb)
{
	qlb_set_conntrack(skb, NULL, IP_CT_UNTRACKED);
}

struct qlb_volume qlb_batch_volume(const struct qlb_packet *pkt);

/* What the packet is on the wire. */
static inline struct qlb_volume qlb_packet_volume(const struct qlb_packet *pkt)
{
	if (unlikely(skb_is_gso(pkt->skb)))
		return qlb_batch_volume(pkt);
	return (struct qlb_volume){ 1, pkt->skb->len };
}

static __always_inline void qlb_count_traffic(const struct qlb_packet *pkt,
					      const struct qlb_backend *backend, bool tcp,
					      enum qlb_direction direction,
					      struct qlb_volume volume)
{
	struct qlb_service_stats __percpu *stats = pkt->service->stats;
	struct qlb_backend_cpu __percpu *cpu = backend->cpu;
	bool v6 = qlb_packet_is_v6(pkt);

	this_cpu_add(stats->traffic.of[v6][tcp][direction].packets, volume.packets);
	this_cpu_add(stats->traffic.of[v6][tcp][direction].bytes, volume.bytes);
	this_cpu_add(cpu->traffic.of[v6][tcp][direction].packets, volume.packets);
	this_cpu_add(cpu->traffic.of[v6][tcp][direction].bytes, volume.bytes);
	if (direction == QLB_IN)
		this_cpu_write(cpu->last_sent, jiffies);
}

/* Counts the drop, and returns NF_DROP. */
unsigned int qlb_drop(const struct qlb_packet *pkt, enum qlb_drop reason) __cold;

#endif
