// SPDX-License-Identifier: GPL-2.0-only
/*
 * The route to a backend is the one on which the host would forward the client's packet, were that
 * addressed to the backend: by the packet's source, link and mark. The kernel does the choosing
 * wherever it can be asked, so its rules and dead next hops all apply. The same goes for the route
 * of a reply to its client.
 */

#include <linux/jhash.h>
#include <net/ip6_route.h>
#include <net/nexthop.h>
#include <net/route.h>

#include "host.h"
#include "lookup.h"
#include "source.h"

/* IPv4's rules read ports from the packet, which does not yet have the backend's. */
static bool rules_need_ports(const struct qlb_packet *pkt)
{
#ifdef CONFIG_IP_MULTIPLE_TABLES
	return !qlb_mode_is_dsr(pkt->service->set.mode) &&
	       pkt->state->net->ipv4.fib_rules_require_fldissect;
#else
	return false;
#endif
}

/*
 * Whether this is an XDP frame or nat's fast path, where a packet that fails is routed again later.
 */
static bool is_short_cut(const struct qlb_packet *pkt)
{
	return !pkt->skb || pkt->service->set.mode == QLB_MODE_NAT;
}

/*
 * For a packet that the kernel cannot be asked to forward. This takes the host's output route, if
 * that agrees with @entry, the FIB entry to which the rules lead this packet.
 */
static bool follow_entry(const struct qlb_packet *pkt, const struct qlb_query *query,
			 const struct fib_result *entry, struct qlb_route *route)
{
	if (qlb_route_ask(query, route) &&
	    (entry->type == RTN_UNICAST ? qlb_entry_has_hop(entry, route->dst) :
					  route->local || !query->in))
		return true;

	/* The output route differs. So take the entry's first next hop, as a last resort. */
	qlb_route_release(route);
	if (entry->type != RTN_UNICAST || (is_short_cut(pkt) && !route->uniform))
		return false;

	qlb_route_describe_entry(route, entry, query->to.addr.ip);
	return true;
}

static bool ask_ipv4(const struct qlb_packet *pkt, struct qlb_query query, struct qlb_route *route)
{
	u8 mode = pkt->service->set.mode;
	struct fib_result entry;
	bool found = false;

	if (query.in && query.ip && !is_short_cut(pkt) && !rules_need_ports(pkt)) {
		query.skb = pkt->skb;
		found = qlb_route_ask(&query, route);
		query.skb = NULL;
		/*
		 * The modes that translate leave a failure to the normal path. The others try
		 * again without the kernel's check of the source, which takes the backend for
		 * the destination. A tunnel also needs the entry, for its preferred source.
		 */
		if (!qlb_mode_is_dsr(mode) || (found && mode == QLB_MODE_DIRECT))
			return found;
	}
	if (!qlb_route_entry(&query, &entry))
		return found;

	route->uniform = fib_info_num_path(entry.fi) == 1;
	route->src.ip = entry.fi->fib_prefsrc;
	return found || follow_entry(pkt, &query, &entry, route);
}

static bool ask(const struct qlb_packet *pkt, const struct qlb_query *query,
		struct qlb_route *route)
{
	const struct fib6_info *entry;

	*route = (struct qlb_route){};
	if (!qlb_is_v6(&query->to))
		return ask_ipv4(pkt, *query, route);
	if (!qlb_route_ask(query, route))
		return false;

	entry = qlb_route_entry6(route);
	if (entry && entry->fib6_prefsrc.plen)
		route->src.in6 = entry->fib6_prefsrc.addr;
	return true;
}

/* A route may lead to a VRF's device, which looks the destination up again in its own table. */
static bool ask_through_vrf(const struct qlb_packet *pkt, struct qlb_query *query,
			    struct qlb_route *route)
{
	bool uniform;

	if (!ask(pkt, query, route))
		return false;
	if (route->local || !netif_is_l3_master(qlb_route_dev(route)))
		return true;

	query->vrf = qlb_route_dev(route)->ifindex;
	query->in = NULL;
	uniform = route->uniform;
	qlb_route_release(route);
	if (!ask(pkt, query, route) || netif_is_l3_master(qlb_route_dev(route)))
		return route->local;

	route->uniform &= uniform;
	return true;
}

/*
 * Builds a dst for an IPv4 route, for when no exported lookup would give a dst with this next hop.
 */
static bool make_dst(struct qlb_route *route)
{
	unsigned int mtu = route->dst ? dst_mtu(route->dst) : route->mtu;
	struct rtable *rt = rt_dst_alloc(qlb_route_dev(route), 0, RTN_UNICAST, false);

	if (!rt)
		return false;

	rt->rt_gw_family = route->hop_v6 ? AF_INET6 : AF_INET;
	if (route->hop_v6)
		rt->rt_gw6 = route->hop.in6;
	else
		rt->rt_gw4 = route->hop.ip;
	rt->rt_pmtu = mtu;
	rt->dst.expires = jiffies + HZ;
	qlb_route_release(route);
	route->dst = &rt->dst;
	route->held = true;
	return true;
}

