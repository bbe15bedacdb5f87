// SPDX-License-Identifier: GPL-2.0-only
/* Builds and prints error messages and warnings. */
#include <err.h>
#include <stdarg.h>
#include <stdio.h>

#include "error.h"
#include "text.h"

int error_set(struct error *err, int code, const char *format, ...)
{
	struct error new;
	va_list args;

	/* The arguments may include the old text. */
	va_start(args, format);
	vsnprintf(new.text, sizeof(new.text), format, args);
	va_end(args);
	*err = new;
	return code;
}

int error_prefix(struct error *err, int code, const char *format, ...)
{
	struct error prefix;
	va_list args;

	va_start(args, format);
	vsnprintf(prefix.text, sizeof(prefix.text), format, args);
	va_end(args);
	return error_set(err, code, "%s: %s", prefix.text, err->text);
}

void error_print(const struct error *err)
{
	warnx("%s", text_escape(err->text).s);
}

void warning(const char *format, ...)
{
	struct error note;
	va_list args;

	va_start(args, format);
	vsnprintf(note.text, sizeof(note.text), format, args);
	va_end(args);
	warnx("%s: %s", __func__, text_escape(note.text).s);
}
