/* SPDX-License-Identifier: GPL-2.0-only */
/* The files that a configuration's "include" names. */
#ifndef QLB_TOOLS_INCLUDE_H
#define QLB_TOOLS_INCLUDE_H

#include "common/model/config.h"
#include "common/yaml/node.h"

/* Where the relative paths in a file start: empty, or ending in a slash. Free it. */
char *file_directory(const char *path);

/* Reads them into doc->included. @doc came from @path, and records any failure. */
void includes_read(struct document *doc, const char *path);

/* Whether a service came from an included file, and had a packet within its flow-timeout. */
bool included_service_is_busy(const struct service *service, uint64_t stopped_for_ms);

/* A busy service that would go only because its file is no longer included, or NULL. */
const struct service *includes_find_loss(const struct config *running, const struct config *config);

#endif
