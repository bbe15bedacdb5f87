/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Matching a "plain" packet: whole UDP or TCP behind a bare IP header, as nearly all are. The hook
 * and XDP both do that where the packet lies, at @ip, and with the family a constant.
 */
#ifndef QLB_PATH_PLAIN_H
#define QLB_PATH_PLAIN_H

#include "forward/packet.h"

static inline u8 qlb_plain_protocol(const void *ip, bool v6)
{
	return v6 ? ((const struct ipv6hdr *)ip)->nexthdr : ((const struct iphdr *)ip)->protocol;
}

/* @len bytes can be read. The other functions need this to hold. */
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

	return *qlb_matcher_place(&config->matcher, v6, qlb_plain_address(ip, v6, side), rest);
}

#endif
