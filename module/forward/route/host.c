// SPDX-License-Identifier: GPL-2.0-only
/* Questions to the host's routing that are not about the way to a backend. */

#include <net/addrconf.h>
#include <net/fib_rules.h>
#include <net/ip6_route.h>
#include <net/ip_fib.h>
#include <net/route.h>
#include <net/xfrm.h>

#include "host.h"

static const struct fib_rules_ops *rules_of(const struct net *net, bool v6)
{
#ifdef CONFIG_IP_MULTIPLE_TABLES
	if (!v6)
		return net->ipv4.rules_ops;
#endif
#ifdef CONFIG_IPV6_MULTIPLE_TABLES
	if (v6)
		return net->ipv6.fib6_rules_ops;
#endif
	return NULL;
}

/*
 * Whether a rule is one that the kernel installs: for the VRFs' tables, or for the local, main or
 * default table. A host with VRFs often moves the local table's rule to another priority, so the
 * last test recognises that rule by its content.
 */
static bool is_usual(const struct fib_rule *rule, bool v6)
{
	u32 table = !rule->pref ? RT_TABLE_LOCAL :
		    rule->pref == 0x7ffe ? RT_TABLE_MAIN : RT_TABLE_DEFAULT;

	/* Anyone may mark a rule as the kernel's, so its action and table are checked too. */
	if (rule->proto == RTPROT_KERNEL && rule->action == FR_ACT_TO_TBL &&
	    !(rule->flags & FIB_RULE_INVERT) &&
	    (rule->l3mdev || (rule->table == table && (!rule->pref || rule->pref >= 0x7ffe))))
		return true;
	return rule->table == RT_TABLE_LOCAL &&
	       (v6 ? fib6_rule_default(rule) : fib4_rule_default(rule));
}

bool __qlb_has_routing_rules(const struct net *net, bool v6)
{
	const struct fib_rules_ops *ops = rules_of(net, v6);
	const struct fib_rule *rule;

	if (!ops)
		return false;

	list_for_each_entry_rcu(rule, &ops->rules_list, list)
		if (!is_usual(rule, v6))
			return true;
	return false;
}

bool __qlb_has_mark_rules(const struct net *net, bool v6)
{
	const struct fib_rules_ops *ops = rules_of(net, v6);
	const struct fib_rule *rule;

	if (!ops)
		return false;

	list_for_each_entry_rcu(rule, &ops->rules_list, list)
		if (rule->mark_mask)
			return true;
	return false;
}

bool qlb_dscp_changes_route(const struct qlb_packet *pkt, const struct qlb_endpoint *to)
{
	struct qlb_query query = { pkt->state->net, .to = *to };
	struct fib_result usual, own;

	if (!qlb_route_entry(&query, &usual))
		return true;
	query.ip = qlb_ip_header(pkt);
	return !qlb_route_entry(&query, &own) || own.fi != usual.fi;
}

/*
 * Finds the route on which this host would send to @host. The reference is already dropped, so the
 * route is valid only within the RCU section.
 */
static bool own_route(struct net *net, const struct qlb_endpoint *host, int vrf,
		      struct qlb_route *route)
{
	struct qlb_query query = { net, .to = { .addr = host->addr, .family = host->family },
				   .vrf = vrf };
	bool found = qlb_route_ask(&query, route);

	qlb_route_release(route);
	return found;
}

bool qlb_link_leads_to(const struct net_device *dev, const struct qlb_endpoint *host)
{
	struct qlb_route route;

	return own_route(dev_net(dev), host, l3mdev_master_ifindex_rcu(dev), &route) &&
	       route.dst->dev == dev;
}

bool qlb_gateway_to_sender(const struct qlb_packet *pkt, struct qlb_endpoint *gateway)
{
	struct qlb_route route;

	if (!own_route(pkt->state->net, &pkt->tuple.src, qlb_packet_vrf(pkt), &route))
		return false;

	*gateway = qlb_endpoint(route.hop_v6, &route.hop, 0, 0);
	return !nf_inet_addr_cmp(&gateway->addr, &pkt->tuple.src.addr);
}

/* The packet takes over any reference to the route. IPv6 has a route even for "unreachable". */
static bool route_packet(const struct qlb_packet *pkt, const struct qlb_query *query)
{
	struct qlb_route route = {};

	qlb_route_ask(query, &route);
	if (!route.dst)
		return false;

	skb_dst_drop(pkt->skb);
	if (route.held)
		skb_dst_set(pkt->skb, route.dst);
	else
		skb_dst_set_noref(pkt->skb, route.dst);
	return true;
}

