/* SPDX-License-Identifier: GPL-2.0-only */
/* Errors that carry their explanation. */
#ifndef QLB_TOOLS_ERROR_H
#define QLB_TOOLS_ERROR_H

#include "util.h"

/*
 * Why something failed, as one sentence. It may quote the user's text, so print
 * it with error_print() or through text_escape().
 */
struct error {
	char text[1024];
};

/* Both return @code, which is a negative errno. */
__printf(3, 4) int error_set(struct error *err, int code, const char *format, ...);
__printf(3, 4) int error_prefix(struct error *err, int code, const char *format, ...);

/* "PROGRAM: text" and "PROGRAM: warning: text" on standard error, escaped. */
void error_print(const struct error *err);
__printf(1, 2) void warning(const char *format, ...);

#endif
