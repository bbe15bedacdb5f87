/* SPDX-License-Identifier: GPL-2.0-only */
/* Letting go of cached routes when a network device is removed. */
#ifndef QLB_DEVICES_H
#define QLB_DEVICES_H

#include "core/namespace.h"

int qlb_devices_register(void);
void qlb_devices_unregister(void);

void qlb_devices_init(struct qlb_net *qn);
void qlb_devices_stop(struct qlb_net *qn);

#endif
