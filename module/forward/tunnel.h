/* SPDX-License-Identifier: GPL-2.0-only */
/* The ipip and gue modes. */
#ifndef QLB_FORWARD_TUNNEL_H
#define QLB_FORWARD_TUNNEL_H

#include <net/dsfield.h>
#include <net/gue.h>
#include <net/inet_ecn.h>

#include "rewrite.h"

/* GUE over IPv6. */
#define QLB_GUE_LEN		(sizeof(struct udphdr) + sizeof(struct guehdr))
#define QLB_TUNNEL_HEADERS_MAX	52

unsigned int qlb_tunnel_forward(struct qlb_packet *pkt, const struct qlb_backend *backend);

/* The rest makes the outer headers, for socket buffers and for XDP's frames alike. */

#define QLB_OUTER_TTL		64
#define QLB_EPHEMERAL_PORTS	0xc000

/* All that wrapping needs besides the route. */
struct qlb_wrapping {
	const union nf_inet_addr *dst;
	__be16 gue_src_port, gue_dst_port;	/* zero for ipip */
	bool v6;
	bool fragment;
};

static __always_inline struct qlb_wrapping qlb_wrapping_for(const struct qlb_packet *pkt,
							    const struct qlb_backend *backend, bool v6)
{
	const struct qlb_endpoint *to = qlb_backend_address(backend, v6);
	struct qlb_wrapping wrapping = { .dst = &to->addr, .v6 = qlb_is_v6(to) };
	const struct qlb_endpoint *client = &pkt->tuple.src;

	if (pkt->service->set.mode == QLB_MODE_GUE) {
		u32 flow = ipv6_addr_hash(&client->addr.in6) ^ client->rest;

		/* It lets routers and the backend's NIC spread the flows. */
		wrapping.gue_src_port = htons(QLB_EPHEMERAL_PORTS | hash_32(flow, 14));
		wrapping.gue_dst_port = qlb_gue_port(to);
	}
	return wrapping;
}

static __always_inline unsigned int qlb_wrapping_len(const struct qlb_wrapping *wrapping)
{
	return qlb_ip_header_len(wrapping->v6) + (wrapping->gue_dst_port ? QLB_GUE_LEN : 0);
}

static inline u8 qlb_inner_protocol(bool v6)
{
	return v6 ? IPPROTO_IPV6 : IPPROTO_IPIP;
}

/* Writes them in front of the packet of @len bytes at @inner. GUE gets no checksum yet. */
static __always_inline void qlb_write_outer_headers(void *inner, unsigned int len, bool inner_v6,
						    const struct qlb_wrapping *wrapping,
						    const union nf_inet_addr *src)
{
	u8 tos = inner_v6 ? ipv6_get_dsfield(inner) : ipv4_get_dsfield(inner);
	struct ipv6hdr *ip6 = inner - qlb_wrapping_len(wrapping);
	u8 protocol = qlb_inner_protocol(inner_v6);
	struct udphdr *udp = inner - QLB_GUE_LEN;
	struct guehdr *gue = (void *)(udp + 1);
	struct iphdr *ip = (void *)ip6;

	if (wrapping->gue_dst_port) {
		len += QLB_GUE_LEN;
		gue->word = 0;
		gue->proto_ctype = protocol;
		*udp = (struct udphdr){ wrapping->gue_src_port, wrapping->gue_dst_port, htons(len) };
		protocol = IPPROTO_UDP;
	}

	tos = INET_ECN_encapsulate(tos, tos);
	if (wrapping->v6) {
		ip6_flow_hdr(ip6, tos, 0);
		ip6->payload_len = htons(len);
		ip6->nexthdr = protocol;
		ip6->hop_limit = QLB_OUTER_TTL;
		ip6->saddr = src->in6;
		ip6->daddr = wrapping->dst->in6;
		return;
	}
	*ip = (struct iphdr){
		.version = 4,
		.ihl = sizeof(*ip) / 4,
		.tos = tos,
		.tot_len = htons(len + sizeof(*ip)),
		.frag_off = wrapping->fragment ? 0 : htons(IP_DF),
		.ttl = QLB_OUTER_TTL,
		.protocol = protocol,
		.saddr = src->ip,
		.daddr = wrapping->dst->ip,
	};
	ip->check = qlb_ipv4_header_csum(ip);
}

#endif
