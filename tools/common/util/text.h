/* SPDX-License-Identifier: GPL-2.0-only */
/* Small strings, text that is safe to print, and lists of words. */
#ifndef QLB_TOOLS_TEXT_H
#define QLB_TOOLS_TEXT_H

#include <stdarg.h>
#include <stdio.h>

#include "util.h"

/*
 * Short text returned by value, for use within one expression:
 * printf("%s", address_text(&a).s).
 */
struct text {
	char s[80];
};

struct long_text {
	char s[4096];
};

/*
 * Fills an array from the arguments of the function in which it is used, which end "format, ...".
 */
#define format_arguments(array, format) do {			\
	va_list args;						\
								\
	va_start(args, format);					\
	vsnprintf(array, sizeof(array), format, args);		\
	va_end(args);						\
} while (0)

__printf(1, 2) struct text text_format(const char *format, ...);
/* Adds an item to a list, after @separator unless it is the first. */
__printf(3, 4) void text_add(struct long_text *list, const char *separator,
			     const char *format, ...);
struct text text_hex(const uint8_t *bytes, size_t len);
/* The first line of a file, or nothing if it cannot be read. */
struct text first_line(const char *path);

/* Valid UTF-8 that is safe on a terminal: control characters and stray bytes become \xNN. */
struct long_text text_escape(const char *text);
bool text_is_utf8(const char *text);

/* Decimal digits alone; false if there is anything else or the value passes @max. */
bool text_to_uint(const char *text, uint64_t max, uint64_t *value);

/* These take a list of words that ends with NULL. */
int words_find(const char *const *words, const char *word);	/* in any case; -1 if absent */
const char *words_at(const char *const *words, unsigned int index);	/* or "unknown" */
const char *words_closest(const char *const *words, const char *word);	/* or NULL */
struct long_text words_join(const char *const *words);		/* "a, b or c" */

#endif
