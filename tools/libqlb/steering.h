/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A classic BPF filter that picks a reuseport group's socket by CID. */
#ifndef QLB_STEERING_H
#define QLB_STEERING_H

#include "../../module/codec/cid.h"

struct qlb_steering {
	unsigned int workers;
	u8 offset[QLB_CID_SLOTS];	/* of the worker byte in a CID; zero if unused */
};

/* Returns 0, or -1 with errno set. */
int qlb_steering_attach(const struct qlb_steering *steering, int fd);

#endif
