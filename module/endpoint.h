/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_ENDPOINT_H
#define QLB_ENDPOINT_H

#include <linux/netfilter.h>
#include <linux/socket.h>
#include <net/ipv6.h>

/* Arrays with an element for each family are indexed by "is IPv6". */
#define QLB_FAMILIES	2

/* Unused bytes are zero, so that endpoints compare and hash as words. */
struct qlb_endpoint {
	union nf_inet_addr addr;
	union {
		struct {
			__be16 port;
			u8 family;	/* AF_UNSPEC for no endpoint */
			u8 protocol;
		};
		u32 rest;
	};
};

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

static inline bool qlb_is_v6(const struct qlb_endpoint *endpoint)
{
	return endpoint->family == AF_INET6;
}

static __always_inline void qlb_endpoint_set(struct qlb_endpoint *endpoint, bool v6,
					     const void *addr, __be16 port, u8 protocol)
{
	*endpoint = (struct qlb_endpoint){
		.port = port,
		.family = qlb_family(v6),
		.protocol = protocol,
	};
	if (v6)
		endpoint->addr.in6 = *(const struct in6_addr *)addr;
	else
		endpoint->addr.ip = *(const __be32 *)addr;
}

static inline bool qlb_endpoint_equal(const struct qlb_endpoint *a, const struct qlb_endpoint *b)
{
	return a->rest == b->rest && nf_inet_addr_cmp(&a->addr, &b->addr);
}

static inline bool qlb_is_loopback(const struct qlb_endpoint *endpoint)
{
	return qlb_is_v6(endpoint) ? ipv6_addr_loopback(&endpoint->addr.in6) :
				     ipv4_is_loopback(endpoint->addr.ip);
}

static inline struct qlb_tuple qlb_tuple_reversed(const struct qlb_tuple *tuple)
{
	return (struct qlb_tuple){ .src = tuple->dst, .dst = tuple->src };
}

#endif
