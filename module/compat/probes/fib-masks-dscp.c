// SPDX-License-Identifier: GPL-2.0-only
/* From Linux 6.12 the routing table masks a flow's DSCP itself. Before, its callers had to. */
#include <net/ip_fib.h>

#ifdef PROBE
static_assert(__same_type(fib_dscp_masked_match, fib_dscp_masked_match));
#endif
