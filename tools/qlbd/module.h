/* SPDX-License-Identifier: GPL-2.0-only */
/* Reaching the module without loading it. */
#ifndef QLBD_MODULE_H
#define QLBD_MODULE_H

#include "common/netlink/netlink.h"

/* As nl_open(), but a module that somebody has unloaded stays so: that is ENOENT. */
int module_open(struct nl **nl, struct error *err);

#endif