bool qlb_route_to_host(const struct qlb_packet *pkt, const void *addr)
{
	return route_packet(pkt, &(struct qlb_query){
		pkt->state->net, .to = qlb_endpoint(qlb_packet_is_v6(pkt), addr, 0, 0),
		.vrf = qlb_packet_vrf(pkt)
	});
}

bool qlb_route_back(const struct qlb_packet *pkt, const void *sender)
{
	return qlb_route_to_host(pkt, sender) || qlb_route_to_host(pkt, &in6addr_any);
}

bool qlb_route_onward(const struct qlb_packet *pkt)
{
	struct sk_buff *skb = pkt->skb;

	if (qlb_packet_is_local(pkt))
		return true;

	skb_dst_drop(skb);
	if (!qlb_packet_is_v6(pkt))
		return !qlb_route_input(skb, ip_hdr(skb), ip_hdr(skb)->daddr);
	return route_packet(pkt, &(struct qlb_query){
		pkt->state->net, qlb_endpoint(true, &ipv6_hdr(skb)->saddr, pkt->tuple.src.port, 0),
		qlb_endpoint(true, &ipv6_hdr(skb)->daddr, pkt->tuple.dst.port,
			     ipv6_hdr(skb)->nexthdr),
		skb->dev, ipv6_hdr(skb), skb, l3mdev_master_ifindex_rcu(skb->dev), skb->mark
	});
}

/* The length of the prefix that matches, on any link or on @link alone; negative if none does. */
static int ipv6_prefix_length(const struct qlb_query *query, int link)
{
	struct flowi6 flow = qlb_flowi6(query);
	struct dst_entry *dst;
	int length = -1;

	flow.flowi6_oif = link;
	dst = ip6_route_lookup(query->net, &flow, NULL, link ? RT6_LOOKUP_F_IFACE : 0);
	if (!dst->error && (!link || dst->dev->ifindex == link))
		length = ((struct rt6_info *)dst)->rt6i_dst.plen;
	dst_release(dst);
	return length;
}

bool qlb_route_leads_back(const struct qlb_packet *pkt)
{
	const struct qlb_query query = {
		pkt->state->net, .to.addr = pkt->tuple.src.addr, .vrf = qlb_packet_vrf(pkt)
	};
	const struct net_device *in = pkt->state->in;
	struct fib_result entry;
	int length;

	if (!qlb_packet_is_v6(pkt))
		return qlb_route_entry(&query, &entry) && entry.type == RTN_UNICAST &&
		       fib_info_nh_uses_dev(entry.fi, in);

	/* A lookup tied to a link settles for a shorter prefix, such as the default route. */
	length = ipv6_prefix_length(&query, in->ifindex);
	return length >= 0 && length == ipv6_prefix_length(&query, 0);
}

/* The address is looked for in the VRF through which the packet came, if any. */
bool qlb_is_host_address(const struct nf_hook_state *state, const struct qlb_endpoint *endpoint)
{
	if (qlb_is_v6(endpoint))
		return ipv6_chk_addr_and_flags(state->net, &endpoint->addr.in6, state->in, true, 0,
					       IFA_F_TENTATIVE);
	return inet_addr_type_dev_table(state->net, state->in, endpoint->addr.ip) == RTN_LOCAL;
}

/* No notifier says that an IPv6 address has passed DAD, so a tentative address counts as local. */
bool __qlb_backend_is_local(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			    bool v6)
{
	const struct qlb_endpoint *host = qlb_backend_address(backend, v6);
	const struct net_device *link = pkt->state->in ?: pkt->state->out;
	u32 *known = &backend->lasting->is_local[v6];
	u32 answer = READ_ONCE(*known), epoch = qlb_address_epoch(pkt) << 1;

	if ((answer & ~1) != epoch) {
		answer = epoch | (qlb_is_v6(host) ?
				  !!ipv6_chk_addr_and_flags(pkt->state->net, &host->addr.in6, link,
							    true, 0, 0) :
				  inet_addr_type_dev_table(pkt->state->net, link,
							   host->addr.ip) == RTN_LOCAL);
		WRITE_ONCE(*known, answer);
	}
	return answer & 1;
}

