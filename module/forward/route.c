// SPDX-License-Identifier: GPL-2.0-only
/* Route lookups, and each CPU's cache of the routes to a backend. */

#include <net/addrconf.h>
#include <net/ip6_route.h>
#include <net/ip_fib.h>
#include <net/lwtunnel.h>
#include <net/route.h>

#include "compat/route.h"
#include "route.h"

/* IPsec policies select on it, and so apply to tunnels alone. */
static u8 outer_protocol(const struct qlb_packet *pkt)
{
	if (pkt->service->set.mode == QLB_MODE_GUE)
		return IPPROTO_UDP;
	if (pkt->service->set.mode == QLB_MODE_IPIP)
		return qlb_packet_is_v6(pkt) ? IPPROTO_IPV6 : IPPROTO_IPIP;
	return 0;
}

/* In direct mode the packet will not say where it is going, so the route has to. */
static u8 flow_flags(const struct qlb_service *service)
{
	return service->set.mode == QLB_MODE_DIRECT ? FLOWI_FLAG_KNOWN_NH : 0;
}

static struct dst_entry *look_up_ipv4(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
				      struct qlb_route *route)
{
	struct flowi4 flow = {
		.daddr = to->addr.ip,
		.fl4_dport = qlb_gue_port(to),
		.flowi4_proto = outer_protocol(pkt),
		.flowi4_flags = flow_flags(pkt->service),
	};
	struct rtable *rt = ip_route_output_flow(pkt->state->net, &flow, NULL);

	if (IS_ERR(rt))
		return NULL;

	route->src.ip = flow.saddr;
	route->cookie = 0;
	return &rt->dst;
}

static struct dst_entry *look_up_ipv6(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
				      struct qlb_route *route)
{
	struct flowi6 flow = {
		.daddr = to->addr.in6,
		.fl6_dport = qlb_gue_port(to),
		.flowi6_proto = outer_protocol(pkt),
		.flowi6_flags = flow_flags(pkt->service),
	};
	struct dst_entry *dst;

	if (flow.flowi6_proto)
		dst = ip6_dst_lookup_flow(pkt->state->net, NULL, &flow, NULL);
	else if (ip6_dst_lookup(pkt->state->net, NULL, &dst, &flow))
		dst = NULL;
	if (IS_ERR_OR_NULL(dst))
		return NULL;

	route->src.in6 = flow.saddr;
	route->cookie = rt6_get_cookie((struct rt6_info *)dst);
	return dst;
}

void qlb_route_describe(struct qlb_route *route, struct dst_entry *dst,
			const struct qlb_endpoint *to)
{
	const struct rt6_info *rt6 = (const struct rt6_info *)dst;
	const struct rtable *rt = (const struct rtable *)dst;
	bool unicast;

	route->dst = dst;
	if (qlb_is_v6(to)) {
		route->local = rt6->rt6i_flags & (RTF_LOCAL | RTF_ANYCAST);
		unicast = !route->local && !ipv6_addr_is_multicast(&to->addr.in6);
		route->hop_v6 = true;
		route->hop.in6 = *rt6_nexthop(rt6, &to->addr.in6);
	} else {
		route->local = rt->rt_type == RTN_LOCAL;
		unicast = rt->rt_type == RTN_UNICAST;
		route->hop_v6 = rt->rt_gw_family == AF_INET6;
		if (route->hop_v6)
			route->hop.in6 = rt->rt_gw6;
		else
			route->hop.ip = rt->rt_gw_family ? rt->rt_gw4 : to->addr.ip;
	}
	route->plain = unicast && !dst->error && !dst->lwtstate && !dst_xfrm(dst) &&
		       !netif_is_l3_master(dst->dev) && !(dst->dev->flags & IFF_LOOPBACK);
}

static bool is_on_link(const struct qlb_route *route, const struct qlb_endpoint *to)
{
	if (route->hop_v6 != qlb_is_v6(to))
		return false;
	return route->hop_v6 ? ipv6_addr_equal(&route->hop.in6, &to->addr.in6) :
			       route->hop.ip == to->addr.ip;
}

static void forget(struct qlb_route *route)
{
	dst_release(route->dst);
	route->dst = NULL;
	route->version = 0;
}

void qlb_routes_forget(const struct qlb_backend_record *record, int cpu)
{
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++) {
		struct qlb_route __percpu *routes = READ_ONCE(record->cpu.routes[v6]);

		if (routes)
			forget(per_cpu_ptr(routes, cpu));
	}
}

/* A packet that still uses the old route is safe: the kernel frees it after a grace period. */
const struct qlb_route *qlb_route_renew(const struct qlb_packet *pkt, struct qlb_route *route,
					const struct qlb_endpoint *to)
{
	const struct qlb_service *service = pkt->service;
	struct dst_entry *dst;

	forget(route);
	dst = qlb_is_v6(to) ? look_up_ipv6(pkt, to, route) : look_up_ipv4(pkt, to, route);
	if (!dst)
		return NULL;

	qlb_route_describe(route, dst, to);
	if (service->set.mode == QLB_MODE_DIRECT && !route->local && !is_on_link(route, to))
		return NULL;

	route->version = service->version;
	return route;
}

