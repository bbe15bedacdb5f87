/* SPDX-License-Identifier: GPL-2.0-only */
/* What a driver can do with XDP's frames. A kernel that does not tell gets no XDP path. */
#ifndef QLB_COMPAT_XDP_H
#define QLB_COMPAT_XDP_H

#include <linux/netdevice.h>
#include <net/xdp.h>

#include "generated/features.h"

#ifdef HAVE_XDP_KFUNCS
#define qlb_driver_can(dev, act)	(READ_ONCE((dev)->xdp_features) & NETDEV_XDP_ACT_##act)
#else
#define qlb_driver_can(dev, act)	((void)(dev), false)
#endif

#endif