/* Repeats the kernel's rp_filter check for a packet to the listener, since that is not exported. */
bool qlb_check_reverse_path(const struct qlb_packet *pkt, struct in_device *link)
{
	struct qlb_query query = { pkt->state->net, pkt->tuple.dst, pkt->tuple.src,
				   .ip = qlb_ip_header(pkt), .vrf = qlb_packet_vrf(pkt) };
	struct fib_result result __uninitialized;

	if (!link || (pkt->skb && secpath_exists(pkt->skb)))
		return link;

	query.to.addr.ip = ((const struct iphdr *)query.ip)->saddr;
	query.mark = IN_DEV_SRC_VMARK(link) ? qlb_packet_mark(pkt) : 0;
	if (!qlb_route_entry(&query, &result) ||
	    (result.type != RTN_UNICAST &&
	     !(result.type == RTN_LOCAL && IN_DEV_ACCEPT_LOCAL(link))))
		return false;
	return fib_info_nh_uses_dev(result.fi, link->dev) ||
	       (IN_DEV_RPFILTER(link) != 1 && rcu_access_pointer(link->ifa_list));
}

bool qlb_host_accepts_source(const struct qlb_packet *pkt)
{
	struct in_device *link = __in_dev_get_rcu(pkt->state->in);

	if (link && IN_DEV_RPFILTER(link))
		return qlb_check_reverse_path(pkt, link);
	return link && !__ip_dev_find(pkt->state->net, pkt->tuple.src.addr.ip, false);
}

static bool walk_ipv4(const struct net_device *dev, qlb_address_fn *fn, void *data)
{
	const struct in_device *link = __in_dev_get_rcu(dev);
	union nf_inet_addr addr = {};
	const struct in_ifaddr *ifa;

	if (!link)
		return false;

	in_dev_for_each_ifa_rcu(ifa, link) {
		addr.ip = ifa->ifa_local;
		if (fn(dev, &addr, ifa->ifa_scope < RT_SCOPE_LINK, data))
			return true;
	}
	return false;
}

static bool walk_ipv6(const struct net_device *dev, qlb_address_fn *fn, void *data)
{
	const struct inet6_dev *link = __in6_dev_get(dev);
	const struct inet6_ifaddr *ifa;
	union nf_inet_addr addr;

	if (!link)
		return false;

	list_for_each_entry_rcu(ifa, &link->addr_list, if_list) {
		addr.in6 = ifa->addr;
		if (fn(dev, &addr, !(ifa->scope & (IFA_HOST | IFA_LINK)) &&
		       !(READ_ONCE(ifa->flags) & IFA_F_TENTATIVE), data))
			return true;
	}
	return false;
}

bool qlb_walk_link_addresses(const struct net_device *dev, bool v6, qlb_address_fn *fn, void *data)
{
	return v6 ? walk_ipv6(dev, fn, data) : walk_ipv4(dev, fn, data);
}

bool qlb_walk_host_addresses(struct net *net, bool v6, qlb_address_fn *fn, void *data)
{
	const struct net_device *dev;

	for_each_netdev_rcu(net, dev)
		if (qlb_walk_link_addresses(dev, v6, fn, data))
			return true;
	return false;
}

static bool share_ipv4_subnet(const struct net_device *dev, __be32 a, __be32 b)
{
	const struct in_device *link = __in_dev_get_rcu(dev);
	const struct in_ifaddr *ifa;

	if (!link)
		return false;

	in_dev_for_each_ifa_rcu(ifa, link)
		if (inet_ifa_match(a, ifa) && inet_ifa_match(b, ifa))
			return true;
	return false;
}

static bool share_ipv6_subnet(const struct net_device *dev, const struct in6_addr *a,
			      const struct in6_addr *b)
{
	const struct inet6_dev *link = __in6_dev_get(dev);
	const struct inet6_ifaddr *ifa;

	if (!link)
		return false;

	/* DHCPv6 gives an address alone, and leaves its link's /64 to a router's advertisement. */
	list_for_each_entry_rcu(ifa, &link->addr_list, if_list) {
		unsigned int len = ifa->prefix_len == 128 ? 64 : ifa->prefix_len;

		if (ipv6_prefix_equal(a, &ifa->addr, len) && ipv6_prefix_equal(b, &ifa->addr, len))
			return true;
	}
	return false;
}

/* A link may have thousands of addresses, so hosts that are far apart are ruled out first. */
bool qlb_are_neighbours(const struct net_device *dev, const struct qlb_endpoint *a,
			const struct qlb_endpoint *b)
{
	if (qlb_is_v6(a))
		return a->addr.ip6[0] == b->addr.ip6[0] &&
		       share_ipv6_subnet(dev, &a->addr.in6, &b->addr.in6);
	return !((a->addr.ip ^ b->addr.ip) & htonl(IN_CLASSA_NET)) &&
	       share_ipv4_subnet(dev, a->addr.ip, b->addr.ip);
}
