/* SPDX-License-Identifier: GPL-2.0-only */
/* Keeping the XDP program on the devices that the configuration lists, and on no others. */
#ifndef QLBADM_XDP_DEVICES_H
#define QLBADM_XDP_DEVICES_H

#include "common/model/config.h"
#include "common/util/error.h"
#include "nic.h"

/* Scripts rely on their names. */
enum xdp_state {
	XDP_ATTACHED,
	XDP_DETACHED,			/* though its driver has native XDP */
	XDP_NO_DEVICE,
	XDP_NO_BTF,
	XDP_NO_DRIVER,
	XDP_OTHER_PROGRAM,
	XDP_UNKNOWN,			/* such as for lack of privilege */
};

extern const char *const xdp_state_names[];

struct xdp_device {
	const char *name;
	enum xdp_state state;
	struct error why;		/* unless it is attached */
	struct obstacles obstacles;	/* the settings of its driver that are to blame */
};

/* Returns an array with an element for each of config->xdp. It changes nothing. */
struct xdp_device *xdp_examine(const struct config *config);
void xdp_devices_free(struct xdp_device *devices, size_t count);

/*
 * Attaches and detaches. The hook serves whatever XDP does not, so each failure is
 * only a warning. Returns how many there were. Unless the configuration before this
 * one @had_xdp, a program that we may not look at is taken to be another's.
 */
unsigned int xdp_follow(const struct config *config, bool had_xdp);

/* Gives the warnings of xdp_follow() that can be foreseen. */
void xdp_foresee(const struct config *config);

#endif
