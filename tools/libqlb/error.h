/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* How the library's calls report a failure. */
#ifndef QLB_ERROR_H
#define QLB_ERROR_H

#include <stdio.h>

#include "libqlb.h"

/* Leaves a message in the caller's buffer, and is -1. */
#define qlb_fail(error, ...) (snprintf(error, QLB_ERROR_LEN, __VA_ARGS__), -1)

#endif
