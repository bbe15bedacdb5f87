// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.7 began to count the packets that the host sends apart from those that it forwards. */
#include <linux/build_bug.h>
#include <linux/snmp.h>

#ifdef PROBE
static_assert(IPSTATS_MIB_OUTREQUESTS);
#endif
