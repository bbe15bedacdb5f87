/* SPDX-License-Identifier: GPL-2.0-only */
/* Saving the flows of a module that lacks flow-get, for the upgrade from it. */
#ifndef QLBADM_RESTART_OLDER_MODULE_H
#define QLBADM_RESTART_OLDER_MODULE_H

#include "common/netlink/netlink.h"
#include "store.h"

int older_module_save(struct store *store, struct nl *nl, const struct config *running,
		      struct error *err);

#endif
