// SPDX-License-Identifier: GPL-2.0-only
/* Listing the differences between two configurations. */

#include "changes.h"

/* NULL once the list is full. */
static struct qlb_change *add(struct qlb_changes *changes, enum qlb_action action,
			      const struct qlb_service *service)
{
	struct qlb_change *change;

	if (++changes->count > QLB_CHANGES_MAX)
		return NULL;

	change = &changes->list[changes->count - 1];
	*change = (struct qlb_change){ .action = action };
	strscpy(change->service, service->name, sizeof(change->service));
	return change;
}

void qlb_changes_add_backend(struct qlb_changes *changes, enum qlb_action action,
			     const struct qlb_service *service, const struct qlb_backend *backend,
			     u8 what)
{
	struct qlb_change *change = add(changes, action, service);

	if (!change)
		return;

	strscpy(change->backend, backend->name, sizeof(change->backend));
	change->what = what;
	change->state = backend->set.state;
	change->health = backend->verdict.health;
	change->cid_check = backend->verdict.cid_check;
}

static enum qlb_action action_of(const void *old, const void *new)
{
	if (!old)
		return QLB_ACTION_ADDED;
	return new ? QLB_ACTION_CHANGED : QLB_ACTION_REMOVED;
}

static void add_layouts(struct qlb_changes *changes, const struct qlb_service *old,
			const struct qlb_service *new)
{
	struct qlb_change *change;
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *before = old ? old->layouts[i] : NULL;
		const struct qlb_layout *after = new->layouts[i];

		if (before == after && (!before || !strcmp(old->key_files[i], new->key_files[i])))
			continue;

		change = add(changes, action_of(before, after), new);
		if (change) {
			change->what = QLB_CHANGED_LAYOUT;
			change->config_id = (after ?: before)->codec.spec.config_id;
		}
	}
}

static u8 what_changed(const struct qlb_backend *before, const struct qlb_backend *after)
{
	return (before->set.state != after->set.state ? QLB_CHANGED_STATE : 0) |
	       (!after->verdict_source && READ_ONCE(before->verdict.health) ?
		QLB_CHANGED_HEALTH : 0);
}

static void add_backends(struct qlb_changes *changes, const struct qlb_service *old,
			 const struct qlb_service *new)
{
	const struct qlb_backend *before, *after;

	qlb_for_each_backend(after, new) {
		before = qlb_backend_by_name(old, after->name);
		if (!before)
			qlb_changes_add_backend(changes, QLB_ACTION_ADDED, new, after, 0);
		else if (memcmp(&before->set, &after->set, sizeof(after->set)))
			qlb_changes_add_backend(changes, QLB_ACTION_CHANGED, new, after,
						what_changed(before, after));
	}
	if (!old)
		return;

	qlb_for_each_backend(before, old)
		if (!qlb_backend_by_name(new, before->name))
			qlb_changes_add_backend(changes, QLB_ACTION_REMOVED, new, before, 0);
}

void qlb_changes_between(struct qlb_changes *changes, const struct qlb_config *old,
			 const struct qlb_config *new)
{
	const struct qlb_service *before, *after;
	unsigned int i;

	for (i = 0; i < old->service_count; i++)
		if (!qlb_service_by_name(new, old->services[i]->name))
			add(changes, QLB_ACTION_REMOVED, old->services[i]);

	for (i = 0; i < new->service_count; i++) {
		after = new->services[i];
		before = qlb_service_by_name(old, after->name);
		if (before == after)
			continue;

		if (!before || memcmp(&before->set, &after->set, sizeof(after->set)))
			add(changes, action_of(before, after), after);
		add_layouts(changes, before, after);
		add_backends(changes, before, after);
		cond_resched();
	}
}
