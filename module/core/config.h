/* SPDX-License-Identifier: GPL-2.0-only */
/* All the services of a namespace, as packets see them. control/commit.c makes one. */
#ifndef QLB_CORE_CONFIG_H
#define QLB_CORE_CONFIG_H

#include "service.h"

/* What a configuration needs of the host, in each family. */
enum qlb_need {
	QLB_NEED_CONNTRACK,
	QLB_NEED_NAT,
	QLB_NEED_INPUT,
	QLB_NEED_LOOPBACK_ROUTE,
	QLB_NEED_POSTROUTING,
	QLB_NEED_HOOKS,
	QLB_NEEDS
};

/*
 * A backend's address that the configuration no longer has, but that clients may still hear from.
 */
struct qlb_departure {
	struct qlb_endpoint listener;	/* none if it served several */
	unsigned long until;
};

/* It never changes. The next configuration shares the services that stay the same. */
struct qlb_config {
	struct qlb_matcher matcher;
	u16 zone_min, zone_max;
	bool has_source_nat;		/* in any service */
	unsigned int service_count;
	struct qlb_service **services;	/* by name */
	u32 generation;

	/* Packets use nothing below. */
	refcount_t refs;
	struct qlb_departure *departures;	/* which the matcher points to */
	unsigned int departure_count;
	unsigned long needs[QLB_FAMILIES];
	unsigned int backend_count;
	struct qlb_xdp_devices xdp_devices;
	struct qlb_config *successor;	/* between qlb_net_publish() and qlb_net_retire() */
};

/* The result wraps in a service that is too big for the zones, which then uses no conntrack. */
static inline u16 qlb_backend_zone(const struct qlb_config *config,
				   const struct qlb_backend *backend)
{
	return config->zone_min + backend->zone_offset;
}

/* For the roles that an address has by itself, whatever the port. */
static inline const struct qlb_match *qlb_match_address(const struct qlb_config *config, bool v6,
							const void *addr, u32 roles)
{
	struct qlb_endpoint key = qlb_endpoint(v6, addr, 0, 0);

	return qlb_matcher_find(&config->matcher, &key, roles);
}

static inline bool qlb_host_has_role(const struct qlb_config *config,
				     const struct qlb_endpoint *host, u32 roles)
{
	return qlb_match_address(config, qlb_is_v6(host), &host->addr, roles);
}

/*
 * The enabled backend that answers from @server, if conntrack translates for @listener.
 * It sets @service to the listener's, or to NULL.
 */
const struct qlb_backend *qlb_backend_at(const struct qlb_config *config,
					 const struct qlb_endpoint *listener,
					 const struct qlb_endpoint *server,
					 const struct qlb_service **service);

unsigned int qlb_zone_count(const struct qlb_config *config);
struct qlb_service *qlb_service_by_name(const struct qlb_config *config, const char *name);

#endif
