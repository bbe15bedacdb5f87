// SPDX-License-Identifier: GPL-2.0-only
/* Builds and prints JSON, and formats amounts and colours for a terminal. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "json.h"

struct json_object *json_text(const char *text)
{
	/* JSON has no way to carry stray bytes. */
	return json_object_new_string(text_is_utf8(text) ? text : text_escape(text).s);
}

void json_put_text(struct json_object *object, const char *key, const char *text)
{
	if (text)
		json_object_object_add(object, key, json_text(text));
}

void json_put_uint(struct json_object *object, const char *key, uint64_t value)
{
	json_object_object_add(object, key, json_object_new_uint64(value));
}

void json_put_bool(struct json_object *object, const char *key, bool value)
{
	json_object_object_add(object, key, json_object_new_boolean(value));
}

struct json_object *json_put_object(struct json_object *object, const char *key)
{
	struct json_object *member = json_object_new_object();

	json_object_object_add(object, key, member);
	return member;
}

struct json_object *json_put_array(struct json_object *object, const char *key)
{
	struct json_object *member = json_object_new_array_ext(2);

	json_object_object_add(object, key, member);
	return member;
}

struct json_object *json_append_object(struct json_object *array)
{
	struct json_object *item = json_object_new_object();

	json_object_array_add(array, item);
	return item;
}

const char *json_get_text(struct json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key));
}

static void break_line(const struct json_stream *stream)
{
	if (stream->indented)
		printf("\n%*s", 2 * stream->depth, "");
}

/* Frees @value. */
static void print_value(const struct json_stream *stream, struct json_object *value)
{
	int flags = stream->indented ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : 0;
	const char *text = json_object_to_json_string_ext(value,
							  flags | JSON_C_TO_STRING_NOSLASHESCAPE);

	for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
		fwrite(text, 1, end - text, stdout);
		break_line(stream);
	}
	fputs(text, stdout);
	json_object_put(value);
}

void json_print(struct json_object *object)
{
	print_value(&(struct json_stream){ .indented = isatty(STDOUT_FILENO) }, object);
	putchar('\n');
}

void json_print_compact(struct json_object *object)
{
	print_value(&(struct json_stream){}, object);
}

static void print_key(struct json_stream *stream, const char *key)
{
	if (stream->has_members)
		putchar(',');
	stream->has_members = true;
	break_line(stream);
	print_value(stream, json_text(key));
	fputs(stream->indented ? ": " : ":", stdout);
}

void json_stream_put(struct json_stream *stream, const char *key, struct json_object *value)
{
	print_key(stream, key);
	print_value(stream, value);
}

void json_stream_open(struct json_stream *stream, const char *key, struct json_object *object)
{
	struct json_object_iter it;

	if (key)
		print_key(stream, key);
	putchar('{');
	stream->depth++;
	stream->has_members = false;
	json_object_object_foreachC(object, it)
		json_stream_put(stream, it.key, json_object_get(it.val));
	json_object_put(object);
}

void json_stream_close(struct json_stream *stream)
{
	stream->depth--;
	if (stream->has_members)
		break_line(stream);
	stream->has_members = true;
	fputs(stream->depth ? "}" : "}\n", stdout);
}

struct text count_text(uint64_t count, const char *noun)
{
	return text_format("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

struct text percent_text(uint64_t part, uint64_t whole)
{
	unsigned int tenths = part < whole ? 1000.0L * part / whole : 1000;

	return text_format(tenths % 10 ? "%u.%u%%" : "%u%%", tenths / 10, tenths % 10);
}

struct text bytes_text(uint64_t bytes)
{
	const char *unit = "KMGTPE";
	double value = bytes / 1024.0;

	if (bytes < 1024)
		return text_format("%" PRIu64 " B", bytes);
	for (; value >= 1024; unit++)
		value /= 1024;
	return text_format("%.2f %ciB", value, *unit);
}

static bool wants_colour(void)
{
	static int wanted = -1;

	if (wanted < 0)
		wanted = isatty(STDOUT_FILENO) && !*(getenv("NO_COLOR") ?: "") &&
			 strcmp(getenv("TERM") ?: "dumb", "dumb");
	return wanted;
}

struct text styled(enum style style, const char *text)
{
	if (!wants_colour())
		return text_format("%s", text);
	return text_format("\033[%dm%.64s\033[0m", style, text);
}

int output_flush(struct error *err)
{
	if (fflush(stdout) || ferror(stdout))
		return error_set(err, -EIO, "cannot write the output: %s", strerror(errno));
	return 0;
}
