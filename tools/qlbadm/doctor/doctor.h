/* SPDX-License-Identifier: GPL-2.0-only */
/* Doctor's examinations, and what they share: the host's state, and the report. */
#ifndef QLBADM_DOCTOR_H
#define QLBADM_DOCTOR_H

#include <net/if.h>

#include "common/model/config.h"
#include "common/netlink/netlink.h"
#include "qlbadm/output/json.h"

struct doctor {
	struct nl *qlb, *routes;
	struct config state;
	struct json_object *findings, *notes;	/* arrays, as --json prints them */
};

/* Each is in the file of its name. */
void examine_module(struct doctor *doctor, bool installed);	/* which is not loaded */
void examine_network(struct doctor *doctor);
void examine_neighbours(struct doctor *doctor);
void examine_traffic(struct doctor *doctor);	/* takes a second, with traffic or a firewall */
void examine_limits(struct doctor *doctor);
void examine_netfilter(struct doctor *doctor);
void examine_services(struct doctor *doctor);
void examine_migration(struct doctor *doctor);	/* after examine_traffic() */

/* Scripts rely on @id. @service and @backend may be NULL. Follow each with doctor_mend(). */
__printf(5, 6) void doctor_find(struct doctor *doctor, const char *id,
				const struct service *service, const struct backend *backend,
				const char *format, ...);
/* A shell command; words in capitals are for the user to fill in. */
__printf(2, 3) void doctor_mend(struct doctor *doctor, const char *format, ...);
/* Says what doctor cannot tell, or what is no fault. The host still passes. */
__printf(2, 3) void doctor_note(struct doctor *doctor, const char *format, ...);

/* A name that a shell would misread is left for the user to fill in. */
struct text shell_word(const char *word, const char *placeholder);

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
/* Whether another host on the link has answered for the address. */
bool neighbour_is_known(struct nl *nl, const char *device, const struct address *address);

#endif
