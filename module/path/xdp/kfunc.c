// SPDX-License-Identifier: GPL-2.0-only
/* Offering the XDP path to BPF. A loaded program that calls it holds the module. */

#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>

#include "compat/xdp.h"
#include "kfunc.h"
#include "serve.h"

#if defined(HAVE_XDP_KFUNCS) && defined(CONFIG_DEBUG_INFO_BTF_MODULES)

__bpf_kfunc_start_defs();

/**
 * bpf_qlb_xdp() - balance a frame, if that can be done in the driver
 * @ctx: the frame, as it was received
 *
 * Return: XDP_PASS if the frame is untouched. Otherwise it is ready to be sent, and its bounds
 * may have moved: XDP_TX, or minus the index of the link to give to bpf_redirect().
 */
__bpf_kfunc int bpf_qlb_xdp(struct xdp_md *ctx)
{
	return qlb_xdp_serve((struct xdp_buff *)ctx);
}

__bpf_kfunc_end_defs();

BTF_KFUNCS_START(qlb_kfunc_ids)
BTF_ID_FLAGS(func, bpf_qlb_xdp)
BTF_KFUNCS_END(qlb_kfunc_ids)

/* A program in a device map sees frames that are leaving. The kernel asks about any kfunc. */
static int refuse_egress(const struct bpf_prog *prog, u32 id)
{
	return btf_id_set8_contains(&qlb_kfunc_ids, id) &&
	       prog->expected_attach_type == BPF_XDP_DEVMAP ? -EACCES : 0;
}

static const struct btf_kfunc_id_set qlb_kfuncs = {
	.owner = THIS_MODULE,
	.set = &qlb_kfunc_ids,
	.filter = refuse_egress,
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
