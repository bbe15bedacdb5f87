/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The byte order mark that some editors put at the start of a UTF-8 file. The tools use this too.
 */
#ifndef QLB_BOM_H
#define QLB_BOM_H

#include <string.h>

/* Returns how many bytes to skip at the start of @text, which need not end in a zero byte. */
static inline size_t qlb_bom_length(const void *text, size_t len)
{
	return len >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
}

#endif
