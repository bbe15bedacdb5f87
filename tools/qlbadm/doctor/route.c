// SPDX-License-Identifier: GPL-2.0-only
/* Asks the kernel how it would route to an address, and whether it forwards. */
#include "route.h"

#include <linux/rtnetlink.h>

#include "common/netlink/attr.h"
#include "doctor.h"

static void read_route(const struct nlmsghdr *msg, void *arg)
{
	const struct rtmsg *header = mnl_nlmsg_get_payload(msg);
	struct route *route = arg;
	const struct nlattr *attr;

	route->local = header->rtm_type == RTN_LOCAL;
	route->found = route->local || header->rtm_type == RTN_UNICAST;
	mnl_attr_for_each(attr, msg, sizeof(*header)) {
		switch (mnl_attr_get_type(attr)) {
		case RTA_OIF:
			if_indextoname(attr_uint(attr), route->device);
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

struct route route_to(struct nl *nl, const struct address *to)
{
	struct rtmsg *header = nl_start_raw(nl, RTM_GETROUTE, sizeof(*header));
	size_t len = to->family == AF_INET ? sizeof(to->v4) : sizeof(to->v6);
	struct route route = {};
	struct error err;

	header->rtm_family = to->family;
	header->rtm_dst_len = 8 * len;
	nl_put(nl, RTA_DST, to->bytes, len);
	nl_call(nl, read_route, &route, &err);
	return route;
}

/* IPv4 forwarding can also be turned on for single interfaces. */
bool route_forwards(int family, const char *device)
{
	if (family == AF_INET6)
		return first_line("/proc/sys/net/ipv6/conf/all/forwarding").s[0] != '0';
	return first_line("/proc/sys/net/ipv4/ip_forward").s[0] != '0' ||
	       first_line(text_format("/proc/sys/net/ipv4/conf/%s/forwarding", device).s).s[0] == '1';
}
