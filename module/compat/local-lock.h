/* SPDX-License-Identifier: GPL-2.0-only */
/* Before Linux 6.11, turning bottom halves off guarded per-CPU data on every kernel. */
#ifndef QLB_COMPAT_LOCAL_LOCK_H
#define QLB_COMPAT_LOCAL_LOCK_H

/* On arm64 and with PREEMPT_RT, local_lock.h uses what this includes. */
#include <linux/spinlock.h>
#include <linux/local_lock.h>

#ifndef local_lock_nested_bh
#define local_lock_nested_bh(lock)	((void)(lock))
#define local_unlock_nested_bh(lock)	((void)(lock))
#endif

#endif
