// SPDX-License-Identifier: GPL-2.0-only
/*
 * Choosing a source address. A tunnel's source is the address that the host would choose, unless
 * that is a VIP. The backend holds the VIPs too, and refuses a packet that claims to be from
 * itself.
 */

#include <net/addrconf.h>
#include <net/dst_metadata.h>

#include "host.h"
#include "source.h"

struct choice {
	const struct qlb_config *config;
	bool v6;
	int vrf;
	union nf_inet_addr *source;
};

static bool take_if_fit(const struct net_device *dev, const union nf_inet_addr *addr,
			bool is_source, void *data)
{
	struct choice *choice = data;

	if (!is_source || !(dev->flags & IFF_UP) || l3mdev_master_ifindex_rcu(dev) != choice->vrf ||
	    qlb_match_address(choice->config, choice->v6, addr, QLB_ROLE_VIP))
		return false;

	*choice->source = *addr;
	return true;
}

static void ask_host(const struct net_device *dev, const struct qlb_route *route,
		     const struct qlb_endpoint *to, union nf_inet_addr *source)
{
	if (qlb_is_v6(to))
		ipv6_dev_get_saddr(dev_net(dev), dev, &to->addr.in6, 0, &source->in6);
	else
		source->ip = inet_select_addr(dev, route->hop_v6 ? 0 : route->hop.ip,
					      RT_SCOPE_UNIVERSE);
}

bool qlb_route_choose_source(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
			     struct qlb_route *route)
{
	struct net_device *dev = qlb_route_dev(route);
	struct choice choice = { pkt->config, qlb_is_v6(to), l3mdev_master_ifindex_rcu(dev),
				 &route->src };

	if (ipv6_addr_any(&route->src.in6))
		ask_host(dev, route, to, &route->src);
	if (qlb_match_address(pkt->config, choice.v6, &route->src, QLB_ROLE_VIP) &&
	    !qlb_walk_link_addresses(dev, choice.v6, take_if_fit, &choice))
		qlb_walk_host_addresses(pkt->state->net, choice.v6, take_if_fit, &choice);
	return !ipv6_addr_any(&route->src.in6);
}

/* A listener's address may be shared with other balancers, so it is the link's last resort. */
bool qlb_route_link_source(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
			   union nf_inet_addr *source)
{
	const struct nf_bridge_info *bridge = qlb_bridge_info(pkt->skb);
	struct net_device *dev = pkt->state->out;
	struct choice choice = { pkt->config, qlb_is_v6(to), l3mdev_master_ifindex_rcu(dev),
				 source };
	struct qlb_route route = { .hop = to->addr };

	/* A frame that br_netfilter bridges has no real route. */
	if (skb_valid_dst(pkt->skb) && !(bridge && bridge->physoutdev))
		qlb_route_describe(&route, skb_dst(pkt->skb), to);

	*source = (union nf_inet_addr){};
	ask_host(dev, &route, to, source);
	if (qlb_match_address(pkt->config, choice.v6, source, QLB_ROLE_VIP))
		qlb_walk_link_addresses(dev, choice.v6, take_if_fit, &choice);
	return !ipv6_addr_any(&source->in6);
}
