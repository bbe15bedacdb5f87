// SPDX-License-Identifier: GPL-2.0-only
/* Records what doctor's examinations find. */
#include "doctor.h"

void doctor_find(struct doctor *doctor, const char *id, const struct service *service,
		 const struct backend *backend, const char *format, ...)
{
	struct json_object *finding = json_append_object(doctor->findings);
	struct long_text problem;

	format_arguments(problem.s, format);
	json_put_text(finding, "id", id);
	json_put_text(finding, "service", service ? service->name : NULL);
	json_put_text(finding, "backend", backend ? backend->name : NULL);
	json_put_text(finding, "problem", problem.s);
}

void doctor_mend(struct doctor *doctor, const char *format, ...)
{
	size_t last = json_object_array_length(doctor->findings) - 1;
	struct long_text mend;

	format_arguments(mend.s, format);
	json_put_text(json_object_array_get_idx(doctor->findings, last), "mend", mend.s);
}

void doctor_note(struct doctor *doctor, const char *format, ...)
{
	struct long_text note;

	format_arguments(note.s, format);
	json_put_text(json_append_object(doctor->notes), "note", note.s);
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
