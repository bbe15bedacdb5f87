/* SPDX-License-Identifier: GPL-2.0-only */
/* Memory and counted arrays. */
#ifndef QLB_TOOLS_UTIL_H
#define QLB_TOOLS_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef ARRAY_SIZE
#define ARRAY_SIZE(a) (sizeof(a) / sizeof(*(a)))
#endif
#ifndef __printf
#define __printf(f, a) __attribute((format(printf, f, a)))
#endif

/* For each element of a counted array; @it is declared here. */
#define for_each(it, array, count) \
	for (typeof(*(array)) *it = (array); it && it < (array) + (count); it++)

/* These exit when memory runs out. */
void *checked(void *memory);		/* returns it, unless it is NULL */
void *xcalloc(size_t count, size_t size);
char *xstrndup(const char *text, size_t len);
void *xgrow(void *array, size_t count, size_t size);

/* Adds a zeroed element to an array that only this macro allocates, and returns it. */
#define append(array, count) ({					\
	(array) = xgrow(array, count, sizeof(*(array)));	\
	&(array)[(count)++];					\
})

/* Like qsort() and bsearch(), but an empty array may be NULL. */
void sort(void *array, size_t count, size_t size, int (*compare)(const void *, const void *));
void *search(const void *key, const void *array, size_t count, size_t size,
	     int (*compare)(const void *, const void *));

#endif
