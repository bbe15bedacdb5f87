/* SPDX-License-Identifier: GPL-2.0-only */
/* A YAML or JSON file as a tree that remembers its lines. */
#ifndef QLB_TOOLS_DOCUMENT_H
#define QLB_TOOLS_DOCUMENT_H

#include "common/util/address.h"
#include "common/util/error.h"

/* Towards the limits on bytes and nodes, an alias counts as all that it stands for. */
#define DOCUMENT_BYTES_MAX	(32 << 20)
#define DOCUMENT_DEPTH_MAX	16
#define DOCUMENT_NODES_MAX	2000000
#define DOCUMENT_SCALAR_MAX	4096

#define NO_BREAK_SPACE		"\xc2\xa0"

enum node_kind { NODE_NULL, NODE_SCALAR, NODE_LIST, NODE_MAP };

struct node {
	struct document *doc;
	enum node_kind kind;
	unsigned int line;		/* 0 for a command-line flag */
	const char *key;		/* in a list, the list's own; NULL for the root */
	const char *text;		/* of a scalar */
	struct node *items;		/* of a list or map, in the file's order */
	size_t count;
};

/* How much there is to read, with aliases expanded. */
struct document_extent {
	size_t nodes, bytes;
};

struct document {
	const char *name;
	struct node root;		/* NODE_NULL if the file is empty */
	bool failed;
	struct error *err;		/* holds the first failure */
	void **blocks;
	size_t n_blocks;

	/* A document and those that it includes share the limits, and fail together. */
	struct document *parent, **included;
	size_t n_included;
	const char *short_name;		/* of an included one: the end of its name */
	struct document_extent extent;
	size_t file_bytes;
};

/*
 * Both return 0 or a negative errno, and need document_free() either way. They
 * resolve aliases and "<<", and refuse a repeated key. A @path of "-" is standard input.
 */
int document_read(struct document *doc, const char *path, struct error *err);
int document_parse(struct document *doc, const char *name, const void *data, size_t len,
		   struct error *err);
void document_free(struct document *doc);

/* Reads a file into one more of doc->included, whose short name starts at @short_from. */
void document_include(struct document *doc, const char *path, size_t short_from);

/* Returns @block, which the document now owns. */
void *document_keep(struct document *doc, void *block);

/* Records "NAME:LINE: text", unless a failure is recorded already. */
__printf(3, 4) void document_fail(struct document *doc, unsigned int line, const char *format, ...);

#endif
