/* SPDX-License-Identifier: GPL-2.0-only */
/* Serving a frame in the driver, and offering that to BPF programs; kfunc.c does the latter. */
#ifndef QLB_PATH_XDP_H
#define QLB_PATH_XDP_H

struct qlb_xdp_exit;
struct xdp_buff;

/* See bpf_qlb_xdp(). */
int qlb_xdp_serve(struct xdp_buff *xdp, struct qlb_xdp_exit *exit);

struct qlb_xdp_exit;
struct xdp_md;

int bpf_qlb_xdp(struct xdp_md *ctx, struct qlb_xdp_exit *exit);

/* If registering fails, the hook serves everything. The kernel unregisters the kfunc at unload. */
void qlb_kfunc_register(void);

#endif
