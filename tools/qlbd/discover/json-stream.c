// SPDX-License-Identifier: GPL-2.0-only
/* Feeds json-c as bytes arrive, and stops before a hostile object can fill the memory. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "json-stream.h"

/*
 * json-c makes about 1,000 bytes of "{}", so a limit on the text would not do. What an object
 * will take is estimated from its punctuation, at a few times the text for a real one.
 */
#define COST_MAX (128 << 20)
#define COST_OF_BYTE 4
#define COST_OF_VALUE 128
#define COST_OF_CONTAINER 1024
#define PIECE_MAX 4096
#define DEPTH_MAX 64

static size_t cost_of(const char *data, size_t len)
{
	size_t cost = COST_OF_BYTE * len;

	for_each(c, data, len)
		cost += *c == '{' || *c == '[' ? COST_OF_CONTAINER : *c == ',' ? COST_OF_VALUE : 0;
	return cost;
}

/* Reads up to the end of one object, and sets @len to how far that was. */
static int feed_piece(struct json_stream *stream, const char *data, size_t *len, struct error *err)
{
	struct json_object *object;
	enum json_tokener_error status;
	int ret;

	if (!stream->bytes && *data != '{')
		return error_set(err, -EBADMSG, "the answer is not a JSON object");
	object = json_tokener_parse_ex(stream->tokener, data, *len);
	status = json_tokener_get_error(stream->tokener);
	if (status == json_tokener_continue) {
		stream->bytes += *len;
		stream->cost += cost_of(data, *len);
		return stream->cost > COST_MAX ?
		       error_set(err, -EFBIG, "the answer is too large") : 0;
	}
	if (!object)
		return error_set(err, -EBADMSG, "the answer is not JSON: %s",
				 json_tokener_error_desc(status));
	*len = json_tokener_get_parse_end(stream->tokener);
	json_tokener_reset(stream->tokener);
	stream->bytes = 0;
	stream->cost = 0;
	ret = stream->take(object, stream->arg, err);
	json_object_put(object);
	return ret;
}

int json_stream_feed(struct json_stream *stream, const char *data, size_t len, struct error *err)
{
	int ret = 0;

	if (!stream->tokener) {
		stream->tokener = checked(json_tokener_new_ex(DEPTH_MAX));
		json_tokener_set_flags(stream->tokener,
				       JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);
	}
	for (size_t piece; !ret && len; data += piece, len -= piece) {
		piece = MIN(len, PIECE_MAX);
		if (!stream->bytes && *data && strchr(" \t\r\n", *data))
			piece = 1;
		else
			ret = feed_piece(stream, data, &piece, err);
	}
	return ret;
}

void json_stream_free(struct json_stream *stream)
{
	if (stream->tokener)
		json_tokener_free(stream->tokener);
	stream->tokener = NULL;
}

struct json_object *json_member(struct json_object *object, const char *key, enum json_type type)
{
	struct json_object *member = NULL;

	json_object_object_get_ex(object, key, &member);
	return json_object_is_type(member, type) ? member : NULL;
}

const char *json_member_text(struct json_object *object, const char *key)
{
	struct json_object *member = json_member(object, key, json_type_string);
	const char *text = member ? json_object_get_string(member) : "";

	return (int)strlen(text) == json_object_get_string_len(member) ? text : "";
}
