/* SPDX-License-Identifier: GPL-2.0-only */
/* What qlbd.yaml allows a check to be. qlbd reads that file, and qlbadm's import writes it. */
#ifndef QLB_TOOLS_CHECK_LIMITS_H
#define QLB_TOOLS_CHECK_LIMITS_H

#define CHECK_INTERVAL_MIN_MS	50
#define CHECK_INTERVAL_MAX_MS	600000
#define CHECK_TIMEOUT_MIN_MS	10
#define CHECK_STREAK_MAX	100
#define CHECK_LIST_MAX		16
#define CHECK_STATUS_MIN	200
#define CHECK_STATUS_MAX	599

/* These are in bytes. A command's words count with one byte more for each. */
#define CHECK_SNI_MAX		253
#define CHECK_PATH_MAX		1024
#define CHECK_BODY_MAX		255
#define CHECK_COMMAND_MAX	1024

/* In a command's words, qlbd replaces these by what it is checking. */
#define CHECK_PLACEHOLDERS	"{address}", "{port}", "{backend}", "{service}"

#endif
