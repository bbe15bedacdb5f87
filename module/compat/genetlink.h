/* SPDX-License-Identifier: GPL-2.0-only */
/* Today's generic netlink names, on kernels that lack them. */
#ifndef QLB_COMPAT_GENETLINK_H
#define QLB_COMPAT_GENETLINK_H

#include <net/genetlink.h>

#include "generated/features.h"

/* No operation has both a do and a dump, so the older structure serves as well. */
#ifndef HAVE_GENL_SPLIT_OPS
#define genl_split_ops	genl_ops
#define split_ops	ops
#define n_split_ops	n_ops
#endif

#ifndef GENL_MCAST_CAP_NET_ADMIN
#define GENL_MCAST_CAP_NET_ADMIN	GENL_UNS_ADMIN_PERM
#endif

/* Only for its attributes. */
#ifndef HAVE_GENL_INFO_DUMP
#define genl_info_dump	genl_dumpit_info
#endif

#endif
