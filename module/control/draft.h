/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A configuration that is being edited. No packet ever sees a draft: a commit
 * builds the structures of core/ from it.
 */
#ifndef QLB_CONTROL_DRAFT_H
#define QLB_CONTROL_DRAFT_H

#include <linux/rbtree.h>

#include "core/config.h"

/* For a draft's backend: whatever state the running one has. */
#define QLB_STATE_UNSET		U8_MAX

struct qlb_draft_backend {
	struct rb_node node;
	struct qlb_backend_settings set;
	struct qlb_backend_past past;
	char owner[QLB_NAME_MAX + 1];	/* empty for the file */
	char name[QLB_NAME_MAX + 1];
};

struct qlb_draft_service {
	struct rb_node node;
	bool removed;			/* then it is empty, and hides the base's service */
	struct qlb_service_settings set;
	struct rb_root backends;	/* by name */
	unsigned int backend_count;
	struct qlb_layout *layouts[QLB_CID_SLOTS];	/* by their index */
	unsigned int unnamed_layouts;			/* a bit for each; see qlb_backend_past */
	char key_files[QLB_CID_SLOTS][QLB_TEXT_MAX + 1];
	char name[QLB_NAME_MAX + 1];
};

/* It holds only the services that have been edited. The others are those of its base. */
struct qlb_draft {
	struct qlb_config *base;	/* NULL in a file's draft, which starts empty */
	struct rb_root services;	/* by name */
	u16 zone_min, zone_max;
	struct qlb_xdp_devices xdp_devices;
	unsigned int service_count;	/* with the base's, as is the next */
	unsigned int backend_count;
};

#define qlb_draft_service_at(at)	rb_entry_safe(at, struct qlb_draft_service, node)
#define qlb_draft_backend_at(at)	rb_entry_safe(at, struct qlb_draft_backend, node)

#define qlb_draft_for_each_service(service, draft)					\
	for ((service) = qlb_draft_service_at(rb_first(&(draft)->services)); (service);	\
	     (service) = qlb_draft_service_at(rb_next(&(service)->node)))

#define qlb_draft_for_each_backend(backend, service)					\
	for ((backend) = qlb_draft_backend_at(rb_first(&(service)->backends)); (backend);	\
	     (backend) = qlb_draft_backend_at(rb_next(&(backend)->node)))

struct qlb_draft *qlb_draft_new(struct qlb_config *base);
void qlb_draft_free(struct qlb_draft *draft);

/* After one of these has failed, the draft is only fit to be freed. Pointers are ERR_PTR()s. */
int qlb_draft_set_zones(struct qlb_draft *draft, u16 min, u16 max, struct qlb_refusal *refusal);
int qlb_draft_add_xdp_device(struct qlb_draft *draft, const char *name,
			     struct qlb_refusal *refusal);

struct qlb_draft_service *qlb_draft_edit_service(struct qlb_draft *draft, const char *name,
						 struct qlb_refusal *refusal);
int qlb_draft_set_service(struct qlb_draft *draft, const char *name,
			  struct qlb_draft_service **service, struct qlb_refusal *refusal);
int qlb_draft_remove_service(struct qlb_draft *draft, const char *name);

struct qlb_layout *qlb_draft_set_layout(struct qlb_draft_service *service,
					const struct qlb_cid_spec *spec, const u8 *key,
					size_t key_len, const char *key_file,
					struct qlb_refusal *refusal);
/* A negative @format stands for any. */
int qlb_draft_remove_layout(struct qlb_draft_service *service, u8 config_id, int format,
			    struct qlb_refusal *refusal);

/* NULL if there is none. */
struct qlb_draft_backend *qlb_draft_backend(const struct qlb_draft_service *service,
					    const char *name);
struct qlb_draft_backend *qlb_draft_add_backend(struct qlb_draft *draft,
						struct qlb_draft_service *service, const char *name,
						const char *owner,
						const struct qlb_backend_settings *set,
						struct qlb_refusal *refusal);
int qlb_draft_remove_backend(struct qlb_draft *draft, struct qlb_draft_service *service,
			     const char *name, const char *owner, struct qlb_refusal *refusal);
/* Refuses unless @backend is @owner's. */
int qlb_draft_check_owner(const struct qlb_draft_service *service,
			  const struct qlb_draft_backend *backend, const char *owner,
			  struct qlb_refusal *refusal);
/* Takes @taker's server IDs away from its owner's other backends. */
int qlb_draft_take_ids(const struct qlb_draft_service *service,
		       const struct qlb_draft_backend *taker, struct qlb_refusal *refusal);

/* Adds to a file's draft the backends that other owners have in its services. */
int qlb_draft_keep_others(struct qlb_draft *draft, const struct qlb_config *running,
			  struct qlb_refusal *refusal);

#endif
