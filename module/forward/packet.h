/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A packet that concerns a service: reading its headers, and counting what becomes of it.
 * It is handled under RCU. Bottom halves are off until it has been routed. The hooks after that may
 * run with them on, and so must not use qlb_cpu_add().
 */
#ifndef QLB_FORWARD_PACKET_H
#define QLB_FORWARD_PACKET_H

#include <linux/icmp.h>
#include <linux/ip.h>
#include <linux/netfilter_bridge.h>
#include <linux/skbuff.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <net/ip.h>
#include <net/netfilter/nf_conntrack.h>

#include "core/choose.h"
#include "core/namespace.h"
#include "core/trace.h"

#define QLB_PORTS_LEN		4
#define QLB_TCP_FLAGS_OFFSET	13
#define QLB_TCP_SYN		0x02
/* RFC 9000, section 10.3: no QUIC packet is shorter. */
#define QLB_DATAGRAM_MIN	(1 + QLB_CID_MAX)

struct qlb_packet {
	struct sk_buff *skb;	/* NULL in XDP, which has only @frame_ip */
	void *frame_ip;
	const struct nf_hook_state *state;
	struct qlb_net *qn;
	const struct qlb_config *config;
	const struct qlb_service *service;

	/* For an ICMP error, this is the quoted tuple reversed, which is the way the error goes. */
	struct qlb_tuple tuple;
	u32 l4off;
	u32 quote_l4off;	/* zero unless the packet is an ICMP error */
	struct qlb_flow *flow;	/* a request's first record, if that has been found already */
	bool copy;		/* a search's copy, for which no active connection gives way */
};

/* For a packet that has its skb, state and namespace, these fill in the rest or fail. */
bool qlb_packet_read(struct qlb_packet *pkt);
const struct qlb_match *qlb_packet_recognise(struct qlb_packet *pkt, enum qlb_side side, u32 roles);

/* Reassembles a fragment if it concerns qlb. With NF_ACCEPT, @skb is as it was or is now whole. */
unsigned int qlb_reassemble(struct qlb_net *qn, struct sk_buff *skb, bool v6);
/* The size of a reassembled packet's largest fragment, or zero if the packet came whole. */
unsigned int qlb_fragment_size(const struct sk_buff *skb, bool v6);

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

/* Whether this host is sending the packet. */
static inline bool qlb_packet_is_local(const struct qlb_packet *pkt)
{
	return pkt->state->hook == NF_INET_LOCAL_OUT;
}

/*
 * Whether the packet is a health check in a DSR mode. There a server is reached only at the
 * listener's address, so the check names its backend in the mark.
 */
static inline bool qlb_packet_is_probe(const struct qlb_packet *pkt)
{
	return unlikely(qlb_packet_is_local(pkt)) && qlb_mode_is_dsr(pkt->service->set.mode) &&
	       (pkt->skb->mark & ~U16_MAX) == QLB_PROBE_MARK;
}

/* A number that changes whenever the host's addresses or the configuration do. */
static inline u32 qlb_address_epoch(const struct qlb_packet *pkt)
{
	return pkt->config->generation + atomic_read_acquire(&pkt->qn->address_changes);
}

