// SPDX-License-Identifier: GPL-2.0-only
/* Puts an answer in one order and under one set of names, so that all balancers hash alike. */
#include <stdlib.h>
#include <string.h>

#include "members.h"

void name_after_address(char name[QLB_NAME_MAX + 1], const struct address *address, bool with_port)
{
	snprintf(name, QLB_NAME_MAX + 1, "%.50s%.6s", address_host_text(address).s,
		 with_port && address->port ? text_format("@%u", address->port).s : "");
}

static const struct address *first_address(const struct member *member)
{
	return &member->addresses[!member->addresses[0].family];
}

/* Of those with one name, the most useful comes first. */
static int compare(const void *left, const void *right)
{
	const struct member *a = left, *b = right;

	return strcmp(a->name, b->name) ?: (int)a->standing - (int)b->standing ?:
	       strcmp(a->fault ?: "", b->fault ?: "") ?: a->priority - b->priority ?:
	       b->weight - a->weight ?: b->tcp_port - a->tcp_port ?:
	       address_compare(&a->addresses[0], &b->addresses[0]) ?:
	       address_compare(&a->addresses[1], &b->addresses[1]);
}

/* Returns whether any namesake is another server, and so has been renamed and not dropped. */
static bool remove_namesakes(struct members *members, bool may_rename)
{
	const struct member *holder = NULL;
	bool renamed = false;
	size_t kept = 0;

	sort(members->items, members->count, sizeof(struct member), compare);
	for_each(member, members->items, members->count) {
		if (!holder || strcmp(holder->name, member->name)) {
			holder = &members->items[kept];
		} else if (may_rename && first_address(member)->family &&
			   address_compare(first_address(holder), first_address(member))) {
			name_after_address(member->name, first_address(member), true);
			renamed = true;
		} else {
			continue;
		}
		members->items[kept++] = *member;
	}
	members->count = kept;
	return renamed;
}

static int compare_doubts(const void *left, const void *right)
{
	const struct doubt *a = left, *b = right;

	return strcmp(a->name, b->name) ?: a->priority - b->priority ?: a->weight - b->weight ?:
	       a->denied - b->denied;
}

void members_settle(struct members *members)
{
	sort(members->doubts, members->n_doubts, sizeof(struct doubt), compare_doubts);
	if (remove_namesakes(members, true))
		remove_namesakes(members, false);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

const struct doubt *members_find_doubt(const struct members *members, const char *name)
{
	return search(name, members->doubts, members->n_doubts, sizeof(struct doubt),
		      compare_names);
}

bool members_equal(const struct members *a, const struct members *b)
{
	if (a->count != b->count || a->n_doubts != b->n_doubts)
		return false;
	for (size_t i = 0; i < a->count; i++)
		if (compare(&a->items[i], &b->items[i]))
			return false;
	for (size_t i = 0; i < a->n_doubts; i++)
		if (compare_doubts(&a->doubts[i], &b->doubts[i]))
			return false;
	return true;
}

void members_free(struct members *members)
{
	free(members->items);
	free(members->doubts);
	*members = (struct members){};
}
