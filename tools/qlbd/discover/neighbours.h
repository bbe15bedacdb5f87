/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What all the services have as backends, so that each can tell when an address that it is
 * letting go has passed to another. Any thread may call these.
 */
#ifndef QLBD_DISCOVER_NEIGHBOURS_H
#define QLBD_DISCOVER_NEIGHBOURS_H

#include "plan.h"

/* Call it with each reading of each service, whether that discovers or not. */
void neighbours_note(const struct service *service);
void neighbours_forget(const char *service);
/*
 * Asks for the other services' backends that keep @service's members out. It replaces the last
 * list.
 */
void neighbours_demand(const char *service, const struct rejection *rejections, size_t count);

/* It changes whenever there is news of any service but this one. */
uint64_t neighbours_version(const char *service);
bool neighbours_have_taken(const char *service, const struct leaver *leaver);

#endif
