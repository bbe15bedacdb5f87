// SPDX-License-Identifier: GPL-2.0-only
/* Builds and prints error messages and warnings. */
#include <err.h>

#include "error.h"
#include "text.h"

int error_set(struct error *err, int code, const char *format, ...)
{
	struct error new;

	/* The arguments may include the old text. */
	format_arguments(new.text, format);
	*err = new;
	return code;
}

int error_prefix(struct error *err, int code, const char *format, ...)
{
	struct error prefix;

	format_arguments(prefix.text, format);
	return error_set(err, code, "%s: %s", prefix.text, err->text);
}

void error_print(const struct error *err)
{
	warnx("%s", text_escape(err->text).s);
}

void warning(const char *format, ...)
{
	struct error note;

	format_arguments(note.text, format);
	warnx("%s: %s", __func__, text_escape(note.text).s);
}
