/* SPDX-License-Identifier: GPL-2.0-only */
/* The function that XDP programs call. */
#ifndef QLB_XDP_KFUNC_H
#define QLB_XDP_KFUNC_H

struct qlb_xdp_exit;
struct xdp_md;

int bpf_qlb_xdp(struct xdp_md *ctx, struct qlb_xdp_exit *exit);

/* If that fails, the hook serves everything. The kernel undoes it when the module goes. */
void qlb_kfunc_register(void);

#endif
