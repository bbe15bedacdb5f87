// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.13 made input routing take a DSCP, and added the function that reads one. */
#include <net/ip.h>

#ifdef PROBE
void *probe = ip4h_dscp;
#endif
