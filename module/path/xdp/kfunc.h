/* SPDX-License-Identifier: GPL-2.0-only */
/* The function that XDP programs call. */
#ifndef QLB_XDP_KFUNC_H
#define QLB_XDP_KFUNC_H

/* If that fails, the hook serves everything. The kernel undoes it when the module goes. */
void qlb_kfunc_register(void);

#endif
