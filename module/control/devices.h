/* SPDX-License-Identifier: GPL-2.0-only */
/* Letting go of cached routes when a network device is removed. */
#ifndef QLB_DEVICES_H
#define QLB_DEVICES_H

int qlb_devices_register(void);
void qlb_devices_unregister(void);

#endif
