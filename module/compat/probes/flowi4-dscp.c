// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.18 gave IPv4's flows a DSCP in place of the TOS. */
#include <net/flow.h>

#ifdef PROBE
static_assert(sizeof(((struct flowi4 *)0)->flowi4_dscp));
#endif
