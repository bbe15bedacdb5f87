/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_CONFIG_H
#define QLB_CONFIG_H

#include "service.h"

#define QLB_DEFAULT_ZONE_MIN	32768
#define QLB_DEFAULT_ZONE_MAX	63999

/* What a configuration needs of netfilter, in each family. */
enum qlb_need {
	QLB_NEED_CONNTRACK,
	QLB_NEED_NAT,
	QLB_NEED_POSTROUTING,
	QLB_NEED_HOOKS,
	QLB_NEEDS
};

/* All the services of a namespace. It does not change once it is in force. */
struct qlb_config {
	struct qlb_matcher matcher;	/* filled in at commit, as are the needs */
	unsigned long needs[QLB_FAMILIES];
	u16 zone_min, zone_max;
	u32 generation;

	unsigned int backend_count;
	unsigned int service_count;
	struct qlb_service **services;	/* by name */
};

static inline unsigned int qlb_config_zone_count(const struct qlb_config *config)
{
	return config->zone_max - config->zone_min + 1;
}

/* It wraps for a service that is too big for the zones, and so does not use conntrack. */
static inline u16 qlb_config_zone(const struct qlb_config *config,
				  const struct qlb_backend *backend)
{
	return config->zone_min + qlb_backend_slot(backend);
}

static inline const struct qlb_backend *qlb_config_zone_owner(const struct qlb_config *config,
							      const struct qlb_service *service,
							      u16 zone)
{
	return qlb_service_slot(service, zone - config->zone_min);
}

struct qlb_config *qlb_config_new(const struct qlb_config *base);
void qlb_config_free(struct qlb_config *config);

struct qlb_service *qlb_config_find(const struct qlb_config *config, const char *name);
struct qlb_service *qlb_config_add(struct qlb_config *config, const char *name);
struct qlb_service *qlb_config_edit(struct qlb_config *config, const char *name);
void qlb_config_remove(struct qlb_config *config, const char *name);

#endif
