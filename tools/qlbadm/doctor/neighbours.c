// SPDX-License-Identifier: GPL-2.0-only
/* Asks the neighbour tables (ARP and NDP): who is on a link, and whether all backends fit. */
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "common/netlink/attr.h"
#include "doctor.h"

/* The rest is for routers, and for clients on the link. */
#define FULL_PERCENT 80

static void read_neighbour(const struct nlmsghdr *msg, void *known)
{
	const struct nlattr *attr;

	mnl_attr_for_each(attr, msg, sizeof(struct ndmsg))
		if (mnl_attr_get_type(attr) == NDA_LLADDR)
			*(bool *)known = true;
}

bool neighbour_is_known(struct nl *nl, int link, const struct address *address)
{
	struct ndmsg *header = nl_start_raw(nl, RTM_GETNEIGH, sizeof(*header));
	struct error err;
	bool known = false;

	header->ndm_family = address->family;
	header->ndm_ifindex = link;
	nl_put(nl, NDA_DST, address->bytes,
	       address->family == AF_INET ? sizeof(address->v4) : sizeof(address->v6));
	nl_call(nl, read_neighbour, &known, &err);
	return known;
}

static void read_limit(const struct nlmsghdr *msg, void *limit)
{
	const struct nlattr *attr;

	mnl_attr_for_each(attr, msg, sizeof(struct ndtmsg))
		if (mnl_attr_get_type(attr) == NDTA_THRESH3)
			*(size_t *)limit = attr_uint(attr);
}

/* All namespaces share the table, but only the initial one has its sysctl. Zero if unknown. */
static size_t table_limit(struct nl *nl, int family)
{
	struct ndtmsg *header = nl_start_raw(nl, RTM_GETNEIGHTBL, sizeof(*header));
	struct error err;
	size_t limit = 0;

	header->ndtm_family = family;
	nl_dump(nl, read_limit, &limit, &err);
	return limit;
}

static void read_link(const struct nlmsghdr *msg, void *resolves)
{
	const struct ifinfomsg *header = mnl_nlmsg_get_payload(msg);

	*(bool *)resolves = !(header->ifi_flags & IFF_NOARP);
}

/* On a link without ARP, the kernel discards entries as soon as it needs their room. */
static bool takes_an_entry(struct doctor *doctor, const struct address *address)
{
	struct nl *nl = doctor->routes;
	struct route route = route_to(nl, vrf_of_address(nl, &doctor->vrfs, address), address);
	struct ifinfomsg *header;
	bool resolves = false;
	struct error err;

	if (!route.found || route.local || route.has_gateway)
		return false;
	header = nl_start_raw(nl, RTM_GETLINK, sizeof(*header));
	header->ifi_index = route.link;
	nl_call(nl, read_link, &resolves, &err);
	return resolves;
}

static int compare_hosts(const void *a, const void *b)
{
	return address_compare(a, b);
}

/* Services may share a host, and a host may have several backends. */
static size_t count_on_link(struct doctor *doctor, struct address *hosts, size_t n_hosts)
{
	size_t count = 0;

	qsort(hosts, n_hosts, sizeof(*hosts), compare_hosts);
	for_each(host, hosts, n_hosts)
		count += (host == hosts || address_compare(host, host - 1)) &&
			 takes_an_entry(doctor, host);
	return count;
}

static void examine_table(struct doctor *doctor, int family)
{
	size_t enough = table_limit(doctor->routes, family) * FULL_PERCENT / 100,
	       n_hosts = 0, count;
	int version = family == AF_INET ? 4 : 6;
	struct address *hosts = NULL;

	for_each(service, doctor->state.services, doctor->state.n_services) {
		for_each(backend, service->backends, service->n_backends) {
			const struct address *own = backend_address(backend, family);

			if (!own || backend->state == QLB_STATE_DISABLED)
				continue;
			*append(hosts, n_hosts) = *own;
			hosts[n_hosts - 1].port = 0;
		}
	}
	count = enough && n_hosts > enough ? count_on_link(doctor, hosts, n_hosts) : 0;
	free(hosts);
	if (count <= enough)
		return;

	doctor_find(doctor, "neighbours-full", NULL, NULL,
		    "%zu backends are on this host's links, and its IPv%d neighbour table holds at most %zu (gc_thresh3); at the limit, packets to the others are dropped",
		    count, version, table_limit(doctor->routes, family));
	doctor_mend(doctor,
		    "sysctl -w net.ipv%d.neigh.default.gc_thresh3=%zu net.ipv%d.neigh.default.gc_thresh2=%zu",
		    version, 2 * count, version, count + count / 2);
}

void examine_neighbours(struct doctor *doctor)
{
	examine_table(doctor, AF_INET);
	examine_table(doctor, AF_INET6);
}
