/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A reuseport group that a minter steers, and may first have to take over from another process. */
#ifndef QLB_GROUP_H
#define QLB_GROUP_H

#include <pthread.h>

#include "steering.h"

struct qlb_group;

/*
 * Steers the group of socket @fd by @steering, now or once it is ours alone.
 * @lock guards @steering; hold it for every call but qlb_group_free().
 */
struct qlb_group *qlb_group_new(int fd, const struct qlb_steering *steering, pthread_mutex_t *lock,
				char *error);
/* Returns 0, or -1 with errno set. */
int qlb_group_update(struct qlb_group *group, const struct qlb_steering *steering);
void qlb_group_free(struct qlb_group *group);

#endif
