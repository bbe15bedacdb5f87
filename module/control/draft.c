// SPDX-License-Identifier: GPL-2.0-only
/* The edits that can be made to a draft. Whether the result is valid is left to the commit. */

#include <linux/netdevice.h>
#include <linux/slab.h>

#include "config.h"
#include "draft.h"

struct qlb_draft *qlb_draft_new(struct qlb_config *base)
{
	struct qlb_draft *draft = kzalloc(sizeof(*draft), GFP_KERNEL);

	if (!draft)
		return NULL;

	draft->zone_min = base ? base->zone_min : QLB_DEFAULT_ZONE_MIN;
	draft->zone_max = base ? base->zone_max : QLB_DEFAULT_ZONE_MAX;
	if (base) {
		draft->base = qlb_config_get(base);
		draft->service_count = base->service_count;
		draft->backend_count = base->backend_count;
		draft->xdp_devices = base->xdp_devices;
	}
	return draft;
}

/* Takes over the caller's reference to @layout, which may be NULL. */
static void replace_layout(struct qlb_draft_service *service, unsigned int index,
			   struct qlb_layout *layout, const char *key_file)
{
	qlb_layout_put(service->layouts[index]);
	service->layouts[index] = layout;
	service->unnamed_layouts &= ~BIT(index);
	strscpy_pad(service->key_files[index], key_file, sizeof(service->key_files[index]));
}

static void empty_service(struct qlb_draft_service *service)
{
	struct qlb_draft_backend *backend, *next;
	unsigned int i;

	rbtree_postorder_for_each_entry_safe(backend, next, &service->backends, node) {
		kfree(backend);
		cond_resched();
	}
	service->backends = RB_ROOT;
	service->backend_count = 0;
	for (i = 0; i < QLB_CID_SLOTS; i++)
		replace_layout(service, i, NULL, "");
}

void qlb_draft_free(struct qlb_draft *draft)
{
	struct qlb_draft_service *service, *next;

	if (!draft)
		return;

	rbtree_postorder_for_each_entry_safe(service, next, &draft->services, node) {
		empty_service(service);
		kvfree(service);
	}
	qlb_config_put(draft->base);
	kfree(draft);
}

int qlb_draft_set_zones(struct qlb_draft *draft, u16 min, u16 max, struct qlb_refusal *refusal)
{
	const char *fault = qlb_zones_fault(min, max);

	draft->zone_min = min;
	draft->zone_max = max;
	return fault ? qlb_refuse(refusal, -ERANGE, fault) : 0;
}

/* The device need not exist yet. */
int qlb_draft_add_xdp_device(struct qlb_draft *draft, const char *name, struct qlb_refusal *refusal)
{
	struct qlb_xdp_devices *devices = &draft->xdp_devices;
	unsigned int i;

	if (!dev_valid_name(name))
		return qlb_refuse(refusal, -EINVAL, "xdp has a name that no device can have");
	if (devices->count >= QLB_XDP_DEVICES_MAX)
		return qlb_refuse(refusal, -ENOSPC,
				  "xdp takes at most " __stringify(QLB_XDP_DEVICES_MAX) " devices");
	for (i = 0; i < devices->count; i++)
		if (!strcmp(devices->names[i], name))
			return qlb_refuse(refusal, -EEXIST, "xdp names a device twice");

	strscpy_pad(devices->names[devices->count++], name, sizeof(*devices->names));
	return 0;
}

static int compare_backend(const void *name, const struct rb_node *node)
{
	return strcmp(name, rb_entry(node, struct qlb_draft_backend, node)->name);
}

static bool backend_less(struct rb_node *a, const struct rb_node *b)
{
	return compare_backend(rb_entry(a, struct qlb_draft_backend, node)->name, b) < 0;
}

struct qlb_draft_backend *qlb_draft_backend(const struct qlb_draft_service *service,
					    const char *name)
{
	return qlb_draft_backend_at(rb_find(name, &service->backends, compare_backend));
}

static struct qlb_draft_backend *insert_backend(struct qlb_draft_service *service, const char *name,
						const char *owner,
						const struct qlb_backend_settings *set)
{
	struct qlb_draft_backend *backend = kzalloc(sizeof(*backend), GFP_KERNEL);

	if (!backend)
		return NULL;

	strscpy(backend->name, name, sizeof(backend->name));
	strscpy(backend->owner, owner, sizeof(backend->owner));
	memcpy(&backend->set, set, sizeof(*set));
	rb_add(&backend->node, &service->backends, backend_less);
	service->backend_count++;
	return backend;
}

static int copy_service(struct qlb_draft_service *copy, const struct qlb_service *service)
{
	const struct qlb_backend *backend;
	unsigned int i;

	memcpy(&copy->set, &service->set, sizeof(copy->set));
	for (i = 0; i < QLB_CID_SLOTS; i++)
		if (service->layouts[i])
			replace_layout(copy, i, qlb_layout_get(service->layouts[i]),
				       service->key_files[i]);

	qlb_for_each_backend(backend, service) {
		if (!insert_backend(copy, backend->name, backend->lasting->owner, &backend->set))
			return -ENOMEM;
		cond_resched();
	}
	return 0;
}

