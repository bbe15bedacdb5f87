/* SPDX-License-Identifier: GPL-2.0-only */
/* The XDP programs of the namespace's links, through a NETLINK_ROUTE socket. */
#ifndef QLBADM_XDP_LINK_H
#define QLBADM_XDP_LINK_H

#include <net/if.h>

#include "common/netlink/netlink.h"

struct link {
	int index;
	char name[IF_NAMESIZE];
	/* the ID of what runs in the driver or just above it, or 0 */
	uint32_t program;
	char kind[16];			/* such as "bond"; empty for hardware */
	int master, parent;		/* indexes, or 0 */
	unsigned int mtu;
};

struct links {
	struct link *items;
	size_t count;
};

/* Replaces what @links holds. */
int links_read(struct nl *nl, struct links *links, struct error *err);
/* By any of its names; NULL if there is none. */
const struct link *links_find(const struct links *links, const char *name);

/*
 * Whether the frames of @link pass the driver of @nic: it is the same link, or a port of that bond.
 */
bool link_is_nic_of(const struct link *nic, const struct link *link);
bool link_has_vlans(const struct links *links, const struct link *link);

/* False also if the kernel cannot tell, as before Linux 6.3. */
bool link_lacks_native_xdp(const struct link *link);

/* Puts @program in the driver, provided that @expected is there now. -1 stands for none. */
int link_swap_program(struct nl *nl, const struct link *link, int expected, int program,
		      struct error *err);

#endif
