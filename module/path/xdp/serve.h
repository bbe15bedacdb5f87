/* SPDX-License-Identifier: GPL-2.0-only */
/* A frame's way through XDP. */
#ifndef QLB_XDP_SERVE_H
#define QLB_XDP_SERVE_H

struct qlb_xdp_exit;
struct xdp_buff;

/* See bpf_qlb_xdp(). */
int qlb_xdp_serve(struct xdp_buff *xdp, struct qlb_xdp_exit *exit);

#endif
