// SPDX-License-Identifier: GPL-2.0-only
/*
 * Offering the XDP path to BPF. qlbadm builds the program that calls it, in
 * tools/qlbadm/xdp/program.c. While that program is loaded, it holds the module.
 */

#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>

#include "forward/frame.h"
#include "xdp.h"

#if defined(HAVE_XDP_KFUNCS) && defined(CONFIG_DEBUG_INFO_BTF_MODULES)

/**
 * bpf_qlb_xdp() - balance a frame, if that can be done in the driver
 * @ctx: the frame, as a driver received it; generic XDP is not supported
 * @exit: set to what the caller has yet to do, unless the frame is to be passed up
 *
 * Return: XDP_PASS if the frame is untouched, and otherwise XDP_TX or XDP_REDIRECT.
 */
__bpf_kfunc int bpf_qlb_xdp(struct xdp_md *ctx, struct qlb_xdp_exit *exit)
{
	return qlb_xdp_serve((struct xdp_buff *)ctx, exit);
}

/* Without the flag, the verifier would let a program pass NULL for @exit. */
BTF_KFUNCS_START(qlb_kfunc_ids)
BTF_ID_FLAGS(func, bpf_qlb_xdp, KF_TRUSTED_ARGS)
BTF_KFUNCS_END(qlb_kfunc_ids)

/* A program in a device map or a CPU map has no XDP_TX, so its frames would be lost. */
static int refuse_maps(const struct bpf_prog *prog, u32 id)
{
	return prog->expected_attach_type == BPF_XDP_DEVMAP ||
	       prog->expected_attach_type == BPF_XDP_CPUMAP ? -EACCES : 0;
}

static const struct btf_kfunc_id_set qlb_kfuncs = {
	.owner = THIS_MODULE,
	.set = &qlb_kfunc_ids,
	.filter = refuse_maps,
};

void __init qlb_kfunc_register(void)
{
	int err = register_btf_kfunc_id_set(BPF_PROG_TYPE_XDP, &qlb_kfuncs);

	if (err)
		pr_warn("qlb: XDP is not available: %pe\n", ERR_PTR(err));
}

#else

void __init qlb_kfunc_register(void)
{
}

#endif
