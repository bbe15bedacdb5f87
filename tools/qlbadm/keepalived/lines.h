/* SPDX-License-Identifier: GPL-2.0-only */
/* The lines of keepalived.conf, as keepalived's own preprocessing leaves them. */
#ifndef QLB_TOOLS_KEEPALIVED_LINES_H
#define QLB_TOOLS_KEEPALIVED_LINES_H

#include <errno.h>

#include "common/yaml/document.h"

/* keepalived ignores a longer line. */
#define CONF_LINE_MAX	1023
#define CONF_BLANKS	" \t\r\f\v"

/* What a definition or a loop produces has the line on which it is used. */
struct origin {
	const char *file;
	unsigned int line;
};

/* Both begin the message with "FILE:LINE: ". The first returns -EINVAL. */
#define origin_refuse(origin, err, format, ...) \
	error_set(err, -EINVAL, "%s:%u: " format, (origin).file, (origin).line, ##__VA_ARGS__)
#define origin_warn(origin, format, ...) \
	warning("%s:%u: " format, (origin).file, (origin).line, ##__VA_ARGS__)

/* The line is not empty, and may be changed. */
typedef int line_fn(void *arg, struct origin origin, char *line);

/*
 * Calls @take for each line, until it fails. A @config_id of NULL stands for the host's name.
 * @doc owns the names of the files, and has the place for the error.
 */
int lines_read(struct document *doc, const char *path, const char *config_id, line_fn *take,
	       void *arg);

#endif