static bool is_on_link(const struct qlb_route *route, const struct qlb_endpoint *to)
{
	if (route->hop_v6 != qlb_is_v6(to))
		return false;
	return route->hop_v6 ? ipv6_addr_equal(&route->hop.in6, &to->addr.in6) :
			       route->hop.ip == to->addr.ip;
}

/* IPsec's policies select on the outer header. */
static bool apply_ipsec(const struct qlb_packet *pkt, struct qlb_query outer,
			struct qlb_route *route)
{
	const struct qlb_endpoint *end = &outer.to;
	struct dst_entry *dst;
	struct flowi flow;

	if (route->dst ? !route->held && !dst_hold_safe(route->dst) : !make_dst(route))
		return false;

	outer = (struct qlb_query){ outer.net, .from.addr = route->src, .to = *end,
				    .mark = outer.mark };
	outer.to.protocol = pkt->service->set.mode == QLB_MODE_GUE ? IPPROTO_UDP :
			    qlb_packet_is_v6(pkt) ? IPPROTO_IPV6 : IPPROTO_IPIP;
	if (qlb_is_v6(end))
		flow.u.ip6 = qlb_flowi6(&outer);
	else
		flow.u.ip4 = qlb_flowi4(&outer);
	flow.flowi_oif = route->dst->dev->ifindex;

	dst = xfrm_lookup_route(outer.net, route->dst, &flow, NULL, 0);
	route->held = !IS_ERR(dst);
	route->dst = route->held ? dst : NULL;
	route->plain &= route->held && !dst_xfrm(dst) && !dst->error;
	return route->held;
}

static bool suits_mode(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		       struct qlb_query *query, struct qlb_route *route)
{
	u8 mode = pkt->service->set.mode;

	if (route->local || !qlb_mode_is_dsr(mode))
		return true;
	if (mode == QLB_MODE_DIRECT)
		return is_on_link(route, &query->to);

	query->to.port = qlb_gue_port(qlb_backend_address(backend, qlb_packet_is_v6(pkt)));
	return qlb_route_choose_source(pkt, &query->to, route) &&
	       (!qlb_has_ipsec(query->net) || apply_ipsec(pkt, *query, route));
}

bool qlb_route_look_up(const struct qlb_packet *pkt, const struct qlb_backend *backend,
		       enum qlb_route_use use, struct qlb_route *route)
{
	bool v6 = qlb_packet_is_v6(pkt), direct = pkt->service->set.mode == QLB_MODE_DIRECT;
	struct qlb_query query = { pkt->state->net, .to = *qlb_backend_address(backend, v6) };

	/* No rule would let an outside packet reach a loopback address. */
	if (use != QLB_ROUTE_FOR_ALL && !qlb_is_loopback(&query.to)) {
		query.in = pkt->state->in;
		query.vrf = qlb_packet_vrf(pkt);
		query.mark = qlb_packet_is_probe(pkt) ? 0 : qlb_packet_mark(pkt);
		/* IPv6's multipath hash has 31 bits, and zero means that there is none. */
		query.hash = jhash2((const u32 *)&pkt->tuple, sizeof(pkt->tuple) / sizeof(u32),
				    0) >> 1 | 1;
		query.from.port = pkt->tuple.src.port;
		query.to.protocol = pkt->tuple.dst.protocol;
		if (qlb_mode_is_dsr(pkt->service->set.mode) || qlb_packet_is_tcp(pkt) ||
		    qlb_is_in_range(pkt->service, &pkt->tuple.dst))
			query.to.port = pkt->tuple.dst.port;
		if (qlb_is_v6(&query.to) == v6) {
			query.from.addr = pkt->tuple.src.addr;
			query.ip = qlb_ip_header(pkt);
		}
	}
	/* In direct mode the packet keeps the VIP, so the dst itself must name the next hop. */
	if (direct && (use == QLB_ROUTE_FOR_ALL || (use == QLB_ROUTE_FOR_STACK && v6)))
		query.flags = FLOWI_FLAG_KNOWN_NH;

	if (ask_through_vrf(pkt, &query, route) && suits_mode(pkt, backend, &query, route) &&
	    (use != QLB_ROUTE_FOR_STACK || query.flags || !qlb_route_lacks_dst(pkt, route) ||
	     make_dst(route)))
		return true;

	qlb_route_release(route);
	return false;
}

