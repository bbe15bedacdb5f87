// SPDX-License-Identifier: GPL-2.0-only
/*
 * A routing rule may send clients' packets to a table that doctor's own questions never
 * reach. Whom a rule is meant for cannot be told, so a route in any such table counts.
 */
#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "common/netlink/attr.h"
#include "doctor.h"

static void read_rule(const struct nlmsghdr *msg, void *arg)
{
	const struct fib_rule_hdr *header = mnl_nlmsg_get_payload(msg);
	struct ruled_routes *ruled = arg;
	const struct nlattr *attr;

	mnl_attr_for_each(attr, msg, sizeof(*header)) {
		uint32_t table = mnl_attr_get_type(attr) == FRA_TABLE ? attr_uint(attr) : 0;

		if (table && (table < RT_TABLE_DEFAULT || table > RT_TABLE_LOCAL))
			*append(ruled->tables, ruled->n_tables) = table;
	}
}

static void read_entry(const struct nlmsghdr *msg, void *arg)
{
	const struct rtmsg *header = mnl_nlmsg_get_payload(msg);
	struct ruled_route entry = { .network.family = header->rtm_family };
	struct ruled_routes *ruled = arg;
	const struct nlattr *attr;
	bool named = false;

	mnl_attr_for_each(attr, msg, sizeof(*header)) {
		if (mnl_attr_get_type(attr) == RTA_DST)
			attr_bytes(attr, entry.network.bytes, sizeof(entry.network.bytes));
		if (mnl_attr_get_type(attr) == RTA_TABLE)
			for_each(table, ruled->tables, ruled->n_tables)
				named |= *table == attr_uint(attr);
	}
	route_parse(msg, &entry.route);
	if (named && entry.route.found)
		*append(ruled->entries, ruled->n_entries) = entry;
}

static void read_ruled_routes(struct nl *nl, struct ruled_routes *ruled)
{
	struct error err;

	ruled->read = true;
	nl_start_raw(nl, RTM_GETRULE, sizeof(struct fib_rule_hdr));
	nl_dump(nl, read_rule, ruled, &err);
	if (!ruled->n_tables)
		return;
	nl_start_raw(nl, RTM_GETROUTE, sizeof(struct rtmsg));
	nl_dump(nl, read_entry, ruled, &err);
}

static bool suits(const struct service *service, const struct route *route)
{
	return route->found && !(service->mode == QLB_MODE_DIRECT && route->has_gateway);
}

/* The first in the backend's family; a tunnel may have none in it. */
static struct address listener_for(const struct service *service, int family)
{
	for_each_listener(vip, service)
		if (vip.address.family == family)
			return vip.address;
	return service_listener(service, 0).address;
}

struct route clients_route(struct doctor *doctor, const struct service *service,
			   const struct address *backend)
{
	struct address vip = listener_for(service, backend->family);
	struct route route = route_to_backend(doctor->routes, &doctor->vrfs, &vip, backend);

	if (suits(service, &route))
		return route;
	if (!doctor->ruled.read)
		read_ruled_routes(doctor->routes, &doctor->ruled);
	for_each(entry, doctor->ruled.entries, doctor->ruled.n_entries)
		if (address_in_prefix(backend, &entry->network, entry->route.prefix_len) &&
		    suits(service, &entry->route))
			return entry->route;
	return route;
}

void doctor_forget_routes(struct doctor *doctor)
{
	nl_close(doctor->routes);
	free(doctor->vrfs.indexes);
	free(doctor->ruled.tables);
	free(doctor->ruled.entries);
}
