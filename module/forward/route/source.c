// SPDX-License-Identifier: GPL-2.0-only
/*
 * A tunnel's source is the one that the host would choose, unless that is a listener's
 * address. The backend holds those too, and refuses a packet that claims to be from itself.
 */

#include <net/addrconf.h>

#include "host.h"
#include "source.h"

struct choice {
	const struct qlb_config *config;
	bool v6;
	int vrf;
	union nf_inet_addr *source;
};

static bool is_listener(const struct choice *choice, const union nf_inet_addr *addr)
{
	struct qlb_endpoint key = qlb_endpoint(choice->v6, addr, 0, 0);

	return qlb_matcher_find(&choice->config->matcher, &key, QLB_ROLE_VIP);
}

static bool take_if_fit(const struct net_device *dev, const union nf_inet_addr *addr, bool is_source,
			void *data)
{
	struct choice *choice = data;

	if (!is_source || !(dev->flags & IFF_UP) || l3mdev_master_ifindex_rcu(dev) != choice->vrf ||
	    is_listener(choice, addr))
		return false;

	*choice->source = *addr;
	return true;
}

bool qlb_route_choose_source(const struct qlb_packet *pkt, const struct qlb_endpoint *to,
			     struct qlb_route *route)
{
	struct net_device *dev = route->dst->dev;
	struct choice choice = { pkt->config, qlb_is_v6(to), l3mdev_master_ifindex_rcu(dev), &route->src };
	struct net *net = pkt->state->net;

	if (ipv6_addr_any(&route->src.in6)) {
		if (choice.v6)
			ipv6_dev_get_saddr(net, dev, &to->addr.in6, 0, &route->src.in6);
		else
			route->src.ip = inet_select_addr(dev, route->hop_v6 ? 0 : route->hop.ip,
							 RT_SCOPE_UNIVERSE);
	}
	if (is_listener(&choice, &route->src) &&
	    !qlb_walk_link_addresses(dev, choice.v6, take_if_fit, &choice))
		qlb_walk_host_addresses(net, choice.v6, take_if_fit, &choice);
	return !ipv6_addr_any(&route->src.in6);
}
