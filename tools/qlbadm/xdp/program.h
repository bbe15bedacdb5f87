/* SPDX-License-Identifier: GPL-2.0-only */
/* The XDP program, which is one call into the module. */
#ifndef QLBADM_XDP_PROGRAM_H
#define QLBADM_XDP_PROGRAM_H

#include "common/util/error.h"

/* Fails if this kernel or module has no BTF, without which a program cannot call the module. */
int program_check_btf(struct error *err);

/* Returns a descriptor. The module cannot be unloaded while the program exists. */
int program_load(struct error *err);

/* Returns a descriptor of the program with this ID if it is qlb's, and -EBUSY if it is another. */
int program_open(uint32_t id, struct error *err);

#endif
