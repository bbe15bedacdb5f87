/* SPDX-License-Identifier: GPL-2.0-only */
/* A packet's two endpoints, and the quick ways in which the packet path makes and compares them. */
#ifndef QLB_CORE_TUPLE_H
#define QLB_CORE_TUPLE_H

#include <net/ipv6.h>

#include "rules/endpoint.h"

struct qlb_tuple {
	struct qlb_endpoint src;
	struct qlb_endpoint dst;
};

/* In the order of the ports in a UDP or TCP header. */
enum qlb_side {
	QLB_SRC,
	QLB_DST,
};

static inline u8 qlb_family(bool v6)
{
	return v6 ? AF_INET6 : AF_INET;
}

/* An endpoint's last word, made without going through memory. */
static inline u32 qlb_endpoint_rest(bool v6, __be16 port, u8 protocol)
{
	return (__force u32)cpu_to_le32(le16_to_cpu((__force __le16)port) | qlb_family(v6) << 16 |
					(u32)protocol << 24);
}

static inline struct qlb_endpoint qlb_endpoint(bool v6, const void *addr, __be16 port, u8 protocol)
{
	const u32 *words = addr;

	return (struct qlb_endpoint){
		.addr.all = { words[0], v6 ? words[1] : 0, v6 ? words[2] : 0, v6 ? words[3] : 0 },
		.rest = qlb_endpoint_rest(v6, port, protocol),
	};
}

static inline bool qlb_endpoint_equal(const struct qlb_endpoint *a, const struct qlb_endpoint *b)
{
	return a->rest == b->rest && nf_inet_addr_cmp(&a->addr, &b->addr);
}

static inline bool qlb_tuple_equal(const struct qlb_tuple *a, const struct qlb_tuple *b)
{
	return qlb_endpoint_equal(&a->src, &b->src) && qlb_endpoint_equal(&a->dst, &b->dst);
}

/*
 * Whether no client on another link can have this address. ::/64 also has the
 * IPv4-mapped ones, by which a client could pass for 127.0.0.1 at a backend.
 */
static __always_inline bool qlb_is_martian(const struct qlb_endpoint *endpoint, bool v6)
{
	const struct in6_addr *ip6 = &endpoint->addr.in6;
	__be32 ip = endpoint->addr.ip;

	if (v6)
		return ipv6_addr_is_multicast(ip6) || !(ip6->s6_addr32[0] | ip6->s6_addr32[1]) ||
		       (ip6->s6_addr32[0] & htonl(0xffc00000)) == htonl(0xfe800000);
	return ipv4_is_multicast(ip) || ipv4_is_lbcast(ip) || ipv4_is_zeronet(ip) ||
	       ipv4_is_loopback(ip);
}

#endif
