/* SPDX-License-Identifier: GPL-2.0-only */
/* Following the kernel's configuration, so that every backend is checked. */
#ifndef QLBD_FOLLOW_H
#define QLBD_FOLLOW_H

#include "settings.h"

/* Fails only for want of privilege: a module that is missing is waited for. */
int follow_start(const struct settings *settings, struct error *err);
/* The settings that follow_start() was given have been replaced in place. */
void follow_new_settings(void);
void follow_stop(void);

#endif
