// SPDX-License-Identifier: GPL-2.0-only
/* Allocation that cannot fail, and sorting and searching. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "util.h"

void *checked(void *memory)
{
	if (!memory)
		errx(1, "out of memory");
	return memory;
}

void *xcalloc(size_t count, size_t size)
{
	return checked(calloc(count ?: 1, size));
}

char *xstrndup(const char *text, size_t len)
{
	return checked(strndup(text, len));
}

/* The capacity is the next power of two, so it need not be stored. */
void *xgrow(void *array, size_t count, size_t size)
{
	if (!(count & (count - 1)))
		array = checked(reallocarray(array, count ? 2 * count : 1, size));
	memset((char *)array + count * size, 0, size);
	return array;
}

void sort(void *array, size_t count, size_t size, int (*compare)(const void *, const void *))
{
	if (count)
		qsort(array, count, size, compare);
}

void *search(const void *key, const void *array, size_t count, size_t size,
	     int (*compare)(const void *, const void *))
{
	return count ? bsearch(key, array, count, size, compare) : NULL;
}
