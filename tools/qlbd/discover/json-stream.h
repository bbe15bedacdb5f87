/* SPDX-License-Identifier: GPL-2.0-only */
/* Cuts a stream of bytes into JSON objects of a bounded size. It does no I/O. */
#ifndef QLBD_DISCOVER_JSON_STREAM_H
#define QLBD_DISCOVER_JSON_STREAM_H

#include <json.h>

#include "common/util/error.h"

/* It must not keep @object. A result other than 0 ends the stream. */
typedef int json_stream_fn(struct json_object *object, void *arg, struct error *err);

struct json_stream {
	json_stream_fn *take;
	void *arg;
	struct json_tokener *tokener;
	size_t bytes, cost;		/* of the object that is not complete yet */
};

int json_stream_feed(struct json_stream *stream, const char *data, size_t len, struct error *err);
void json_stream_free(struct json_stream *stream);

/* A member of that type, or NULL. @object may be anything. */
struct json_object *json_member(struct json_object *object, const char *key, enum json_type type);
/* Empty unless the member is a string without a zero byte. */
const char *json_member_text(struct json_object *object, const char *key);

#endif
