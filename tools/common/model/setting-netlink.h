/* SPDX-License-Identifier: GPL-2.0-only */
/* An object's settings as netlink attributes. */
#ifndef QLB_TOOLS_SETTING_NETLINK_H
#define QLB_TOOLS_SETTING_NETLINK_H

#include "common/netlink/netlink.h"
#include "setting.h"

/*
 * A setting that has its default is left out, unless its row is in @wanted. That
 * keeps requests small, and a setting that the module lacks is refused only where it is used.
 */
void settings_put(struct nl *nl, const struct setting *table, const void *object, uint64_t wanted);

/* Into a zeroed object. What the message lacks gets its default. */
void settings_get(const struct nlmsghdr *msg, const struct setting *table, void *object);

#endif
