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

/* An endpoint's last word, made without going through memory. */
static __always_inline u32 qlb_endpoint_rest(bool v6, __be16 port, u8 protocol)
{
	return (__force u32)cpu_to_le32(le16_to_cpu((__force __le16)port) | qlb_family(v6) << 16 |
					(u32)protocol << 24);
}

static __always_inline struct qlb_endpoint qlb_endpoint(bool v6, const void *addr, __be16 port,
							u8 protocol)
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
