/* SPDX-License-Identifier: GPL-2.0-only */
/* What a driver can do with XDP's frames. A kernel that does not tell gets no XDP path. */
#ifndef QLB_COMPAT_XDP_H
#define QLB_COMPAT_XDP_H

#include <linux/btf.h>
#include <linux/netdevice.h>
#include <net/xdp.h>

#include "generated/features.h"

#ifdef HAVE_XDP_KFUNCS
#define qlb_driver_redirects(dev)	(READ_ONCE((dev)->xdp_features) & NETDEV_XDP_ACT_REDIRECT)
#define qlb_driver_takes_frames(dev)	(READ_ONCE((dev)->xdp_features) & NETDEV_XDP_ACT_NDO_XMIT)
#else
#define qlb_driver_redirects(dev)	((void)(dev), false)
#define qlb_driver_takes_frames(dev)	((void)(dev), false)
#endif

/* Whether RPS may hand a frame that is passed up to another CPU. */
#if defined(HAVE_XDP_KFUNCS) && defined(CONFIG_RPS)
#include <net/rps.h>
#define qlb_host_uses_rps()		static_branch_unlikely(&rps_needed)
#else
#define qlb_host_uses_rps()		false
#endif

/* Linux 7 dropped this flag, and demands trusted arguments for every kfunc. */
#ifndef KF_TRUSTED_ARGS
#define KF_TRUSTED_ARGS			0
#endif

#endif
