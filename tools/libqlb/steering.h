/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A classic BPF filter that picks a reuseport group's socket by CID. */
#ifndef QLB_STEERING_H
#define QLB_STEERING_H

#include "../../module/codec/cid.h"

struct qlb_steering {
	unsigned int workers;
	u8 offset[QLB_CID_SLOTS];	/* of the worker byte in a CID; zero if unused */
};

/* Worker w's socket is number first + (w + rotation) % workers of its group. */
struct qlb_places {
	unsigned int first, rotation;
};

/* These return 0, or -1 with errno set. */
int qlb_steering_attach(const struct qlb_steering *steering, struct qlb_places places, int fd);
int qlb_steering_attach_fixed(unsigned int place, int fd);	/* every packet to one socket */

#endif
