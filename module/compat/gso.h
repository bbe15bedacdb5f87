/* SPDX-License-Identifier: GPL-2.0-only */
/* Where segmentation is declared. */
#ifndef QLB_COMPAT_GSO_H
#define QLB_COMPAT_GSO_H

#include <linux/netdevice.h>

#include "generated/features.h"

#ifndef HAVE_SKB_GSO_SEGMENT_IN_NETDEVICE
#include <net/gso.h>
#endif

#endif