static int compare_service(const void *name, const struct rb_node *node)
{
	return strcmp(name, rb_entry(node, struct qlb_draft_service, node)->name);
}

static bool service_less(struct rb_node *a, const struct rb_node *b)
{
	return compare_service(rb_entry(a, struct qlb_draft_service, node)->name, b) < 0;
}

static struct qlb_draft_service *insert_service(struct qlb_draft *draft, const char *name)
{
	struct qlb_draft_service *service = kvzalloc(sizeof(*service), GFP_KERNEL);

	if (service) {
		strscpy(service->name, name, sizeof(service->name));
		rb_add(&service->node, &draft->services, service_less);
	}
	return service;
}

/* The draft's own copy, which is made now if only the base has the service. NULL if neither has. */
static struct qlb_draft_service *own_copy(struct qlb_draft *draft, const char *name)
{
	struct rb_node *node = rb_find(name, &draft->services, compare_service);
	const struct qlb_service *original;
	struct qlb_draft_service *copy;

	original = node || !draft->base ? NULL : qlb_service_by_name(draft->base, name);
	if (!original)
		return qlb_draft_service_at(node);

	copy = insert_service(draft, name);
	return !copy || copy_service(copy, original) ? ERR_PTR(-ENOMEM) : copy;
}

struct qlb_draft_service *qlb_draft_edit_service(struct qlb_draft *draft, const char *name,
						 struct qlb_refusal *refusal)
{
	struct qlb_draft_service *service = own_copy(draft, name);

	if (IS_ERR(service) || (service && !service->removed))
		return service;
	return ERR_PTR(qlb_refuse(refusal, -ENOENT, "no such service"));
}

/* Adds the service if it is new, and leaves its settings zeroed for the caller to fill in. */
int qlb_draft_set_service(struct qlb_draft *draft, const char *name,
			  struct qlb_draft_service **service, struct qlb_refusal *refusal)
{
	struct qlb_draft_service *found = own_copy(draft, name);

	if (IS_ERR(found))
		return PTR_ERR(found);

	if (!found || found->removed) {
		if (draft->service_count == QLB_SERVICES_MAX)
			return qlb_refuse(refusal, -ENOSPC,
					  "at most " __stringify(QLB_SERVICES_MAX) " services");
		found = found ?: insert_service(draft, name);
		if (!found)
			return -ENOMEM;
		found->removed = false;
		draft->service_count++;
	}
	memset(&found->set, 0, sizeof(found->set));
	*service = found;
	return 0;
}

int qlb_draft_remove_service(struct qlb_draft *draft, const char *name)
{
	struct qlb_draft_service *service = own_copy(draft, name);

	if (IS_ERR_OR_NULL(service) || service->removed)
		return PTR_ERR_OR_ZERO(service);

	draft->service_count--;
	draft->backend_count -= service->backend_count;
	empty_service(service);
	service->removed = true;
	if (!draft->base || !qlb_service_by_name(draft->base, name)) {
		rb_erase(&service->node, &draft->services);
		kvfree(service);
	}
	return 0;
}

/* A layout of the same format and config ID is no obstacle, since it will be replaced. */
static const char *overlap_fault(const struct qlb_draft_service *service,
				 const struct qlb_cid_layout *codec)
{
	const char *fault = NULL;
	unsigned int i;

	for (i = 0; !fault && i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *other = service->layouts[i];

		if (other && (other->codec.spec.format != codec->spec.format ||
			      other->codec.spec.config_id != codec->spec.config_id))
			fault = qlb_overlap_fault(codec, &other->codec);
	}
	return fault;
}

struct qlb_layout *qlb_draft_set_layout(struct qlb_draft_service *service,
					const struct qlb_cid_spec *spec, const u8 *key,
					size_t key_len, const char *key_file,
					struct qlb_refusal *refusal)
{
	struct qlb_cid_layout codec;
	struct qlb_layout *layout;
	const char *fault;

	fault = qlb_cid_layout_init(&codec, spec) ?: qlb_key_fault(&codec, key_len);
	if (fault)
		return ERR_PTR(qlb_refuse(refusal, -EINVAL, fault, .service = service->name,
					  .layout = spec));

	fault = overlap_fault(service, &codec);
	if (fault)
		return ERR_PTR(qlb_refuse(refusal, -EEXIST, fault, .service = service->name,
					  .layout = &codec.spec));

	layout = qlb_layout_new(&codec, key);
	if (layout == ERR_PTR(-ENOENT))
		return ERR_PTR(qlb_refuse(refusal, -EOPNOTSUPP,
					  "the kernel lacks the layout's cipher",
					  .service = service->name, .layout = &codec.spec));
	if (!IS_ERR(layout))
		replace_layout(service, layout->index, layout, key_file);
	return layout;
}

int qlb_draft_remove_layout(struct qlb_draft_service *service, u8 config_id, int format,
			    struct qlb_refusal *refusal)
{
	const struct qlb_layout *found = NULL;
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *layout = service->layouts[i];

