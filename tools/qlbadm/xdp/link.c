// SPDX-License-Identifier: GPL-2.0-only
/* The XDP programs of the namespace's links, through a NETLINK_ROUTE socket. */
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "common/netlink/attr.h"
#include "link.h"

#define DUMP_TRIES 10

static void read_link(const struct nlmsghdr *msg, void *arg)
{
	const struct ifinfomsg *header = mnl_nlmsg_get_payload(msg);
	struct links *links = arg;
	struct link *link = append(links->items, links->count);
	const struct nlattr *attr;

	*link = (struct link){ .index = header->ifi_index };
	mnl_attr_for_each(attr, msg, sizeof(*header)) {
		if (mnl_attr_get_type(attr) == IFLA_IFNAME)
			attr_copy_str(link->name, attr);
		if (mnl_attr_get_type(attr) == IFLA_LINKINFO)
			attr_copy_str(link->kind, attr_find(attr, IFLA_INFO_KIND));
		if (mnl_attr_get_type(attr) == IFLA_MASTER)
			link->master = attr_uint(attr);
		if (mnl_attr_get_type(attr) == IFLA_LINK)
			link->parent = attr_uint(attr);
		if (mnl_attr_get_type(attr) == IFLA_MTU)
			link->mtu = attr_uint(attr);
		if (mnl_attr_get_type(attr) == IFLA_XDP)
			link->program = attr_uint(attr_find(attr, IFLA_XDP_DRV_PROG_ID) ?:
						  attr_find(attr, IFLA_XDP_SKB_PROG_ID));
	}
}

int links_read(struct nl *nl, struct links *links, struct error *err)
{
	int ret = -EINTR;

	for (int try = 0; ret == -EINTR && try < DUMP_TRIES; try++) {
		free(links->items);
		*links = (struct links){};
		nl_start_raw(nl, RTM_GETLINK, sizeof(struct ifinfomsg));
		nl_put_u32(nl, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
		ret = nl_dump(nl, read_link, links, err);
	}
	/* Where links come and go without pause, the last list is as good as any. */
	return ret == -EINTR ? 0 : ret;
}

const struct link *links_find(const struct links *links, const char *name)
{
	int index = if_nametoindex(name);

	for_each(link, links->items, links->count)
		if (link->index == index)
			return link;
	return NULL;
}

bool link_is_nic_of(const struct link *nic, const struct link *link)
{
	return strcmp(link->kind, "bond") ? nic == link : nic->master == link->index;
}

bool link_has_vlans(const struct links *links, const struct link *link)
{
	for_each(upper, links->items, links->count)
		if (upper->parent == link->index && !strcmp(upper->kind, "vlan"))
			return true;
	return false;
}

bool link_lacks_native_xdp(const struct link *link)
{
#if LIBBPF_MAJOR_VERSION > 1 || LIBBPF_MINOR_VERSION >= 2
	LIBBPF_OPTS(bpf_xdp_query_opts, answer);
	struct utsname system = {};

	/* Where the kernel cannot tell, libbpf answers that the device has no features. */
	uname(&system);
	return strverscmp(system.release, "6.3") >= 0 && !bpf_xdp_query(link->index, 0, &answer) &&
	       !answer.feature_flags;
#else
	(void)link;
	return false;
#endif
}

/* libbpf's own call would lose the reason that the driver gives for a refusal. */
int link_swap_program(struct nl *nl, const struct link *link, int expected, int program,
		      struct error *err)
{
	struct ifinfomsg *header = nl_start_raw(nl, RTM_SETLINK, sizeof(*header));
	struct nlattr *nest;

	header->ifi_index = link->index;
	nest = nl_nest(nl, IFLA_XDP);
	nl_put_u32(nl, IFLA_XDP_FD, program);
	nl_put_u32(nl, IFLA_XDP_EXPECTED_FD, expected);
	nl_put_u32(nl, IFLA_XDP_FLAGS, XDP_FLAGS_DRV_MODE | XDP_FLAGS_REPLACE);
	nl_nest_end(nl, nest);
	return nl_call(nl, NULL, NULL, err);
}
