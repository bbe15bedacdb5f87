/* SPDX-License-Identifier: GPL-2.0-only */
/* What qlb needs of a kernel, and the shims that let it be written to the current API. */
#ifndef QLB_COMPAT_H
#define QLB_COMPAT_H

#include <linux/kconfig.h>

#if !IS_ENABLED(CONFIG_64BIT)
#error "qlb needs a kernel with CONFIG_64BIT"
#elif !IS_ENABLED(CONFIG_IPV6)
#error "qlb needs a kernel with CONFIG_IPV6"
#elif !IS_ENABLED(CONFIG_NF_CONNTRACK)
#error "qlb needs a kernel with CONFIG_NF_CONNTRACK"
#elif !IS_ENABLED(CONFIG_NF_CONNTRACK_ZONES)
#error "qlb needs a kernel with CONFIG_NF_CONNTRACK_ZONES"
#elif !IS_ENABLED(CONFIG_NF_NAT)
#error "qlb needs a kernel with CONFIG_NF_NAT"
#endif

/* From Linux 6.10. It exempts a variable from CONFIG_INIT_STACK_ALL_ZERO. */
#ifndef __uninitialized
#define __uninitialized
#endif

/* From Linux 6.5. */
#ifndef __flatten
#define __flatten __attribute__((__flatten__))
#endif

#endif
