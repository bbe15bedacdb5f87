/* SPDX-License-Identifier: GPL-2.0-only */
/* From a document to services, layouts and backends. */
#ifndef QLB_TOOLS_READER_H
#define QLB_TOOLS_READER_H

#include "common/model/config.h"
#include "common/yaml/node.h"

/*
 * From a document, and those that it includes, to a configuration. It touches neither
 * files nor the kernel. Failures are recorded in the document. Free the result either way.
 */
void read_config(struct document *doc, struct config *config);

/* These also read a command's flags, and ignore keys that are not theirs. */
void read_layout(const struct node *map, struct layout *layout);
void read_backend(const struct node *map, struct backend *backend);
struct id read_server_id(const struct node *node);
/* Into a zeroed object. Returns the rows that @map names. */
uint64_t read_settings(const struct node *map, const struct setting *table, void *object);
/* The key under which a service or a backend stands. */
void read_name(const struct node *item, char name[QLB_NAME_MAX + 1]);

/* Gives each address without a port that of the listeners. Returns why not, or NULL. */
const char *backend_default_ports(struct backend *backend, const struct service *service);

#endif
