// SPDX-License-Identifier: GPL-2.0-only
/*
 * The way back to a client. Clients are too many for a cache, so each reply asks the routing
 * table, as forwarding would. It needs no socket buffer, and in IPv4 seldom makes a route.
 */

#include <net/ip6_route.h>
#include <net/nexthop.h>

#include "compat/route.h"
#include "forward/route/lookup.h"
#include "hop.h"

static noinline bool hop_of_dst(struct qlb_hop *hop, struct dst_entry *dst,
				const struct qlb_endpoint *to)
{
	struct qlb_route route __uninitialized;

	qlb_route_describe(&route, dst, to);
	return qlb_hop_of_route(hop, &route);
}

/* Only a whole lookup chooses among equal next hops, and knows a path's learnt MTU. */
static noinline bool hop_of_route_ipv4(struct qlb_hop *hop, struct net *net, struct flowi4 *flow,
				       struct fib_info *info, const struct qlb_endpoint *client)
{
	struct rtable *rt = __ip_route_output_key(net, flow);
	bool found;

	if (IS_ERR(rt))
		return false;

	found = qlb_entry_has_hop(info, &rt->dst) && hop_of_dst(hop, &rt->dst, client);
	ip_rt_put(rt);
	return found;
}

static __always_inline bool hop_ipv4(struct qlb_hop *hop, const struct qlb_packet *pkt,
				     const struct qlb_endpoint *client, int vrf)
{
	struct flowi4 flow = {
		.daddr = client->addr.ip,
		.saddr = pkt->tuple.src.addr.ip,
		.flowi4_iif = pkt->state->in->ifindex,
		.flowi4_l3mdev = vrf,
		.flowi4_mark = qlb_packet_mark(pkt),
		.flowi4_flags = FLOWI_FLAG_ANYSRC,
		.flowi4_proto = IPPROTO_UDP,
		.fl4_sport = pkt->tuple.src.port,
		.fl4_dport = client->port,
	};
	struct net *net = pkt->state->net;
	struct fib_result entry __uninitialized;
	const struct fib_nh_common *next;
	unsigned int mtu;

	qlb_flow_set_dscp(&flow, qlb_ip_header(pkt));
	if (fib_lookup(net, &flow, &entry, 0) || entry.type != RTN_UNICAST)
		return false;
	hop->exact = fib_info_num_path(entry.fi) == 1 && !READ_ONCE(net->ipv4.sysctl_ip_fwd_use_pmtu);
	if (!hop->exact)
		return hop_of_route_ipv4(hop, net, &flow, entry.fi, client);

	next = entry.nhc;
	if (next->nhc_lwtstate || netif_is_l3_master(next->nhc_dev))
		return false;

	mtu = min_not_zero(entry.fi->fib_mtu, READ_ONCE(next->nhc_dev->mtu));
	return qlb_hop_set(hop, next->nhc_dev, next->nhc_gw_family == AF_INET6,
			   next->nhc_gw_family ? (const void *)&next->nhc_gw : &client->addr, mtu);
}

static noinline bool hop_ipv6(struct qlb_hop *hop, const struct qlb_packet *pkt,
			      const struct qlb_endpoint *client, int vrf)
{
	struct net_device *in = pkt->state->in;
	struct flowi6 flow = {
		.daddr = client->addr.in6,
		.saddr = pkt->tuple.src.addr.in6,
		.flowlabel = ip6_flowinfo(qlb_ip_header(pkt)),
		.flowi6_iif = vrf ?: in->ifindex,
		.flowi6_l3mdev = vrf,
		.flowi6_mark = qlb_packet_mark(pkt),
		.flowi6_proto = IPPROTO_UDP,
		.fl6_sport = pkt->tuple.src.port,
		.fl6_dport = client->port,
	};
	int flags = RT6_LOOKUP_F_HAS_SADDR | RT6_LOOKUP_F_DST_NOREF;
	struct dst_entry *dst = ip6_route_input_lookup(pkt->state->net, in, &flow, NULL, flags);
	bool found = hop_of_dst(hop, dst, client);

	hop->exact = qlb_has_one_hop_ipv6(dst);
	ip6_rt_put_flags((struct rt6_info *)dst, flags);
	return found;
}

bool qlb_exact_hop_to_client(struct qlb_hop *hop, const struct qlb_packet *pkt, const struct qlb_endpoint *client)
{
	bool v6 = qlb_is_v6(client);

	return !qlb_is_martian(client, v6) && (v6 ? hop_ipv6(hop, pkt, client, 0) : hop_ipv4(hop, pkt, client, 0)) &&
	       hop->exact;
}

bool qlb_hop_to_client(struct qlb_hop *hop, const struct qlb_packet *pkt,
		       const struct qlb_endpoint *listener, const struct qlb_endpoint *client)
{
	bool v6 = qlb_is_v6(client), rules = qlb_has_routing_rules(pkt->state->net, v6), found;
	int vrf = unlikely(qlb_is_in_vrf(pkt)) ? qlb_packet_vrf(pkt) : 0;
	struct dst_entry *dst;

	if (qlb_is_martian(client, v6) || !qlb_passes_rp_filter(pkt, v6) ||
	    !(v6 ? hop_ipv6(hop, pkt, client, vrf) : hop_ipv4(hop, pkt, client, vrf)))
		return false;

	dst = unlikely(rules) ? qlb_route_from_listener(pkt, listener, client, vrf) : NULL;
	if (likely(!dst))
		return true;

	found = hop_of_dst(hop, dst, client);
	dst_release(dst);
	return found;
}