		if (!layout || layout->codec.spec.config_id != config_id ||
		    (format >= 0 && layout->codec.spec.format != format))
			continue;
		if (found)
			return qlb_refuse(refusal, -EINVAL,
					  "two layouts have this config-id; give the format too",
					  .service = service->name, .layout = &layout->codec.spec);
		found = layout;
	}
	if (found)
		replace_layout(service, found->index, NULL, "");
	return 0;
}

static int refuse_other_owner(struct qlb_refusal *refusal, const char *service, const char *backend,
			      const char *owner)
{
	return qlb_refuse(refusal, -EACCES, "the backend has another owner", .service = service,
			  .backend = backend, .owner = *owner ? owner : QLB_FILE_OWNER);
}

int qlb_draft_check_owner(const struct qlb_draft_service *service,
			  const struct qlb_draft_backend *backend, const char *owner,
			  struct qlb_refusal *refusal)
{
	if (!strcmp(backend->owner, owner))
		return 0;
	return refuse_other_owner(refusal, service->name, backend->name, backend->owner);
}

/* Adding a backend that is there already, with the same settings, changes nothing. */
struct qlb_draft_backend *qlb_draft_add_backend(struct qlb_draft *draft,
						struct qlb_draft_service *service, const char *name,
						const char *owner,
						const struct qlb_backend_settings *set,
						struct qlb_refusal *refusal)
{
	struct qlb_draft_backend *backend = qlb_draft_backend(service, name);

	if (backend && qlb_draft_check_owner(service, backend, owner, refusal))
		return ERR_PTR(-EACCES);
	if (backend && memcmp(set, &backend->set, sizeof(*set)))
		return ERR_PTR(qlb_refuse(refusal, -EEXIST, "it exists, with other settings",
					  .service = service->name, .backend = name));
	if (backend)
		return backend;
	if (draft->backend_count == QLB_BACKENDS_MAX)
		return ERR_PTR(qlb_refuse(refusal, -ENOSPC, "at most " __stringify(QLB_BACKENDS_MAX)
					  " backends in all", .service = service->name));

	backend = insert_backend(service, name, owner, set);
	if (!backend)
		return ERR_PTR(-ENOMEM);

	draft->backend_count++;
	return backend;
}

int qlb_draft_remove_backend(struct qlb_draft *draft, struct qlb_draft_service *service,
			     const char *name, const char *owner, struct qlb_refusal *refusal)
{
	struct qlb_draft_backend *backend = qlb_draft_backend(service, name);
	int err = backend ? qlb_draft_check_owner(service, backend, owner, refusal) : 0;

	if (!backend || err)
		return err;

	rb_erase(&backend->node, &service->backends);
	kfree(backend);
	service->backend_count--;
	draft->backend_count--;
	return 0;
}

/* Tells whether the backend had the ID. */
static bool drop_id(struct qlb_backend_settings *set, const struct qlb_server_id *id)
{
	unsigned int i, kept = 0, count = set->id_count;

	for (i = 0; i < count; i++)
		if (!qlb_server_id_equal(&set->ids[i], id))
			set->ids[kept++] = set->ids[i];
	for (i = kept; i < count; i++)
		memset(&set->ids[i], 0, sizeof(*id));
	set->id_count = kept;
	return kept < count;
}

int qlb_draft_take_ids(const struct qlb_draft_service *service,
		       const struct qlb_draft_backend *taker, struct qlb_refusal *refusal)
{
	struct qlb_draft_backend *backend;
	unsigned int i;

	qlb_draft_for_each_backend(backend, service)
		for (i = 0; backend != taker && i < taker->set.id_count; i++)
			if (drop_id(&backend->set, &taker->set.ids[i]) &&
			    qlb_draft_check_owner(service, backend, taker->owner, refusal))
				return -EACCES;
	return 0;
}

static int keep_others(struct qlb_draft *draft, struct qlb_draft_service *service,
		       const struct qlb_service *running, struct qlb_refusal *refusal)
{
	const struct qlb_draft_backend *found;
	const struct qlb_backend *backend;

	qlb_for_each_backend(backend, running) {
		const char *owner = backend->lasting->owner;

		if (!*owner)
			continue;

		found = qlb_draft_backend(service, backend->name) ?:
			qlb_draft_add_backend(draft, service, backend->name, owner, &backend->set,
					      refusal);
		if (IS_ERR(found))
			return PTR_ERR(found);
		if (strcmp(found->owner, owner))
			return refuse_other_owner(refusal, service->name, backend->name, owner);
		cond_resched();
	}
	return 0;
}

/* This waits for the commit, so that it also keeps what was added while the draft was open. */
int qlb_draft_keep_others(struct qlb_draft *draft, const struct qlb_config *running,
			  struct qlb_refusal *refusal)
{
	struct qlb_draft_service *service;
	const struct qlb_service *old;
	int err;

	qlb_draft_for_each_service(service, draft) {
		old = qlb_service_by_name(running, service->name);
		err = old ? keep_others(draft, service, old, refusal) : 0;
		if (err)
			return err;
	}
	return 0;
}