static inline unsigned int qlb_ip_header_len(bool v6)
{
	return v6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

/* These two serve the code that XDP shares. */
static inline const void *qlb_ip_header(const struct qlb_packet *pkt)
{
	return pkt->skb ? skb_network_header(pkt->skb) : pkt->frame_ip;
}

static inline u32 qlb_packet_mark(const struct qlb_packet *pkt)
{
	return pkt->skb ? pkt->skb->mark : 0;
}

static inline u8 qlb_ttl(const struct sk_buff *skb, bool v6)
{
	const struct ipv6hdr *ip6 = (const void *)skb->data;
	const struct iphdr *ip = (const void *)skb->data;

	return v6 ? ip6->hop_limit : ip->ttl;
}

#if !IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
/* No packet has one, but the code that would read it must still compile. */
struct nf_bridge_info {
	bool pkt_otherhost, in_prerouting;
	struct net_device *physoutdev;
};
#endif

/* With br_netfilter, a bridge shows its frames to the IP hooks. NULL for any other packet. */
static inline const struct nf_bridge_info *qlb_bridge_info(const struct sk_buff *skb)
{
#if IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
	if (unlikely(nf_bridge_info_exists(skb)))
		return nf_bridge_info_get(skb);
#endif
	return NULL;
}

static inline unsigned int qlb_payload_offset(const struct qlb_packet *pkt)
{
	return pkt->l4off + sizeof(struct udphdr);
}

/* Whether GRO or a sender's GSO has put several datagrams behind one UDP header. */
static inline bool qlb_is_batch(const struct qlb_packet *pkt)
{
	const struct skb_shared_info *shinfo = skb_shinfo(pkt->skb);

	return unlikely(shinfo->gso_size) && shinfo->gso_type & SKB_GSO_UDP_L4 &&
	       pkt->skb->len > qlb_payload_offset(pkt) + shinfo->gso_size;
}

/*
 * The length of the first datagram's payload, or a negative number if its header
 * lies. The caller has pulled that header.
 */
static inline int qlb_payload_len(const struct qlb_packet *pkt)
{
	const struct sk_buff *skb = pkt->skb;
	unsigned int len;

	if (qlb_is_batch(pkt))
		return skb_shinfo(skb)->gso_size;

	len = ntohs(((const struct udphdr *)(skb->data + pkt->l4off))->len);
	return likely(pkt->l4off + len <= skb->len) ? (int)(len - sizeof(struct udphdr)) : -1;
}

/* The header of a TCP segment, which may be put in @copy. NULL for any other packet. */
static inline const struct tcphdr *qlb_tcp_header(const struct qlb_packet *pkt, struct tcphdr *copy)
{
	if (!qlb_packet_is_tcp(pkt) || qlb_packet_is_icmp(pkt))
		return NULL;
	return skb_header_pointer(pkt->skb, pkt->l4off, sizeof(*copy), copy);
}

/* Whether a reply has a QUIC long header or is a SYN-ACK. */
bool qlb_is_handshake_reply(const struct qlb_packet *pkt);

/* The same, for the price of a flag test if it is neither. */
static __always_inline bool qlb_answers_handshake(const struct qlb_packet *pkt, bool tcp)
{
	unsigned int offset = pkt->l4off + (tcp ? QLB_TCP_FLAGS_OFFSET : sizeof(struct udphdr));
	const struct sk_buff *skb = pkt->skb;

	if (likely(offset < skb_headlen(skb) &&
		   !(skb->data[offset] & (tcp ? QLB_TCP_SYN : QLB_QUIC_LONG_FORM))))
		return false;
	return qlb_is_handshake_reply(pkt);
}

/* This replaces any conntrack template, with which the user's rules may have chosen a zone. */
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

/* An ICMP header's length in both families. The quote follows it. */
#define QLB_ICMP_LEN	sizeof(struct icmphdr)

bool qlb_icmp_is_too_big(const struct sk_buff *skb, bool v6, unsigned int l4off, u32 *mtu);
__sum16 qlb_icmp_checksum(const struct sk_buff *skb, bool v6, unsigned int l4off);

/* Gives the verdict on a packet that qlb would accept. Without br_netfilter it just accepts it. */
unsigned int qlb_leave_to_routing(const struct qlb_packet *pkt);

enum qlb_reinject {
	QLB_REINJECT_AT_QLB,
	QLB_REINJECT_AFTER_QLB,
};

/* Sends @skb on through the chain of hooks that @pkt is in, and consumes it. */
void qlb_reinject(const struct qlb_packet *pkt, struct sk_buff *skb, enum qlb_reinject where);

/* Counts the drop, and returns NF_DROP. */
unsigned int qlb_drop(const struct qlb_packet *pkt, enum qlb_drop reason) __cold;

struct qlb_volume qlb_batch_volume(const struct qlb_packet *pkt);

/* How many packets and bytes the skb makes on the wire. */
static inline struct qlb_volume qlb_packet_volume(const struct qlb_packet *pkt)
{
	if (unlikely(skb_is_gso(pkt->skb)))
		return qlb_batch_volume(pkt);
	return (struct qlb_volume){ 1, pkt->skb->len };
}

static __always_inline void __qlb_count_traffic(struct qlb_service_stats __percpu *stats,
						const struct qlb_backend *backend, bool v6,
						bool tcp, enum qlb_direction direction,
						struct qlb_volume volume)
{
	struct qlb_backend_traffic __percpu *traffic = backend->cpu.traffic[v6][tcp];

	qlb_cpu_add(stats->traffic.of[v6][tcp][direction].packets, volume.packets);
	qlb_cpu_add(stats->traffic.of[v6][tcp][direction].bytes, volume.bytes);
	qlb_cpu_add(traffic->volumes[direction].packets, volume.packets);
	qlb_cpu_add(traffic->volumes[direction].bytes, volume.bytes);
	if (direction == QLB_IN)
		this_cpu_write(traffic->last_sent, jiffies);
}

static inline void qlb_count_traffic(const struct qlb_packet *pkt,
				     const struct qlb_backend *backend, bool tcp,
				     enum qlb_direction direction, struct qlb_volume volume)
{
	__qlb_count_traffic(pkt->service->stats, backend, qlb_packet_is_v6(pkt), tcp, direction,
			    volume);
}

static inline void qlb_count_use(struct qlb_use __percpu *use, u64 packets)
{
	qlb_cpu_add(use->packets, packets);
	this_cpu_write(use->last, jiffies);
}

static __always_inline void qlb_trace_plan(const struct qlb_plan *plan)
{
	trace_qlb_route(plan->service, plan->tuple, plan->header.dcid, plan->header.dcid_len,
			plan->rule, plan->backend);
}

/* Counts a client's datagram that has been forwarded. */
static __always_inline void qlb_count_plan(const struct qlb_plan *plan, bool v6,
					   struct qlb_volume volume)
{
	struct qlb_service_stats __percpu *stats = plan->service->stats;

	__qlb_count_traffic(stats, plan->backend, v6, false, QLB_IN, volume);
	qlb_cpu_add(stats->routed[plan->rule], volume.packets);
	if (plan->rule == QLB_RULE_DECODED) {
		qlb_count_use(&plan->decoded.layout->stats->use, volume.packets);
		qlb_count_use(plan->backend->cpu.usage[plan->decoded.layout->index],
			      volume.packets);
	}
}

#endif
