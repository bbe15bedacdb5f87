/* SPDX-License-Identifier: GPL-2.0-only */
/* What every command prints with. */
#ifndef QLB_TOOLS_OUTPUT_H
#define QLB_TOOLS_OUTPUT_H

#include <json.h>

#include "common/util/address.h"
#include "common/util/error.h"

struct json_object *json_text(const char *text);
/* Adds nothing if @text is NULL. */
void json_put_text(struct json_object *object, const char *key, const char *text);
void json_put_uint(struct json_object *object, const char *key, uint64_t value);
void json_put_bool(struct json_object *object, const char *key, bool value);
/* These return the new member. */
struct json_object *json_put_object(struct json_object *object, const char *key);
struct json_object *json_put_array(struct json_object *object, const char *key);
struct json_object *json_append_object(struct json_object *array);

/* A member as text, or NULL. */
const char *json_get_text(struct json_object *object, const char *key);

/* Both free @object. The first indents for a terminal; the second ends no line. */
void json_print(struct json_object *object);
void json_print_compact(struct json_object *object);

/* Prints nested objects piece by piece, where a whole tree would be too large. */
struct json_stream {
	bool indented;
	int depth;
	bool has_members;		/* the innermost open object has */
};

/* Starts an object with @object's members, and frees it. The outermost has no @key. */
void json_stream_open(struct json_stream *stream, const char *key, struct json_object *object);
/* Frees @value. */
void json_stream_put(struct json_stream *stream, const char *key, struct json_object *value);
void json_stream_close(struct json_stream *stream);

/* "1 packet", "2 packets" */
struct text count_text(uint64_t count, const char *noun);
/* "99.9%": rounded down, so that only all of @whole is "100%" */
struct text percent_text(uint64_t part, uint64_t whole);
/* "1.50 MiB" */
struct text bytes_text(uint64_t bytes);

enum style { STYLE_BOLD = 1, STYLE_RED = 31, STYLE_GREEN, STYLE_YELLOW };

/* Coloured only on a terminal that wants it. */
struct text styled(enum style style, const char *text);

/* Fails if anything could not be written to standard output. */
int output_flush(struct error *err);

#endif
