// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which of a service's backends are the same ones after a change. Connections live
 * on a server, so its address counts for more than its name: a backend that is
 * renamed, or swaps names with another, stays itself.
 */

#include "holders.h"
#include "succession.h"

struct lists {
	struct qlb_kin *old, *old_end, *new, *new_end;
	int (*compare)(const char *a, const char *b);
};

bool qlb_share_address(const struct qlb_backend_settings *a, const struct qlb_backend_settings *b)
{
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES; v6++)
		if (a->address[v6].family &&
		    !memcmp(&a->address[v6], &b->address[v6], sizeof(a->address[v6])))
			return true;
	return false;
}

static bool pair(struct qlb_kin *old, struct qlb_kin *new)
{
	if (old->other || new->other || strcmp(old->owner, new->owner))
		return false;
	old->other = new;
	new->other = old;
	return true;
}

/* Gives the number of pairs that it made. */
static unsigned int match_names(const struct lists *lists, bool same_address)
{
	struct qlb_kin *old = lists->old, *new = lists->new;
	unsigned int pairs = 0;

	while (old < lists->old_end && new < lists->new_end) {
		int order = lists->compare(old->name, new->name);

		if (!order && (!same_address || qlb_share_address(old->set, new->set)))
			pairs += pair(old, new);
		old += order <= 0;
		new += order >= 0;
	}
	return pairs;
}

/* Notes @kin as the holder of its addresses, or pairs it with their holder. */
static void meet(struct qlb_holders *table, struct qlb_kin *kin, bool is_old)
{
	struct qlb_holder *holder;
	int v6;

	for (v6 = 0; v6 < QLB_FAMILIES && !kin->other; v6++) {
		if (!kin->set->address[v6].family)
			continue;
		holder = qlb_holder_of(table, &kin->set->address[v6], sizeof(struct qlb_endpoint));
		if (is_old && !holder->object)
			holder->object = kin;
		else if (!is_old && holder->object)
			pair(holder->object, kin);
	}
}

static bool match_addresses(const struct lists *lists, unsigned int unpaired)
{
	struct qlb_holders table;
	bool ok = qlb_holders_init(&table, QLB_FAMILIES * unpaired);
	struct qlb_kin *kin;

	for (kin = lists->old; ok && kin < lists->old_end; kin++)
		meet(&table, kin, true);
	for (kin = lists->new; ok && kin < lists->new_end; kin++)
		meet(&table, kin, false);
	qlb_holders_destroy(&table);
	return ok;
}

bool qlb_match_backends(struct qlb_kin *old, unsigned int old_count, struct qlb_kin *new,
			unsigned int new_count, int (*compare)(const char *, const char *))
{
	const struct lists lists = { old, old + old_count, new, new + new_count, compare };
	unsigned int pairs = match_names(&lists, true);

	if (pairs == old_count || pairs == new_count)
		return true;
	if (!match_addresses(&lists, old_count + new_count - 2 * pairs))
		return false;
	match_names(&lists, false);
	return true;
}
