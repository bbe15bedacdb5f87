// SPDX-License-Identifier: GPL-2.0-only
/* Questions to the host's routing, through a NETLINK_ROUTE socket. No packet is sent. */
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "attr.h"
#include "common/util/util.h"
#include "route.h"

static const struct nlattr *link_attr(const struct nlmsghdr *msg, uint16_t type)
{
	const struct nlattr *attr;

	mnl_attr_for_each(attr, msg, sizeof(struct ifinfomsg))
		if (mnl_attr_get_type(attr) == type)
			return attr;
	return NULL;
}

/* A kernel without the VRF driver ignores the filter, and lists every link. */
static void read_vrf(const struct nlmsghdr *msg, void *arg)
{
	const struct ifinfomsg *header = mnl_nlmsg_get_payload(msg);
	const struct nlattr *info = link_attr(msg, IFLA_LINKINFO);
	struct vrfs *vrfs = arg;

	if (info && !strcmp(attr_str(attr_find(info, IFLA_INFO_KIND)), "vrf"))
		*append(vrfs->indexes, vrfs->count) = header->ifi_index;
}

void vrfs_read(struct nl *nl, struct vrfs *vrfs)
{
	struct nlattr *info;
	struct error err;

	free(vrfs->indexes);
	*vrfs = (struct vrfs){};
	nl_start_raw(nl, RTM_GETLINK, sizeof(struct ifinfomsg));
	nl_put_u32(nl, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
	info = nl_nest(nl, IFLA_LINKINFO);
	nl_put_str(nl, IFLA_INFO_KIND, "vrf");
	nl_nest_end(nl, info);
	nl_dump(nl, read_vrf, vrfs, &err);
}

static bool is_vrf(const struct vrfs *vrfs, int link)
{
	for_each(index, vrfs->indexes, vrfs->count)
		if (*index == link)
			return true;
	return false;
}

static void read_master(const struct nlmsghdr *msg, void *master)
{
	*(int *)master = attr_uint(link_attr(msg, IFLA_MASTER));
}

int vrf_of_link(struct nl *nl, const struct vrfs *vrfs, int link)
{
	struct ifinfomsg *header;
	struct error err;
	int master = 0;

	if (!vrfs->count || !link)
		return 0;
	if (is_vrf(vrfs, link))
		return link;

	header = nl_start_raw(nl, RTM_GETLINK, sizeof(*header));
	header->ifi_index = link;
	nl_call(nl, read_master, &master, &err);
	return is_vrf(vrfs, master) ? master : 0;
}

void route_parse(const struct nlmsghdr *msg, struct route *route)
{
	const struct rtmsg *header = mnl_nlmsg_get_payload(msg);
	const struct nlattr *attr;

	route->local = header->rtm_type == RTN_LOCAL;
	route->found = route->local || header->rtm_type == RTN_UNICAST;
	route->prefix_len = header->rtm_dst_len;
	mnl_attr_for_each(attr, msg, sizeof(*header)) {
		switch (mnl_attr_get_type(attr)) {
		case RTA_OIF:
			route->link = attr_uint(attr);
			break;
		case RTA_GATEWAY:
		case RTA_VIA:
			route->has_gateway = true;
			break;
		case RTA_PREFSRC:
			route->source.family = header->rtm_family;
			attr_bytes(attr, route->source.bytes, sizeof(route->source.bytes));
			break;
		}
	}
}

static void read_route(const struct nlmsghdr *msg, void *route)
{
	route_parse(msg, route);
}

static struct route ask(struct nl *nl, int vrf, const struct address *to, unsigned int flags)
{
	struct rtmsg *header = nl_start_raw(nl, RTM_GETROUTE, sizeof(*header));
	size_t len = to->family == AF_INET ? sizeof(to->v4) : sizeof(to->v6);
	struct route route = {};
	struct error err;

	header->rtm_family = to->family;
	header->rtm_dst_len = 8 * len;
	header->rtm_flags = flags;
	nl_put(nl, RTA_DST, to->bytes, len);
	if (vrf)
		nl_put_u32(nl, RTA_OIF, vrf);
	nl_call(nl, read_route, &route, &err);
	return route;
}

struct route route_to(struct nl *nl, int vrf, const struct address *to)
{
	return ask(nl, vrf, to, 0);
}

/* Zero without a route, and the highest for an address of the host's. */
static int closeness(struct nl *nl, int vrf, const struct address *to)
{
	struct route entry = ask(nl, vrf, to, RTM_F_FIB_MATCH);

	return entry.found ? 1 + entry.prefix_len + entry.local : 0;
}

int vrf_of_address(struct nl *nl, const struct vrfs *vrfs, const struct address *address)
{
	int best = vrfs->count ? closeness(nl, 0, address) : 0, vrf = 0;

	for_each(index, vrfs->indexes, vrfs->count) {
		int own = closeness(nl, *index, address);

		if (own > best) {
			best = own;
			vrf = *index;
		}
	}
	return vrf;
}

struct route route_to_backend(struct nl *nl, const struct vrfs *vrfs, const struct address *vip,
			      const struct address *backend)
{
	int vrf = address_is_loopback(backend) ? 0 : vrf_of_address(nl, vrfs, vip);
	struct route route = route_to(nl, vrf, backend);

	/* qlb also serves a VIP outside the VRF by which its packets come. */
	if (!route.found && !vrf && vrfs->count)
		return route_to(nl, vrf_of_address(nl, vrfs, backend), backend);
	if (route.found && !route.local && is_vrf(vrfs, route.link))
		return route_to(nl, route.link, backend);
	return route;
}
