/* SPDX-License-Identifier: GPL-2.0-only */
/* Memory and sorting, in the kernel and in user space. Only the rules' C files need it. */
#ifndef QLB_ENVIRONMENT_H
#define QLB_ENVIRONMENT_H

#ifdef __KERNEL__
#include <linux/sched.h>
#include <linux/slab.h>
#include <linux/sort.h>

#define allocate(count, size)	kvcalloc(count, size, GFP_KERNEL)
#define sort_array(base, count, size, compare)	sort(base, count, size, compare, NULL)
#else
#include <stdlib.h>

#define allocate	calloc
#define kvfree		free
#define cond_resched()	((void)0)
#define sort_array	qsort
#endif

#endif
