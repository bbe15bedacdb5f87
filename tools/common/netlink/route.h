/* SPDX-License-Identifier: GPL-2.0-only */
/* Questions to the host's routing, through a NETLINK_ROUTE socket. No packet is sent. */
#ifndef QLB_TOOLS_ROUTE_H
#define QLB_TOOLS_ROUTE_H

#include <net/if.h>

#include "netlink.h"

struct route {
	bool found;
	bool local;			/* the address is this host's */
	bool has_gateway;
	uint8_t prefix_len;
	int link;
	struct address source;
};

/* A VRF is named by its device's index, and 0 stands for none. */
struct vrfs {
	int *indexes;
	size_t count;
};

/* Replaces what @vrfs holds. */
void vrfs_read(struct nl *nl, struct vrfs *vrfs);
/* A VRF's own device is in it too. */
int vrf_of_link(struct nl *nl, const struct vrfs *vrfs, int link);
/* The VRF that holds the address, or else has the most specific route to it. */
int vrf_of_address(struct nl *nl, const struct vrfs *vrfs, const struct address *address);

void route_parse(const struct nlmsghdr *msg, struct route *route);
struct route route_to(struct nl *nl, int vrf, const struct address *to);
/* The way from a listener's VRF, which may lead into another. */
struct route route_to_backend(struct nl *nl, const struct vrfs *vrfs, const struct address *vip,
			      const struct address *backend);

#endif
