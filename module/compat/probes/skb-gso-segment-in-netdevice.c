// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.5 moved segmentation to net/gso.h. */
#include <linux/netdevice.h>

#ifdef PROBE
void *probe = __skb_gso_segment;
#endif
