// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.6 gave dumps a struct genl_info. */
#include <net/genetlink.h>

#ifdef PROBE
void *probe = genl_info_dump;
#endif
