/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What makes a configuration valid. The module and "qlbadm apply --check" are
 * built from these same files, so they cannot disagree.
 *
 * A function that returns an int gives zero, or a negative errno with @refusal
 * filled in. -ENOMEM comes without one.
 */
#ifndef QLB_RULES_H
#define QLB_RULES_H

#include "refusal.h"

/* A configuration as the rules see it. These only point into the caller's own objects. */
struct qlb_backend_view {
	const char *name;
	const struct qlb_backend_settings *set;
};

struct qlb_service_view {
	const char *name;
	const struct qlb_service_settings *set;
	const struct qlb_backend_view *backends;
	unsigned int backend_count;
	unsigned int layout_count;
};

/* Each of these gives NULL, or the cause of the refusal. */
const char *qlb_name_fault(const char *name);
const char *qlb_zones_fault(u16 zone_min, u16 zone_max);
const char *qlb_key_fault(const struct qlb_cid_layout *layout, size_t key_len);
/* For any two layouts of one service. */
const char *qlb_overlap_fault(const struct qlb_cid_layout *a, const struct qlb_cid_layout *b);

/* Whether the parts of one service fit together. */
int qlb_validate_service(const struct qlb_service_view *service, unsigned int zone_count,
			 struct qlb_refusal *refusal);

/* Whether services that are each valid can share a namespace. Of two, it blames the later. */
int qlb_validate_addresses(const struct qlb_service_view *const *services, unsigned int count,
			   struct qlb_refusal *refusal);

#endif
