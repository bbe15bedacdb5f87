// SPDX-License-Identifier: GPL-2.0-only
/* Linux 6.9 completed what the XDP path needs: drivers' features, and filtered sets of kfuncs. */
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/netdevice.h>

#ifdef PROBE
BTF_KFUNCS_START(probe)
BTF_KFUNCS_END(probe)
static_assert(sizeof(((struct btf_kfunc_id_set *)0)->filter));
static_assert(sizeof(((struct net_device *)0)->xdp_features));
#endif
