/* SPDX-License-Identifier: GPL-2.0-only */
/* The host's routing, as doctor needs to know it. */
#ifndef QLBADM_ROUTE_H
#define QLBADM_ROUTE_H

#include <net/if.h>

#include "common/netlink/netlink.h"

struct route {
	bool found;
	bool local;			/* the address is this host's */
	bool has_gateway;
	char device[IF_NAMESIZE];
	struct address source;
};

/* Asks the routing tables through a NETLINK_ROUTE socket; no packet is sent. */
struct route route_to(struct nl *nl, const struct address *to);
bool route_forwards(int family, const char *device);

#endif
