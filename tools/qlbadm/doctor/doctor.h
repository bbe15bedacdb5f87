/* SPDX-License-Identifier: GPL-2.0-only */
/* Doctor's examinations, and what they share: the host's state, and the report. */
#ifndef QLBADM_DOCTOR_H
#define QLBADM_DOCTOR_H

#include "common/model/config.h"
#include "common/netlink/route.h"
#include "qlbadm/output/json.h"

struct ruled_route {
	struct address network;
	struct route route;
};

/* The routes in the tables that routing rules name. They are read when first needed. */
struct ruled_routes {
	bool read;
	uint32_t *tables;
	struct ruled_route *entries;
	size_t n_tables, n_entries;
};

struct doctor {
	struct nl *qlb, *routes;
	struct vrfs vrfs;
	struct ruled_routes ruled;
	struct config state;
	struct config later;		/* after the traffic was watched; empty if it was not */
	struct json_object *findings, *notes;	/* arrays, as --json prints them */
};

/* Each is in the file of its name. */
void examine_module(struct doctor *doctor, bool installed);	/* which is not loaded */
void examine_network(struct doctor *doctor);	/* comes first, and finds the VRFs */
void examine_neighbours(struct doctor *doctor);
void examine_traffic(struct doctor *doctor);	/* takes a second, with traffic or a firewall */
void examine_xdp(struct doctor *doctor);	/* after examine_traffic() */
void examine_handshakes(struct doctor *doctor);	/* in replies.c; after examine_traffic() */
void examine_limits(struct doctor *doctor);	/* after examine_traffic() */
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

/* The finding for an address that was sent @packets by @route, and answered none. */
void report_silence(struct doctor *doctor, const struct service *service,
		    const struct backend *backend, const struct address *address,
		    const struct route *route, uint64_t packets);
/* Mends the last finding by putting an address on @link, or for 0 on the loopback device. */
void advise_holding(struct doctor *doctor, const struct address *address, int link);

static inline const struct service *service_after_watch(const struct doctor *doctor,
							const struct service *service)
{
	return config_service(&doctor->later, service->name) ?: service;
}

/* A name that a shell would misread is left for the user to fill in. */
struct text shell_word(const char *word, const char *placeholder);

/* The route that the service's packets can take to a backend's address. */
struct route clients_route(struct doctor *doctor, const struct service *service,
			   const struct address *backend);
/* Closes the routing socket, and frees what was learned through it. */
void doctor_forget_routes(struct doctor *doctor);
bool route_forwards(int family, int link);
struct text link_name(int link);
/* Whether another host on the link has answered for the address. */
bool neighbour_is_known(struct nl *nl, int link, const struct address *address);

#endif
