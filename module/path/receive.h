/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The functions that netfilter calls, and the steps that XDP shares with them.
 *
 * A "plain" packet is unfragmented UDP or TCP behind an IP header without options or extensions, as
 * nearly all are. Both the hook and XDP match such a packet in place, at @ip, with the family as a
 * compile-time constant.
 */
#ifndef QLB_PATH_RECEIVE_H
#define QLB_PATH_RECEIVE_H

#include "forward/packet.h"

#define QLB_BACKEND_ROLES	(QLB_ROLE_TRACKED | QLB_ROLE_STATELESS | QLB_ROLE_DEPARTED)
#define QLB_REPLY_ROLES		(QLB_BACKEND_ROLES | QLB_ROLE_LISTENER)

/*
 * @priv is the struct qlb_net. The first two hooks are in prerouting and output, and the other two
 * come after SNAT.
 */
unsigned int qlb_hook_ipv4(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_hook_ipv6(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_hook_input(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_hook_postrouting(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state);

static inline u8 qlb_plain_protocol(const void *ip, bool v6)
{
	return v6 ? ((const struct ipv6hdr *)ip)->nexthdr : ((const struct iphdr *)ip)->protocol;
}

/* @len bytes can be read at @ip. The functions below may be used only on a plain packet. */
static __always_inline bool qlb_is_plain(const void *ip, unsigned int len, bool v6)
{
	const struct iphdr *ip4 = ip;

	return likely(len >= qlb_ip_header_len(v6) + QLB_PORTS_LEN &&
		      (qlb_plain_protocol(ip, v6) == IPPROTO_UDP ||
		       qlb_plain_protocol(ip, v6) == IPPROTO_TCP) &&
		      (v6 || (ip4->ihl == sizeof(*ip4) / 4 && !ip_is_fragment(ip4))));
}

static inline const void *qlb_plain_address(const void *ip, bool v6, enum qlb_side side)
{
	const struct ipv6hdr *ip6 = ip;
	const struct iphdr *ip4 = ip;

	if (v6)
		return side == QLB_SRC ? &ip6->saddr : &ip6->daddr;
	return side == QLB_SRC ? &ip4->saddr : &ip4->daddr;
}

static inline __be16 qlb_plain_port(const void *ip, bool v6, enum qlb_side side)
{
	const __be16 *ports = ip + qlb_ip_header_len(v6);

	return ports[side];
}

static __always_inline struct qlb_endpoint qlb_plain_endpoint(const void *ip, bool v6,
							      enum qlb_side side)
{
	return qlb_endpoint(v6, qlb_plain_address(ip, v6, side), qlb_plain_port(ip, v6, side),
			    qlb_plain_protocol(ip, v6));
}

/* A source is usually a client's, whose port alone rules it out. */
static __always_inline bool qlb_may_be_from_backend(const struct qlb_config *config, const void *ip,
						    bool v6)
{
	return qlb_matcher_may_hold(&config->matcher, qlb_plain_port(ip, v6, QLB_SRC));
}

static __always_inline const struct qlb_match *qlb_plain_match(const struct qlb_config *config,
							       const void *ip, bool v6,
							       enum qlb_side side)
{
	u32 rest = qlb_endpoint_rest(v6, qlb_plain_port(ip, v6, side), qlb_plain_protocol(ip, v6));

	return *qlb_matcher_bucket(&config->matcher, v6, qlb_plain_address(ip, v6, side), rest);
}

/* What a packet's destination is to qlb, or else its source. At most one is set. */
struct qlb_sides {
	const struct qlb_match *to, *from;
};

struct qlb_sides qlb_match_ranges(const struct qlb_config *config, const void *ip, bool v6);

static __always_inline struct qlb_sides qlb_match_plain(const struct qlb_config *config,
							const void *ip, bool v6)
{
	const struct qlb_match *match = qlb_plain_match(config, ip, v6, QLB_DST);

	/* While there are ranges, no port is ruled out. */
	if (match || !qlb_may_be_from_backend(config, ip, v6))
		return (struct qlb_sides){ .to = match };
	if (unlikely(config->matcher.has_ranges))
		return qlb_match_ranges(config, ip, v6);

	match = qlb_plain_match(config, ip, v6, QLB_SRC);
	return (struct qlb_sides){ .from = match && match->roles & QLB_REPLY_ROLES ? match : NULL };
}

/* Fills in all of @pkt except skb and frame_ip, which say where its bytes are. */
static __always_inline void qlb_read_plain(struct qlb_packet *pkt, const void *ip, bool v6,
					   struct qlb_net *qn, const struct nf_hook_state *state,
					   const struct qlb_config *config,
					   const struct qlb_match *match)
{
	pkt->state = state;
	pkt->qn = qn;
	pkt->config = config;
	pkt->service = match->service;
	pkt->tuple.src = qlb_plain_endpoint(ip, v6, QLB_SRC);
	pkt->tuple.dst = qlb_plain_endpoint(ip, v6, QLB_DST);
	pkt->l4off = qlb_ip_header_len(v6);
	pkt->quote_l4off = 0;
	pkt->flow = NULL;
	pkt->copy = false;
}

/* Decodes the CID in @header, and fills in the plan's inputs. */
static __always_inline void qlb_begin_plan(struct qlb_plan *plan, const struct qlb_packet *pkt,
					   struct qlb_quic_header header)
{
	struct qlb_server_id id __uninitialized;

	qlb_plan_init(plan, pkt->service, &pkt->tuple, header,
		      qlb_decode(pkt->service, header.dcid, header.dcid_len, &id));
}

static __always_inline struct qlb_quic_header qlb_short_header(const u8 *datagram)
{
	return (struct qlb_quic_header){ datagram + 1, QLB_CID_MAX, QLB_QUIC_SHORT };
}

#endif
