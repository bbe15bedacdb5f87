/* SPDX-License-Identifier: GPL-2.0-only */
/* Memory and sorting, under the kernel's names in user space too. Only the rules' C files need it. */
#ifndef QLB_ENVIRONMENT_H
#define QLB_ENVIRONMENT_H

#ifdef __KERNEL__
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/sort.h>

#define allocate(count, size)	kvcalloc(count, size, GFP_KERNEL)
#else
#include <stdlib.h>

#define allocate	calloc
#define kvfree		free
#define cond_resched()	((void)0)
#define sort(base, count, size, compare, swap)	qsort(base, count, size, compare)
#endif

#endif
