/* SPDX-License-Identifier: GPL-2.0-only */
/* What QUIC and TCP packets to a listener are both checked for, before a backend is chosen. */
#ifndef QLB_PATH_ADMIT_H
#define QLB_PATH_ADMIT_H

#include "forward/packet.h"

/*
 * The fast path skips routing, which would otherwise refuse most of these. ::/64 also has
 * the IPv4-mapped addresses, by which a client could pass for 127.0.0.1 at a backend.
 */
static __always_inline bool qlb_has_bad_source(const struct qlb_packet *pkt)
{
	const struct qlb_endpoint *src = &pkt->tuple.src;
	const struct in6_addr *ip6 = &src->addr.in6;
	__be32 ip = src->addr.ip;
	bool martian;

	if (qlb_is_v6(src))
		martian = ipv6_addr_is_multicast(ip6) || !(ip6->s6_addr32[0] | ip6->s6_addr32[1]) ||
			  (ip6->s6_addr32[0] & htonl(0xffc00000)) == htonl(0xfe800000);
	else
		martian = ipv4_is_multicast(ip) || ipv4_is_lbcast(ip) || ipv4_is_zeronet(ip) ||
			  ipv4_is_loopback(ip);
	return unlikely(!src->port) || (unlikely(martian) && !qlb_packet_is_local(pkt));
}

/* Sends a health check to the backend that it names. */
unsigned int qlb_forward_probe(struct qlb_packet *pkt);

#endif
