// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.2 gave an operation's do and dump a structure each. */
#include <net/genetlink.h>

#ifdef PROBE
int probe = sizeof(struct genl_split_ops);
#endif
