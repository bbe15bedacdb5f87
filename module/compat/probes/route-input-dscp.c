// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.13 made input routing take a DSCP, and give a drop reason. */
#include <net/route.h>

#ifdef PROBE
static_assert(__same_type(ip_route_input_noref(NULL, 0, 0, 0, NULL), enum skb_drop_reason));
#endif
