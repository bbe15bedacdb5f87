// SPDX-License-Identifier: GPL-2.0-only
/* Records what doctor's examinations find. */
#include "findings.h"

#include <stdarg.h>
#include <stdio.h>

static __printf(1, 0) char *format_text(const char *format, va_list args)
{
	struct long_text text;

	vsnprintf(text.s, sizeof(text.s), format, args);
	return xstrndup(text.s, strlen(text.s));
}

void doctor_find(struct doctor *doctor, const char *id, const struct service *service,
		 const struct backend *backend, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	*append(doctor->findings, doctor->n_findings) = (struct finding){
		.id = id,
		.service = service ? service->name : NULL,
		.backend = backend ? backend->name : NULL,
		.problem = format_text(format, args),
	};
	va_end(args);
}

void doctor_mend(struct doctor *doctor, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	doctor->findings[doctor->n_findings - 1].mend = format_text(format, args);
	va_end(args);
}

void doctor_note(struct doctor *doctor, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	*append(doctor->notes, doctor->n_notes) = format_text(format, args);
	va_end(args);
}

struct text first_line(const char *path)
{
	FILE *file = fopen(path, "re");
	struct text line = {};

	if (!file)
		return line;
	if (!fgets(line.s, sizeof(line.s), file))
		line.s[0] = '\0';
	fclose(file);
	return line;
}

struct text shell_word(const char *word, const char *placeholder)
{
	static const char plain[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+-./:@_";
	size_t len = strspn(word, plain);

	return text_format("%s", len && !word[len] && len < sizeof(struct text) ? word : placeholder);
}