/* A local packet leaves the RCU section with its hooks, and so needs a reference. */
void qlb_route_apply(const struct qlb_packet *pkt, const struct qlb_route *route)
{
	skb_dst_drop(pkt->skb);
	if (qlb_packet_is_local(pkt))
		skb_dst_set(pkt->skb, dst_clone(route->dst));
	else
		skb_dst_set_noref(pkt->skb, route->dst);
}

/* Gives @skb the route on which this host would send to @addr. */
bool qlb_route_to_host(struct net *net, struct sk_buff *skb, __be32 addr)
{
	struct flowi4 flow = { .daddr = addr };
	struct rtable *rt = ip_route_output_key(net, &flow);

	if (IS_ERR(rt))
		return false;

	skb_dst_drop(skb);
	skb_dst_set(skb, &rt->dst);
	return true;
}

/* Gives the packet a route of its own family: if there is one, that to its sender. */
bool qlb_route_back(const struct qlb_packet *pkt)
{
	struct flowi6 flow = { .daddr = pkt->tuple.src.addr.in6 };
	struct net *net = pkt->state->net;

	if (!qlb_packet_is_v6(pkt))
		return qlb_route_to_host(net, pkt->skb, pkt->tuple.src.addr.ip) ||
		       qlb_route_to_host(net, pkt->skb, htonl(INADDR_ANY));

	skb_dst_drop(pkt->skb);
	skb_dst_set(pkt->skb, ip6_route_output(net, NULL, &flow));
	return true;
}

/* Routes the packet now, as the stack would next. It then keeps this route. */
struct dst_entry *qlb_route_onward(const struct qlb_packet *pkt)
{
	struct sk_buff *skb = pkt->skb;
	const struct iphdr *ip = ip_hdr(skb);

	if (qlb_packet_is_local(pkt))
		return skb_dst(skb);

	skb_dst_drop(skb);
	if (qlb_packet_is_v6(pkt)) {
		const struct ipv6hdr *ip6 = ipv6_hdr(skb);
		struct flowi6 flow = {
			.flowi6_iif = skb->dev->ifindex,
			.daddr = ip6->daddr,
			.saddr = ip6->saddr,
			.flowlabel = ip6_flowinfo(ip6),
			.flowi6_mark = skb->mark,
			.flowi6_proto = ip6->nexthdr,
			.fl6_sport = pkt->tuple.src.port,
			.fl6_dport = pkt->tuple.dst.port,
		};
		int flags = RT6_LOOKUP_F_HAS_SADDR | RT6_LOOKUP_F_DST_NOREF;

		skb_dst_set_noref(skb, ip6_route_input_lookup(pkt->state->net, skb->dev, &flow,
							      skb, flags));
	} else if (qlb_route_input(skb, ip)) {
		return NULL;
	}
	return skb_dst(skb);
}

static bool leads_back_ipv4(struct net *net, const struct net_device *in, __be32 source)
{
	struct flowi4 flow = {
		.daddr = source,
		.flowi4_iif = LOOPBACK_IFINDEX,
		.flowi4_l3mdev = l3mdev_master_ifindex_rcu(in),
	};
	struct fib_result result;

	return !fib_lookup(net, &flow, &result, 0) && result.type == RTN_UNICAST &&
	       fib_info_nh_uses_dev(result.fi, in);
}

/* The length of the prefix that matches, on any link or on @link alone; negative if none does. */
static int ipv6_prefix_length(const struct qlb_packet *pkt, int link)
{
	struct flowi6 flow = {
		.daddr = pkt->tuple.src.addr.in6,
		.flowi6_iif = LOOPBACK_IFINDEX,
		.flowi6_oif = link,
		.flowi6_l3mdev = l3mdev_master_ifindex_rcu(pkt->state->in),
	};
	struct dst_entry *dst;
	int length = -1;

	dst = ip6_route_lookup(pkt->state->net, &flow, NULL, link ? RT6_LOOKUP_F_IFACE : 0);
	if (!dst->error && (!link || dst->dev->ifindex == link))
		length = ((struct rt6_info *)dst)->rt6i_dst.plen;
	dst_release(dst);
	return length;
}

/* Whether the best route to the packet's source has a next hop on the link that it came from. */
bool qlb_route_leads_back(const struct qlb_packet *pkt)
{
	const struct net_device *in = pkt->state->in;
	int length;

	if (!qlb_packet_is_v6(pkt))
		return leads_back_ipv4(pkt->state->net, in, pkt->tuple.src.addr.ip);

	/* A lookup that is tied to a link settles for a shorter prefix, such as the default route. */
	length = ipv6_prefix_length(pkt, in->ifindex);
	return length >= 0 && length == ipv6_prefix_length(pkt, 0);
}

/* In the VRF through which the packet came, if any. */
bool qlb_is_host_address(const struct nf_hook_state *state, const struct qlb_endpoint *endpoint)
{
	if (qlb_is_v6(endpoint))
		return ipv6_chk_addr_and_flags(state->net, &endpoint->addr.in6, state->in, true, 0,
					       IFA_F_TENTATIVE);
	return inet_addr_type_dev_table(state->net, state->in, endpoint->addr.ip) == RTN_LOCAL;
}
