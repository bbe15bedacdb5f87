/* SPDX-License-Identifier: GPL-2.0-only */
/* An address, port and protocol: a listener, a backend's address or a client. */
#ifndef QLB_ENDPOINT_H
#define QLB_ENDPOINT_H

#ifdef __KERNEL__
#include <linux/in.h>
#include <linux/socket.h>
#else
#include <netinet/in.h>
#endif
#include <linux/netfilter.h>

#include "../codec/portable.h"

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

static inline bool qlb_is_v6(const struct qlb_endpoint *endpoint)
{
	return endpoint->family == AF_INET6;
}

/* Or not at all. */
static inline bool qlb_differ_only_in_port(const struct qlb_endpoint *a,
					   const struct qlb_endpoint *b)
{
	return a->family == b->family && a->protocol == b->protocol &&
	       !memcmp(&a->addr, &b->addr, sizeof(a->addr));
}

static inline bool qlb_is_loopback(const struct qlb_endpoint *endpoint)
{
	const __be32 *words = endpoint->addr.ip6;

	if (qlb_is_v6(endpoint))
		return !(words[0] | words[1] | words[2]) && words[3] == htonl(1);
	return (words[0] & htonl(0xff000000)) == htonl(0x7f000000);
}

/* Why no listener or backend can have this address, or NULL. */
static inline const char *qlb_address_fault(const struct qlb_endpoint *endpoint)
{
	static const char not_unicast[] = "not a unicast address";
	const __be32 *words = endpoint->addr.ip6;
	u32 first = ntohl(words[0]);

	if (!qlb_is_v6(endpoint))
		return !first || first >> 28 == 0xe || first == 0xffffffff ? not_unicast : NULL;

	if (!first && !words[1] && words[2] == htonl(0xffff))
		return "an IPv4-mapped address must be given as IPv4";
	if (!(words[0] | words[1] | words[2] | words[3]) || first >> 24 == 0xff)
		return not_unicast;
	return first >> 22 == 0xfe80 >> 6 ? "a link-local address cannot be used" : NULL;
}

#endif