bool qlb_route_from_listener(const struct qlb_packet *pkt, const struct qlb_tuple *request, int vrf,
			     struct qlb_route *route)
{
	const struct qlb_query own = { pkt->state->net, request->dst, request->src, .vrf = vrf,
				       .mark = qlb_packet_mark(pkt) };
	const struct fib6_info *ours, *theirs;
	struct qlb_query anyone = own;
	struct fib_result entry, usual;
	struct qlb_route other;

	anyone.from.addr = (union nf_inet_addr){};
	if (!qlb_is_v6(&own.to))
		return qlb_route_entry(&own, &entry) && entry.type == RTN_UNICAST &&
		       !(qlb_route_entry(&anyone, &usual) && usual.table == entry.table) &&
		       qlb_route_ask(&own, route);

	qlb_route_ask(&anyone, &other);
	qlb_route_release(&other);
	theirs = qlb_route_entry6(&other);
	ours = qlb_route_ask(&own, route) ? qlb_route_entry6(route) : NULL;
	if (ours && !(ours->fib6_flags & RTF_LOCAL) &&
	    (!theirs || theirs->fib6_table != ours->fib6_table || ours->fib6_src.plen ||
	     (ours->nh && route->dst->dev != other.dst->dev)))
		return true;

	qlb_route_release(route);
	return false;
}

static __always_inline struct qlb_query query_for_reply(const struct qlb_packet *pkt,
							const struct qlb_endpoint *client)
{
	return (struct qlb_query){
		pkt->state->net, pkt->tuple.src, *client, pkt->state->in, qlb_ip_header(pkt),
		.vrf = unlikely(qlb_is_in_vrf(pkt)) ? qlb_packet_vrf(pkt) : 0,
		.mark = qlb_packet_mark(pkt),
	};
}

/*
 * Only a full lookup chooses among ECMP next hops, and knows a learned path MTU. @entry is the FIB
 * entry in IPv4, and NULL in IPv6.
 */
static noinline bool ask_for_reply(const struct qlb_packet *pkt, const struct qlb_endpoint *client,
				   const struct fib_result *entry, struct qlb_route *route)
{
	struct qlb_query query = query_for_reply(pkt, client);
	bool found;

	/*
	 * With source NAT the packet is not yet addressed to the client, and would mislead the
	 * kernel's hash.
	 */
	if (qlb_endpoint_equal(client, &pkt->tuple.dst))
		query.skb = pkt->skb;

	found = qlb_route_ask(&query, route) &&
		(!entry || query.skb || qlb_entry_has_hop(entry, route->dst));
	route->uniform |= !!query.skb;
	qlb_route_release(route);
	return found;
}

static noinline bool to_client_ipv6(const struct qlb_packet *pkt, const struct qlb_endpoint *client,
				    struct qlb_route *route)
{
	struct qlb_query query = query_for_reply(pkt, client);

	if (!query.in || !query.ip || !qlb_route_ask_ipv6(&query, client, route))
		return false;
	return likely(route->uniform) || !pkt->skb || ask_for_reply(pkt, client, NULL, route);
}

static __always_inline bool to_client_ipv4(const struct qlb_packet *pkt,
					   const struct qlb_endpoint *client,
					   struct qlb_route *route)
{
	struct qlb_query query = query_for_reply(pkt, client);
	struct fib_result entry __uninitialized;

	if (!qlb_route_entry(&query, &entry) || entry.type != RTN_UNICAST)
		return false;

	qlb_route_describe_entry(route, &entry, client->addr.ip);
	route->uniform = fib_info_num_path(entry.fi) == 1 &&
			 !READ_ONCE(query.net->ipv4.sysctl_ip_fwd_use_pmtu);
	return likely(route->uniform && route->plain) || ask_for_reply(pkt, client, &entry, route);
}

static noinline void follow_listeners_rule(const struct qlb_packet *pkt,
					   const struct qlb_tuple *request, struct qlb_route *route)
{
	struct qlb_route ruled;

	if (qlb_route_from_listener(pkt, request, qlb_packet_vrf(pkt), &ruled)) {
		qlb_route_release(&ruled);
		*route = ruled;
	}
}

/* Clients are too many for a cache, so each reply asks the routing table, as forwarding would. */
bool qlb_route_to_client(const struct qlb_packet *pkt, const struct qlb_tuple *request, bool rules,
			 struct qlb_route *route)
{
	const struct qlb_endpoint *client = &request->src;

	if (!(qlb_is_v6(client) ? to_client_ipv6(pkt, client, route) :
				  to_client_ipv4(pkt, client, route)))
		return false;
	if (unlikely(rules) && route->plain)
		follow_listeners_rule(pkt, request, route);
	return true;
}
